"""Compute path-dependent Shapley values and interaction values of one subtree, by quadrature.

For a leaf of value v and each distinct player j on its path, let w_j be the product of the cover
shares of j's edges, s_j be 1 if the row satisfies all of j's conditions and 0 otherwise, and

    g_j(t) = w_j + t (s_j - w_j),    a_j(t) = (s_j - w_j) / g_j(t),    G(t) = v * prod_j g_j(t).

The leaf gives player i the integral of G a_i over [0, 1], and the pair (i, j) half the integral
of G a_i a_j. Both integrands are polynomials, so Gauss-Legendre quadrature with ceil(D / 2)
points is exact for D players, and stable at any depth.

An edge changes g and a of one player only. Going down, it multiplies a running product by
g_new / g_old. Coming up with H, the sum of G over the leaves below, it gives its player the
integral of H (a_new - a_old), and each pair that times a_j. Rows are the innermost loop.

The edges above the subtree have no branches, so each player's count as one edge.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import LEAF, TreeArrays, goes_left, read_split
from spark_featimp.trees.jit import inlined, kernel
from spark_featimp.trees.shap_subtrees import Target

_BLOCK = 128


@cache
def gauss_legendre(n_players: int) -> np.ndarray:
    """Return points and weights on [0, 1], as two rows, that are exact for paths of `n_players`."""
    points, weights = np.polynomial.legendre.leggauss(max(1, -(-n_players // 2)))
    return np.array([(points + 1) / 2, weights / 2])


@cache
def quadrature_rules(most_players: int) -> np.ndarray:
    """Stack `gauss_legendre(2 * n)`, which has n points, at [n], padded with zeros."""
    most_points = max(1, (most_players + 1) // 2)
    rules = np.zeros((most_points + 1, 2, most_points))
    for n_points in range(1, most_points + 1):
        rules[n_points, :, :n_points] = gauss_legendre(2 * n_points)
    return rules


class _Terms(NamedTuple):
    """These are the formula's terms along the current path, for a block of rows.

    The first four are indexed by an edge's *level*. Level 0 stands for "no edge yet". One level for
    each player above the subtree follows, and then one for each depth inside it.
    """

    product: np.ndarray
    """Shape (levels, points, block): the product of g down to the edge."""
    below: np.ndarray
    """Shape (levels, points, block): H."""
    satisfied: np.ndarray
    """Shape (levels, block): s of the edge's player."""
    cover: np.ndarray
    """Shape (levels,): w of the edge's player."""
    change: np.ndarray
    """Shape (points, block): the weighted H (a_new - a_old) of the edge last climbed."""
    rule: np.ndarray
    """The points and weights from `gauss_legendre`, and then padding."""


class _Path(NamedTuple):
    """The current path is kept by lane, which is a player's position on it, and by level."""

    slot_of_lane: np.ndarray
    latest: np.ndarray
    """By lane: the level of that player's last edge."""
    before: np.ndarray
    """By level: what `latest` was before that edge."""
    bit: np.ndarray
    """By level: the place in a pattern of the split that the edge leads to."""


@kernel
def add_path_dependent(
    trees: TreeArrays, values: np.ndarray, subtree: Any, target: Target, rules: np.ndarray
) -> None:
    """Add to `target.out` what the subtree's leaves give each player, and each pair if wanted."""
    nodes, top = trees.nodes, trees.nodes[subtree.top]
    n_levels, n_points = top.n_above + subtree.height - top.depth + 1, (subtree.n_players + 1) // 2
    product, below = np.empty((n_levels, n_points, _BLOCK)), np.empty((n_levels, n_points, _BLOCK))
    satisfied, cover = np.empty((n_levels, _BLOCK)), np.ones(n_levels)
    terms = _Terms(product, below, satisfied, cover, np.empty((n_points, _BLOCK)), rules[n_points])
    by_level = np.zeros((4, n_levels), np.int64)
    path = _Path(by_level[0], by_level[1], by_level[2], by_level[3])

    child = subtree.top
    while child != subtree.root:
        parent = nodes[nodes[child].parent]
        cover[parent.lane + 1] *= nodes[child].share
        path.slot_of_lane[parent.lane] = target.slot_of_player[parent.player]
        path.latest[parent.lane] = parent.lane + 1
        child = nodes[child].parent

    scale = float(values[subtree.top]) if top.feature == LEAF else 1.0
    for start in range(0, len(target.rows), _BLOCK):
        n = min(_BLOCK, len(target.rows) - start)
        _test_above(trees, subtree, target, satisfied, start, n)
        _multiply_above(terms, top.n_above, scale, top.feature == LEAF, n)
        _walk_inside(trees, values, subtree, target, terms, path, start, n)
        _credit_above(terms, path, top.n_above, target, start, n)


