"""Takes a run's rows from a Spark DataFrame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_featimp import limits
from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.identity import GENERATED_ID, check_ids, content_ids
from spark_featimp.data.sources import Request, Source, require_rows
from spark_featimp.data.wire import EXACT_IN_DOUBLE, ID, Field, Layout, field_of
from spark_featimp.errors import DataError
from spark_featimp.models.model import ColumnSpec
from spark_featimp.spark.dataset import SparkDataset
from spark_featimp.spark.identity import check_spark_ids, with_content_ids
from spark_featimp.spark.inputs import structs
from spark_featimp.spark.platform import arrow_schema, collect_arrow
from spark_featimp.spark.wire_types import TIME_ZONE, to_wire_sql

Guard = Callable[[], AbstractContextManager[None]]
"""Explains the errors of any step that may be the first to touch the data's bytes."""


class SparkSource(Source):
    """Serves the columns of a Spark DataFrame as a dataset, in memory if they fit one block.

    Columns are renamed by position at once, so that no user's name is ever parsed as SQL.
    """

    def __init__(
        self,
        frame: DataFrame,
        expected: Mapping[str, ColumnSpec],
        wants_vectors: bool,
        guard: Guard,
    ) -> None:
        self.frame, self._guard = frame, guard
        self._frame, fields = structs.by_position(frame, expected)
        self.names, self.vectors = [field.name for field in fields], {}
        self._columns = {field.name: (f"s{i}", field) for i, field in enumerate(fields)}
        for column, source in list(self._columns.values()):
            if _is_vector(source.dataType):
                from pyspark.ml.functions import vector_to_array

                self._frame = self._frame.withColumn(column, vector_to_array(F.col(column)))
            if wants_vectors and (_is_vector(source.dataType) or _is_numbers(source.dataType)):
                self._add_elements(column, source)

    def _add_elements(self, column: str, source: T.StructField) -> None:
        """Offer each element of a vector or array column as a column of its own."""
        described = source.metadata.get("ml_attr", {})
        size = described.get("num_attrs")
        if size is None:
            first = self._frame.where(f"{column} IS NOT NULL").selectExpr(f"size({column})").take(1)
            size = first[0][0] if first else 0
        if size > limits.FEATURES.most:  # perhaps a column that the model does not use
            self.vectors[source.name] = [f"{source.name}[{i}]" for i in range(size)]
            return
        attributes = chain.from_iterable(described.get("attrs", {}).values())
        known = {attribute["idx"]: attribute.get("name") for attribute in attributes}
        self.vectors[source.name] = []
        is_whole = f"{column} IS NULL OR size({column}) = {size}"
        wrong_size = f"raise_error('a vector does not have the {size} elements of the others')"
        for i in range(size):
            name = known.get(i)
            name = f"{source.name}[{i}]" if name is None or name in self._columns else name
            element = f"IF({is_whole}, {column}[{i}], {wrong_size})"
            self._columns[name] = f"CAST({element} AS DOUBLE)", T.StructField(name, T.DoubleType())
            self.vectors[source.name].append(name)
            self.names.append(name)

    def _plain(self, data_name: str, dtype: Any, *, is_id: bool = False) -> tuple[str, Any]:
        """Return SQL for a column in a type that pandas has, and the dtype for the model."""
        column, source = self._columns[data_name]
        kind = source.dataType
        if isinstance(kind, T.TimestampType):
            if dtype is None and not is_id and TIME_ZONE in source.metadata:
                dtype = _zoned(data_name, source.metadata[TIME_ZONE])
            is_instant = is_id or isinstance(dtype, pd.DatetimeTZDtype)
            # Otherwise the session's clock time, which is what `toPandas` gives.
            return (column if is_instant else f"CAST({column} AS TIMESTAMP_NTZ)"), dtype
        is_exact = is_id or dtype == np.uint64
        if isinstance(kind, T.NullType) or (isinstance(kind, T.DecimalType) and not is_exact):
            # Through text, which rounds as Python does.
            return f"CAST(CAST({column} AS STRING) AS DOUBLE)", dtype
        if isinstance(kind, T.StringType | T.CharType | T.VarcharType):
            return f"CAST({column} AS STRING)", dtype
        if not (isinstance(kind, T.AtomicType) or _is_vector(kind) or _is_numbers(kind)):
            raise DataError(
                f"Column {data_name!r} has the type {kind.simpleString()[:60]}, which is not "
                "supported. Select its parts as columns of their own."
            )
        return column, dtype

    def dataset(self, request: Request) -> Dataset:
        selected, dtypes = [], {}
        for i, (name, data_name) in enumerate(request.columns.items()):
            sql, dtypes[name] = self._plain(data_name, request.dtypes.get(name))
            selected.append(f"{sql} AS c{i}")
        if request.id_col is not None:
            selected.append(f"{self._plain(request.id_col, None, is_id=True)[0]} AS {ID}")
        with self._guard():
            frame = self._frame.selectExpr(*selected)
            partitions = self._frame.groupBy(F.spark_partition_id()).count().collect()
            sizes = [row[1] for row in partitions]
            require_rows(sum(sizes))
            if sum(sizes) <= request.block_rows:
                return self._in_memory(frame, request, dtypes)
            return self._in_spark(frame, request, dtypes, sizes)

    def _in_memory(self, frame: DataFrame, request: Request, dtypes: dict[str, Any]) -> Dataset:
        table = collect_arrow(frame).cast(_stored_schema(frame))
        require_rows(len(table))
        columns = dict(zip(dtypes, table.columns, strict=False))
        fields = [field_of(name, values, dtype=dtypes[name]) for name, values in columns.items()]
        if request.id_col is None:
            layout = Layout(fields, GENERATED_ID)
            wire = layout.to_wire(columns, pa.repeat(0, len(table)))
            usual = Layout([replace(field, dtype=None) for field in fields], GENERATED_ID)
            wire[ID] = content_ids(usual.restore(wire)[0], request.weights)
        else:
            layout = Layout(fields, field_of(request.id_col, table[ID]))
            wire = layout.to_wire(columns, table[ID])
            check_ids(layout.id.restore(wire[ID]), request.id_col)
        rows = MemoryDataset(layout, len(wire), request.block_rows, request.seed, wire=wire)
        return rows.subset(wire)

    def _in_spark(
        self, frame: DataFrame, request: Request, dtypes: dict[str, Any], sizes: list[int]
    ) -> Dataset:
        types = _stored_schema(frame).types
        flags = _nulls_and_huge_values(frame, types[: len(dtypes)])
        fields = [
            Field(name, types[i], *flags.get(i, (False, False)), dtype=dtype)
            for i, (name, dtype) in enumerate(dtypes.items())
        ]
        on_wire = [f"{to_wire_sql(field, f'c{i}')} AS c{i}" for i, field in enumerate(fields)]
        shape = sum(sizes), request.block_rows, request.seed
        if request.id_col is None:
            layout, bare = Layout(fields, GENERATED_ID), frame.selectExpr(*on_wire)
            rows = with_content_ids(bare, layout, request.weights)
            return SparkDataset(layout, *shape, rows=rows, unidentified=bare)
        layout = Layout(fields, Field(request.id_col, types[-1]))
        digest = check_spark_ids(frame, layout.id)
        rows = frame.selectExpr(*on_wire, f"{to_wire_sql(layout.id, ID)} AS {ID}")
        return SparkDataset(
            layout, *shape, id_digest=digest, rows=rows, largest_partition=max(sizes)
        )


