"""Cut trees into subtrees whose Shapley values many rows can share.

Shapley values add up over leaves, so a tree may be cut into subtrees. What a subtree gives a row
depends only on the row's *pattern*: one bit for each player above the subtree (are its conditions
satisfied?) and one for each split inside. With few bits there are far fewer patterns than rows,
so a kernel runs on one row of each pattern and the others look their values up.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import LEAF, Ensemble, TreeArrays, goes_left, read_split
from spark_featimp.trees.jit import add_transposed, inlined, kernel

PATTERN_BITS = 16
_BLOCK = 2048

# Measured costs in nanoseconds. They choose the cut and so the speed, never the values.
_EDGE, _EDGE_POINT = 1.0, 0.5  # per row, in the quadrature
_PATTERN, _PATTERN_BIT, _LOOKUP = 1.0, 0.1, 0.2  # per row, in a shared subtree
_CALL = 15_000.0
_PATTERNS_SEEN = 0.8  # real rows show about 2 ** (0.8 * bits) patterns

SUBTREE = np.dtype(
    [
        ("root", "i8"),  # the root of the whole tree
        ("top", "i8"),  # the root of the subtree
        ("output", "i8"),
        ("height", "i8"),  # the depth of its deepest leaf
        ("n_players", "i8"),  # the most distinct players on the path to one of its leaves
        ("shared", "?"),  # whether the rows of one pattern share their values
    ],
    align=True,
)


class Target(NamedTuple):
    """A target names the rows that a kernel explains, and where their values go."""

    rows: np.ndarray
    """Columns of `codes`."""
    slot_of_player: np.ndarray
    slot_of_pair: np.ndarray
    """Indexed by the two players' slots; empty unless interaction values are wanted."""
    out: np.ndarray
    """Shape (slots, rows)."""
    codes: np.ndarray


class Sharing(NamedTuple):
    """A shared subtree groups the rows by pattern, and numbers its own few players and pairs."""

    patterns: np.ndarray
    """The patterns of one block of rows."""
    group_of_pattern: np.ndarray
    group_of_row: np.ndarray
    places: np.ndarray
    """Each slot's place among the values of the whole ensemble."""
    examples: np.ndarray
    """One row of each group."""
    slot_of_player: np.ndarray
    slot_of_pair: np.ndarray


def new_sharing(n_rows: int, n_players: int, with_pairs: bool) -> Sharing:
    """Allocate room for any shared subtree, which has at most one player for each bit."""
    return Sharing(
        patterns=np.empty(_BLOCK, np.uint16),
        group_of_pattern=np.empty(1 << PATTERN_BITS, np.int32),
        group_of_row=np.empty(n_rows, np.uint16),
        places=np.empty(PATTERN_BITS**2, np.int64),
        examples=np.empty(n_rows, np.uint32),
        slot_of_player=np.zeros(n_players, np.int64),
        slot_of_pair=np.empty((PATTERN_BITS if with_pairs else 0, PATTERN_BITS), np.int32),
    )