@inlined
def _test_above(
    trees: TreeArrays, subtree: Any, target: Target, satisfied: np.ndarray, start: int, n: int
) -> None:
    """Set s for level 0 and for the players above the subtree."""
    nodes, patterns, codes = trees.nodes, target.patterns, target.codes
    for level in range(nodes[subtree.top].n_above + 1):
        if subtree.shared:
            bit = np.uint16((1 << level) >> 1)
            for i in range(n):
                satisfied[level, i] = np.uint16(patterns[np.uint64(start + i)] & bit) == 0
        else:
            for i in range(n):
                satisfied[level, i] = 1.0
    child = subtree.top
    while child != subtree.root and not subtree.shared:
        parent = nodes[nodes[child].parent]
        split, is_left, own = read_split(parent), child != parent.right, np.uint64(parent.lane + 1)
        for i in range(n):
            code = codes[split.feature, np.uint64(start + i)]
            satisfied[own, i] *= goes_left(trees, split, code) == is_left
        child = nodes[child].parent


@inlined
def _multiply_above(terms: _Terms, n_above: int, scale: float, is_leaf: bool, n: int) -> None:
    """Start the running product with `scale` and the g of the players above the subtree."""
    product, below, satisfied, cover, change, rule = terms
    target, top = below if is_leaf else product, np.uint64(n_above)
    for point in range(len(change)):
        t = rule[0, point]
        for i in range(n):
            target[top, point, i] = scale
        for level in range(1, n_above + 1):
            failed = cover[level] * (1 - t)
            for i in range(n):
                target[top, point, i] *= failed + t * satisfied[np.uint64(level), i]


@inlined
def _walk_inside(
    trees: TreeArrays,
    values: np.ndarray,
    subtree: Any,
    target: Target,
    terms: _Terms,
    path: _Path,
    start: int,
    n: int,
) -> None:
    """Go down and come up each edge inside the subtree, which leaves H at its top."""
    nodes, top = trees.nodes, subtree.top
    _, patterns, _, slot_of_pair, out, codes = target
    satisfied, cover = terms.satisfied, terms.cover
    level = next_bit = np.int64(nodes[top].n_above)
    path.bit[level] = next_bit
    for child in range(top + 1, nodes[top].end):
        node, parent = nodes[child], nodes[nodes[child].parent]
        level += 1
        old = path.before[level] = path.latest[parent.lane]
        path.latest[parent.lane] = level
        path.slot_of_lane[parent.lane] = target.slot_of_player[parent.player]
        cover[level] = cover[old] * node.share

        here, before, is_left = np.uint64(level), np.uint64(old), child != parent.right
        if subtree.shared:
            bit = np.uint16(1 << path.bit[level - 1])
            for i in range(n):
                follows = (np.uint16(patterns[np.uint64(start + i)] & bit) == 0) == is_left
                satisfied[here, i] = satisfied[before, i] * follows
        else:
            split = read_split(parent)
            for i in range(n):
                code = codes[split.feature, np.uint64(start + i)]
                follows = goes_left(trees, split, code) == is_left
                satisfied[here, i] = satisfied[before, i] * follows
        is_leaf = node.feature == LEAF
        _go_down(
            terms, level, old, node.share, float(values[child]) if is_leaf else 1.0, is_leaf, n
        )
        if not is_leaf:
            path.bit[level] = next_bit = next_bit + 1
            continue

        climbing = child
        while climbing != top and nodes[climbing].end == child + 1:
            parent, old = nodes[nodes[climbing].parent], path.before[level]
            slot = path.slot_of_lane[parent.lane]
            _come_up(terms, level, old, climbing != parent.right, n, out, slot, start)
            if len(slot_of_pair):
                _weigh_change(terms, level, level, old, n)
                _add_pairs(terms, path, parent.lane, parent.n_above, target, start, n)
            path.latest[parent.lane] = old
            level, climbing = level - 1, nodes[climbing].parent


