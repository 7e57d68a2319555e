"""The wire form of `data/wire.py`, in Spark's types and SQL."""

from __future__ import annotations

import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

from spark_featimp.data.wire import INSTANT, Field

TIME_ZONE = "featimp.time_zone"
"""Column metadata: the zone in which a file's timestamps were written; empty if in several."""


def spark_type(arrow: pa.DataType) -> DataType:
    """Return Spark's type for an Arrow type, in which a time without a zone stays so."""
    if pa.types.is_struct(arrow):  # Spark 3.5 would give the times inside a zone
        return spark_schema(arrow)
    return from_arrow_type(arrow, prefer_timestamp_ntz=True)


def spark_schema(fields: pa.Schema | pa.StructType) -> StructType:
    """Return Spark's schema for these Arrow fields."""
    return StructType([StructField(field.name, spark_type(field.type)) for field in fields])


def from_wire_sql(field: Field, column: str) -> str:
    """Return SQL that turns a column in its wire type into its stored type."""
    if field.stored == INSTANT:
        return f"timestamp_micros({_cast(column, pa.int64())})"
    return _cast(column, field.stored) if field.wire != field.stored else column


def _cast(column: str, arrow: pa.DataType) -> str:
    return f"CAST({column} AS {spark_type(arrow).simpleString()})"


def as_spark_stores(schema: pa.Schema) -> pa.Schema:
    """Return the schema of the Parquet files that Spark's own writer makes of these columns.

    Parquet has no durations. Spark stores microseconds, and its own schema beside them.
    """
    metadata = {"org.apache.spark.sql.parquet.row.metadata": spark_schema(schema).json()}
    return pa.schema([(field.name, _without_durations(field.type)) for field in schema], metadata)


def _without_durations(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_durations(field.type)) for field in kind])
    return pa.int64() if pa.types.is_duration(kind) else kind
