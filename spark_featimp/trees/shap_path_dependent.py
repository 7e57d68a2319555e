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
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import LEAF, TreeArrays, goes_left, read_split
from spark_featimp.trees.jit import inlined, kernel
from spark_featimp.trees.shap_subtrees import Target, next_node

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

    The first four are indexed by the depth of an edge's child. Depth 0 stands for "no edge yet".
    """

    product: np.ndarray
    """Shape (depths, points, block): the product of g down to the edge."""
    below: np.ndarray
    """Shape (depths, points, block): H."""
    satisfied: np.ndarray
    """Shape (depths, block): s of the edge's player."""
    cover: np.ndarray
    """Shape (depths,): w of the edge's player."""
    change: np.ndarray
    """Shape (points, block): the weighted H (a_new - a_old) of the edge last climbed."""
    rule: np.ndarray
    """The points and weights from `gauss_legendre`, and then padding."""


@kernel
def add_path_dependent(
    trees: TreeArrays, values: np.ndarray, subtree: Any, target: Target, rules: np.ndarray
) -> None:
    """Add to `target.out` what the subtree's leaves give each player, and each pair if wanted."""
    rows, slot_of_player, slot_of_pair, out, codes = target
    nodes, top, n_depths = trees.nodes, subtree.top, subtree.height + 1
    n_points = (subtree.n_players + 1) // 2
    product = np.ones((n_depths, n_points, _BLOCK))
    below = np.empty((n_depths, n_points, _BLOCK))
    satisfied, cover = np.ones((n_depths, _BLOCK)), np.ones(n_depths)
    change = np.empty((n_points, _BLOCK))
    terms = _Terms(product, below, satisfied, cover, change, rules[n_points])
    path = np.zeros((n_depths, 2), np.int64)  # the split, and the depth of its player's last edge
    latest = np.zeros(n_depths, np.int64)  # by lane: the depth of that player's last edge

    for start in range(0, len(rows), _BLOCK):
        n = min(_BLOCK, len(rows) - start)
        depth, child = 0, next_node(nodes, top, subtree.root)
        while depth > 0 or child >= 0:
            if child >= 0 and nodes[child].depth > depth:
                parent = nodes[nodes[child].parent]
                depth += 1
                old = latest[parent.lane]
                path[depth, 0], path[depth, 1], latest[parent.lane] = (
                    nodes[child].parent,
                    old,
                    depth,
                )
                cover[depth] = cover[old] * nodes[child].share
                split, is_left = read_split(parent), child != parent.right
                for i in range(n):
                    code = codes[split.feature, rows[np.uint64(start + i)]]
                    follows = goes_left(trees, split, code) == is_left
                    satisfied[depth, i] = satisfied[old, i] * follows
                is_leaf = nodes[child].feature == LEAF
                scale = float(values[child]) if is_leaf else 1.0
                _go_down(terms, depth, old, nodes[child].share, scale, is_leaf, n)
                child = next_node(nodes, top, child)
                continue

            index, old = path[depth, 0], path[depth, 1]
            parent = nodes[index]
            slot = slot_of_player[parent.player]
            is_first = index < top or (child >= 0 and nodes[child].depth == depth)
            _come_up(terms, depth, old, is_first, n)
            for point in range(n_points):
                for i in range(n):
                    out[slot, np.uint64(start + i)] += change[point, i]
            if len(slot_of_pair):
                for lane in range(parent.n_above):
                    if lane != parent.lane:
                        other = slot_of_player[nodes[path[latest[lane], 0]].player]
                        pair = slot_of_pair[slot, other]
                        _add_pair(terms, latest[lane], n, out, pair, start)
            latest[parent.lane] = old
            depth -= 1


@inlined
def _go_down(
    terms: _Terms, depth: int, old: int, share: float, scale: float, is_leaf: bool, n: int
) -> None:
    """Multiply the running product by `scale` g_new / g_old. At a leaf, that gives H.

    The ratio has one value each for rows that still satisfy, newly fail or failed before.
    """
    product, below, satisfied, cover, change, rule = terms
    target = below if is_leaf else product
    here, above, before = np.uint64(depth), np.uint64(depth - 1), np.uint64(old)
    for point in range(len(change)):
        t = rule[0, point]
        over_g_old = scale / (cover[old] + t * (1 - cover[old]))
        failed = share * scale
        if_was = cover[depth] * (1 - t) * over_g_old - failed
        if_still = t * over_g_old
        for i in range(n):
            ratio = failed + satisfied[before, i] * if_was + satisfied[here, i] * if_still
            target[here, point, i] = product[above, point, i] * ratio


@inlined
def _a_gap(cover: float, t: float) -> float:
    """Return a(t) of a satisfying row minus that of a failing one, which is -1 / (1 - t)."""
    return 1 / ((cover + t * (1 - cover)) * (1 - t))


@inlined
def _come_up(terms: _Terms, depth: int, old: int, is_first: bool, n: int) -> None:
    """Pass H to the parent, and leave the weighted H (a_new - a_old) in `terms.change`."""
    _, below, satisfied, cover, change, rule = terms
    here, above, before = np.uint64(depth), np.uint64(depth - 1), np.uint64(old)
    for point in range(len(change)):
        t, weight = rule[0, point], rule[1, point]
        new_gap, old_gap = weight * _a_gap(cover[depth], t), weight * _a_gap(cover[old], t)
        for i in range(n):
            h = below[here, point, i]
            change[point, i] = h * (satisfied[here, i] * new_gap - satisfied[before, i] * old_gap)
            below[above, point, i] = h if is_first else below[above, point, i] + h


@inlined
def _add_pair(terms: _Terms, depth: int, n: int, out: np.ndarray, pair: int, start: int) -> None:
    """Add to `out[pair]` half of `terms.change` times a of the player whose edge is at `depth`."""
    _, _, satisfied, cover, change, rule = terms
    for point in range(len(change)):
        t = rule[0, point]
        failing, gap = -0.5 / (1 - t), 0.5 * _a_gap(cover[depth], t)
        for i in range(n):
            half_a = failing + satisfied[np.uint64(depth), i] * gap
            out[np.uint64(pair), np.uint64(start + i)] += change[point, i] * half_a
