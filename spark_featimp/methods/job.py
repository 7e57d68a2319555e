"""What a method looks like to the code that fans it out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.methods.partials import Partial, Sample, key_bound, rows_of
from spark_featimp.models.hashing import hash_column, mix
from spark_featimp.models.predictor import Predictor
from spark_featimp.tables import MethodRecord, RowTable

if TYPE_CHECKING:
    from spark_featimp.methods.strata import Strata

Partials = Iterator[tuple[Hashable, Partial]]
Results = dict[Any, Any]
"""A job's finished results, by key."""

BLOCK_CELLS = 4_000_000
MOST_BLOCK_ROWS = 131_072
MISSING_SEGMENT = "(missing)"


def block_rows(n_columns: int, n_outputs: int = 1) -> int:
    """The rows that a worker holds at once, and the most that count as one block."""
    return min(MOST_BLOCK_ROWS, BLOCK_CELLS // max(n_columns, n_outputs))


def row_keys(ids: pd.Series, seed: int) -> np.ndarray:
    """Uniform 64-bit words from row identity and the seed: the source of all per-row randomness."""
    return mix(hash_column(ids.rename("id")), seed)


def id_text(label: Any) -> str:
    """Spell an index label that Spark has no type for, such as a MultiIndex's tuple or a period."""
    return f"({', '.join(map(str, label))})" if isinstance(label, tuple) else str(label)


@dataclass(eq=False)
class Block:
    """Some rows, and which part of the work on them falls to this task."""

    frame: pd.DataFrame
    ids: pd.Series
    predictor: Predictor
    seed: int
    number: int = 0
    is_only: bool = False
    """Whether these are all the rows, in row order."""
    dealing: int = 0
    """Which of `Aggregation.shuffle_scopes` formed the block."""
    part: int = 0
    n_parts: int = 1
    wire: pd.DataFrame | None = None
    """The same rows as Spark sent them, where the block is a whole one in their order."""

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def keys(self) -> np.ndarray:
        return row_keys(self.ids, self.seed)

    @cached_property
    def features(self) -> pd.DataFrame:
        return self.predictor.conform(self.frame)

    def take(self, rows: slice | np.ndarray) -> Block:
        frame, ids = self.frame.iloc[rows], self.ids.iloc[rows]
        return replace(self, frame=frame, ids=ids, is_only=False, part=0, n_parts=1, wire=None)

    def steps(self, most_rows: int) -> Iterator[Block]:
        """This part's share of the rows, in even slices. Each row is in one task's steps only."""
        first, last = (len(self) * part // self.n_parts for part in (self.part, self.part + 1))
        n_steps = -(-(last - first) // max(most_rows, 1)) if self.dealing == 0 else 0
        for step in range(n_steps):
            start, stop = (first + (last - first) * i // n_steps for i in (step, step + 1))
            yield self.take(slice(start, stop))

    def segments(self, by: str | None) -> Iterator[tuple[str | None, slice | np.ndarray]]:
        """(name, rows): first all rows under the name None, then each segment."""
        yield None, slice(None)
        if by is not None:
            yield from groups_of(segment_names(self.frame[by]))


def segment_names(values: pd.Series) -> pd.Categorical:
    """Name each row's segment. A name depends on its value alone, so every block agrees on it."""
    codes, distinct = pd.factorize(values.array)
    return pd.Categorical([*map(spelled, pd.Series(distinct)), MISSING_SEGMENT])[codes]


def spelled(value: Any) -> str:
    """Spell a value for a result table: 3.0 as 3, and midnight as its date."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time.min:
        return str(value.date())
    return str(value).removesuffix(" 00:00:00") if isinstance(value, timedelta) else str(value)


def groups_of(labels: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Each distinct label, with the positions that hold it."""
    codes, distinct = pd.factorize(labels)
    order = np.argsort(codes, kind="stable")
    return zip(distinct, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False)


class Aggregation:
    """Maps blocks to partial results, which merge by key and are then finished."""

    seconds_per_row: float = 0.0
    """A rough cost, which sets the number of tasks."""
    state_bytes: int = 0
    """A rough size of one task's partial results."""
    shuffle_scopes: Sequence[Strata | None] = ()
    """For a job that shuffles: how rows must be dealt into blocks. None deals them at random."""
    most_parts: int = 1 << 30
    """Into how many tasks the work on one block can be split."""

    def run(self, block: Block) -> Partials:
        raise NotImplementedError

    def finish(self, key: Any, partial: Any) -> Any:
        """Shrink a fully merged partial before it travels to the driver."""
        return partial


class Method(Aggregation):
    """A job whose results are output tables."""

    name: str
    record: MethodRecord
    n_rows: int
    """Fewer than the data has, if it runs on a sample."""

    def tables(self, results: Results) -> dict[str, pa.Table]:
        raise NotImplementedError


class Chunk(NamedTuple):
    """The part of a per-row table that has one set of labels, for all rows of a block."""

    labels: tuple[str, ...]
    columns: dict[str, np.ndarray]
    """With the rows on the last axis."""


@dataclass(eq=False, kw_only=True)
class PerRowMethod(Method):
    """A method whose summary is a function of a per-row table.

    The summary takes chunks, fresh or read back from the stored table, so rows are computed once.
    """

    table: RowTable
    n_rows: int
    step_rows: int
    table_width: int
    """About how many numbers a row of the table holds."""
    by: str | None = None
    sample_rows: int = 0
    """How many rows of the table come to the driver, for plots."""
    table_rows: int = 0
    """How many rows the stored table covers: those with a key up to `table_bound`."""
    table_bound: np.uint64 = field(default=np.uint64(2**64 - 1))

    def chunks(self, block: Block) -> Iterator[Chunk]:
        raise NotImplementedError

    def summarise(self, chunk: Chunk, segments: list[tuple[str | None, Any]]) -> Partials:
        raise NotImplementedError

    def run(self, block: Block) -> Partials:
        for step in block.steps(self.step_rows):
            summarise = self.summariser(step)
            for chunk in self.chunks(step):
                yield from summarise(chunk)

    def summariser(self, block: Block) -> Callable[[Chunk], Partials]:
        """What each chunk of this block adds to the summary and the sample."""
        segments = list(block.segments(self.by))
        rows = np.flatnonzero(block.keys <= key_bound(self.sample_rows, self.n_rows))
        kept = block.predictor.features if self.table.has_values else []
        kept = list(dict.fromkeys([*kept, *([self.by] if self.by else [])]))
        first_labels = self.chunk_labels()[0]

        def partials(chunk: Chunk) -> Partials:
            yield from self.summarise(chunk, segments)
            if self.sample_rows and len(rows):
                parts: dict[str, Any] = dict(chunk.columns)
                if chunk.labels == first_labels:  # all chunks sample the same rows
                    parts |= {"ids": block.ids, "frame": block.frame[kept]}
                parts = {name: rows_of(part, rows) for name, part in parts.items()}
                yield SampleKey(chunk.labels), Sample(self.sample_rows, block.keys[rows], parts)

        return partials

    def finish(self, key: Any, partial: Any) -> Any:
        return partial.smallest() if isinstance(key, SampleKey) else partial

    def chunk_labels(self) -> list[tuple[str, ...]]:
        """The labels of all chunks, in the table's order."""
        raise NotImplementedError


@dataclass(frozen=True)
class SampleKey:
    labels: tuple[str, ...]


def seconds_per_prediction(predictor: Predictor, n_candidates: int = 1) -> float:
    """A rough cost of one row under one replacement, when `n_candidates` are asked together."""
    if predictor.fast is None:
        return predictor.seconds_per_row + 1e-7
    per_value = 8e-9 * len(predictor.outputs)
    if (ensemble := predictor.ensemble) is None:
        return per_value
    depth = np.log2(len(ensemble.nodes) / len(ensemble.roots) + 1)
    per_row = 2.5e-9 * depth**2 * len(ensemble.roots)
    return float(per_value + per_row / len(predictor.columns) / min(n_candidates, 50))
