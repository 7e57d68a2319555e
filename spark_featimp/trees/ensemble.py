"""The flat tree format.

Readers describe each tree as a `Tree`; `flatten` joins them into an `Ensemble`. Kernels never see
a float feature: `Ensemble.encode` replaces each value by its *code*, which is 0 for missing and
otherwise 1 + the number of that feature's thresholds below it. So a library's precision, its
missing markers and its categories are all settled before a kernel runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spark_featimp.trees.jit import kernel, step

LEAF = -1

# Nodes are stored in pre-order: a left child follows its parent, a subtree is `[node, end)`.
NODE = np.dtype(
    [
        ("feature", "i4"),  # row of the code matrix, or LEAF
        ("low", "i4"),  # a numeric split sends codes in [low, low + count) left
        ("count", "i4"),
        ("table", "i4"),  # a category split's place in `Ensemble.category_table`, or -1
        ("right", "i4"),
        ("end", "i4"),
        ("parent", "i4"),
        ("depth", "i4"),
        ("player", "i4"),  # the source column that the feature comes from
        ("previous", "i4"),  # nearest ancestor that splits on the same player, or -1
        ("n_above", "i4"),  # distinct players among the ancestors
        ("lane", "i4"),  # the player's position among the distinct players of the path
        ("share", "f8"),  # this node's fraction of its parent's cover
    ],
    align=True,
)


@dataclass
class Tree:
    """One tree as a reader gives it: arrays over its nodes, in any order, with the root first."""

    left: np.ndarray
    """Child positions; negative at a leaf."""
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    """A value at or below this goes left. Express `<` through the next lower float."""
    missing_left: np.ndarray
    cover: np.ndarray
    """Training weight that reached each node."""
    value: np.ndarray
    """Shape (nodes,) or (nodes, width); read at leaves only."""
    output: int = 0
    """The first of the `width` outputs that this tree adds to."""
    categories: Mapping[int, Sequence[int] | np.ndarray] = field(default_factory=dict)
    """For category splits, by node: the integers that go left. All other values go right."""


@dataclass(eq=False)
class Ensemble:
    """`raw = base + (sum of the leaves reached) / divisor`, for each output."""

    nodes: np.ndarray
    roots: np.ndarray
    tree_output: np.ndarray
    values: np.ndarray
    """Shape (width, nodes); zero at splits."""
    category_table: np.ndarray
    """`category_table[node.table + code]` says whether that code goes left."""
    features: np.ndarray
    """The columns of the model's input matrix that some tree tests."""
    thresholds: list[np.ndarray]
    """Sorted, for each of `features`."""
    player_of_feature: np.ndarray
    n_players: int
    base: np.ndarray
    divisor: float

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @cached_property
    def max_depth(self) -> int:
        return int(self.nodes["depth"].max())

    @cached_property
    def largest_tree(self) -> int:
        """In nodes."""
        return int((self.nodes["end"][self.roots] - self.roots).max())

    @cached_property
    def code_dtype(self) -> type:
        most = max(map(len, self.thresholds), default=0) + 2
        return np.uint16 if most <= np.iinfo(np.uint16).max else np.uint32

    def encode(self, columns: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
        """Codes of shape (features, rows), from one float array for each of `features`."""
        codes: np.ndarray = np.empty((len(self.features), n_rows), self.code_dtype)
        for row, thresholds, column in zip(codes, self._padded, columns, strict=True):
            _encode(thresholds, np.require(column, float, ["C", "W"]), row)  # one compiled form
        return codes

    @cached_property
    def _padded(self) -> list[np.ndarray]:
        """Each feature's thresholds, and infinities up to the next power of two."""
        return [
            np.append(own, np.full((1 << len(own).bit_length()) - len(own), np.inf))
            for own in self.thresholds
        ]

    @cached_property
    def fixed_point(self) -> tuple[np.ndarray, float]:
        """Leaf values as integers, and what one unit of them is worth.

        Integer sums do not depend on their order, so a prediction reached by adding differences
        equals a fresh one exactly: tied votes stay tied and an unused column costs exactly 0.
        """
        largest_sum = np.maximum.reduceat(np.abs(self.values).max(axis=0), self.roots).sum()
        unit = 2.0 ** (int(np.frexp(largest_sum)[1]) - 61)
        return np.rint(self.values / unit).astype(np.int64), unit

    @cached_property
    def expected_value(self) -> np.ndarray:
        """The cover-weighted mean output: the base value of path-dependent SHAP."""
        reach = self.nodes["share"].copy()
        for level in self.levels[1:]:
            reach[level] *= reach[self.nodes["parent"][level]]
        total = np.zeros(self.n_outputs)
        for offset, values in enumerate(self.values):
            np.add.at(total, self.tree_output + offset, np.add.reduceat(reach * values, self.roots))
        return self.base + total / self.divisor

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """The nodes at each depth."""
        depth = self.nodes["depth"]
        return np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth))[:-1])


class Swap(NamedTuple):
    """New codes for some features."""

    features: np.ndarray
    """Rows of the code matrix."""
    pool: np.ndarray
    """Their candidate codes, of shape (features, pool size)."""
    picks: np.ndarray | None
    """Shape (candidates, rows): each row's picks from the pool. None gives every row all of it."""

    @property
    def n_candidates(self) -> int:
        return self.pool.shape[1] if self.picks is None else len(self.picks)


@kernel
def _encode(padded: np.ndarray, column: np.ndarray, codes: np.ndarray) -> None:
    """A binary search that finds one bit of every code per round, with no branch to mispredict."""
    for row in range(len(column)):
        codes[row] = 0
    half = len(padded) // 2
    while half:
        for row in range(len(column)):
            middle = np.uint64((2 * codes[row] + 1) * half - 1)
            codes[row] = 2 * codes[row] + (padded[middle] < column[row])
        half //= 2
    for row in range(len(column)):
        codes[row] = (codes[row] + 1) * (column[row] == column[row])


@step
def goes_left(code: Any, low: int, count: int, table: int, category_table: np.ndarray) -> Any:
    """A split's decision. Takes scalars, so that a loop over rows keeps them in registers."""
    if table >= 0:
        return category_table[np.uint64(table + code)] != 0
    narrow = type(code)  # unsigned, so one comparison tests both ends; and more fit a vector
    return narrow(code - narrow(low)) < narrow(count)