def _zoned(name: str, zone: str) -> pd.DatetimeTZDtype:
    if not zone:
        raise DataError(
            f"Column {name!r} has times with several offsets, which do not tell their time zone. "
            f"Name it in dtypes, as in {{{name!r}: 'datetime64[ns, Europe/Berlin]'}}."
        )
    return pd.DatetimeTZDtype("ns", zone)


def _stored_schema(frame: DataFrame) -> pa.Schema:
    return pa.schema((one.name, one.type) for one in arrow_schema(frame.schema))


def _nulls_and_huge_values(
    frame: DataFrame, types: list[pa.DataType]
) -> dict[int, tuple[bool, bool]]:
    """Tell, by position, whether columns hold nulls, and integers that a double cannot.

    Only the columns whose pandas dtype depends on that are read.
    """
    tests = {}
    for i, kind in enumerate(types):
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            is_huge = f"c{i} NOT BETWEEN -{EXACT_IN_DOUBLE} AND {EXACT_IN_DOUBLE}"
            any_huge = f"max({is_huge})" if kind == pa.int64() else "false"
            tests[i] = f"max(IF(c{i} IS NULL, 1, 0))", any_huge
    if not tests:
        return {}
    found = frame.selectExpr(*(sql for pair in tests.values() for sql in pair)).collect()[0]
    return {i: (bool(found[2 * n]), bool(found[2 * n + 1])) for n, i in enumerate(tests)}


def _is_vector(kind: T.DataType) -> bool:
    return type(kind).__name__ == "VectorUDT"


def _is_numbers(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType)
