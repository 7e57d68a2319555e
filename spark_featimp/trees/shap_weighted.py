"""Compute interventional Shapley values with a weight for each row and background row.

With φ(x, b) the values of row x against the single background row b, this computes

    Σ_b weight[b, x] φ(x, b)

by the leaf formula of `shap_interventional.py`. There, a set of failed players counts as often as
background rows have it; here it counts with the sum of their weights, which differs from row to
row. So at each leaf the rows are sorted by their set, and the rows of one set are the innermost
loop. Pairs of sets that cannot reach the leaf, which are most, cost one test for all their rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import LEAF, Ensemble, TreeArrays
from spark_featimp.trees.jit import count_bits, inlined, kernel, trailing_zeros
from spark_featimp.trees.shap_interventional import (
    Side,
    coalition_weights,
    distinct_sets,
    follow_edge,
    new_side,
)


class _Sorted(NamedTuple):
    """A side's rows are sorted by their set of failed players at the current leaf."""

    side: Side
    order: np.ndarray
    """The rows of set i are `order[starts[i] : starts[i + 1]]`."""
    starts: np.ndarray


def _new_sorted(codes: np.ndarray, height: int) -> _Sorted:
    """Allocate a side of all the rows in `codes`, with room to sort them."""
    rows = np.arange(codes.shape[1], dtype=np.uint32)
    side = new_side(np.ascontiguousarray(codes), rows, height)
    return _Sorted(side, np.empty_like(rows), np.empty(len(rows) + 1, np.int64))


def weighted_shap(
    ensemble: Ensemble, codes: np.ndarray, background: np.ndarray, output: int, weights: np.ndarray
) -> np.ndarray:
    """Return one output's weighted values, of shape (players, rows).

    `weights` has the shape (background rows, rows), and should fit the processor's cache.
    """
    rows, others = (_new_sorted(side, ensemble.max_depth) for side in (codes, background))
    out, weights = np.zeros((ensemble.n_players, codes.shape[1])), np.ascontiguousarray(weights)
    for offset, values in enumerate(ensemble.values):
        roots = ensemble.roots[ensemble.tree_output + offset == output]
        _add_trees(ensemble.arrays, values, roots, coalition_weights(), rows, others, weights, out)
    return out * ensemble.unit / ensemble.divisor


@kernel
def _add_trees(
    trees: TreeArrays,
    values: np.ndarray,
    roots: np.ndarray,
    coalitions: np.ndarray,
    rows: _Sorted,
    others: _Sorted,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out[player, row]` what each leaf of these trees gives."""
    nodes, n_rows, most_lanes = trees.nodes, len(rows.order), len(rows.side.failed)
    player_of_lane = np.zeros(most_lanes, np.int64)
    shares = np.empty((most_lanes + 2, n_rows))
    for root in roots:
        for child in range(root + 1, nodes[root].end):
            node, parent = nodes[child], nodes[nodes[child].parent]
            player_of_lane[parent.lane] = parent.player
            follow_edge(trees, child, rows.side)
            follow_edge(trees, child, others.side)
            if node.feature != LEAF or values[child] == 0:
                continue
            n_sets, n_other = _sort_by_set(rows, node), _sort_by_set(others, node)
            for i in range(n_sets):
                members = rows.order[rows.starts[i] : rows.starts[i + 1]]
                lanes = _share_leaf(
                    rows.side.sets[0, i], members, others, n_other, coalitions, weights, shares
                )
                while lanes:
                    lane = trailing_zeros(lanes)
                    given, share = out[player_of_lane[lane]], shares[lane]
                    for k in range(len(members)):
                        given[members[k]] += values[child] * share[k]
                    lanes &= lanes - 1


@inlined
def _sort_by_set(rows: _Sorted, leaf: np.void) -> int:
    """Group the rows by the set of players that they fail at `leaf`, and count the sets."""
    n_sets = distinct_sets(rows.side, leaf)
    counts, set_of_row, ends = rows.side.sets[1], rows.side.sets[2], rows.starts[1:]
    rows.starts[0] = total = 0
    for i in range(n_sets):
        ends[i] = total
        total += counts[i]
    for row in range(len(rows.order)):
        own = np.uint64(set_of_row[row])
        rows.order[np.uint64(ends[own])] = row
        ends[own] += 1
    return n_sets


@inlined
def _share_leaf(
    row_fails: int,
    members: np.ndarray,
    others: _Sorted,
    n_other: int,
    coalitions: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
) -> int:
    """Set `shares[lane, k]` to what a leaf of value 1 gives `members[k]`, who fail `row_fails`.

    Returns the lanes that it has set, as bits. The last two lines of `shares` are its workspace.
    """
    n_members, n_row_fails = len(members), count_bits(row_fails)
    weight, losses = shares[-1], shares[-2]
    lanes, is_reached = 0, False
    _clear(losses, n_members)
    for j in range(n_other):
        other_fails = others.side.sets[0, j]
        if row_fails & other_fails:
            continue
        is_reached = True
        _clear(weight, n_members)
        for place in range(others.starts[j], others.starts[j + 1]):
            of_other = weights[others.order[place]]
            for k in range(n_members):
                weight[k] += of_other[members[k]]
        n_other_fails = count_bits(other_fails)
        _add_scaled(losses, -coalitions[n_other_fails + 1, n_row_fails], weight, n_members)
        gain = coalitions[n_other_fails, n_row_fails + 1]
        lanes = _add_to_lanes(shares, lanes, other_fails, gain, weight, n_members)
    return _add_to_lanes(shares, lanes, row_fails, 1.0, losses, n_members) if is_reached else 0


@inlined
def _add_to_lanes(
    shares: np.ndarray, in_use: int, lanes: int, factor: float, amounts: np.ndarray, n: int
) -> int:
    """Add to each of `lanes`, clearing those not yet `in_use`. Returns the lanes now in use."""
    waiting = lanes
    while waiting:
        lane = trailing_zeros(waiting)
        if not in_use >> lane & 1:
            _clear(shares[lane], n)
        _add_scaled(shares[lane], factor, amounts, n)
        waiting &= waiting - 1
    return in_use | lanes


@inlined
def _clear(line: np.ndarray, n: int) -> None:
    for k in range(n):
        line[k] = 0.0


@inlined
def _add_scaled(line: np.ndarray, factor: float, amounts: np.ndarray, n: int) -> None:
    for k in range(n):
        line[k] += factor * amounts[k]
