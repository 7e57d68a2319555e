"""The user's data, in pandas or Spark, and how it becomes a `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_featimp import limits
from spark_featimp.errors import DataError
from spark_featimp.methods.options import DataSpec
from spark_featimp.models.model import ColumnSpec
from spark_featimp.spark import identity
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.identity import GENERATED_ID
from spark_featimp.spark.inputs import structs
from spark_featimp.spark.inputs.reading import read_data, reading_errors
from spark_featimp.spark.pandas_frames import column_of, index_ids
from spark_featimp.spark.platform import arrow_schema, collect_arrow, from_pandas
from spark_featimp.spark.session import get_session
from spark_featimp.spark.wire import (
    EXACT_IN_DOUBLE,
    ID,
    TIME_ZONE,
    Field,
    Layout,
    field_of,
    plain_arrow,
)

Guard = Callable[[], AbstractContextManager[None]]
_ANY_DATA: Guard = partial(spark_errors, DataError, "Cannot read the data")


@dataclass
class Request:
    """What a run needs of its data."""

    columns: dict[str, str]
    """The run's name for each column, and the data's."""
    id_col: str | None
    block_rows: int
    seed: int
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    weights: Collection[str] = ()
    """Those of `columns` that only weigh the rows."""


class Source:
    spark: SparkSession
    names: list[str]
    vectors: dict[str, list[str]]
    """Each vector or array column's elements, which are among `names` too."""
    index_names: Sequence[str] = ()
    """Those of `names` that are levels of a pandas index, and not columns."""

    def dataset(self, request: Request) -> Dataset:
        raise NotImplementedError

    def _dataset(self, request: Request, layout: Layout, n_rows: int, **rows: Any) -> Dataset:
        return Dataset(
            spark=self.spark, layout=layout, n_rows=n_rows, block_rows=request.block_rows,
            seed=request.seed, **rows,
        )  # fmt: skip


def open_source(
    data: Any, expected: Mapping[str, ColumnSpec], *, wants_vectors: bool = False
) -> Source:
    if isinstance(data, pd.DataFrame):
        return PandasSource(data)
    if isinstance(data, str | os.PathLike):
        data = DataSpec(path=os.fspath(data))
    guard = _ANY_DATA
    if isinstance(data, DataSpec):
        data, guard = read_data(get_session(), data, expected), partial(reading_errors, data)
    elif hasattr(type(data), "to_spark"):  # pandas API on Spark
        data = data.to_spark()
    if not hasattr(type(data), "mapInPandas"):
        raise DataError(
            f"The data is a {type(data).__name__}. Pass a Spark or pandas DataFrame, or a path; "
            "columns are matched to the model by name."
        )
    with guard():
        if data.isStreaming:
            raise DataError("The data is a stream. Pass a table or a batch DataFrame.")
        return SparkSource(data, expected, wants_vectors, guard)


def _require_rows(n_rows: int) -> None:
    if n_rows == 0:
        raise DataError("The data has no rows. Check its path and any filter on it.")


