"""The forms of a per-row table: flat for a UDF, nested for users, and in Arrow for a sample."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_featimp import tables
from spark_featimp.methods.job import (
    Block,
    Chunk,
    PerRowMethod,
    groups_of,
    segment_names,
)
from spark_featimp.spark.wire import ID, Layout, spark_type
from spark_featimp.spark.worker import Frames

_SEGMENT = "segment"
_FRAME_CELLS = 500_000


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

    def _flat_names(self, column: str) -> list[str]:
        return [f"{column}{i}" for i in range(len(self.features))]

    def flat_schema(self) -> T.StructType:
        table, layout = self.method.table, self.layout
        types: dict[str, T.DataType] = {ID: spark_type(layout.id.wire)}
        types |= {f"label{i}": T.StringType() for i in range(len(table.labels))}
        for name, shape in table.columns:
            if shape == "struct":
                types |= dict.fromkeys(self._flat_names(name), T.DoubleType())
            else:
                types[name] = T.ArrayType(T.DoubleType()) if shape == "array" else T.DoubleType()
        types |= {
            layout.wire_names[n]: spark_type(layout.by_name[n].wire) for n in self.value_fields
        }
        if self.method.by is not None:
            types[_SEGMENT] = T.StringType()
        return T.StructType([T.StructField(name, kind) for name, kind in types.items()])

    def flat_frames(self, wire: pd.DataFrame, step: Block, chunks: Iterable[Chunk]) -> Frames:
        """The chunks of `step`, whose rows are some of those in `wire`."""
        passed = [self.layout.wire_names[name] for name in self.value_fields]
        own = wire[[ID, *passed]].take(step.frame.index).reset_index(drop=True)
        if self.method.by is not None:
            own[_SEGMENT] = np.asarray(segment_names(step.frame[self.method.by]), object)
        # pandas 3 keeps text from several Arrow batches in pieces, which pyspark cannot convert.
        own = own.astype(dict.fromkeys(own.columns[[t.kind == "O" for t in own.dtypes]], object))
        # Each frame has a fixed cost, but the JVM can write one while Python converts the next.
        n_rows = max(_FRAME_CELLS // self.method.table_width, 200)
        for run in _runs(chunks, max(1, n_rows // len(own))):
            rows = (
                own
                if len(run) == 1
                else own.take(np.tile(own.index, len(run))).reset_index(drop=True)
            )
            labels = np.array([chunk.labels for chunk in run], object).repeat(len(own), axis=0)
            parts = [rows[[ID]], pd.DataFrame(labels).add_prefix("label"), *self._numbers(run)]
            frame = pd.concat([*parts, rows.iloc[:, 1:]], axis=1)
            yield from (frame.iloc[i : i + n_rows] for i in range(0, len(frame), n_rows))

    def _numbers(self, chunks: list[Chunk]) -> Frames:
        for name, shape in self.method.table.columns:
            arrays = [chunk.columns[name] for chunk in chunks]
            if shape == "array":
                yield pd.DataFrame({name: [row for array in arrays for row in array.T.copy()]})
                continue
            values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)
            names = self._flat_names(name) if shape == "struct" else [name]
            yield pd.DataFrame(values.T, columns=names, copy=False)

    def nested(self, flat: DataFrame) -> DataFrame:
        """The table as users see it. Names are attached by casts, never spelled in SQL."""
        table, layout = self.method.table, self.layout

        def struct(expressions: list[str], types: list[T.DataType]) -> F.Column:
            named = T.StructType(
                [T.StructField(*f) for f in zip(self.features, types, strict=True)]
            )
            return F.expr(f"struct({', '.join(expressions)})").cast(named)

        columns = [F.expr(layout.id.sql_from_wire(ID)).alias(layout.id.name)]
        columns += [F.col(f"label{i}").alias(name) for i, name in enumerate(table.labels)]
        for name, shape in table.columns:
            doubles: list[T.DataType] = [T.DoubleType()] * len(self.features)
            columns.append(
                struct(self._flat_names(name), doubles).alias(name)
                if shape == "struct"
                else F.col(name)
            )
        if fields := [layout.by_name[name] for name in self.value_fields]:
            restored = [field.sql_from_wire(layout.wire_names[field.name]) for field in fields]
            columns.append(struct(restored, [spark_type(f.stored) for f in fields]).alias("value"))
        return flat.select(*columns, *([_SEGMENT] if self.method.by is not None else []))

    def flattened(self, stored: DataFrame) -> DataFrame:
        """The inverse of `nested`."""
        table, layout = self.method.table, self.layout
        stored = stored.toDF(ID, *stored.columns[1:])
        parts = {name: self._flat_names(name) for name, shape in table.columns if shape == "struct"}
        if self.value_fields:
            parts["value"] = [layout.wire_names[name] for name in self.value_fields]
        for name, flat_names in parts.items():
            fields = zip(flat_names, stored.schema[name].dataType, strict=True)  # type: ignore[call-overload]
            positional = T.StructType([T.StructField(flat, one.dataType) for flat, one in fields])
            stored = stored.withColumn(name, F.col(name).cast(positional))
        stored = stored.select("*", *(f"{name}.*" for name in parts))
        sql = {ID: layout.id.sql_to_wire(ID)} | {f"label{i}": n for i, n in enumerate(table.labels)}
        sql |= {
            (w := layout.wire_names[n]): layout.by_name[n].sql_to_wire(w) for n in self.value_fields
        }
        return stored.selectExpr(
            *(f"{sql.get(name, name)} AS {name}" for name in self.flat_schema().names)
        )

    def stored_chunks(self, flat: pd.DataFrame) -> Iterator[tuple[Chunk, pd.DataFrame, pd.Series]]:
        """From rows of `flattened`: each chunk, with its rows' frame and ids."""
        table = self.method.table
        labels = flat[[f"label{i}" for i in range(len(table.labels))]]
        for _, rows in groups_of(labels.groupby(list(labels), sort=False).ngroup().to_numpy()):
            part, columns = flat if len(rows) == len(flat) else flat.take(rows), {}
            for name, shape in table.columns:
                values = part[self._flat_names(name) if shape == "struct" else name].to_numpy()
                columns[name] = (np.stack(values) if shape == "array" else values).T
            frame, ids = self.layout.restore(part)
            if self.method.by is not None and self.method.by not in frame:
                frame[self.method.by] = part[_SEGMENT]
            yield Chunk(tuple(labels.iloc[rows[0]]), columns), frame, ids

    def arrow_table(self, ids: pd.Series, frame: pd.DataFrame, chunks: Iterable[Chunk]) -> pa.Table:
        """The same table, built on the driver for a few rows, in id order."""
        layout, order = self.layout, ids.argsort(kind="stable").to_numpy()
        frame, extra = frame.take(order), {}
        if self.value_fields:
            values = [layout.by_name[name].to_arrow(frame[name]) for name in self.value_fields]
            extra["value"] = pa.StructArray.from_arrays(values, self.value_fields)
        if self.method.by is not None:
            extra[_SEGMENT] = pa.array(np.asarray(segment_names(frame[self.method.by]), object))
        named_ids = layout.id.name, layout.id.to_arrow(ids.take(order))
        parts = []
        for labels, columns in chunks:
            ordered = {name: columns[name][..., order] for name, _ in self.method.table.columns}
            parts.append(
                tables.row_table(
                    self.method.table, self.features, named_ids, labels, ordered, extra
                )
            )
        return pa.concat_tables(parts)


def _runs(chunks: Iterable[Chunk], size: int) -> Iterator[list[Chunk]]:
    remaining = iter(chunks)
    while run := list(islice(remaining, size)):
        yield run
