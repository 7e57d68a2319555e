"""Reads Parquet as pandas writes it: with types that Spark refuses, and zones that it forgets."""

from __future__ import annotations

from collections.abc import Collection

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_featimp.errors import DataError
from spark_featimp.models.columns import folded
from spark_featimp.spark.wire_types import TIME_ZONE, spark_type
from spark_featimp.storage import Location

_UNSIGNED = {8: T.ShortType(), 16: T.IntegerType(), 32: T.LongType(), 64: T.DecimalType(20, 0)}
_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "DIV 1000"}


class Footer:
    """Tells the types in one file's footer, if the driver can open it. That costs no Spark job."""

    def __init__(self, file: Location | None, wanted: Collection[str]) -> None:
        self._written = _written_types(file)
        self.schema: T.StructType | None = None
        """The schema to read the files with, if Spark's own would fail or lose something."""
        if any(map(_needs_help, self._written.values())):
            self.schema = self._readable_schema(set(map(folded, wanted)))

    def _readable_schema(self, needed: set[str]) -> T.StructType:
        schema = T.StructType()
        for name, kind in self._written.items():
            if (readable := _readable_type(kind)) is not None:
                schema.add(name, readable)
            elif folded(name) in needed:
                raise DataError(
                    f"Column {name!r} has the type {kind}, which Spark cannot read. Save it as a "
                    "float32, a string or a timestamp."
                )
        return schema

    def restore(self, frame: DataFrame) -> DataFrame:
        """Convert a frame that was read with `schema` to the types that were written."""
        if self.schema is None:
            return frame
        names = frame.columns
        columns = [_restored(f"p{i}", self._written.get(name)) for i, name in enumerate(names)]
        return frame.toDF(*(f"p{i}" for i in range(len(names)))).select(*columns).toDF(*names)


def _written_types(first: Location | None) -> dict[str, pa.DataType]:
    """Return the columns' types if Arrow wrote the file.

    Spark reads others well, or says why not.
    """
    try:
        file = None if first is None else pq.ParquetFile(first.uri)
    except (OSError, pa.ArrowException):
        return {}
    if file is None or b"ARROW:schema" not in (file.metadata.metadata or {}):
        return {}
    is_legacy = any(column.physical_type == "INT96" for column in file.schema)
    return {} if is_legacy else {field.name: field.type for field in file.schema_arrow}


def _needs_help(kind: pa.DataType) -> bool:
    if pa.types.is_timestamp(kind):
        return kind.unit == "ns" or kind.tz is not None
    return bool(pa.types.is_duration(kind) or pa.types.is_time(kind) or pa.types.is_float16(kind))


def _readable_type(kind: pa.DataType) -> T.DataType | None:
    """Return the type in which Spark can read such a Parquet column; None if there is none."""
    types = pa.types
    if types.is_dictionary(kind):
        return _readable_type(kind.value_type)
    if types.is_duration(kind) or (types.is_timestamp(kind) and kind.unit == "ns"):
        return T.LongType()
    if types.is_unsigned_integer(kind):
        return _UNSIGNED[kind.bit_width]
    if types.is_time(kind) or types.is_float16(kind):
        return None
    try:
        return T.IntegerType() if types.is_null(kind) else spark_type(kind)
    except TypeError:
        return None


def _restored(name: str, kind: pa.DataType | None) -> Column:
    """Return a column that was read in its `_readable_type`, in the type that was written."""
    if kind is None or not (pa.types.is_duration(kind) or pa.types.is_timestamp(kind)):
        return F.col(name)
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        column = F.col(name)
    else:
        micros = f"({name} {_MICROSECONDS[kind.unit]})"
        span = f"INTERVAL '0.000001' SECOND * {micros}"
        if pa.types.is_duration(kind):
            return F.expr(f"CAST({span} AS INTERVAL DAY TO SECOND)")
        from_epoch = f"TIMESTAMP_NTZ '1970-01-01 00:00:00' + {span}"
        column = F.expr(from_epoch if kind.tz is None else f"timestamp_micros({micros})")
    return column.alias(name, metadata={} if kind.tz is None else {TIME_ZONE: kind.tz})
