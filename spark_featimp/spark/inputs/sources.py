"""Takes a run's rows from a Spark DataFrame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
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
from spark_featimp.data.wire import ID, INSTANT, Field, Layout, field_of
from spark_featimp.errors import DataError
from spark_featimp.models.model import ColumnSpec
from spark_featimp.spark.dataset import HEAD_ROWS, SparkDataset, Uncounted
from spark_featimp.spark.failures import Guard
from spark_featimp.spark.identity import with_content_ids
from spark_featimp.spark.inputs import structs
from spark_featimp.spark.platform import arrow_schema, collect_arrow
from spark_featimp.spark.wire_types import TIME_ZONE

_SMALL_SHARE = 4  # of a block: so many first rows are read, to see if that is all
_ROW_IN_PARTITION = f"monotonically_increasing_id() & {2**33 - 1}"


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
        most = request.block_rows
        n_small = min(most, max(most // _SMALL_SHARE, HEAD_ROWS))
        with self._guard():
            frame = self._frame.selectExpr(*selected)
            schema = _stored_schema(frame)
            n_found, first = _first_rows(frame, schema, len(dtypes), n_small + 1)
            collect = partial(self._in_memory, frame, request, dtypes)
            if n_found <= n_small:
                return collect()
            first_rows = dict(zip(dtypes, _columns_of(first, schema), strict=False))
            fields = [field_of(n, values, dtype=dtypes[n]) for n, values in first_rows.items()]
            if request.id_col is None:
                layout, bare = Layout(fields, GENERATED_ID), frame
                frame = with_content_ids(bare, layout, request.weights)
            else:
                layout, bare = Layout(fields, Field(request.id_title, schema.types[-1])), None
        return SparkDataset(
            layout,
            n_rows=most + 1,
            block_rows=most,
            seed=request.seed,
            rows=frame,
            first_rows=first_rows,
            unidentified=bare,
            uncounted=Uncounted(self._guard, collect),
        )

    def _in_memory(
        self, frame: DataFrame, request: Request, dtypes: dict[str, Any]
    ) -> MemoryDataset:
        with self._guard():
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
            layout = Layout(fields, field_of(request.id_title, table[ID]))
            wire = layout.to_wire(columns, table[ID])
            check_ids(layout.id.restore(wire[ID]), request.id_col)
        rows = MemoryDataset(layout, len(wire), request.block_rows, request.seed, wire=wire)
        return rows.subset(wire)


def _zoned(name: str, zone: str) -> pd.DatetimeTZDtype:
    if not zone:
        raise DataError(
            f"Column {name!r} has times with several offsets, which do not tell their time zone. "
            f"Name it in dtypes, as in {{{name!r}: 'datetime64[ns, Europe/Berlin]'}}."
        )
    return pd.DatetimeTZDtype("ns", zone)


def _stored_schema(frame: DataFrame) -> pa.Schema:
    return pa.schema((one.name, one.type) for one in arrow_schema(frame.schema))


def _first_rows(
    frame: DataFrame, schema: pa.Schema, n_columns: int, most: int
) -> tuple[int, list[T.Row]]:
    """Count the rows up to `most`, and return a few of them with their first `n_columns`."""
    # A time with a zone would arrive in this machine's, without it.
    cells = [f"unix_micros({f.name})" if f.type == INSTANT else f.name for f in schema][:n_columns]
    some = f"IF({_ROW_IN_PARTITION} < {HEAD_ROWS}, struct({', '.join(cells)}), NULL)"
    # Unlike an Arrow collect, `take` stops at the first files.
    found = frame.selectExpr(some).take(max(most, HEAD_ROWS))
    return len(found), [row[0] for row in found[:HEAD_ROWS]]


def _columns_of(rows: list[T.Row], schema: pa.Schema) -> list[pa.ChunkedArray]:
    columns = zip(zip(*rows, strict=True), schema.types, strict=False)
    return [pa.chunked_array([pa.array(values, kind)]) for values, kind in columns]


def _is_vector(kind: T.DataType) -> bool:
    return type(kind).__name__ == "VectorUDT"


def _is_numbers(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType)
