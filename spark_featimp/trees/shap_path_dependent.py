"""Path-dependent Shapley values and interaction values of one subtree, by quadrature.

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

import numpy as np

from spark_featimp.trees.ensemble import LEAF, goes_left
from spark_featimp.trees.jit import kernel, step

_BLOCK = 128


@cache
def gauss_legendre(n_players: int) -> np.ndarray:
    """Points and weights on [0, 1], as two rows, that are exact for paths of `n_players`."""
    points, weights = np.polynomial.legendre.leggauss(max(1, -(-n_players // 2)))
    return np.array([(points + 1) / 2, weights / 2])


@step
def next_edge(nodes: np.ndarray, piece: int, child: int) -> int:
    """The node after `child` in a pre-order walk from the root through the piece, or -1."""
    if child >= piece:
        return child + 1 if child + 1 < nodes[piece].end else -1
    return nodes[child].right if nodes[child].right <= piece else child + 1


@kernel
def add_path_dependent(
    nodes: np.ndarray,
    category_table: np.ndarray,
    values: np.ndarray,
    root: int,
    piece: int,
    height: int,
    rule: np.ndarray,
    codes: np.ndarray,
    rows: np.ndarray,
    slot_of_player: np.ndarray,
    slot_of_pair: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out[slot, i]` what the leaves under `piece` give each player for `rows[i]`.

    `height` is the depth of the deepest of those leaves. Pairs go to `slot_of_pair`, indexed by
    the two players' slots, unless that is empty.
    """
    n_points = rule.shape[1]
    # Each of these is indexed by the depth of an edge's child; depth 0 stands for "no edge yet".
    product = np.ones((height + 1, n_points, _BLOCK))
    below = np.empty((height + 1, n_points, _BLOCK))
    satisfied = np.ones((height + 1, _BLOCK))
    cover = np.ones(height + 1)
    path = np.zeros((height + 1, 2), np.int64)  # the split, and the depth of its player's last edge
    latest = np.zeros(height + 1, np.int64)  # by lane: the depth of that player's last edge
    change = np.empty((n_points, _BLOCK))

    for start in range(0, len(rows), _BLOCK):
        n = min(_BLOCK, len(rows) - start)
        depth, child = 0, next_edge(nodes, piece, root)
        while depth > 0 or child >= 0:
            if child >= 0 and nodes[child].depth > depth:
                split = nodes[nodes[child].parent]
                depth += 1
                old = 0 if split.previous < 0 else nodes[split.previous].depth + 1
                path[depth, 0], path[depth, 1], latest[split.lane] = nodes[child].parent, old, depth
                cover[depth] = cover[old] * nodes[child].share
                feature, is_left = np.uint64(split.feature), child != split.right
                low, count, table = split.low, split.count, split.table
                for i in range(n):
                    code = codes[feature, rows[np.uint64(start + i)]]
                    follows = goes_left(code, low, count, table, category_table) == is_left
                    satisfied[depth, i] = satisfied[old, i] * follows
                is_leaf = nodes[child].feature == LEAF
                _go_down(
                    product, below if is_leaf else product, satisfied, cover, rule, depth, old,
                    nodes[child].share, values[child] if is_leaf else 1.0, n,
                )  # fmt: skip
                child = next_edge(nodes, piece, child)
                continue

            index, old = path[depth, 0], path[depth, 1]
            split = nodes[index]
            slot = slot_of_player[split.player]
            is_first = index < piece or (child >= 0 and nodes[child].depth == depth)
            _come_up(below, satisfied, cover, rule, depth, old, is_first, n, change)
            for point in range(n_points):
                for i in range(n):
                    out[slot, np.uint64(start + i)] += change[point, i]
            if len(slot_of_pair):
                for lane in range(split.n_above):
                    if lane != split.lane:
                        other = slot_of_player[nodes[path[latest[lane], 0]].player]
                        pair = slot_of_pair[slot, other]
                        _add_pair(change, satisfied, cover, rule, latest[lane], n, out, pair, start)
            latest[split.lane] = old
            depth -= 1


@step
def _go_down(
    product: np.ndarray,
    target: np.ndarray,
    satisfied: np.ndarray,
    cover: np.ndarray,
    rule: np.ndarray,
    depth: int,
    old: int,
    share: float,
    scale: float,
    n: int,
) -> None:
    """g_new / g_old has one value each for rows that still satisfy, newly fail or failed before."""
    here, above, before = np.uint64(depth), np.uint64(depth - 1), np.uint64(old)
    for point in range(rule.shape[1]):
        t = rule[0, point]
        over_g_old = scale / (cover[old] + t * (1 - cover[old]))
        failed = share * scale
        if_was = cover[depth] * (1 - t) * over_g_old - failed
        if_still = t * over_g_old
        for i in range(n):
            ratio = failed + satisfied[before, i] * if_was + satisfied[here, i] * if_still
            target[here, point, i] = product[above, point, i] * ratio


@step
def _a_gap(cover: float, t: float) -> float:
    """a(t) for a satisfying row minus that for a failing one: -1 / (1 - t) at any cover."""
    return 1 / ((cover + t * (1 - cover)) * (1 - t))


@step
def _come_up(
    below: np.ndarray,
    satisfied: np.ndarray,
    cover: np.ndarray,
    rule: np.ndarray,
    depth: int,
    old: int,
    is_first: bool,
    n: int,
    change: np.ndarray,
) -> None:
    """Pass H to the parent, and leave the weighted H (a_new - a_old) in `change`."""
    here, above, before = np.uint64(depth), np.uint64(depth - 1), np.uint64(old)
    for point in range(rule.shape[1]):
        t, weight = rule[0, point], rule[1, point]
        new_gap, old_gap = weight * _a_gap(cover[depth], t), weight * _a_gap(cover[old], t)
        for i in range(n):
            h = below[here, point, i]
            change[point, i] = h * (satisfied[here, i] * new_gap - satisfied[before, i] * old_gap)
            below[above, point, i] = h if is_first else below[above, point, i] + h


@step
def _add_pair(
    change: np.ndarray,
    satisfied: np.ndarray,
    cover: np.ndarray,
    rule: np.ndarray,
    depth: int,
    n: int,
    out: np.ndarray,
    pair: int,
    start: int,
) -> None:
    for point in range(rule.shape[1]):
        t = rule[0, point]
        failing, gap = -0.5 / (1 - t), 0.5 * _a_gap(cover[depth], t)
        for i in range(n):
            half_a = failing + satisfied[np.uint64(depth), i] * gap
            out[np.uint64(pair), np.uint64(start + i)] += change[point, i] * half_a
