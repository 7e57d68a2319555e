"""Interventional Shapley values of one subtree, over a whole background.

For a leaf of value v, let F be the set of players whose conditions the row fails, and B the set
that a background row fails. No mix of the two reaches the leaf unless F and B are disjoint. Then,
with W(p, q) = p! q! / (p + q + 1)!, the leaf gives

    + v W(|B| - 1, |F|) to each player in B,    - v W(|B|, |F| - 1) to each player in F.

Only the distinct sets matter, and a shallow leaf has few, so the cost is rows plus background.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from spark_featimp.trees.ensemble import LEAF, goes_left
from spark_featimp.trees.jit import count_bits, kernel, step, trailing_zeros
from spark_featimp.trees.shap_path_dependent import next_edge

MOST_PLAYERS_ON_PATH = 64
"""A set of players is one machine word."""


@cache
def coalition_weights() -> np.ndarray:
    """W(p, q) at [p + 1, q + 1]; row and column 0 are zero, for the empty sets."""
    from scipy.special import beta

    sizes = np.arange(1.0, MOST_PLAYERS_ON_PATH + 2)
    return np.pad(beta(sizes[:, None], sizes), (1, 0))


@kernel
def add_interventional(
    nodes: np.ndarray,
    category_table: np.ndarray,
    values: np.ndarray,
    root: int,
    piece: int,
    height: int,
    weights: np.ndarray,
    codes: np.ndarray,
    rows: np.ndarray,
    background: np.ndarray,
    slot_of_player: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out[slot, i]` what the leaves under `piece` give each player for `rows[i]`."""
    n_rows, n_background = len(rows), background.shape[1]
    failed = np.zeros((height + 1, n_rows), np.int64)
    background_failed = np.zeros((height + 1, n_background), np.int64)
    background_rows = np.arange(n_background, dtype=np.uint32)
    slot_of_lane = np.zeros(height + 1, np.int64)
    row_sets, background_sets = (
        np.empty((3, n_rows), np.int64),
        np.empty((3, n_background), np.int64),
    )
    buckets = np.empty(4 * max(n_rows, n_background), np.int32)
    shares = np.empty((height + 1, n_rows))

    child = next_edge(nodes, piece, root)
    while child >= 0:
        node, split = nodes[child], nodes[nodes[child].parent]
        slot_of_lane[split.lane] = slot_of_player[split.player]
        follow_edge(nodes, category_table, child, codes, rows, failed)
        follow_edge(nodes, category_table, child, background, background_rows, background_failed)
        if node.feature == LEAF and values[child] != 0:
            here = np.uint64(node.depth)
            n_sets = distinct_sets(failed[here], node.n_above, buckets, row_sets)
            n_other = distinct_sets(background_failed[here], node.n_above, buckets, background_sets)
            _share_leaf(row_sets, n_sets, background_sets, n_other, node.n_above, weights, shares)
            value = values[child] / n_background
            for lane in range(node.n_above):
                slot = np.uint64(slot_of_lane[lane])
                for i in range(n_rows):
                    out[slot, i] += value * shares[lane, np.uint64(row_sets[2, i])]
        child = next_edge(nodes, piece, child)


@step
def follow_edge(
    nodes: np.ndarray,
    category_table: np.ndarray,
    child: int,
    codes: np.ndarray,
    rows: np.ndarray,
    failed: np.ndarray,
) -> None:
    """Extend each row's set of failed players, `failed[depth, i]`, by the edge into `child`."""
    split = nodes[nodes[child].parent]
    here, above = np.uint64(nodes[child].depth), np.uint64(split.depth)
    feature, is_left, lane = np.uint64(split.feature), child != split.right, split.lane
    low, count, table = split.low, split.count, split.table
    for i in range(len(rows)):
        fails = goes_left(codes[feature, rows[i]], low, count, table, category_table) != is_left
        failed[here, i] = failed[above, i] | np.int64(fails) << lane


@step
def distinct_sets(sets: np.ndarray, n_lanes: int, buckets: np.ndarray, found: np.ndarray) -> int:
    """Count the distinct sets. `found` gets them, their counts, and each input's index in them."""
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


@step
def _share_leaf(
    row_sets: np.ndarray,
    n_sets: int,
    background_sets: np.ndarray,
    n_other: int,
    n_lanes: int,
    weights: np.ndarray,
    shares: np.ndarray,
) -> None:
    """The module's formula, for a leaf of value 1, summed over the background."""
    for i in range(n_sets):
        row_fails = row_sets[0, i]
        n_row_fails, loss = count_bits(row_fails), 0.0
        for lane in range(n_lanes):
            shares[lane, i] = 0.0
        for j in range(n_other):
            other_fails = background_sets[0, j]
            if row_fails & other_fails:
                continue
            n_other_fails = count_bits(other_fails)
            gain = background_sets[1, j] * weights[n_other_fails, n_row_fails + 1]
            loss += background_sets[1, j] * weights[n_other_fails + 1, n_row_fails]
            while other_fails:
                shares[trailing_zeros(other_fails), i] += gain
                other_fails &= other_fails - 1
        while row_fails:
            shares[trailing_zeros(row_fails), i] = -loss
            row_fails &= row_fails - 1
