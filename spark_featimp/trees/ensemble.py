"""Define the flat tree format.

Readers describe each tree as a `Tree`; `flatten` joins them into an `Ensemble`. Kernels never see
a float feature: `Ensemble.encode` replaces each value by its *code*, which is 0 for missing and
otherwise 1 + the number of that feature's thresholds below it. So a library's precision, its
missing markers and its categories are all settled before a kernel runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spark_featimp.trees.jit import inlined, kernel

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
    """A tree comes from a reader as arrays over its nodes, in any order, with the root first."""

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


class TreeArrays(NamedTuple):
    """Kernels walk the trees through these arrays of an `Ensemble`."""

    nodes: np.ndarray
    category_table: np.ndarray
    roots: np.ndarray
    tree_output: np.ndarray


class FixedPoint(NamedTuple):
    """Leaf values are summed as integers, and `raw = sum * unit / divisor + base`."""

    values: np.ndarray
    """Shape (width, nodes)."""
    unit: float
    divisor: float
    base: np.ndarray


@dataclass(eq=False)
class Ensemble:
    """An ensemble predicts `raw = base + (sum of the leaves reached) / divisor` for each output.

    What is derived from the fields is kept in cached properties, and is left out of a pickle.
    """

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

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def arrays(self) -> TreeArrays:
        return TreeArrays(self.nodes, self.category_table, self.roots, self.tree_output)

    @cached_property
    def grid_programs(self) -> dict[Any, Any]:
        """Hold the programs that `replace_grid.py` has written, by their grids."""
        return {}

    @cached_property
    def cuts(self) -> dict[int, Any]:
        """Hold the subtrees that `shapley.py` has cut the trees into, by the number of rows."""
        return {}

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @cached_property
    def max_depth(self) -> int:
        return int(self.nodes["depth"].max())

    @cached_property
    def largest_tree(self) -> int:
        """Count the nodes of the largest tree."""
        return int((self.nodes["end"][self.roots] - self.roots).max())

    @cached_property
    def code_dtype(self) -> type:
        most = max(map(len, self.thresholds), default=0) + 2
        return np.uint16 if most <= np.iinfo(np.uint16).max else np.uint32

    def encode(self, columns: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
        """Turn one float array for each of `features` into codes of shape (features, rows)."""
        codes: np.ndarray = np.empty((len(self.features), n_rows), self.code_dtype)
        for row, thresholds, column in zip(codes, self._padded, columns, strict=True):
            _encode(thresholds, np.require(column, float, ["C", "W"]), row)  # one compiled form
        return codes

    @cached_property
    def _padded(self) -> list[np.ndarray]:
        """Pad each feature's thresholds with infinities, up to the next power of two."""
        return [
            np.append(own, np.full((1 << len(own).bit_length()) - len(own), np.inf))
            for own in self.thresholds
        ]

    @cached_property
    def fixed_point(self) -> FixedPoint:
        """Round the leaf values to integers whose sums fit 64 bits.

        Integer sums do not depend on their order, so a prediction reached by adding differences
        equals a fresh one exactly: tied votes stay tied and an unused column costs exactly 0.
        """
        largest_sum = np.maximum.reduceat(np.abs(self.values).max(axis=0), self.roots).sum()
        unit = 2.0 ** (int(np.frexp(largest_sum)[1]) - 61)
        return FixedPoint(
            np.rint(self.values / unit).astype(np.int64), unit, self.divisor, self.base
        )

    @cached_property
    def expected_value(self) -> np.ndarray:
        """Return the cover-weighted mean output, which is the base value of path-dependent SHAP."""
        reach = self.nodes["share"].copy()
        for level in self.levels[1:]:
            reach[level] *= reach[self.nodes["parent"][level]]
        total = np.zeros(self.n_outputs)
        for offset, values in enumerate(self.values):
            np.add.at(total, self.tree_output + offset, np.add.reduceat(reach * values, self.roots))
        return self.base + total / self.divisor

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """List the nodes at each depth."""
        depth = self.nodes["depth"]
        return np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth))[:-1])

    @cached_property
    def interacting_pairs(self) -> np.ndarray:
        """List the pairs of players that share a path, in the shape (pairs, 2)."""
        player, parent = self.nodes["player"], self.nodes["parent"]
        meet = np.zeros((self.n_players, self.n_players), bool)
        splits = ancestors = np.flatnonzero(player != LEAF)
        while len(splits):
            has_parent = parent[ancestors] >= 0
            splits, ancestors = splits[has_parent], parent[ancestors[has_parent]]
            meet[player[splits], player[ancestors]] = True
        return np.argwhere(np.triu(meet | meet.T, 1))


class Swap(NamedTuple):
    """A swap gives some features each of several candidate codes in turn."""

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
    """Fill `codes` with the code of each value in `column`.

    The binary search finds one bit of every code per round, so it has no branch to mispredict.
    """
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


class Split(NamedTuple):
    """A split's test is copied out of its node, so that a loop over rows keeps it in registers."""

    feature: np.uint64
    low: int
    n_codes: int
    table: int


@inlined
def read_split(node: Any) -> Split:
    """Copy the test out of a `NODE` record."""
    return Split(np.uint64(node.feature), node.low, node.count, node.table)


@inlined
def goes_left(trees: TreeArrays, split: Split, code: Any) -> Any:
    """Say whether a split sends a code left."""
    if split.table >= 0:
        return trees.category_table[np.uint64(split.table + code)] != 0
    narrow = type(code)  # unsigned, so one comparison tests both ends; and more fit a vector
    return narrow(code - narrow(split.low)) < narrow(split.n_codes)
