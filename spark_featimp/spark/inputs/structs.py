"""Finds fields inside struct columns, which a model may know by a path such as `address.city`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_featimp.errors import DataError
from spark_featimp.models.columns import folded
from spark_featimp.models.model import ColumnSpec

Path = tuple[str, ...]


def by_position(
    frame: DataFrame, expected: Mapping[str, ColumnSpec]
) -> tuple[DataFrame, list[T.StructField]]:
    """Name the columns s0, s1, ..., and append the expected fields. Also return what each holds."""
    schema = frame.schema
    fields = list(schema.fields)
    frame = frame.toDF(*(f"s{i}" for i in range(len(fields))))
    parts = {}
    for path, field in _wanted_fields(schema, expected).items():
        struct = F.col(f"s{schema.names.index(path[0])}")
        parts[f"s{len(fields)}"] = reduce(lambda part, name: part[name], path[1:], struct)
        fields.append(T.StructField(".".join(path), field.dataType))
    return (frame.withColumns(parts) if parts else frame), fields


def _wanted_fields(
    schema: T.StructType, expected: Mapping[str, ColumnSpec]
) -> dict[Path, T.StructField]:
    """Find the nested fields that the run names by their paths.

    A field's bare name is refused, since a missing `age` need not be `spouse.age`.
    """
    needed = {folded(name) for name, spec in expected.items() if not spec.unused}
    absent = needed - {folded(name) for name in schema.names}
    nested = {path: field for path, field in _fields(schema) if len(path) > 1}
    found = {path: field for path, field in nested.items() if folded(".".join(path)) in absent}
    for path in nested:
        if folded(path[-1]) in absent:
            raise _needs_selecting(f"{path[-1]!r} is a field of the struct column", path[:-1])
        if folded(path[0]) in needed:
            raise _needs_selecting("A run cannot take the whole struct column", path[:1])
    return found


def _fields(struct: T.StructType, above: Path = ()) -> Iterator[tuple[Path, T.StructField]]:
    for field in struct.fields:
        path = (*above, field.name)
        yield path, field
        if isinstance(field.dataType, T.StructType):
            yield from _fields(field.dataType, path)


def _needs_selecting(cause: str, struct: Path) -> DataError:
    name = ".".join(struct)
    return DataError(
        f"{cause} {name!r}. Make its fields columns of their own, as with "
        f'df.select("*", "{name}.*"), and pass that frame, or save it as a view or a file.'
    )