@inlined
def _credit_above(
    terms: _Terms, path: _Path, n_above: int, target: Target, start: int, n: int
) -> None:
    """Give the players above the subtree the integral of H a, and their pairs if wanted."""
    _, below, satisfied, cover, change, rule = terms
    out, top = target.out, np.uint64(n_above)
    for lane in range(n_above):
        slot, level = np.uint64(path.slot_of_lane[lane]), np.uint64(lane + 1)
        for point in range(len(change)):
            t, weight = rule[0, point], rule[1, point]
            failing, gap = -weight / (1 - t), weight * _a_gap(cover[level], t)
            for i in range(n):
                a = failing + satisfied[level, i] * gap
                out[slot, np.uint64(start + i)] += below[top, point, i] * a
        if len(target.slot_of_pair):
            _weigh_change(terms, n_above, lane + 1, 0, n)
            _add_pairs(terms, path, lane, lane, target, start, n)


@inlined
def _go_down(
    terms: _Terms, level: int, old: int, share: float, scale: float, is_leaf: bool, n: int
) -> None:
    """Multiply the running product by `scale` g_new / g_old. At a leaf, that gives H.

    The ratio has one value each for rows that still satisfy, newly fail or failed before.
    """
    product, below, satisfied, cover, change, rule = terms
    target = below if is_leaf else product
    here, above, before = np.uint64(level), np.uint64(level - 1), np.uint64(old)
    for point in range(len(change)):
        t = rule[0, point]
        over_g_old = scale / (cover[old] + t * (1 - cover[old]))
        failed = share * scale
        if_was = cover[level] * (1 - t) * over_g_old - failed
        if_still = t * over_g_old
        for i in range(n):
            ratio = failed + satisfied[before, i] * if_was + satisfied[here, i] * if_still
            target[here, point, i] = product[above, point, i] * ratio


@inlined
def _a_gap(cover: float, t: float) -> float:
    """Return a(t) of a satisfying row minus that of a failing one, which is -1 / (1 - t)."""
    return 1 / ((cover + t * (1 - cover)) * (1 - t))


@inlined
def _come_up(
    terms: _Terms,
    level: int,
    old: int,
    is_first: bool,
    n: int,
    out: np.ndarray,
    slot: int,
    start: int,
) -> None:
    """Pass H to the parent, and add the integral of H (a_new - a_old) to `out[slot]`."""
    _, below, satisfied, cover, change, rule = terms
    here, above, before = np.uint64(level), np.uint64(level - 1), np.uint64(old)
    for point in range(len(change)):
        t, weight = rule[0, point], rule[1, point]
        new_gap, old_gap = weight * _a_gap(cover[level], t), weight * _a_gap(cover[old], t)
        for i in range(n):
            h = below[here, point, i]
            a_change = satisfied[here, i] * new_gap - satisfied[before, i] * old_gap
            out[np.uint64(slot), np.uint64(start + i)] += h * a_change
            below[above, point, i] = h if is_first else below[above, point, i] + h


@inlined
def _weigh_change(terms: _Terms, level_of_h: int, level: int, old: int, n: int) -> None:
    """Leave the weighted H (a_new - a_old) of the edge at `level` in `terms.change`."""
    _, below, satisfied, cover, change, rule = terms
    here, before = np.uint64(level), np.uint64(old)
    for point in range(len(change)):
        t, weight = rule[0, point], rule[1, point]
        new_gap, old_gap = weight * _a_gap(cover[level], t), weight * _a_gap(cover[old], t)
        for i in range(n):
            a_change = satisfied[here, i] * new_gap - satisfied[before, i] * old_gap
            change[point, i] = below[np.uint64(level_of_h), point, i] * a_change


@inlined
def _add_pairs(
    terms: _Terms, path: _Path, own_lane: int, n_lanes: int, target: Target, start: int, n: int
) -> None:
    """Give a player's pair with each of the first lanes half of `terms.change` times their a."""
    _, _, satisfied, cover, change, rule = terms
    out = target.out
    for lane in range(n_lanes):
        if lane == own_lane:
            continue
        pair = target.slot_of_pair[path.slot_of_lane[own_lane], path.slot_of_lane[lane]]
        level = np.uint64(path.latest[lane])
        for point in range(len(change)):
            t = rule[0, point]
            failing, gap = -0.5 / (1 - t), 0.5 * _a_gap(cover[level], t)
            for i in range(n):
                half_a = failing + satisfied[level, i] * gap
                out[np.uint64(pair), np.uint64(start + i)] += change[point, i] * half_a
