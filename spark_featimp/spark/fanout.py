"""Running jobs over a dataset: ship, deal, map with a pandas UDF, merge."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from spark_featimp.methods.job import Aggregation, Block, Results
from spark_featimp.methods.partials import merge_into
from spark_featimp.methods.profile import ID_HASH
from spark_featimp.models.cross_checks import Reference
from spark_featimp.models.predictor import Predictor
from spark_featimp.spark import partitioning, transform
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.failures import relayed_errors
from spark_featimp.spark.platform import collect_arrow, n_cores
from spark_featimp.spark.progress import progress
from spark_featimp.spark.shipping import Shipment, Shipper
from spark_featimp.spark.wire import ID
from spark_featimp.spark.worker import (
    PACKETS,
    Consumer,
    Finished,
    Frames,
    Packer,
    Task,
    apply,
    merge_packets,
    run_jobs,
)

_DRIVER_MERGE_BYTES = 120_000_000
_BUCKET_BYTES = 30_000_000
_MERGE_ORDER = ("block", "source", "position")
_SECONDS_PER_CELL = 5e-8  # to pass through a UDF


@dataclass
class Engine:
    """A predictor and the means to send it to the workers."""

    predictor: Predictor
    shipper: Shipper
    trial_rows: pd.DataFrame
    """Conformed rows for which each worker must answer as the user's object does here."""
    is_random: bool
    reference: Reference = field(init=False)

    def __post_init__(self) -> None:
        self.reference = Reference.of(self.predictor, self.trial_rows, is_random=self.is_random)

    def run(
        self, dataset: Dataset, jobs: Sequence[Aggregation], title: str, *, asks_model: bool = True
    ) -> list[Results]:
        """One pass over the rows for all jobs. Each job's finished results."""
        rows, units = self.plan(dataset, jobs)
        n_sources = (
            len(units)
            if units
            else max(n_cores(dataset.spark), dataset.n_rows // dataset.block_rows)
        )

        def packets(n_buckets: int) -> DataFrame:
            payload = jobs, n_buckets
            return self.map(dataset, rows, units, run_jobs, payload, PACKETS, asks_model=asks_model)

        return self.merged(jobs, packets, 0 if dataset.held is not None else n_sources, title)

    def merged(
        self,
        jobs: Sequence[Aggregation],
        packets: Callable[[int], DataFrame],
        n_sources: int,
        title: str,
    ) -> list[Results]:
        """Merge on the driver what is small in total, and otherwise on the executors first."""
        state_bytes = sum(job.state_bytes for job in jobs) + 20_000
        if state_bytes * n_sources <= _DRIVER_MERGE_BYTES:
            frame = _with_source(packets(1))
        else:
            n_buckets = math.ceil(state_bytes / _BUCKET_BYTES)
            frame = packets(n_buckets := max(n_buckets, min(n_sources, 8)))
            frame = _with_source(frame).repartition(n_buckets, "bucket")
            frame = frame.sortWithinPartitions("bucket", *_MERGE_ORDER)
            frame = frame.mapInPandas(partial(_reduce, self.shipper.ship("merging", jobs)), PACKETS)
            frame = _with_source(frame)
        with progress(frame.sparkSession, title):
            table = collect_arrow(frame)
        table = table.sort_by([(name, "ascending") for name in _MERGE_ORDER])
        results: list[Results] = [{} for _ in jobs]
        packed = ((0, 0, 0, content.as_py()) for content in table["content"])
        for (number, key), result in merge_packets(jobs, packed):
            results[number][key] = result
        return results

    def plan(
        self, dataset: Dataset, jobs: Sequence[Aggregation]
    ) -> tuple[DataFrame, partitioning.Units | None]:
        """The UDF's input. Jobs that take rows in any grouping ride along on others' blocks."""
        width = len(dataset.layout.fields) + 1
        seconds = dataset.n_rows * sum(job.seconds_per_row for job in jobs)
        shuffle_scopes = max((job.shuffle_scopes for job in jobs), key=len)
        most_parts = max((job.most_parts for job in jobs if job.seconds_per_row), default=1)
        if dataset.held is not None:
            return partitioning.over_held(dataset, len(shuffle_scopes) or 1, seconds, most_parts)
        if shuffle_scopes:
            return partitioning.deal(dataset, shuffle_scopes, seconds, most_parts)
        rows, largest = dataset.distributed, dataset.largest_partition
        if seconds == 0 and not partitioning.is_wide(dataset.spark, width):
            return rows, None  # a shuffle would cost more than the job itself
        seconds += dataset.n_rows * width * _SECONDS_PER_CELL
        return partitioning.spread(rows, dataset.n_rows, width, seconds, largest), None

    def task(
        self, dataset: Dataset, units: partitioning.Units | None, payload: Any, *, asks_model: bool
    ) -> Task:
        ship, original = self.shipper.ship, self.predictor.original
        original.travels_apart = True
        in_reach = not self.predictor.runs_in_spark
        return Task(
            predictor=ship("model's structure", self.predictor),
            model=ship("model", original, original.pickled) if in_reach else None,
            held=None if dataset.held is None else ship("data", dataset.held),
            payload=ship("job", (dataset.layout, payload)),
            reference=ship("trial rows", self.reference) if asks_model else None,
            seed=dataset.seed,
            block_rows=dataset.block_rows,
            units=units,
        )

    def map(
        self,
        dataset: Dataset,
        rows: DataFrame,
        units: partitioning.Units | None,
        consumer: Consumer,
        payload: Any,
        schema: StructType | str,
        *,
        asks_model: bool = True,
    ) -> DataFrame:
        task = self.task(dataset, units, payload, asks_model=asks_model)
        if dataset.held is None and dataset.id_digest is not None:
            rows = rows.withColumn(ID_HASH, F.hash(ID))
        if asks_model and self.predictor.path == "transform":
            return transform.map_through(self.predictor, rows, task, consumer, schema)
        return apply(rows, partial(_consume, task, consumer), schema)


def _with_source(packets: DataFrame) -> DataFrame:
    """Mark each packet with its task's number, which a worker without a TaskContext cannot know."""
    return packets.withColumn("source", F.spark_partition_id())


def _consume(task: Task, consumer: Consumer, batches: Frames) -> Iterator[Any]:
    with relayed_errors():
        predictor, layout, payload = task.open()
        if task.reference is not None:
            task.expected().check_worker(predictor)
        blocks = (task.block(piece, layout, predictor) for piece in task.pieces(batches))
        yield from consumer(payload, blocks)


def _reduce(jobs: Shipment, batches: Frames) -> Frames:
    with relayed_errors():
        packets = (packet for batch in batches for packet in batch.itertuples(index=False))
        finished = ((key, Finished(value)) for key, value in merge_packets(jobs.get(), packets))
        yield from Packer(1).add_all(finished)


def run_on_driver(job: Aggregation, block: Block) -> Results:
    """For a look at rows that the driver holds already."""
    merged: Results = {}
    merge_into(merged, job.run(block))
    return {key: job.finish(key, partial) for key, partial in merged.items()}
