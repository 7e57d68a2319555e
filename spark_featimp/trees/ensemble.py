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
from spark_featimp.trees.nodes import LEAF, PackedNodes, pack, unpack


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
    """Leaf values are summed as integers, and `raw = sum * unit / divisor + base`.

    Integer sums do not depend on their order, so a prediction reached by adding differences
    equals a fresh one exactly: tied votes stay tied and an unused column costs exactly 0.
    """

    values: np.ndarray
    """Shape (width, nodes)."""
    unit: float
    divisor: float
    base: np.ndarray


class Packed(NamedTuple):
    """An ensemble's nodes and values take this form in a pickle, and until their first use."""

    runs: list[PackedNodes]
    leaves: np.ndarray
    """Shape (width, leaves)."""


@dataclass(eq=False)
class Ensemble:
    """An ensemble predicts `raw = base + (sum of the leaves reached) / divisor` for each output.

    What is derived from the fields is kept in cached properties, and is left out of a pickle.
    """

    packed: Packed | None
    """None once `nodes` and `values` have taken its place."""
    unit: float
    """What 1 is worth in `values`: a power of two, so small that their sums just fit 64 bits."""
    roots: np.ndarray
    tree_output: np.ndarray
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
        state = {one.name: getattr(self, one.name) for one in fields(self)}
        if self.packed is None:
            runs = list(pack(self.nodes))
            state["packed"] = Packed(runs, self.values.compress(_is_leaf(runs), axis=1))
        return state

    @cached_property
    def _unpacked(self) -> tuple[np.ndarray, np.ndarray]:
        """Unpack on first use, when the pickle that held the packed form has let go of it."""
        assert self.packed is not None
        (runs, leaves), self.packed = self.packed, None
        is_leaf = _is_leaf(runs)
        values = np.zeros((len(leaves), len(is_leaf)), np.int64)
        for column in range(len(values)):
            values[column][is_leaf] = leaves[column]
        del leaves, is_leaf  # to make room for the nodes
        return unpack(runs, self.roots, self.player_of_feature), values

    @property
    def nodes(self) -> np.ndarray:
        """The `NODE` records of all trees."""
        return self._unpacked[0]

    @property
    def values(self) -> np.ndarray:
        """The leaf values in multiples of `unit`, of shape (width, nodes); zero at splits."""
        return self._unpacked[1]

    @cached_property
    def arrays(self) -> TreeArrays:
        return TreeArrays(self.nodes, self.category_table, self.roots, self.tree_output)

    @cached_property
    def grid_programs(self) -> dict[Any, Any]:
        """Hold the programs that `replace_grid.py` has written, by their grids."""
        return {}

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @cached_property
    def max_depth(self) -> int:
        return int(self.nodes["depth"].max())

    @cached_property
    def most_players_on_path(self) -> int:
        return int(self.nodes["n_above"].max())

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
        for row, thresholds, column in zip(codes, self.thresholds, columns, strict=True):
            _encode(thresholds, np.require(column, float, ["C", "W"]), row)  # one compiled form
        return codes

    @cached_property
    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.values, self.unit, self.divisor, self.base)

    @cached_property
    def expected_value(self) -> np.ndarray:
        """Return the cover-weighted mean output, which is the base value of path-dependent SHAP."""
        total = np.zeros(self.n_outputs)
        _add_mean_leaves(self.arrays, self.values, self.max_depth, total)
        return self.base + total * self.unit / self.divisor

    @cached_property
    def interacting_pairs(self) -> np.ndarray:
        """List the pairs of players that share a path, in the shape (pairs, 2)."""
        meet = np.zeros((self.n_players, self.n_players), bool)
        _mark_players_above(self.nodes, meet)
        return np.argwhere(np.triu(meet | meet.T, 1))


def _is_leaf(runs: list[PackedNodes]) -> np.ndarray:
    return ~np.concatenate([run.is_split for run in runs])


@kernel
def _add_mean_leaves(trees: TreeArrays, values: np.ndarray, height: int, total: np.ndarray) -> None:
    """Add each tree's cover-weighted mean leaf to `total[output]`."""
    nodes, reach = trees.nodes, np.ones(height + 2)
    for tree, root in enumerate(trees.roots):
        for column in range(len(values)):
            mean = 0.0
            for index in range(root, nodes[root].end):
                depth = nodes[index].depth
                reach[depth + 1] = reach[depth] * nodes[index].share
                mean += reach[depth + 1] * values[column, index]
            total[trees.tree_output[tree] + column] += mean


@kernel
def _mark_players_above(nodes: np.ndarray, meet: np.ndarray) -> None:
    """Set `meet[i, j]` wherever a split on player i lies below one on player j."""
    player_of_lane = np.zeros(len(meet), np.int64)
    for node in nodes:
        if node.feature != LEAF and node.lane == node.n_above:
            player_of_lane[node.lane] = node.player
            for lane in range(node.n_above):
                meet[node.player, player_of_lane[lane]] = True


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
def _encode(thresholds: np.ndarray, column: np.ndarray, codes: np.ndarray) -> None:
    """Fill `codes` with the code of each value in `column`.

    Each round of the binary search halves every row's range, with no branch to mispredict. The
    first round leaves a range whose length is a power of two, at one end or the other.
    """
    n_bits = 0
    while 2 << n_bits <= len(thresholds):
        n_bits += 1
    middle = thresholds[(1 << n_bits) - 1] if len(thresholds) else np.inf
    for row in range(len(column)):
        codes[row] = (middle < column[row]) * (len(thresholds) + 1 - (1 << n_bits))
    for bit in range(n_bits - 1, -1, -1):
        step = np.uint64((1 << bit) - 1)
        for row in range(len(column)):
            codes[row] += np.int64(thresholds[codes[row] + step] < column[row]) << bit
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
