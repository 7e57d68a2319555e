"""Methods with a per-row table, and that table's form in Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.data.roles import Roles
from spark_featimp.data.wire import Layout
from spark_featimp.methods.base import OnePassMethod
from spark_featimp.methods.blocks import Block, Partials, Segment, groups_of, segment_names
from spark_featimp.methods.partials import Sample, key_bound, rows_of
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.model import Response
from spark_featimp.tables import RowTable

_SEGMENT = "segment"


def carried_columns(roles: Roles) -> dict[str, str]:
    """Return the columns that a per-row table adds for these roles, each with the data's name.

    With them, the table's summary can be made from the table alone.
    """
    named = {_SEGMENT: roles.segment, "weight": roles.weight, "offset": roles.offset}
    return {name: column for name, column in named.items() if column is not None}


class Chunk(NamedTuple):
    """The part of a per-row table that has one set of labels, for all rows of a block."""

    labels: tuple[str, ...]
    columns: dict[str, Any]
    """With the rows on the last axis."""


class SampleKey(NamedTuple):
    """The key of a chunk's seeded sample among a method's results."""

    sampled: tuple[str, ...]


class PerRowMethod(OnePassMethod):
    """A method whose summary is a function of a per-row table.

    The summary takes chunks, fresh or read back from the stored table, so rows are computed once.
    """

    row_table: RowTable
    chunk_labels: list[tuple[str, ...]]
    """The labels of all chunks, in the table's order."""
    batch_rows: int
    table_width: int
    """About how many numbers a row of the table holds."""
    table_rows: int
    """How many rows of the data the stored table covers: those of smallest key."""
    sample_rows = 0
    """How many of them come to the driver, for plots."""
    adds_up_to: Response | None = None
    """For SHAP values, the model's response that a guard compares their sum with."""

    def chunks(self, block: Block) -> Iterator[Chunk]:
        """Compute the per-row table for a block."""
        raise NotImplementedError

    def summarise(self, chunk: Chunk, segments: list[Segment]) -> Partials:
        """Yield what a chunk adds to the summary, for each segment."""
        raise NotImplementedError

    def run(self, block: Block) -> Partials:
        for batch in block.batches(self.batch_rows):
            summarise = self.summariser(batch)
            for chunk in self.chunks(batch):
                yield from summarise(chunk)

    def summariser(self, block: Block) -> Callable[[Chunk], Partials]:
        """Return a function for what each chunk of this block adds to summary and sample."""
        segments = block.weighted_segments(self.column_roles)
        rows = np.flatnonzero(block.keys <= key_bound(self.sample_rows, self.n_rows))
        kept = block.predictor.features if self.row_table.has_values else []
        kept = list(dict.fromkeys([*kept, *carried_columns(self.column_roles).values()]))

        def partials(chunk: Chunk) -> Partials:
            yield from self.summarise(chunk, segments)
            if self.sample_rows and len(rows):
                parts: dict[str, Any] = dict(chunk.columns)
                if chunk.labels == self.chunk_labels[0]:  # all chunks sample the same rows
                    parts |= {"ids": block.ids, "frame": block.frame[kept]}
                parts = {name: rows_of(part, rows) for name, part in parts.items()}
                yield SampleKey(chunk.labels), Sample(self.sample_rows, block.keys[rows], [parts])

        return partials

    def finish(self, key: Any, partial: Any) -> Any:
        return partial.smallest() if isinstance(key, SampleKey) else partial

    @property
    def stored_length(self) -> int:
        """The number of rows in the stored table."""
        return self.table_rows * len(self.chunk_labels)


