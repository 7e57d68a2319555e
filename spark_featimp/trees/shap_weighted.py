"""Interventional Shapley values in which each pair of a row and a background row has a weight.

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

from spark_featimp.trees.ensemble import LEAF, Ensemble
from spark_featimp.trees.jit import count_bits, kernel, step, trailing_zeros
from spark_featimp.trees.shap_interventional import coalition_weights, distinct_sets, follow_edge


class _Side(NamedTuple):
    """The explained rows or the background, as they stand at the current node."""

    codes: np.ndarray
    rows: np.ndarray
    failed: np.ndarray
    """Shape (depths, rows): the players whose conditions a row has failed, as bits."""
    buckets: np.ndarray
    sets: np.ndarray
    """A leaf's distinct sets, as `distinct_sets` lays them out."""
    order: np.ndarray
    """The rows of set i are `order[starts[i] : starts[i + 1]]`."""
    starts: np.ndarray


def _side(codes: np.ndarray, depth: int) -> _Side:
    n_rows = codes.shape[1]
    return _Side(
        codes=np.ascontiguousarray(codes),
        rows=np.arange(n_rows, dtype=np.uint32),
        failed=np.zeros((depth + 1, n_rows), np.int64),
        buckets=np.empty(4 * n_rows, np.int32),
        sets=np.empty((3, n_rows), np.int64),
        order=np.empty(n_rows, np.uint32),
        starts=np.empty(n_rows + 1, np.int64),
    )


def weighted_shap(
    ensemble: Ensemble, codes: np.ndarray, background: np.ndarray, output: int, weights: np.ndarray
) -> np.ndarray:
    """Return one output's weighted values, of shape (players, rows).

    `weights` has the shape (background rows, rows), and should fit the processor's cache.
    """
    rows, others = _side(codes, ensemble.max_depth), _side(background, ensemble.max_depth)
    out, weights = np.zeros((ensemble.n_players, codes.shape[1])), np.ascontiguousarray(weights)
    for offset, values in enumerate(ensemble.values):
        roots = ensemble.roots[ensemble.tree_output + offset == output]
        _add_trees(
            ensemble.nodes,
            ensemble.category_table,
            values,
            roots,
            coalition_weights(),
            rows,
            others,
            weights,
            out,
        )
    return out / ensemble.divisor


@kernel
def _add_trees(
    nodes: np.ndarray,
    category_table: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    coalitions: np.ndarray,
    rows: _Side,
    others: _Side,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out[player, row]` what each leaf of these trees gives."""
    n_rows, most_lanes = len(rows.order), len(rows.failed)
    player_of_lane = np.zeros(most_lanes, np.int64)
    shares = np.empty((most_lanes + 2, n_rows))
    for root in roots:
        for child in range(root + 1, nodes[root].end):
            node, split = nodes[child], nodes[nodes[child].parent]
            player_of_lane[split.lane] = split.player
            follow_edge(nodes, category_table, child, rows.codes, rows.rows, rows.failed)
            follow_edge(nodes, category_table, child, others.codes, others.rows, others.failed)
            if node.feature != LEAF or values[child] == 0:
                continue
            n_sets, n_other = _sort_by_set(rows, node), _sort_by_set(others, node)
            for i in range(n_sets):
                members = rows.order[rows.starts[i] : rows.starts[i + 1]]
                lanes = _share_leaf(
                    rows.sets[0, i], members, others, n_other, coalitions, weights, shares
                )
                while lanes:
                    lane = trailing_zeros(lanes)
                    given, share = out[player_of_lane[lane]], shares[lane]
                    for k in range(len(members)):
                        given[members[k]] += values[child] * share[k]
                    lanes &= lanes - 1


@step
def _sort_by_set(side: _Side, leaf: np.void) -> int:
    """Group the rows by the set of players that they fail at `leaf`, and count the sets."""
    n_sets = distinct_sets(side.failed[leaf["depth"]], leaf["n_above"], side.buckets, side.sets)
    counts, set_of_row, ends = side.sets[1], side.sets[2], side.starts[1:]
    side.starts[0] = total = 0
    for i in range(n_sets):
        ends[i] = total
        total += counts[i]
    for row in range(len(side.order)):
        own = np.uint64(set_of_row[row])
        side.order[np.uint64(ends[own])] = row
        ends[own] += 1
    return n_sets


@step
def _share_leaf(
    row_fails: int,
    members: np.ndarray,
    others: _Side,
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
        other_fails = others.sets[0, j]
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


@step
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


@step
def _clear(line: np.ndarray, n: int) -> None:
    for k in range(n):
        line[k] = 0.0


@step
def _add_scaled(line: np.ndarray, factor: float, amounts: np.ndarray, n: int) -> None:
    for k in range(n):
        line[k] += factor * amounts[k]