def cut(ensemble: Ensemble, n_rows: int) -> tuple[np.ndarray, float]:
    """Return the cheapest cut for `n_rows` rows as `SUBTREE` records, and its cost in seconds."""
    nodes = ensemble.nodes
    right, is_split = nodes["right"], nodes["feature"] != LEAF
    splits_by_level = [level[is_split[level]] for level in ensemble.levels]
    height, n_players = nodes["depth"].copy(), nodes["n_above"].copy()
    for splits in reversed(splits_by_level):
        height[splits] = np.maximum(height[splits + 1], height[right[splits]])
        n_players[splits] = np.maximum(n_players[splits + 1], n_players[right[splits]])

    n_splits = (nodes["end"] - np.arange(len(nodes))) // 2
    bits = nodes["n_above"] + n_splits
    per_row = (nodes["depth"] + 2 * n_splits) * (_EDGE + _EDGE_POINT * ((n_players + 1) // 2))
    direct = n_rows * per_row + _CALL
    n_patterns = np.minimum(n_rows, 2.0 ** (_PATTERNS_SEEN * np.minimum(bits, PATTERN_BITS)))
    lookups = _LOOKUP * np.minimum(bits, ensemble.n_players)
    pattern = _PATTERN + _PATTERN_BIT * (nodes["depth"] + n_splits)
    shared = n_patterns * per_row + n_rows * (pattern + lookups) + 2 * _CALL
    shared[bits > PATTERN_BITS] = np.inf

    best = np.minimum(direct, shared)
    is_whole = np.ones(len(nodes), bool)
    for splits in reversed(splits_by_level):
        apart = best[splits + 1] + best[right[splits]]
        is_whole[splits] = best[splits] <= apart
        best[splits] = np.minimum(best[splits], apart)

    tops, level = [], ensemble.roots[is_split[ensemble.roots]]  # a lone leaf has no players
    while len(level):
        tops.append(level[is_whole[level]])
        level = level[~is_whole[level]]
        level = np.concatenate([level + 1, right[level]])
    top = np.sort(np.concatenate([level, *tops]))
    tree = np.searchsorted(ensemble.roots, top, side="right") - 1
    root, output, is_shared = ensemble.roots[tree], ensemble.tree_output[tree], shared < direct
    columns = root, top, output, height[top], n_players[top], is_shared[top]
    subtrees = np.asarray(np.rec.fromarrays(columns, SUBTREE), SUBTREE)
    return subtrees, float(best[ensemble.roots].sum()) * len(ensemble.values) * 1e-9


@inlined
def next_node(nodes: np.ndarray, top: int, node: int) -> int:
    """Return the next node of a pre-order walk down to `top` and through its subtree, or -1."""
    if node >= top:
        return node + 1 if node + 1 < nodes[top].end else -1
    return nodes[node].right if nodes[node].right <= top else node + 1


@inlined
def group_rows(trees: TreeArrays, subtree: Any, codes: np.ndarray, sharing: Sharing) -> int:
    """Group the rows by their pattern in a subtree, and count the groups."""
    patterns, group_of_pattern, group_of_row, _, examples, _, _ = sharing
    nodes, root, top = trees.nodes, subtree.root, subtree.top
    n_bits = nodes[top].n_above + (nodes[top].end - top) // 2
    for pattern in range(1 << n_bits):
        group_of_pattern[pattern] = -1
    n_groups = 0
    for start in range(0, codes.shape[1], _BLOCK):
        n = min(_BLOCK, codes.shape[1] - start)
        for i in range(n):
            patterns[i] = 0
        index, inner_bit = root, nodes[top].n_above
        while index >= 0:
            node, following = nodes[index], next_node(nodes, top, index)
            if node.feature != LEAF:
                bit = np.uint16(1 << (node.lane if index < top else inner_bit))
                inner_bit += index >= top
                if_left, if_right = (
                    (np.uint16(0), bit) if following == index + 1 else (bit, np.uint16(0))
                )
                column = codes[node.feature][start : start + n]
                split = read_split(node)
                for i in range(n):
                    is_left = goes_left(trees, split, column[i])
                    patterns[i] |= if_left if is_left else if_right
            index = following
        for i in range(n):
            group = group_of_pattern[patterns[i]]
            if group < 0:
                group = group_of_pattern[patterns[i]] = n_groups
                examples[n_groups] = start + i
                n_groups += 1
            group_of_row[np.uint64(start + i)] = group
    return n_groups


@inlined
def number_slots(nodes: np.ndarray, subtree: Any, whole: Target, sharing: Sharing) -> int:
    """Give a slot to each player in or above a subtree, then to their pairs, and count them."""
    _, _, _, places, _, slot_of_player, slot_of_pair = sharing
    n_players, index = 0, subtree.root
    while index >= 0:
        player = nodes[index].player
        if player != LEAF:
            slot = slot_of_player[player]  # may be left over from another subtree
            if slot >= n_players or places[slot] != player:
                slot_of_player[player], places[n_players] = n_players, player
                n_players += 1
        index = next_node(nodes, subtree.top, index)
    n_slots = n_players
    for first in range(n_players if len(whole.slot_of_pair) else 0):
        for second in range(first):
            places[n_slots] = whole.slot_of_pair[places[first], places[second]]
            slot_of_pair[first, second] = slot_of_pair[second, first] = n_slots
            n_slots += places[n_slots] >= 0  # players that share no path need no slot
    return n_slots


@kernel
def add_to_rows(table: np.ndarray, sharing: Sharing, out: np.ndarray) -> None:
    """Add `table[:, group_of_row]` to `out[places]`, four slots by four rows at a time."""
    group_of_row, places = sharing.group_of_row, sharing.places[: len(table)]
    n_rows, last = len(group_of_row), len(places) - 1
    whole = n_rows - n_rows % 4
    quad = np.empty((table.shape[1], 4))
    for slot in range(0, len(places), 4):
        for lane in range(4):  # lanes past the last slot add zeros to it
            for group in range(len(quad)):
                quad[group, lane] = table[slot + lane, group] if slot + lane <= last else 0.0
        a, b = places[slot] * n_rows, places[min(slot + 1, last)] * n_rows
        c, d = places[min(slot + 2, last)] * n_rows, places[min(slot + 3, last)] * n_rows
        for block in range(whole // 4):
            row = 4 * block
            first, second = group_of_row[np.uint64(row)], group_of_row[np.uint64(row + 1)]
            third, fourth = group_of_row[np.uint64(row + 2)], group_of_row[np.uint64(row + 3)]
            groups = np.int64(first), np.int64(second), np.int64(third), np.int64(fourth)
            add_transposed(out, (a + row, b + row, c + row, d + row), quad, groups)
    for row in range(whole, n_rows):
        for slot in range(len(places)):
            out[places[slot], row] += table[slot, group_of_row[row]]
