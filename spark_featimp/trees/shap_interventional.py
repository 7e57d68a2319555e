"""Compute interventional Shapley values of one subtree, over a whole background.

For a leaf of value v, let F be the set of players whose conditions the row fails, and B the set
that a background row fails. No mix of the two reaches the leaf unless F and B are disjoint. Then,
with W(p, q) = p! q! / (p + q + 1)!, the leaf gives

    + v W(|B| - 1, |F|) to each player in B,    - v W(|B|, |F| - 1) to each player in F.

Only the distinct sets matter, and a shallow leaf has few, so the cost is rows plus background.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from spark_featimp.trees.ensemble import LEAF, TreeArrays, goes_left, read_split
from spark_featimp.trees.jit import count_bits, inlined, kernel, trailing_zeros
from spark_featimp.trees.shap_subtrees import Target, next_node

MOST_PLAYERS_ON_PATH = 64
"""A set of players is one machine word."""


@cache
def coalition_weights() -> np.ndarray:
    """Tabulate W(p, q) at [p + 1, q + 1]. Row and column 0 are zero, for the empty sets."""
    from scipy.special import beta

    sizes = np.arange(1.0, MOST_PLAYERS_ON_PATH + 2)
    return np.pad(beta(sizes[:, None], sizes), (1, 0))


class Background(NamedTuple):
    """The background's codes go to the kernel together with the `coalition_weights`."""

    weights: np.ndarray
    codes: np.ndarray


class Side(NamedTuple):
    """A side is the explained rows or the background, as they stand at the current node."""

    rows: np.ndarray
    failed: np.ndarray
    """Shape (depths, rows): the players whose conditions a row has failed, as bits."""
    buckets: np.ndarray
    """A hash table of positions in `sets`."""
    sets: np.ndarray
    """Shape (3, rows): a leaf's distinct sets, their counts, and each row's index among them."""
    codes: np.ndarray


@register_jitable
def new_side(codes: np.ndarray, rows: np.ndarray, height: int) -> Side:
    """Allocate a side for paths down to the depth `height`. Kernels can call this too."""
    failed = np.zeros((height + 1, len(rows)), np.int64)
    buckets = np.empty(4 * len(rows) + 2, np.int32)  # even no rows clear two buckets
    return Side(rows, failed, buckets, np.empty((3, len(rows)), np.int64), codes)


@kernel
def add_interventional(
    trees: TreeArrays, values: np.ndarray, subtree: Any, target: Target, background: Background
) -> None:
    """Add to `target.out` what the subtree's leaves give each player."""
    rows, _, slot_of_player, _, out, codes = target
    nodes, height, n_background = trees.nodes, subtree.height, background.codes.shape[1]
    own = new_side(codes, rows, height)
    others = new_side(background.codes, np.arange(n_background, dtype=np.uint32), height)
    slot_of_lane, set_of_row = np.zeros(height + 1, np.int64), own.sets[2]
    shares = np.empty((height + 1, len(rows)))

    child = next_node(nodes, subtree.top, subtree.root)
    while child >= 0:
        node, parent = nodes[child], nodes[nodes[child].parent]
        slot_of_lane[parent.lane] = slot_of_player[parent.player]
        follow_edge(trees, child, own)
        follow_edge(trees, child, others)
        if node.feature == LEAF and values[child] != 0:
            _share_leaf(node, own, others, background.weights, shares)
            value = values[child] / n_background
            for lane in range(node.n_above):
                slot = np.uint64(slot_of_lane[lane])
                for i in range(len(rows)):
                    out[slot, i] += value * shares[lane, np.uint64(set_of_row[i])]
        child = next_node(nodes, subtree.top, child)


@inlined
def follow_edge(trees: TreeArrays, child: int, side: Side) -> None:
    """Extend each row's set of failed players by the edge into `child`."""
    parent = trees.nodes[trees.nodes[child].parent]
    here, above = np.uint64(parent.depth + 1), np.uint64(parent.depth)
    split, is_left, lane = read_split(parent), child != parent.right, parent.lane
    for i in range(len(side.rows)):
        fails = goes_left(trees, split, side.codes[split.feature, side.rows[i]]) != is_left
        side.failed[here, i] = side.failed[above, i] | np.int64(fails) << lane


@inlined
def distinct_sets(side: Side, leaf: np.void) -> int:
    """Fill `side.sets` with the distinct sets of players that rows fail at `leaf`; count them."""
    sets, n_lanes = side.failed[leaf["depth"]], leaf["n_above"]
    buckets, found = side.buckets, side.sets
    bits = 1
    while bits < n_lanes and 1 << bits < 2 * len(sets):
        bits += 1
    for bucket in range(1 << bits):
        buckets[bucket] = -1
    n_found = 0
    for i in range(len(sets)):
        bucket = sets[i] if bits >= n_lanes else sets[i] * 0x2545F4914F6CDD1D >> (64 - bits)
        bucket &= (1 << bits) - 1
        while buckets[bucket] >= 0 and found[0, buckets[bucket]] != sets[i]:
            bucket = (bucket + 1) & ((1 << bits) - 1)
        if buckets[bucket] < 0:
            buckets[bucket], found[0, n_found], found[1, n_found] = n_found, sets[i], 0
            n_found += 1
        found[1, buckets[bucket]] += 1
        found[2, i] = buckets[bucket]
    return n_found


@inlined
def _share_leaf(
    leaf: np.void, own: Side, others: Side, weights: np.ndarray, shares: np.ndarray
) -> None:
    """Set `shares[lane, i]` to what a leaf of value 1 gives set i, summed over the background."""
    n_sets, n_other = distinct_sets(own, leaf), distinct_sets(others, leaf)
    n_lanes = leaf["n_above"]
    for i in range(n_sets):
        row_fails = own.sets[0, i]
        n_row_fails, loss = count_bits(row_fails), 0.0
        for lane in range(n_lanes):
            shares[lane, i] = 0.0
        for j in range(n_other):
            other_fails = others.sets[0, j]
            if row_fails & other_fails:
                continue
            n_other_fails = count_bits(other_fails)
            gain = others.sets[1, j] * weights[n_other_fails, n_row_fails + 1]
            loss += others.sets[1, j] * weights[n_other_fails + 1, n_row_fails]
            while other_fails:
                shares[trailing_zeros(other_fails), i] += gain
                other_fails &= other_fails - 1
        while row_fails:
            shares[trailing_zeros(row_fails), i] = -loss
            row_fails &= row_fails - 1
