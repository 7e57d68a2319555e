"""Running aggregations on Spark: ship, partition, map with a UDF, merge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import cloudpickle
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from spark_featimp import limits
from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.sources import Source
from spark_featimp.data.wire import ID
from spark_featimp.methods.blocks import Aggregation, Results
from spark_featimp.methods.engine import Engine, estimated_seconds
from spark_featimp.methods.profile import Profiling
from spark_featimp.models.cross_checks import Reference
from spark_featimp.models.model import ColumnSpec, Model
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import RunOptions
from spark_featimp.spark import partitioning, platform, preflight, transform
from spark_featimp.spark.dataset import SparkDataset
from spark_featimp.spark.first_pass import first_pass
from spark_featimp.spark.inputs.opening import open_source
from spark_featimp.spark.merging import PACKETS, Batches, merged, with_source
from spark_featimp.spark.packing import Packing
from spark_featimp.spark.partitioning import Units
from spark_featimp.spark.progress import progress
from spark_featimp.spark.session import get_session
from spark_featimp.spark.shipping import Shipper
from spark_featimp.spark.training import SparkTraining
from spark_featimp.spark.wire_types import as_spark_stores
from spark_featimp.spark.worker import Consumer, Task, run_aggregations
from spark_featimp.storage import Location

_SECONDS_PER_CELL = 5e-8  # to pass through a UDF


class SparkEngine(Engine):
    """Fans the work of one run out over Spark's executors."""

    def __init__(self, data: Any, staging_dir: Location | None) -> None:
        self._data, self.staging_dir = data, staging_dir
        self.shipper = Shipper(lambda: self.spark, staging_dir)
        self._workers_write: dict[Location, bool] = {}

    @cached_property
    def spark(self) -> SparkSession:
        """The session of the run's data, or else one that is started on first use."""
        return (
            self._data.sparkSession if hasattr(type(self._data), "mapInPandas") else get_session()
        )

    @cached_property
    def n_cores(self) -> int:  # type: ignore[override]
        return platform.n_cores(self.spark)

    def open(self, data: Any, expected: Mapping[str, ColumnSpec], wants_vectors: bool) -> Source:
        return open_source(data, expected, wants_vectors, self.staging_dir)

    def check_workers(self, model: Model) -> None:
        preflight.check_workers(self.spark, model)

    def workers_write_in(self, output: Location) -> bool:
        if output not in self._workers_write:
            self._workers_write[output] = preflight.check_output(self.spark, output)
        return self._workers_write[output]

    def file_schema(self, schema: pa.Schema) -> pa.Schema:
        return as_spark_stores(schema)

    def spark_training(self, data: Any, max_samples: float | None, run: RunOptions) -> Any:
        return SparkTraining(self.open(data, {}, wants_vectors=False), max_samples, run)

    @contextmanager
    def staging_in(self, folder: Location | None) -> Iterator[str]:
        self.shipper.staging_dir = folder or self.staging_dir
        try:
            yield self.shipper.folder_name
        finally:
            self.shipper.clean_up()
            self.shipper.staging_dir = self.staging_dir

    def profile(
        self, dataset: Dataset, profiling: Profiling
    ) -> tuple[Dataset, Results, pd.DataFrame]:
        if not isinstance(dataset, SparkDataset):
            return super().profile(dataset, profiling)
        if profiling.columns_read == set() and dataset.uncounted is None:
            return dataset, {}, pd.DataFrame()
        return first_pass(dataset, profiling, self.shipper)

    def counted(self, dataset: Dataset) -> Dataset:
        return (
            self.profile(dataset, Profiling())[0] if isinstance(dataset, SparkDataset) else dataset
        )

    def run(
        self,
        dataset: Dataset,
        aggregations: Sequence[Aggregation],
        title: str,
        predictor: Predictor,
        reference: Reference | None = None,
    ) -> list[Results]:
        rows, units = self.partitioned(dataset, aggregations)
        n_sources = len(units) if units else max(self.n_cores, dataset.n_rows // dataset.block_rows)

        def packets(n_buckets: int) -> DataFrame:
            payload, calls_model = (
                (aggregations, n_buckets),
                any(a.calls_model for a in aggregations),
            )
            task = self.task(dataset, units, payload, predictor, reference, calls_model=calls_model)
            return with_source(self.map(rows, task, predictor, run_aggregations, PACKETS))

        is_one_block = isinstance(dataset, MemoryDataset)  # whose results need no merging
        has_estimate = all(one.has_estimate for one in aggregations)
        seconds = estimated_seconds(dataset, aggregations, self.n_cores) if has_estimate else None
        with progress(self.spark, title, seconds):
            return merged(aggregations, packets, 0 if is_one_block else n_sources, self.shipper)

    def partitioned(
        self, dataset: Dataset, aggregations: Sequence[Aggregation]
    ) -> tuple[DataFrame, Units | None]:
        """Return the UDF's input. Work that takes rows in any grouping uses the others' blocks."""
        width = len(dataset.layout.fields) + 1
        seconds = dataset.n_rows * sum(one.seconds_per_row for one in aggregations)
        scopes = max((one.shuffle_scopes for one in aggregations), key=len)
        costliest = max(one.seconds_per_row for one in aggregations)
        costly = [one for one in aggregations if one.seconds_per_row >= costliest / 4]
        most_parts = max((one.most_parts for one in costly if one.seconds_per_row), default=1)
        if not isinstance(dataset, SparkDataset):
            return partitioning.over_one_block(self.spark, len(scopes) or 1, seconds, most_parts)
        if scopes:
            return partitioning.shuffle_into_blocks(dataset, scopes, seconds, most_parts)
        rows = dataset.rows.selectExpr(*Packing.of(dataset.layout).sql, ID)
        largest = dataset.largest_partition
        if seconds == 0 and not partitioning.is_wide(self.spark, width):
            return rows, None  # a shuffle would cost more than the work itself
        seconds += dataset.n_rows * width * _SECONDS_PER_CELL
        return partitioning.spread(rows, dataset.n_rows, width, seconds, largest), None

    def task(
        self,
        dataset: Dataset,
        units: Units | None,
        payload: Any,
        predictor: Predictor,
        reference: Reference | None,
        *,
        calls_model: bool = False,
    ) -> Task:
        """Ship all that a pass needs, and return the small object that finds it on a worker."""
        ship, model = self.shipper.ship, None
        if predictor.is_model_sent(is_called=calls_model):
            model = ship("model", predictor.serialized, lambda serialized: serialized.pickled)
        return Task(
            predictor=ship("model's structure", predictor, _pickled_without_model),
            model=model,
            in_memory=ship("data", dataset.wire) if isinstance(dataset, MemoryDataset) else None,
            payload=ship("job", (dataset.layout, payload)),
            reference=None if reference is None else ship("trial rows", reference),
            seed=dataset.seed,
            block_rows=dataset.block_rows,
            units=units,
        )

    def map(
        self,
        rows: DataFrame,
        task: Task,
        predictor: Predictor,
        consumer: Consumer,
        schema: StructType,
    ) -> DataFrame:
        """Return the lazy table that `consumer` makes of the blocks of `rows`."""
        if task.reference is not None and predictor.path == "transform":
            return transform.map_through(predictor, rows, task, consumer, schema)
        return rows.mapInArrow(partial(_consume, task, consumer), schema)


def _pickled_without_model(predictor: Predictor) -> bytes:
    pickled = cloudpickle.dumps(predictor.with_model(predictor.serialized.fetched_by(None)))
    limits.MODEL_BYTES.check(len(pickled))
    return pickled


def _consume(task: Task, consumer: Consumer, batches: Batches) -> Batches:
    with task.opened() as (predictor, layout, payload):
        if task.reference is not None:
            task.expected().check_worker(predictor)
        sent = task.wire_blocks(batches, layout)
        yield from consumer(payload, (task.block(one, layout, predictor) for one in sent))
