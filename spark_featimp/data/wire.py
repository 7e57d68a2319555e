"""Carries columns between Spark and pandas unharmed. Their form on the way is called the *wire*.

pandas changes a column's dtype from batch to batch and corrupts large integers next to a null, and
Spark breaks on a name with a dot. So columns cross under positional names and in types that
survive, and get their names and dtypes back on the other side.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_featimp.errors import DataError
from spark_featimp.models.columns import with_columns

ID = "id"
EXACT_IN_DOUBLE = 2**53
INSTANT = pa.timestamp("us", "UTC")
_TEXT_DTYPE = pd.Series(["text"]).dtype  # object, or str since pandas 3
_TIME_UNIT = "ns" if pd.__version__.startswith("1.") else "us"
_TIME_DTYPE = np.dtype(f"datetime64[{_TIME_UNIT}]")

Flags = set[tuple[str, str]]
"""Pairs of a column's name and a flag of its `Field` that is set: `has_nulls` or `is_huge`."""


@dataclass(frozen=True, eq=False)
class Field:
    """Describes one column: its type in storage, on the wire, and as the model gets it."""

    name: str
    stored: pa.DataType
    """Its type in Spark and in output tables."""
    has_nulls: bool = False
    is_huge: bool = False
    """Whether it holds integers that a double cannot."""
    dtype: Any = None
    """The pandas dtype that the model should get, if not the usual one for `stored`."""
    missing_is_none: bool = False
    originals: Mapping[str, Any] | None = None
    """For a column that is stored as text because Spark lacks its type, each text's value."""

    @cached_property
    def wire(self) -> pa.DataType:
        """The type in which the column enters pandas without loss."""
        if self.stored == INSTANT or (self.has_nulls and self.is_huge):
            return pa.string()
        return pa.float64() if self.has_nulls and pa.types.is_integer(self.stored) else self.stored

    @property
    def has_open_flags(self) -> bool:
        """Whether further rows could change its dtype, by a null or a huge integer."""
        if self.stored == pa.int64():
            return not (self.has_nulls and self.is_huge)
        is_whole = pa.types.is_integer(self.stored) or pa.types.is_boolean(self.stored)
        return is_whole and not self.has_nulls

    def arrow_to_wire(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Cast values from their stored type to their wire type."""
        if values.type == self.wire:
            return values
        return (values.cast(pa.int64()) if self.stored == INSTANT else values).cast(self.wire)

    def arrow_from_wire(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Undo `arrow_to_wire`."""
        return (values.cast(pa.int64()) if self.stored == INSTANT else values).cast(self.stored)

    def to_arrow(self, values: pd.Series) -> pa.Array:
        """Convert values that `restore` gave back to their stored type."""
        if self.stored == pa.float64() and values.dtype == np.float64:  # most cells of wide tables
            return pa.array(values.to_numpy(), from_pandas=True)
        if self.originals is not None:
            texts = {value: text for text, value in self.originals.items()}
            values = values.astype(object).map(texts.get, na_action="ignore")
        if isinstance(values.dtype, pd.DatetimeTZDtype) and self.stored != INSTANT:
            values = values.dt.tz_localize(None)  # the clock time, which `restore` gave its zone
        plain = plain_arrow(values, self.name, keep_decimals=pa.types.is_decimal(self.stored))
        if plain.null_count == len(plain):  # nulls alone have lost their type
            return pa.nulls(len(plain), self.stored)
        return plain.cast(self.stored, safe=False).combine_chunks()

    def is_restored_in(self, dtype: Any) -> bool:
        """Tell whether `restore` would leave values of this dtype as they are.

        Skipping such columns spares a wide table the cost per column.
        """
        return dtype.kind in "iuf" and self._wanted is not None and dtype == self._wanted

    def restore(self, values: pd.Series) -> pd.Series:
        """Convert values from the wire to the model's dtype, which is the same for every batch."""
        if self.wire == pa.string() and self.stored != self.wire:
            numbers = pa.array(values, pa.string(), from_pandas=True).cast(pa.int64())
            restored = numbers.cast(self.stored).to_pandas(
                types_mapper={pa.int64(): pd.Int64Dtype()}.get
            )
            values = restored.set_axis(values.index)
        elif values.dtype.kind in "mM":  # pyspark and Arrow choose different units
            values = values.astype(f"{values.dtype.kind}8[{_TIME_UNIT}]")
        elif self.originals is not None:
            codes, texts = pd.factorize(values)
            distinct = pd.Series([*(self.originals[text] for text in texts), None], dtype=object)
            values = distinct.take(codes).set_axis(values.index)
        dtype = self._wanted
        if dtype is not None and (values.dtype != dtype or isinstance(dtype, pd.CategoricalDtype)):
            values = self._as_dtype(values, dtype)
        if values.dtype == object and values.hasnans:
            values = values.where(values.notna(), None if self.missing_is_none else np.nan)
        return values

    def _as_dtype(self, values: pd.Series, dtype: Any) -> pd.Series:
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories is not None:
            if dtype.categories.inferred_type == "interval" and self.originals is None:
                # A file holds the intervals of `pd.cut` as text.
                bands = {str(band): band for band in dtype.categories}
                values = values.astype(object).map(lambda value: bands.get(value, value))
            # `astype` would turn a value outside the levels into a missing one.
            others = values[values.notna() & ~values.isin(dtype.categories)].unique()
            levels = dtype.categories.append(pd.Index(others)) if len(others) else dtype.categories
            dtype = pd.CategoricalDtype(levels, dtype.ordered)
        elif dtype is _TEXT_DTYPE and values.isna().all():
            return pd.Series(np.nan, values.index, dtype)
        elif dtype == np.dtype(object) and pa.types.is_integer(self.stored):
            values = values.astype("Int64")  # beside a null, 1 has crossed as 1.0
        try:
            if isinstance(dtype, pd.DatetimeTZDtype) and self.stored != INSTANT:
                return pd.to_datetime(values).dt.tz_localize(dtype.tz).astype(dtype)
            return values.astype(dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(
                f"Column {self.name!r} cannot be read as {dtype}: {error}. Correct the column, or "
                "its entry in dtypes=."
            ) from None

    @cached_property
    def _wanted(self) -> Any:
        """The dtype that `restore` gives; None keeps the one that arrives."""
        if self.dtype is not None:
            return self.dtype
        stored = self.stored
        if pa.types.is_string(stored):
            return _TEXT_DTYPE
        if pa.types.is_boolean(stored):
            return np.dtype(object if self.has_nulls else bool)
        if pa.types.is_date(stored) or (pa.types.is_timestamp(stored) and stored.tz is None):
            return _TIME_DTYPE
        is_number = pa.types.is_integer(self.wire) or pa.types.is_floating(self.wire)
        return np.dtype(self.wire.to_pandas_dtype()) if is_number else None


def field_of(name: str, values: pa.ChunkedArray, **settings: Any) -> Field:
    """Describe a column that is in the driver's memory.

    `settings` are further fields of `Field`.
    """
    is_huge = False
    if values.type == pa.int64() and values.null_count < len(values):
        is_huge = any(abs(end) > EXACT_IN_DOUBLE for end in pc.min_max(values).as_py().values())
    return Field(name, values.type, values.null_count > 0, is_huge, **settings)


def plain_arrow(values: pd.Series, name: str, *, keep_decimals: bool = False) -> pa.ChunkedArray:
    """Convert a pandas column to Arrow values of a type that Spark has."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    try:
        array = pa.table({"values": pa.array(values, from_pandas=True)})["values"]
        if array.type == pa.uint64() and (pc.max(array).as_py() or 0) >= 2**63:
            return array.cast(pa.decimal128(20, 0))  # as Spark reads it from Parquet
        if pa.types.is_decimal(array.type) and not keep_decimals:
            array = array.cast(pa.string())  # through text, which rounds as Python does
            return array.cast(pa.float64())
        return array.cast(plain_type(array.type), safe=False)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise DataError(
            f"Column {name!r} holds values of mixed or unsupported types ({error}). Convert it to "
            "one type, such as float or str."
        ) from None


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Return the nearest type that Spark has."""
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType) or types.is_time(kind):
        raise pa.ArrowNotImplementedError(f"Spark has no type for {kind}")
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if types.is_timestamp(kind):
        return pa.timestamp("us") if kind.tz is None else INSTANT
    if types.is_duration(kind):
        return pa.duration("us")
    if types.is_null(kind):
        return pa.float64()
    if types.is_unsigned_integer(kind):
        return pa.int64()
    return {pa.large_string(): pa.string(), pa.float16(): pa.float32()}.get(kind, kind)


@dataclass(frozen=True, eq=False)
class Layout:
    """Describes the columns of a dataset. On the wire they are c0, c1, ... and then `ID`."""

    fields: Sequence[Field]
    id: Field

    @cached_property
    def wire_names(self) -> dict[str, str]:
        return {field.name: f"c{i}" for i, field in enumerate(self.fields)}

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @property
    def schema(self) -> pa.Schema:
        """The names and types on the wire."""
        named = zip([*self.wire_names.values(), ID], [*self.fields, self.id], strict=True)
        return pa.schema((name, field.wire) for name, field in named)

    def flags_of(self, columns: Mapping[str, pa.ChunkedArray]) -> Flags:
        """Return the flags that these values show, of those that can change a dtype."""
        seen = [field_of(n, own) for n, own in columns.items() if self.by_name[n].has_open_flags]
        return {
            (f.name, flag) for f in seen for flag in ("has_nulls", "is_huge") if getattr(f, flag)
        }

    def with_flags(self, flags: Flags) -> Layout:
        """Return this layout for rows that show these flags too."""
        fields = dict(self.by_name)
        new = [(name, flag) for name, flag in flags if not getattr(fields[name], flag)]
        for name, flag in new:
            fields[name] = replace(fields[name], **{flag: True})  # type: ignore[arg-type]
        return Layout(list(fields.values()), self.id) if new else self

    def has_dtypes_of(self, other: Layout) -> bool:
        """Tell whether another layout of the same columns gives them the same dtypes."""
        pairs = zip(self.fields, other.fields, strict=True)
        return all((a.wire, a._wanted) == (b.wire, b._wanted) for a, b in pairs)

    def to_wire(self, columns: Mapping[str, Any], ids: Any = None) -> pd.DataFrame:
        """Build a frame in wire form from Arrow arrays in their stored types, given by name."""
        arrays = {
            wire_name: self.by_name[name].arrow_to_wire(columns[name])
            for name, wire_name in self.wire_names.items()
            if name in columns
        }
        if ids is not None:
            arrays[ID] = self.id.arrow_to_wire(ids)
        return pa.table(arrays).to_pandas()

    def restore(self, wire: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
        """Return the columns that `wire` has, in their own names and dtypes, and the row ids."""
        return self.restore_columns(wire), self.id.restore(wire[ID])

    def restore_columns(self, wire: pd.DataFrame) -> pd.DataFrame:
        """Return the same columns, for rows that need have no ids."""
        fields = {
            name: field
            for field, name in zip(self.fields, self.wire_names.values(), strict=True)
            if name in wire
        }
        frame = wire[list(fields)]
        changed = {
            name: field.restore(frame[name])
            for (name, field), dtype in zip(fields.items(), frame.dtypes, strict=True)
            if not field.is_restored_in(dtype)
        }
        frame = with_columns(frame, changed)
        frame.columns = pd.Index([field.name for field in fields.values()])
        return frame
