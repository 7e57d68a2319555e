"""Defines partial results. Each merges with others of its kind into that of their pooled rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.trees.jit import summing_kernel


class Partial(Protocol):
    """Is the result of some rows, and merges with that of other rows."""

    def merge(self, other: Any) -> Any: ...


def merge_into(merged: dict[Any, Any], partials: Iterable[tuple[Hashable, Partial]]) -> None:
    """Merge each partial result into the entry of `merged` that has its key."""
    for key, partial in partials:
        merged[key] = merged[key].merge(partial) if key in merged else partial


@dataclass
class Reduced:
    """Holds values that merge by one operation, such as adding arrays elementwise."""

    value: Any
    operation: Callable[[Any, Any], Any] = np.add

    def merge(self, other: Self) -> Reduced:
        return Reduced(self.operation(self.value, other.value), self.operation)


@dataclass
class Several:
    """Holds a list of partial results, which merge position by position."""

    parts: list[Any]

    def merge(self, other: Self) -> Several:
        return Several([a.merge(b) for a, b in zip(self.parts, other.parts, strict=True)])


@dataclass
class Moments:
    """Holds a mean and a variance.

    They merge by Chan's formula, which does not cancel as sums do.
    """

    weight: float
    mean: np.ndarray
    squares: np.ndarray
    """The weighted sum of squared deviations from the mean."""
    n_rows: int = 0

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray | None = None) -> Moments:
        """Return the moments of `values` over their last axis."""
        *shape, n_rows = values.shape
        weights = np.ones(n_rows) if weights is None else np.require(weights, float, ["C", "W"])
        lines = np.require(values, float, ["C", "W"]).reshape(math.prod(shape), n_rows)
        total = float(weights.sum())
        mean, squares = _mean_and_squares(lines, weights, total or 1.0).reshape(2, *shape)
        return Moments(total, mean, squares, n_rows)

    @property
    def mean_or_nan(self) -> np.ndarray:
        """The mean, which rows without any weight do not have."""
        return self.mean if self.weight else np.full_like(self.mean, np.nan)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / (self.weight or np.nan)

    def merge(self, other: Self) -> Moments:
        total = self.weight + other.weight
        gap, share = other.mean - self.mean, other.weight / (total or 1.0)
        squares = self.squares + other.squares + gap**2 * self.weight * share
        return Moments(total, self.mean + gap * share, squares, self.n_rows + other.n_rows)


@summing_kernel
def _mean_and_squares(lines: np.ndarray, weights: np.ndarray, total: float) -> np.ndarray:
    """Return `mean = sum(w x) / total` and `sum(w (x - mean)^2)`, in the shape (2, lines)."""
    moments = np.empty((2, len(lines)))
    for line in range(len(lines)):
        weighted = squares = 0.0
        for row in range(len(weights)):
            weighted += weights[row] * lines[line, row]
        mean = weighted / total
        for row in range(len(weights)):
            deviation = lines[line, row] - mean
            squares += weights[row] * deviation * deviation
        moments[0, line], moments[1, line] = mean, squares
    return moments


@dataclass
class Sample:
    """Keeps the `size` rows of smallest key.

    Keys come from row identity, so it is one seeded sample however the rows were split into blocks.
    """

    size: int
    keys: np.ndarray
    pieces: list[dict[str, Any]]
    """The rows' parts, by name: pandas objects, Arrow tables, or arrays with the rows on the last
    axis. Pieces are joined only when they are read, so that a merge copies nothing."""

    @cached_property
    def parts(self) -> dict[str, Any]:
        return {name: _joined([piece[name] for piece in self.pieces]) for name in self.pieces[0]}

    def merge(self, other: Self) -> Sample:
        keys = np.concatenate([self.keys, other.keys])
        merged = Sample(self.size, keys, self.pieces + other.pieces)
        return merged.smallest() if len(keys) > 2 * self.size else merged

    def smallest(self) -> Sample:
        """Return the sample cut to its size, in key order."""
        rows = np.argsort(self.keys, kind="stable")[: self.size]
        parts = {name: rows_of(part, rows) for name, part in self.parts.items()}
        return Sample(self.size, self.keys[rows], [parts])


def _joined(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces, axis=-1)
    if isinstance(pieces[0], pa.Table):
        return pa.concat_tables(pieces)
    return pd.concat(pieces, ignore_index=True)


def rows_of(part: Any, rows: np.ndarray) -> Any:
    """Take rows by position from a table or a series, or from the last axis of an array."""
    if isinstance(part, pa.Table):
        return part.take(rows)
    if isinstance(part, np.ndarray):
        return part.take(rows, axis=-1)
    return part.take(rows).reset_index(drop=True)


def with_margin(expected: float) -> float:
    """Return a number that a random count of this mean stays under, but for odds of 1e-15."""
    return expected + 8 * expected**0.5 + 36


def key_bound(size: int, n_rows: int) -> np.uint64:
    """Return a key that `size` of `n_rows` uniform keys do not exceed, but for odds of 1e-15."""
    return np.uint64(min(int(with_margin(size) / n_rows * 2**64), 2**64 - 1))
