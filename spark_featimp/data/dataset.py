"""The rows of a run: the columns that it uses, each row with an id."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.data.identity import row_keys
from spark_featimp.data.wire import ID, Layout

BLOCK_CELLS = 4_000_000
MOST_BLOCK_ROWS = 131_072


def block_rows(n_columns: int, n_outputs: int = 1) -> int:
    """Return how many rows a worker holds at once, which is also the most that count as a block."""
    return min(MOST_BLOCK_ROWS, BLOCK_CELLS // max(n_columns, n_outputs))


@dataclass(frozen=True, eq=False)
class Dataset(ABC):
    """Rows in wire form. Up to one block of them is kept in memory, and more stay in Spark."""

    layout: Layout
    n_rows: int
    """Rows in Spark count as one more than a block until `Engine.profile` has counted them."""
    block_rows: int
    seed: int
    frame_ids: pd.Index | None = None
    """All ids in row order, for a pandas frame whose index they are. Other rows go by id."""

    @abstractmethod
    def head(self) -> pd.DataFrame:
        """Return the first rows, or all that are in memory, under their own names and types."""

    @abstractmethod
    def sample(self, size: int) -> Dataset:
        """Return exactly `size` rows, chosen by their ids and the seed."""

    @abstractmethod
    def collect(self) -> MemoryDataset:
        """Bring the rows to the driver. The caller has bounded their number."""

    @abstractmethod
    def find(self, row_id: Any) -> pd.DataFrame:
        """Return the row with this id, or no row, in wire form."""

    def row_order(self, ids: pd.Series) -> np.ndarray:
        """Return the positions that put these ids in row order."""
        if self.frame_ids is not None:
            return np.argsort(self.frame_ids.get_indexer(ids))
        return ids.argsort(kind="stable").to_numpy()

    def subset(self, wire: pd.DataFrame) -> MemoryDataset:
        """Return some of these rows, which are on the driver already, as one block in row order."""
        ordered = wire.take(self.row_order(self.layout.id.restore(wire[ID])))
        return MemoryDataset(
            self.layout,
            len(wire),
            max(self.block_rows, len(wire)),
            self.seed,
            self.frame_ids,
            wire=ordered.reset_index(drop=True),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class MemoryDataset(Dataset):
    """Rows on the driver, in row order. They are shipped whole to every task."""

    wire: pd.DataFrame

    def head(self) -> pd.DataFrame:
        return self.layout.restore(self.wire)[0]

    def sample(self, size: int) -> Dataset:
        if size >= self.n_rows:
            return self
        keys = row_keys(self.layout.id.restore(self.wire[ID]), self.seed)
        return self.subset(self.wire.take(np.argsort(keys)[:size]))

    def collect(self) -> MemoryDataset:
        return self if self.n_rows <= self.block_rows else self.subset(self.wire)

    def find(self, row_id: Any) -> pd.DataFrame:
        field = self.layout.id
        ids = field.to_arrow(field.restore(self.wire[ID])).to_pandas()
        return self.wire[(ids == row_id).to_numpy()]
