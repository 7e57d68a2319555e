"""A per-row table in Arrow: built from a method's chunks, and taken apart into them again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import types as T

from spark_featimp import tables
from spark_featimp.methods.job import Chunk, PerRowMethod, groups_of, segment_names
from spark_featimp.spark.wire import Layout, spark_type

_SEGMENT = "segment"


@dataclass(eq=False)
class RowForms:
    """The forms of one method's per-row table. It travels to the workers."""

    method: PerRowMethod
    layout: Layout
    features: Sequence[str]

    @cached_property
    def value_fields(self) -> list[str]:
        """The features whose values the table repeats."""
        return list(self.features) if self.method.table.has_values else []

    def schema(self) -> T.StructType:
        table, layout = self.method.table, self.layout
        shapes = {
            "number": T.DoubleType(),
            "array": T.ArrayType(T.DoubleType()),
            "struct": _struct(dict.fromkeys(self.features, T.DoubleType())),
        }
        types = {layout.id.name: spark_type(layout.id.stored)}
        types |= dict.fromkeys(table.labels, T.StringType())
        types |= {name: shapes[shape] for name, shape in table.columns}
        if self.value_fields:
            stored = {name: spark_type(layout.by_name[name].stored) for name in self.value_fields}
            types["value"] = _struct(stored)
        if self.method.by is not None:
            types[_SEGMENT] = T.StringType()
        return _struct(types)

    def batches(
        self, ids: pd.Series, frame: pd.DataFrame, chunks: Iterable[Chunk]
    ) -> Iterator[pa.RecordBatch]:
        """One for each chunk of the rows in `frame`."""
        layout, extra = self.layout, {}
        if self.value_fields:
            values = [layout.by_name[name].to_arrow(frame[name]) for name in self.value_fields]
            extra["value"] = pa.StructArray.from_arrays(values, self.value_fields)
        if self.method.by is not None:
            extra[_SEGMENT] = pa.array(np.asarray(segment_names(frame[self.method.by]), object))
        named_ids = layout.id.name, layout.id.to_arrow(ids)
        for chunk in chunks:
            yield tables.row_batch(self.method.table, self.features, named_ids, *chunk, extra)

    def in_order(
        self, order: np.ndarray, ids: pd.Series, frame: pd.DataFrame, chunks: Iterable[Chunk]
    ) -> pa.Table:
        """Build the table for a few rows on the driver, taking them at the positions `order`."""
        names = dict(self.method.table.columns)
        ordered = (
            Chunk(labels, {name: columns[name].take(order, axis=-1) for name in names})
            for labels, columns in chunks
        )
        return pa.Table.from_batches(self.batches(ids.take(order), frame.take(order), ordered))

    def chunks(self, stored: pa.RecordBatch) -> Iterator[tuple[Chunk, pd.DataFrame, pd.Series]]:
        """The inverse of `batches`, for rows in any order: each chunk, its frame and its ids."""
        table, layout = self.method.table, self.layout
        labels = pd.DataFrame({name: stored[name].to_pandas() for name in table.labels})
        for _, rows in groups_of(labels.groupby(list(labels), sort=False).ngroup().to_numpy()):
            part = stored if len(rows) == len(stored) else stored.take(rows)
            columns = {name: _numbers(part[name]) for name, _ in table.columns}
            values = part["value"].flatten() if self.value_fields else []
            named = dict(zip(self.value_fields, values, strict=True))
            frame, ids = layout.restore(layout.to_wire(named, part[0]))
            if self.method.by is not None and self.method.by not in frame:
                frame[self.method.by] = part[_SEGMENT].to_pandas()
            yield Chunk(tuple(labels.iloc[rows[0]]), columns), frame, ids


def _struct(types: dict[str, T.DataType]) -> T.StructType:
    return T.StructType([T.StructField(name, kind) for name, kind in types.items()])


def _numbers(column: pa.Array) -> np.ndarray:
    """With the rows on the last axis."""
    if pa.types.is_struct(column.type):
        return np.array([np.asarray(field) for field in column.flatten()])
    if pa.types.is_list(column.type):
        return np.asarray(column.flatten()).reshape(len(column), -1).T
    return np.asarray(column)
