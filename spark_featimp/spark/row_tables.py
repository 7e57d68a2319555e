"""Computing and writing a per-row table, and getting its summary without computing it again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

from spark_featimp.errors import SetupError
from spark_featimp.methods.job import Block, Chunk, Job, Partials, Results
from spark_featimp.methods.partials import merge_into
from spark_featimp.methods.survey import Checksums
from spark_featimp.spark import dealing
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
    partitions: set[int] = field(default_factory=set)

    def add(self, job: int, partials: Partials) -> None:
        merge_into(self.partials, (((job, key), partial) for key, partial in partials))

    def include(self, other: _Summary) -> _Summary:
        if self.partitions.isdisjoint(other.partitions):  # a task may run twice
            merge_into(self.partials, other.partials.items())
            self.partitions |= other.partitions
        return self


def compute_rows(
    engine: Engine, dataset: Dataset, forms: RowForms, summary: Any = None
) -> DataFrame:
    """The table, lazily. Each task adds its part of the summary to the accumulator, if given."""
    method, cost = forms.method, Job()
    cost.seconds_per_row = (method.seconds_per_row + 1e-6) * method.table_rows / dataset.n_rows
    rows, units = engine.plan(dataset, [cost])
    return engine.map(dataset, rows, units, partial(_batches, summary), forms, forms.schema())


def _batches(summary: Any, forms: RowForms, blocks: Iterator[Block]) -> Iterator[pa.RecordBatch]:
    method, own = forms.method, _Summary()

    def summarised(chunks: Iterable[Chunk], step: Block) -> Iterator[Chunk]:
        own.add(1, Checksums(has_whole_rows=True).run(step))
        summarise = method.summariser(step)
        for chunk in chunks:
            own.add(0, summarise(chunk))
            yield chunk

    for block in blocks:
        if method.table_rows < method.n_rows:
            stored = block.take(np.flatnonzero(block.keys <= method.table_bound))
            block = replace(stored, part=block.part, n_parts=block.n_parts)
        for step in block.steps(method.step_rows):
            chunks = summarised(method.chunks(step), step) if summary else method.chunks(step)
            yield from forms.batches(step.ids, step.frame, chunks)
    if summary and (context := TaskContext.get()):
        own.partitions.add(context.partitionId())
        summary.add(own)


def write_rows(
    engine: Engine, dataset: Dataset, forms: RowForms, folder: Location, *, with_summary: bool
) -> list[Results] | None:
    """`with_summary` also returns the method's results and the checksums.

    They come back beside the rows where Spark has accumulators, and otherwise from a second job,
    which reads the table just written.
    """
    method, spark, summary = forms.method, dataset.spark, None
    n_tasks = max(n_cores(spark), dataset.n_rows // dataset.block_rows)
    is_small = method.state_bytes * n_tasks <= _ACCUMULATED_BYTES
    if with_summary and is_small and engine.predictor.path != "transform":  # which runs twice
        summary = accumulator(spark, _Summary(), _Summary.include)
    table = compute_rows(engine, dataset, forms, summary)
    with progress(spark, method.name):
        # Trying a dictionary on columns of distinct doubles takes a quarter of the JVM's time.
        repetitive = {f"{_DICTIONARY}#{name}": True for name in [*method.table.labels, "segment"]}
        table.write.options(**{_DICTIONARY: False}, **repetitive).parquet(folder.for_spark)
    if not any(name.endswith(".parquet") for name in folder.children()):
        raise SetupError(
            f"Spark wrote {folder}, but the driver finds no files there. On a cluster, output must "
            "be storage that all machines share, such as a Volume or an s3:// path."
        )
    if summary is None:
        return _summarise_stored(engine, dataset, forms, folder) if with_summary else None
    partials, summary.value = summary.value.partials, _Summary()  # pyspark never frees it
    return [
        {key: job.finish(key, partial) for (owner, key), partial in partials.items() if owner == i}
        for i, job in enumerate([method, Checksums(has_whole_rows=True)])
    ]


def _summarise_stored(
    engine: Engine, dataset: Dataset, forms: RowForms, folder: Location
) -> list[Results]:
    method, spark = forms.method, dataset.spark
    stored = spark.read.schema(forms.schema()).parquet(folder.for_spark_reading)
    stored = stored.toDF(ID, *stored.columns[1:])  # a dot in the id's name would break the UDF
    n_rows, width = method.n_rows * len(method.chunk_labels()), method.table_width
    if dealing.is_wide(spark, width):
        stored = dealing.spread(stored, n_rows, width, 0.0, None, [ID, *method.table.labels])

    def packets(n_buckets: int) -> DataFrame:
        task = engine.task(replace(dataset, held=None), None, (forms, n_buckets))
        return stored.mapInArrow(partial(_summarise, task), PACKETS)

    n_sources = max(n_cores(spark), n_rows * width // _CELLS_PER_READ_TASK)
    jobs = [method, Checksums(has_whole_rows=False)]
    return engine.merged(jobs, packets, n_sources, f"{method.name} summary")


def _summarise(task: Task, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with relayed_errors():
        predictor, _, (forms, n_buckets) = task.open()
        summary, first_labels = _Summary(), forms.method.chunk_labels()[0]
        for batch in filter(len, batches):
            for chunk, frame, ids in forms.chunks(batch):
                block = Block(frame, ids, predictor, task.seed)
                summary.add(0, forms.method.summariser(block)(chunk))
                if chunk.labels == first_labels:
                    values = replace(block, frame=frame[forms.value_fields])
                    summary.add(1, Checksums(has_whole_rows=False).run(values))
        packets = Packer(n_buckets).add_all(summary.partials.items())
        yield from (pa.RecordBatch.from_pandas(frame, preserve_index=False) for frame in packets)
