"""Computing and writing a per-row table, and getting its summary without computing it again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_featimp.methods.job import Aggregation, Block, Chunk, Partials, Results
from spark_featimp.methods.partials import key_bound, merge_into
from spark_featimp.methods.profile import ID_HASH, Checksums
from spark_featimp.models.cross_checks import check_fast_path
from spark_featimp.spark import partitioning
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.failures import relayed_errors
from spark_featimp.spark.fanout import Engine
from spark_featimp.spark.platform import accumulator, n_cores
from spark_featimp.spark.progress import progress
from spark_featimp.spark.row_forms import RowForms
from spark_featimp.spark.wire import ID
from spark_featimp.spark.worker import PACKETS, Packer, Task
from spark_featimp.storage import Location

_ACCUMULATED_BYTES = 300_000_000  # they count towards Spark's limit on the size of a job's results
_DICTIONARY = "parquet.enable.dictionary"
_CELLS_PER_READ_TASK = 10_000_000


@dataclass
class _Summary:
    """Partial results of the method (job 0) and the checksums (job 1), and whose they are."""

    partials: dict[Any, Any] = field(default_factory=dict)
    tasks: set[int] = field(default_factory=set)
    """Each task is known by the digest of its rows, which needs no TaskContext."""

    def add(self, job: int, partials: Partials) -> None:
        merge_into(self.partials, (((job, key), partial) for key, partial in partials))

    def include(self, other: _Summary) -> _Summary:
        if self.tasks.isdisjoint(other.tasks):  # a task may run twice
            merge_into(self.partials, other.partials.items())
            self.tasks |= other.tasks
        return self


def compute_rows(
    engine: Engine, dataset: Dataset, forms: RowForms, n_to_verify: int, summary: Any = None
) -> DataFrame:
    """The table, lazily. Each task adds its part of the summary to the accumulator, if given.

    Where no sample returns to the driver, the workers verify the fast path on `n_to_verify` rows.
    """
    method, cost = forms.method, Aggregation()
    cost.seconds_per_row = (method.seconds_per_row + 1e-6) * method.table_rows / dataset.n_rows
    rows, units = engine.plan(dataset, [cost])
    can_verify = n_to_verify > 0 and not engine.predictor.runs_in_spark
    bound = key_bound(n_to_verify, method.n_rows) if can_verify else None
    consumer = partial(_batches, summary, bound)
    return engine.map(dataset, rows, units, consumer, forms, forms.schema())


def _batches(
    summary: Any, verified_bound: np.uint64 | None, forms: RowForms, blocks: Iterator[Block]
) -> Iterator[pa.RecordBatch]:
    method, own = forms.method, _Summary()

    def summarised(chunks: Iterable[Chunk], step: Block) -> Iterator[Chunk]:
        own.add(1, Checksums(has_whole_rows=True).run(step))
        summarise = method.summariser(step)
        for chunk in chunks:
            own.add(0, summarise(chunk))
            yield chunk

    for block in blocks:
        own.add(1, Checksums.of_ids(block))
        if verified_bound is not None and (is_drawn := block.keys <= verified_bound).any():
            drawn = block.take(np.flatnonzero(is_drawn)).features
            check_fast_path(block.predictor, drawn.reset_index(drop=True))
        if method.table_rows < method.n_rows:
            stored = block.take(np.flatnonzero(block.keys <= method.table_bound))
            block = replace(stored, part=block.part, n_parts=block.n_parts)
        for step in block.steps(method.step_rows):
            chunks = summarised(method.chunks(step), step) if summary else method.chunks(step)
            yield from forms.batches(step.ids, step.frame, chunks)
    if summary and (digest := own.partials.get((1, "pairing"))):
        own.tasks.add(int(digest.value[0]))
        summary.add(own)


def write_rows(
    engine: Engine,
    dataset: Dataset,
    forms: RowForms,
    folder: Location,
    *,
    n_to_verify: int,
    with_summary: bool,
) -> list[Results] | None:
    """Write the table. `with_summary` asks for the method's results and the checksums too.

    They come back beside the rows where Spark has accumulators. Otherwise this returns None, and
    `summarise_stored` gets them.
    """
    method, spark, summary = forms.method, dataset.spark, None
    n_tasks = max(n_cores(spark), dataset.n_rows // dataset.block_rows)
    is_small = method.state_bytes * n_tasks <= _ACCUMULATED_BYTES
    if with_summary and is_small and engine.predictor.path != "transform":  # which runs twice
        summary = accumulator(spark, _Summary(), _Summary.include)
    table = compute_rows(engine, dataset, forms, n_to_verify, summary)
    with progress(spark, method.name):
        # Trying a dictionary on columns of distinct doubles takes a quarter of the JVM's time.
        repetitive = {f"{_DICTIONARY}#{name}": True for name in [*method.table.labels, "segment"]}
        table.write.options(**{_DICTIONARY: False}, **repetitive).parquet(folder.for_spark)
    if summary is None:
        return None
    partials, summary.value = summary.value.partials, _Summary()  # pyspark never frees it
    return [
        {key: job.finish(key, partial) for (owner, key), partial in partials.items() if owner == i}
        for i, job in enumerate([method, Checksums(has_whole_rows=True)])
    ]


def summarise_stored(
    engine: Engine, dataset: Dataset, forms: RowForms, folder: Location
) -> list[Results]:
    """Return the method's results and the checksums, from the table that was just written."""
    method, spark = forms.method, dataset.spark
    stored = spark.read.schema(forms.schema()).parquet(folder.for_spark_reading)
    stored = stored.toDF(ID, *stored.columns[1:])  # a dot in the id's name would break the UDF
    n_rows, width = method.n_rows * len(method.chunk_labels()), method.table_width
    if partitioning.is_wide(spark, width):
        stored = partitioning.spread(stored, n_rows, width, 0.0, None, [ID, *method.table.labels])
    if dataset.held is None and dataset.id_digest is not None:
        labels = zip(method.table.labels, method.chunk_labels()[0], strict=True)
        id_hash = F.hash(F.expr(dataset.layout.id.sql_to_wire(ID)))
        for name, first in labels:  # an id has a row for each chunk, and counts once
            id_hash = F.when(F.col(name) == first, id_hash).otherwise(0)
        stored = stored.withColumn(ID_HASH, id_hash)

    def packets(n_buckets: int) -> DataFrame:
        task = engine.task(replace(dataset, held=None), None, (forms, n_buckets), asks_model=False)
        return stored.mapInArrow(partial(_summarise, task), PACKETS)

    n_sources = max(n_cores(spark), n_rows * width // _CELLS_PER_READ_TASK)
    jobs = [method, Checksums(has_whole_rows=False)]
    return engine.merged(jobs, packets, n_sources, f"{method.name} summary")


def _summarise(task: Task, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with relayed_errors():
        predictor, _, (forms, n_buckets) = task.open()
        summary, first_labels = _Summary(), forms.method.chunk_labels()[0]
        for batch in filter(len, batches):
            if ID_HASH in batch.schema.names:
                summary.add(1, Checksums.of_id_hashes(batch[ID_HASH]))
            for chunk, frame, ids in forms.chunks(batch):
                block = Block(frame, ids, predictor, task.seed)
                summary.add(0, forms.method.summariser(block)(chunk))
                if chunk.labels == first_labels:
                    values = replace(block, frame=frame[forms.value_fields])
                    summary.add(1, Checksums(has_whole_rows=False).run(values))
        packets = Packer(n_buckets).add_all(summary.partials.items())
        yield from (pa.RecordBatch.from_pandas(frame, preserve_index=False) for frame in packets)
