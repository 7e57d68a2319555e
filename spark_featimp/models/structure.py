"""Hold what a reader finds in a model: its trees or coefficients, and how it reads its input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spark_featimp.models.links import Link
from spark_featimp.trees.ensemble import Tree

Matrix = Any
"""What an estimator takes: a DataFrame, an array or a sparse matrix."""

MIXED = -1
"""The source of a transformed column that depends on several source columns."""

UNSEEN = -1.0
"""The number that stands for a category outside `Inputs.levels`."""


def are_doubles(frame: pd.DataFrame) -> bool:
    """Tell whether all columns are float64, so that a faster array can stand for the frame."""
    return set(frame.dtypes.to_numpy()) == {np.dtype(float)}


class NoFastPath(Exception):
    """Signals that the model's own predictions must be used. The message says why.

    With `is_mismatch`, the user is warned, since a fast path was expected and went wrong.
    """

    def __init__(self, reason: str, *, is_mismatch: bool = False) -> None:
        super().__init__(reason)
        self.is_mismatch = is_mismatch


@dataclass(frozen=True)
class Inputs:
    """Says how a library turns its input matrix into the numbers that its trees compare.

    A reader sets the fields in which its library differs from plain float64 with NaN for missing.
    """

    float32: bool = False
    """Whether values are rounded to float32 first."""
    missing_marker: float = np.nan
    """A number that counts as missing, besides NaN."""
    zero_is_missing: frozenset[int] = frozenset()
    """The positions of the columns in which zero is that number."""
    zero_radius: float = 0.0
    """Values this close to zero count as zero."""
    absent_is_missing: bool = False
    """Whether an entry left out of a sparse matrix is missing rather than zero."""
    levels: Mapping[int, pd.Index] = field(default_factory=dict)
    """The levels of each category column, by position. A value becomes its place among them."""
    unseen_is_missing: bool = True
    """Whether a value outside those levels is missing. Otherwise it goes right at splits."""
    checks_columns_alike: bool = False
    """Whether a missing or infinite value that is rejected in one column is so in all of them."""

    def columns(self, matrix: Matrix, wanted: Iterable[int]) -> Iterator[np.ndarray]:
        """Yield the wanted columns as floats, with NaN for what the library takes as missing."""
        if sparse.issparse(matrix):
            matrix = matrix.tocsc()
        elif isinstance(matrix, pd.DataFrame) and are_doubles(matrix):
            matrix = matrix.to_numpy()
        for position in wanted:
            column = self.numbers(matrix, position)
            if position in self.levels:
                marker = UNSEEN if self.unseen_is_missing else np.nan
            else:
                marker = 0.0 if position in self.zero_is_missing else self.missing_marker
                if self.zero_radius:
                    column = np.where(np.abs(column) <= self.zero_radius, 0.0, column)
            yield column if np.isnan(marker) else np.where(column == marker, np.nan, column)

    def numbers(self, matrix: Matrix, position: int) -> np.ndarray:
        """Return one column in the library's precision, before any marker of missing applies.

        A sparse matrix must be in CSC form.
        """
        if sparse.issparse(matrix):
            stored = slice(matrix.indptr[position], matrix.indptr[position + 1])
            column = np.full(matrix.shape[0], np.nan if self.absent_is_missing else 0.0)
            column[matrix.indices[stored]] = matrix.data[stored]
        elif isinstance(matrix, pd.DataFrame):
            column = matrix.iloc[:, position]
        else:
            column = matrix[:, position]

        if position in self.levels:
            codes, distinct = pd.factorize(column)
            found = self.levels[position].astype(object).get_indexer(np.asarray(distinct, object))
            return np.append(found.astype(float), np.nan)[codes]
        if not isinstance(column.dtype, np.dtype) or column.dtype == object:
            column = pd.Series(column).astype("Float64").to_numpy(float, na_value=np.nan)
        with np.errstate(over="ignore"):
            rounded = np.asarray(column, np.float32 if self.float32 else float)
        return rounded.astype(float, copy=False)


@dataclass(frozen=True)
class Structure:
    """Holds the trees or the coefficients of a model, as `Model.structure` returns them.

    A reader gives `base`, `link`, `sources`, and either `trees` or `coefficients`. Then `raw = base
    + (sum of trees) / divisor`, or `raw = base + matrix @ coefficients`, and the prediction is
    `link(raw)`. A binary classifier has one output, for its second class.
    """

    base: np.ndarray
    """The constant part of the raw outputs, of shape (outputs,)."""
    link: Link
    sources: np.ndarray
    """For each column that trees or coefficients refer to, the position of its source column.

    Without `transform` and `derive` it is `np.arange(n_inputs)`.
    """
    trees: Sequence[Tree] | None = None
    coefficients: np.ndarray | None = None
    """A linear model's weights, of shape (columns, outputs)."""
    divisor: float = 1.0
    cutoff: float = 0.0
    """A binary classifier picks its positive class when the raw output is above this."""
    class_thresholds: np.ndarray | None = None
    """Of several classes, the one with the largest probability / threshold is picked."""
    inputs: Inputs = field(default_factory=Inputs)
    """How the library reads the values of its input."""
    transform: Callable[[Matrix], Matrix] | None = None
    """A pipeline's steps in front of the estimator. Each column made must have one source."""
    derive: Callable[[Matrix], Matrix] | None = None
    """A function from the estimator's input to the columns that it computes for itself."""

    def combined(self, weights: np.ndarray) -> Structure:
        """Return these trees with one output, the weighted sum of their present outputs."""
        trees = []
        for tree in self.trees or []:
            values = tree.value.reshape(len(tree.left), -1)
            own = weights[tree.output : tree.output + values.shape[1]]
            if own.any():
                trees.append(replace(tree, value=values @ own, output=0))
        return replace(self, trees=trees, base=np.array([self.base @ weights]))


@dataclass(frozen=True)
class Impurity:
    """Holds the importances that a tree model recorded, as `Model.impurity` returns them."""

    metric: str
    """The name of what was measured, such as "gini" or "total_gain"."""
    by_tree: np.ndarray
    """The importances: (trees, inputs) for a forest of independent trees, or else (1, inputs)."""

    @staticmethod
    def of_splits(columns: np.ndarray, gains: np.ndarray, n_inputs: int) -> Impurity:
        """Add up the total gain of each input, from the column and the gain of every split."""
        totals = np.bincount(columns.astype(int), gains, n_inputs)
        return Impurity("total_gain", totals[None].astype(float))

    def summed_to(self, sources: np.ndarray, n_sources: int) -> Impurity:
        """Add up the inputs that share a source column. `sources` gives each input's."""
        by_tree = [np.bincount(sources, tree, n_sources) for tree in self.by_tree]
        return Impurity(self.metric, np.array(by_tree))
