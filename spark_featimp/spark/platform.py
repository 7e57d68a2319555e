"""Everything that Spark Connect lacks or does differently. No other module tells the two apart."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from inspect import signature
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from spark_featimp.jvm import arrow_transfers


def is_connect(spark: SparkSession) -> bool:
    return ".connect." in type(spark).__module__


def is_local(spark: SparkSession) -> bool:
    """Say whether the workers are known to be children of this driver."""
    return not is_connect(spark) and str(spark.sparkContext.master).partition("[")[0] == "local"


def broadcast(spark: SparkSession, value: Any) -> Any | None:
    """Broadcast a value. Returns None on Spark Connect, which has no broadcast variables."""
    return None if is_connect(spark) else spark.sparkContext.broadcast(value)


def n_cores(spark: SparkSession) -> int:
    """Return how many tasks can run at once."""
    if is_connect(spark):
        return _default_partitions(spark)
    task_cpus = float(spark.conf.get("spark.task.cpus", "1") or 1)  # a fraction, from Spark 4.3 on
    return max(1, int(spark.sparkContext.defaultParallelism / task_cpus))


@lru_cache(maxsize=1)
def _default_partitions(spark: SparkSession) -> int:
    # A range is split over the cluster's default parallelism, which Connect does not tell.
    partitions = spark.range(100_000).select(F.spark_partition_id().alias("number"))
    return int(partitions.agg(F.max("number")).collect()[0][0]) + 1


def limits_batch_bytes(spark: SparkSession) -> bool:
    """Say whether an Arrow batch ends at 64 MB by default, and not only at 10,000 rows."""
    return tuple(map(int, spark.version.split(".")[:2])) >= (4, 3)


def task_counter(spark: SparkSession) -> Callable[[], tuple[int, int]]:
    """Return a function that counts the finished and the total tasks; zeros if unknown."""
    if is_connect(spark):
        return lambda: (0, 0)
    tracker = spark.sparkContext.statusTracker()

    def count() -> tuple[int, int]:
        stages = [info for i in tracker.getActiveStageIds() if (info := tracker.getStageInfo(i))]
        return sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages)

    return count


def collect_arrow(frame: DataFrame) -> pa.Table:
    """Collect a frame as Arrow.

    `toPandas` would turn a long column with nulls into floats, and corrupt large values.
    """
    any_frame: Any = frame
    if hasattr(type(frame), "toArrow"):  # Spark 4
        return any_frame.toArrow()
    if is_connect(frame.sparkSession):
        client = any_frame.sparkSession.client
        return client.to_table(any_frame._plan.to_proto(client))[0]
    batches = any_frame._collect_as_arrow()
    return pa.Table.from_batches(batches) if batches else arrow_schema(frame.schema).empty_table()


def arrow_schema(schema: StructType) -> pa.Schema:
    from pyspark.sql.pandas.types import to_arrow_schema

    # Timestamps are in UTC, which the newest Spark no longer assumes.
    needs_zone = "timezone" in signature(to_arrow_schema).parameters
    return to_arrow_schema(schema, timezone="UTC") if needs_zone else to_arrow_schema(schema)


def from_pandas(spark: SparkSession, frame: pd.DataFrame, schema: StructType | str) -> DataFrame:
    """Hand a pandas frame to Spark through Arrow."""
    with nullcontext() if is_connect(spark) else arrow_transfers(spark):
        return spark.createDataFrame(frame, schema)
