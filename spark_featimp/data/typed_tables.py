"""Stores a pandas frame as a table that Spark can read, and from which the same frame comes back.

Spark's types forget what a model may depend on: a category's levels and their order, a time zone, a
nullable dtype, None or NaN. So each column's metadata holds its levels, if any, and a *specimen*: a
pandas column of the values' dtype. That is empty, unless the values are stored as text, in which
case it has the value of each text. Nothing is pickled, so opening a stored run executes no code.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from spark_featimp.data.identity import GENERATED_ID
from spark_featimp.data.pandas_frames import column_of
from spark_featimp.data.wire import Field, Layout, field_of
from spark_featimp.errors import DataError

_SPECIMEN = b"featimp.specimen"
_LEVELS = b"featimp.levels"
_ORDERED = b"featimp.ordered"
_AS_TEXT = b"featimp.as_text"
_MISSING_IS_NONE = b"featimp.missing_is_none"


def to_table(frame: pd.DataFrame) -> pa.Table:
    """Convert a frame's columns to the types that they have in output tables."""
    columns = [column_of(str(name), values) for name, values in frame.items()]
    fields = [pa.field(field.name, field.stored, metadata=_metadata(field)) for field, _ in columns]
    return pa.table([values for _, values in columns], schema=pa.schema(fields))


def from_table(table: pa.Table, known: Layout) -> pd.DataFrame:
    """Undo `to_table`. Objects that Arrow could not store are looked up among the `known` ones."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    fields = [_field(stored, columns[stored.name], known) for stored in table.schema]
    layout = Layout(fields, GENERATED_ID)
    return layout.restore(layout.to_wire(columns, pa.repeat(0, len(table))))[0]


def _metadata(field: Field) -> dict[bytes, bytes]:
    dtype = field.dtype.subtype if isinstance(field.dtype, pd.SparseDtype) else field.dtype
    is_category = isinstance(dtype, pd.CategoricalDtype)
    flags = {
        _AS_TEXT: field.originals is not None,
        _MISSING_IS_NONE: field.missing_is_none,
        _ORDERED: is_category and dtype.ordered,
    }
    metadata = {key: b"true" for key, is_set in flags.items() if is_set}
    if dtype is None or replace(field, dtype=None).is_restored_in(dtype):
        return metadata
    with suppress(pa.ArrowException, OverflowError):  # objects that Arrow has no type for
        if is_category:  # apart, since Arrow cannot read a category of intervals back
            metadata[_LEVELS] = _to_bytes(pd.Series(dtype.categories))
            dtype = dtype.categories.dtype
        metadata[_SPECIMEN] = _to_bytes(pd.Series(field.originals or {}, dtype=dtype))
    return metadata


def _field(stored: pa.Field, values: pa.ChunkedArray, known: Layout) -> Field:
    metadata = stored.metadata or {}
    field = field_of(stored.name, values, missing_is_none=_MISSING_IS_NONE in metadata)
    if _SPECIMEN in metadata:
        specimen = _from_bytes(metadata[_SPECIMEN])
        dtype: Any = specimen.dtype
        if _LEVELS in metadata:
            levels = _from_bytes(metadata[_LEVELS]).astype(dtype)
            dtype = pd.CategoricalDtype(levels, _ORDERED in metadata)
        originals = specimen.to_dict() if _AS_TEXT in metadata else None
        return replace(field, dtype=dtype, originals=originals)
    if _AS_TEXT not in metadata or stored.name not in known.by_name:
        return field
    namesake = known.by_name[stored.name]
    if not set(values.drop_null().to_pylist()) <= set(namesake.originals or ()):
        raise DataError(
            f"Column {stored.name!r} of the earlier background held Python objects that are stored "
            "as text only, and the data does not have them all. Give the background's rows instead."
        )
    return replace(field, dtype=namesake.dtype, originals=namesake.originals)


def _to_bytes(values: pd.Series) -> bytes:
    return bytes(pa.ipc.serialize_pandas(values.to_frame("values")))


def _from_bytes(stored: bytes) -> pd.Series:
    return pa.ipc.deserialize_pandas(stored)["values"].rename(None)
