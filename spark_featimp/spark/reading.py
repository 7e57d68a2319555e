"""Files and catalog tables, opened as Spark DataFrames."""

from __future__ import annotations

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession

from spark_featimp.errors import DataError
from spark_featimp.methods.options import DataSpec
from spark_featimp.models.model import Hint
from spark_featimp.spark.failures import spark_errors
from spark_featimp.storage import Location


def check_exists(spec: DataSpec) -> None:
    """Fail on a local path that is not there. Other paths are left to Spark's own credentials."""
    location = None if spec.path is None else Location.of(spec.path)
    if location is not None and location.is_local and not location.exists():
        raise DataError(f"There is no data at {location}. Check the path.")


def read_data(spark: SparkSession, spec: DataSpec, expected: Mapping[str, Hint]) -> DataFrame:
    """`expected` holds the columns that the run needs, and what the model knows about each."""
    with spark_errors(DataError, f"Cannot read {spec}"):
        if spec.table is not None:
            frame = spark.read.options(**spec.options).table(spec.table)
        else:
            path = None if spec.path is None else Location.of(spec.path).for_spark_reading
            frame = spark.read.options(**spec.options).format(spec.format or "parquet").load(path)
        return frame if spec.where is None else frame.where(spec.where)