@dataclass(eq=False)
class RowCodec:
    """Turns one method's chunks into Arrow batches, and back. It travels to the workers."""

    method: PerRowMethod
    layout: Layout
    features: Sequence[str]

    @property
    def value_fields(self) -> list[str]:
        """The features whose values the table repeats."""
        return list(self.features) if self.method.row_table.has_values else []

    def schema(self) -> pa.Schema:
        """Return the columns of the table."""
        table, layout = self.method.row_table, self.layout
        shapes = {
            "number": pa.float64(),
            "array": pa.list_(pa.float64()),
            "struct": pa.struct([(name, pa.float64()) for name in self.features]),
        }
        types = {layout.id.name: layout.id.stored} | dict.fromkeys(table.labels, pa.string())
        types |= {name: shapes[shape] for name, shape in table.columns.items()}
        if table.has_values:
            types["value"] = pa.struct([(n, layout.by_name[n].stored) for n in self.features])
        for name in carried_columns(self.method.column_roles):
            types[name] = pa.string() if name == _SEGMENT else pa.float64()
        return pa.schema(types.items())

    def batches(
        self, ids: pd.Series, frame: pd.DataFrame, chunks: Iterable[Chunk]
    ) -> Iterator[pa.RecordBatch]:
        """Yield a batch for each chunk of the rows in `frame`."""
        table, layout, of_rows = self.method.row_table, self.layout, {}
        if table.has_values:
            columns = frame[self.features].items()
            values = [layout.by_name[str(name)].to_arrow(column) for name, column in columns]
            of_rows["value"] = pa.StructArray.from_arrays(values, self.features)
        for name, column in carried_columns(self.method.column_roles).items():
            carried = (
                segment_names(frame[column]) if name == _SEGMENT else as_numbers(frame[column])
            )
            of_rows[name] = pa.array(np.asarray(carried))
        id_column = {layout.id.name: layout.id.to_arrow(ids)}
        for labels, numbers in chunks:
            texts = zip(table.labels, labels, strict=True)
            own = {name: pa.repeat(pa.scalar(text, pa.string()), len(ids)) for name, text in texts}
            own |= {name: self._array(numbers[name], kind) for name, kind in table.columns.items()}
            arrays = id_column | own | of_rows
            yield pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))

    def _array(self, values: np.ndarray, shape: str) -> pa.Array:
        if shape == "struct":
            return pa.StructArray.from_arrays(list(values), self.features)
        if shape == "array":
            offsets = np.arange(values.shape[1] + 1, dtype=np.int32) * len(values)
            return pa.ListArray.from_arrays(offsets, values.T.ravel())
        return pa.array(values)

    def in_order(
        self, order: np.ndarray, ids: pd.Series, frame: pd.DataFrame, chunks: Iterable[Chunk]
    ) -> pa.Table:
        """Build the table for a few rows on the driver, taking them at the positions `order`."""
        names = self.method.row_table.columns
        ordered = (
            Chunk(labels, {name: columns[name].take(order, axis=-1) for name in names})
            for labels, columns in chunks
        )
        return pa.Table.from_batches(self.batches(ids.take(order), frame.take(order), ordered))

    def chunks(self, stored: pa.RecordBatch) -> Iterator[tuple[Chunk, pd.DataFrame, pd.Series]]:
        """Undo `batches`, for rows in any order: yield each chunk, its frame and its ids."""
        table, layout = self.method.row_table, self.layout
        labels = pd.DataFrame({name: stored[name].to_pandas() for name in table.labels})
        for _, rows in groups_of(labels.groupby(list(labels), sort=False).ngroup().to_numpy()):
            part = stored if len(rows) == len(stored) else stored.take(rows)
            columns = {name: _numbers(part[name]) for name in table.columns}
            values = part["value"].flatten() if table.has_values else []
            named = dict(zip(self.value_fields, values, strict=True))
            frame, ids = layout.restore(layout.to_wire(named, part[0]))
            for name, column in carried_columns(self.method.column_roles).items():
                if column not in frame:
                    frame[column] = part[name].to_pandas()
            yield Chunk(tuple(labels.iloc[rows[0]]), columns), frame, ids


def _numbers(column: pa.Array) -> np.ndarray:
    """Return a column's numbers, with the rows on the last axis."""
    if pa.types.is_struct(column.type):
        return np.array([np.asarray(field) for field in column.flatten()])
    if pa.types.is_list(column.type):
        return np.asarray(column.flatten()).reshape(len(column), -1).T
    return np.asarray(column)
