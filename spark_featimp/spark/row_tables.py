"""A per-row table as a Spark DataFrame: lazy, or for Spark's writer where workers cannot write."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from spark_featimp.data.dataset import Dataset
from spark_featimp.data.wire import ID
from spark_featimp.methods.blocks import Aggregation, Block, Results
from spark_featimp.methods.checksums import CHECKSUMS, Checksums, Digests, seen_in
from spark_featimp.methods.engine import estimated_seconds
from spark_featimp.methods.partials import Partial, key_bound, merge_into
from spark_featimp.methods.row_tables import RowCodec
from spark_featimp.models.cross_checks import Reference, check_fast_path
from spark_featimp.models.predictor import Predictor
from spark_featimp.spark import partitioning
from spark_featimp.spark.engine import SparkEngine
from spark_featimp.spark.merging import PACKETS, Packer, merged, with_source
from spark_featimp.spark.progress import progress
from spark_featimp.spark.wire_types import spark_schema
from spark_featimp.spark.worker import Task
from spark_featimp.storage import Location

_DICTIONARY = "parquet.enable.dictionary"
_CELLS_PER_READ_TASK = 10_000_000


@dataclass(frozen=True)
class RowWork:
    """Holds all that computing one per-row table takes."""

    engine: SparkEngine
    dataset: Dataset
    codec: RowCodec
    predictor: Predictor
    reference: Reference | None
    stored_bound: np.uint64 | None
    """The largest key of a row in the table, if it does not cover all of `dataset`."""
    n_to_verify: int
    """On how many rows the workers verify the fast path, where no sample returns to the driver."""

    def table(self) -> DataFrame:
        """Return the lazy table."""
        engine, dataset, method, cost = self.engine, self.dataset, self.codec.method, Aggregation()
        cost.seconds_per_row = (method.seconds_per_row + 1e-6) * method.table_rows / dataset.n_rows
        cost.most_parts = method.most_parts
        rows, units = engine.partitioned(dataset, [cost])
        verified_bound = key_bound(self.n_to_verify, method.n_rows) if self.n_to_verify else None
        consumer = partial(_batches, verified_bound, self.stored_bound)
        task = engine.task(dataset, units, self.codec, self.predictor, self.reference)
        schema = spark_schema(self.codec.schema())
        return engine.map(rows, task, self.predictor, consumer, schema)

    def write(self, folder: Location) -> None:
        """Have Spark's own writer store the table."""
        method, spark, writer = self.codec.method, self.engine.spark, self.table().write
        stored = replace(self.dataset, n_rows=method.table_rows)
        with progress(spark, method.name, estimated_seconds(stored, [method], self.engine.n_cores)):
            # Trying a dictionary on columns of distinct doubles takes a quarter of the JVM's time.
            texts = {
                f"{_DICTIONARY}#{name}": True for name in [*method.row_table.labels, "segment"]
            }
            writer.options(**{_DICTIONARY: False}, **texts).parquet(folder.for_spark)

    def summarise_stored(self, folder: Location) -> tuple[Results, dict[str, int]]:
        """Return the method's results and the checksums, from the table that was just written."""
        engine, dataset, method = self.engine, self.dataset, self.codec.method
        reader = engine.spark.read.schema(spark_schema(self.codec.schema()))
        stored = reader.parquet(folder.for_spark_reading)
        stored = stored.toDF(ID, *stored.columns[1:])  # a dot in the id's name would break the UDF
        n_rows, width, labels = method.stored_length, method.table_width, method.row_table.labels
        if partitioning.is_wide(engine.spark, width):
            stored = partitioning.spread(stored, n_rows, width, 0.0, None, [ID, *labels])

        def packets(n_buckets: int) -> DataFrame:
            task = engine.task(dataset, None, (self.codec, n_buckets), self.predictor, None)
            summarise = partial(_summarise, replace(task, in_memory=None))
            return with_source(stored.mapInArrow(summarise, PACKETS))

        n_sources = max(engine.n_cores, n_rows * width // _CELLS_PER_READ_TASK)
        with progress(engine.spark, f"{method.name} summary"):
            results, seen = merged([method, Checksums()], packets, n_sources, engine.shipper)
        return results, seen_in(seen)


def _batches(
    verified_bound: np.uint64 | None,
    stored_bound: np.uint64 | None,
    codec: RowCodec,
    blocks: Iterator[Block],
) -> Iterator[pa.RecordBatch]:
    for block in blocks:
        if verified_bound is not None and len(drawn := block.up_to(verified_bound)):
            check_fast_path(block.predictor, drawn.features.reset_index(drop=True))
        for batch in block.up_to(stored_bound).batches(codec.method.batch_rows):
            yield from codec.batches(batch.ids, batch.frame, codec.method.chunks(batch))


def _summarise(task: Task, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the partial results of the method (number 0) and of the checksums (number 1)."""
    partials: Results = {}

    def add(number: int, found: Iterable[tuple[Hashable, Partial]]) -> None:
        merge_into(partials, (((number, key), one) for key, one in found))

    with task.opened() as (predictor, _, (codec, n_buckets)):
        first_labels = codec.method.chunk_labels[0]
        for batch in filter(len, batches):
            for chunk, frame, ids in codec.chunks(batch):
                block = Block(frame, ids, predictor, task.seed)
                add(0, codec.method.summariser(block)(chunk))
                if chunk.labels == first_labels:
                    digests = Digests.of(frame[codec.value_fields], block.keys, is_whole=False)
                    add(1, [(CHECKSUMS, digests)])
        yield from Packer(n_buckets).add_all(partials.items())
