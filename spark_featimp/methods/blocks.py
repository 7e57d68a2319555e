"""Blocks of rows, and the work that maps them to partial results which merge."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spark_featimp.data.dataset import MemoryDataset
from spark_featimp.data.identity import row_keys
from spark_featimp.data.roles import Roles
from spark_featimp.methods.partials import Partial
from spark_featimp.methods.strata import Strata
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.offsets import OffsetRows
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import Rows
from spark_featimp.spelling import spelled

Partials = Iterator[tuple[Hashable, Partial]]
Results = dict[Any, Any]
"""An aggregation's finished results, by key."""

MISSING_SEGMENT = "(missing)"


class Segment(NamedTuple):
    """Some rows of a block, over which a method averages."""

    name: str | None
    """None for all rows."""
    rows: slice | np.ndarray
    weights: np.ndarray | None

    def total(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted sum of its rows of `values`, which has the rows on its last axis."""
        own = values[..., self.rows]
        return own.sum(axis=-1) if self.weights is None else own @ self.weights

    def counts(self, bins: np.ndarray, amounts: np.ndarray, n_bins: int) -> np.ndarray:
        """Return the weighted sum of its rows' `amounts` in each of their `bins`."""
        own = amounts[self.rows] if self.weights is None else amounts[self.rows] * self.weights
        return np.bincount(bins[self.rows], own, n_bins)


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
    scope: int = 0
    """Which of `Aggregation.shuffle_scopes` formed the block."""
    part: int = 0
    n_parts: int = 1
    wire: pd.DataFrame | None = None
    """The same rows as Spark sent them, where the block is a whole one in their order."""

    @staticmethod
    def of(dataset: MemoryDataset, predictor: Predictor) -> Block:
        """Return all rows of a dataset in memory as one block."""
        frame, ids = dataset.layout.restore(dataset.wire)
        return Block(frame, ids, predictor, dataset.seed, is_only=True, wire=dataset.wire)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def keys(self) -> np.ndarray:
        return row_keys(self.ids, self.seed)

    @cached_property
    def features(self) -> pd.DataFrame:
        return self.predictor.conform(self.frame)

    def bound(self) -> Rows:
        """Return the rows prepared for the model's answers, which include the run's offset."""
        return self._bound

    @cached_property
    def _bound(self) -> Rows:
        rows, offset = self.predictor.bind(self.features), self.predictor.offset
        return rows if offset is None else OffsetRows(rows, offset, self.frame)

    def numbers(self, column: str | None) -> np.ndarray | None:
        """Return a column such as the weights as floats, or None if the run has no such column."""
        return None if column is None else as_numbers(self.frame[column]).to_numpy()

    def take(self, rows: slice | np.ndarray) -> Block:
        frame, ids = self.frame.iloc[rows], self.ids.iloc[rows]
        return replace(self, frame=frame, ids=ids, is_only=False, part=0, n_parts=1, wire=None)

    def up_to(self, bound: np.uint64 | None) -> Block:
        """Keep the rows whose keys do not exceed `bound`, if there is one."""
        if bound is None:
            return self
        kept = self.take(np.flatnonzero(self.keys <= bound))
        return replace(kept, part=self.part, n_parts=self.n_parts)

    def batches(self, most_rows: int) -> Iterator[Block]:
        """Yield this part's share of the rows in even slices. Each row falls to one task only."""
        first, last = (len(self) * part // self.n_parts for part in (self.part, self.part + 1))
        n_batches = -(-(last - first) // max(most_rows, 1)) if self.scope == 0 else 0
        for batch in range(n_batches):
            start, stop = (first + (last - first) * i // n_batches for i in (batch, batch + 1))
            yield self.take(slice(start, stop))

    def segments(self, by: str | None) -> Iterator[tuple[str | None, slice | np.ndarray]]:
        """Yield (name, rows): first all rows under the name None, then each segment."""
        yield None, slice(None)
        if by is not None:
            yield from groups_of(segment_names(self.frame[by]))

    def weighted_segments(self, roles: Roles) -> list[Segment]:
        """Return the same for a method's segment column, with the weights of each one's rows."""
        weights = self.numbers(roles.weight)
        return [
            Segment(name, rows, None if weights is None else weights[rows])
            for name, rows in self.segments(roles.segment)
        ]


def segment_names(values: pd.Series) -> pd.Categorical:
    """Name each row's segment. A name depends on its value alone, so every block agrees on it."""
    codes, distinct = pd.factorize(values.array)
    return pd.Categorical([*map(spelled, pd.Series(distinct)), MISSING_SEGMENT])[codes]


def groups_of(labels: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each distinct label, with the positions that hold it."""
    codes, distinct = pd.factorize(labels)
    order = np.argsort(codes, kind="stable")
    return zip(distinct, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False)


class Aggregation:
    """Maps blocks to partial results, which merge by key and are then finished."""

    seconds_per_row: float = 0.0
    """A rough cost, which sets the number of tasks."""
    has_estimate: bool = True
    """Whether that cost is worth showing to the user."""
    state_bytes: int = 0
    """A rough size of one task's partial results."""
    shuffle_scopes: Sequence[Strata | None] = ()
    """For work that shuffles: which rows must share a block, for each set of blocks that it needs.
    None asks for random blocks."""
    most_parts: int = 1 << 30
    """Into how many tasks the work on one block can be split."""
    calls_model: bool = False
    """Whether workers use the user's own object, even where it has a fast path."""

    def run(self, block: Block) -> Partials:
        """Yield the block's partial results, each under its key."""
        raise NotImplementedError

    def finish(self, key: Any, partial: Any) -> Any:
        """Shrink a fully merged partial before it travels to the driver."""
        return partial