class PandasSource(Source):
    """The model gets each column in the dtype that it has in this frame."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
        levels = [name for name in frame.index.names if isinstance(name, str)]
        self.index_names = [name for name in levels if name not in self._frame.columns]
        self.names, self.vectors = [*self._frame.columns, *self.index_names], {}

    @property
    def spark(self) -> SparkSession:  # type: ignore[override]
        return get_session()

    def _column(self, name: str) -> pd.Series:
        if name in self.index_names:
            return pd.Series(self._frame.index.get_level_values(name))
        return self._frame[name]

    def dataset(self, request: Request) -> Dataset:
        _require_rows(len(self._frame))
        fields, columns = [], {}
        for name, data_name in request.columns.items():
            found, columns[name] = column_of(
                name, self._column(data_name), request.dtypes.get(name)
            )
            fields.append(found)
        if request.id_col is None:
            id_field, ids = index_ids(self._frame)
        else:
            identity.check_ids(self._column(request.id_col), request.id_col)
            ids = plain_arrow(self._column(request.id_col), request.id_col, keep_decimals=True)
            id_field = field_of(request.id_col, ids)
        layout = Layout(fields, id_field)
        wire = layout.to_wire(columns, ids)
        frame_ids = None if request.id_col else pd.Index(id_field.restore(wire[ID]))
        dataset = self._dataset(request, layout, len(wire), frame_ids=frame_ids)
        if len(wire) <= request.block_rows:
            return dataset.holding(wire)
        with spark_errors(DataError, "Cannot hand the frame to Spark"):
            return replace(dataset, rows=from_pandas(self.spark, wire, layout.schema))


class SparkSource(Source):
    """Columns are renamed by position at once, so that no user's name is ever parsed as SQL."""

    def __init__(
        self,
        frame: DataFrame,
        expected: Mapping[str, ColumnSpec],
        wants_vectors: bool,
        guard: Guard,
    ) -> None:
        self.frame, self._guard, self.spark = frame, guard, frame.sparkSession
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
        described = source.metadata.get("ml_attr", {})
        size = described.get("num_attrs")
        if size is None:
            first = self._frame.where(f"{column} IS NOT NULL").selectExpr(f"size({column})").take(1)
            size = first[0][0] if first else 0
        if size > limits.FEATURES.most:  # perhaps a column that the model does not use
            self.vectors[source.name] = [f"{source.name}[{i}]" for i in range(size)]
            return
        known = {
            a["idx"]: a.get("name") for kind in described.get("attrs", {}).values() for a in kind
        }
        self.vectors[source.name] = []
        wrong_size = f"raise_error('a vector does not have the {size} elements of the others')"
        for i in range(size):
            name = known.get(i)
            name = f"{source.name}[{i}]" if name is None or name in self._columns else name
            element = (
                f"IF({column} IS NULL OR size({column}) = {size}, {column}[{i}], {wrong_size})"
            )
            self._columns[name] = f"CAST({element} AS DOUBLE)", T.StructField(name, T.DoubleType())
            self.vectors[source.name].append(name)
            self.names.append(name)

    def _plain(self, data_name: str, dtype: Any, *, is_id: bool = False) -> tuple[str, Any]:
        """SQL for a column in a type that pandas has, and the dtype that the model should get."""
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
        plain = [
            self._plain(data, request.dtypes.get(name)) for name, data in request.columns.items()
        ]
        selected = [f"{sql} AS c{i}" for i, (sql, _) in enumerate(plain)]
        if request.id_col is not None:
            selected.append(f"{self._plain(request.id_col, None, is_id=True)[0]} AS {ID}")
        with self._guard():
            frame = self._frame.selectExpr(*selected)
            sizes = [
                row[1] for row in self._frame.groupBy(F.spark_partition_id()).count().collect()
            ]
            _require_rows(sum(sizes))
            dtypes = dict(zip(request.columns, (dtype for _, dtype in plain), strict=True))
            if sum(sizes) <= request.block_rows:
                return self._held(frame, request, dtypes)
            return self._distributed(frame, request, dtypes, sizes)

    def _held(self, frame: DataFrame, request: Request, dtypes: dict[str, Any]) -> Dataset:
        table = collect_arrow(frame).cast(_stored_schema(frame))
        _require_rows(len(table))
        columns = dict(zip(dtypes, table.columns, strict=False))
        fields = [field_of(name, values, dtype=dtypes[name]) for name, values in columns.items()]
        if request.id_col is None:
            layout = Layout(fields, GENERATED_ID)
            wire = layout.to_wire(columns, pa.repeat(0, len(table)))
            usual = Layout([replace(field, dtype=None) for field in fields], GENERATED_ID)
            wire[ID] = identity.content_ids(usual.restore(wire)[0], request.weights)
        else:
            layout = Layout(fields, field_of(request.id_col, table[ID]))
            wire = layout.to_wire(columns, table[ID])
            identity.check_ids(layout.id.restore(wire[ID]), request.id_col)
        return self._dataset(request, layout, len(wire)).holding(wire)

    def _distributed(
        self, frame: DataFrame, request: Request, dtypes: dict[str, Any], sizes: list[int]
    ) -> Dataset:
        types = _stored_schema(frame).types
        flags = _nulls_and_huge_values(frame, dict(enumerate(types[: len(dtypes)])))
        fields = [
            Field(name, types[i], *flags.get(i, (False, False)), dtype=dtype)
            for i, (name, dtype) in enumerate(dtypes.items())
        ]
        on_wire = [f"{field.sql_to_wire(f'c{i}')} AS c{i}" for i, field in enumerate(fields)]
        if request.id_col is None:
            layout, bare = Layout(fields, GENERATED_ID), frame.selectExpr(*on_wire)
            rows = identity.with_content_ids(bare, layout, request.weights)
            return self._dataset(request, layout, sum(sizes), rows=rows, unidentified=bare)
        layout = Layout(fields, Field(request.id_col, types[-1]))
        digest = identity.check_spark_ids(frame, layout.id)
        rows = frame.selectExpr(*on_wire, f"{layout.id.sql_to_wire(ID)} AS {ID}")
        return self._dataset(
            request, layout, sum(sizes), rows=rows, largest_partition=max(sizes), id_digest=digest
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
    frame: DataFrame, types: dict[int, pa.DataType]
) -> dict[int, tuple[bool, bool]]:
    """For the columns whose pandas dtype depends on it. Other columns are not read."""
    tests = {}
    for i, kind in types.items():
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            is_huge = f"c{i} NOT BETWEEN -{EXACT_IN_DOUBLE} AND {EXACT_IN_DOUBLE}"
            tests[i] = (
                f"max(IF(c{i} IS NULL, 1, 0))",
                f"max({is_huge})" if kind == pa.int64() else "false",
            )
    if not tests:
        return {}
    found = frame.selectExpr(*(sql for pair in tests.values() for sql in pair)).collect()[0]
    return {i: (bool(found[2 * n]), bool(found[2 * n + 1])) for n, i in enumerate(tests)}


def _is_vector(kind: T.DataType) -> bool:
    return type(kind).__name__ == "VectorUDT"


def _is_numbers(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType)
