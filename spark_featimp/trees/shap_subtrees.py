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

_PATTERNS_SEEN = 2.0 ** (0.8 * np.arange(PATTERN_BITS + 1))  # among real rows, by the bits


class Costs(NamedTuple):
    """These are a kernel's measured nanoseconds. They choose the cut, and never the values."""

    edge: float
    """For a row and an edge inside the subtree."""
    edge_point: float
    """The same, for each two players on the path."""
    edge_above: float
    """For a row and an edge above the subtree, as a share of one inside."""
    player_above: float
    """For a row and a player above the subtree, as such a share."""
    call: float


_PATH_DEPENDENT = Costs(edge=0.3, edge_point=0.4, edge_above=0.0, player_above=0.6, call=600.0)
_INTERVENTIONAL = Costs(edge=1.0, edge_point=0.5, edge_above=1.0, player_above=0.0, call=15_000.0)
_PATTERN, _PATTERN_BIT, _LOOKUP = 1.0, 0.1, 0.2  # per row, in a shared subtree
_SETUP_ROWS = 40  # what an edge costs before its first row

SUBTREE = np.dtype(
    [
        ("root", "i8"),  # the root of the whole tree
        ("top", "i8"),  # the root of the subtree
        ("height", "i8"),  # the depth of its deepest leaf
        ("n_players", "i8"),  # the most distinct players on the path to one of its leaves
        ("cost", "f8"),  # of its cheapest cut
        ("whole", "?"),  # whether that leaves it in one piece
        ("shared", "?"),  # whether the rows of one pattern share their values
    ],
    align=True,
)


class Target(NamedTuple):
    """A target names the rows that a kernel explains, and where their values go."""

    rows: np.ndarray
    """Columns of `codes`: all of them in order, or in a shared subtree one for each pattern."""
    patterns: np.ndarray
    """Those rows' patterns, in a shared subtree. A bit is set by failing, or by going right."""
    slot_of_player: np.ndarray
    slot_of_pair: np.ndarray
    """Indexed by the two players' slots; empty unless interaction values are wanted."""
    out: np.ndarray
    """Shape (slots, rows)."""
    codes: np.ndarray


class Sharing(NamedTuple):
    """A shared subtree groups the rows by pattern, and numbers its own few players and pairs."""

    failed: np.ndarray
    """Shape (depths, rows): as bits, the players whose conditions a row fails on the way down."""
    patterns: np.ndarray
    """The patterns of one block of rows."""
    pattern_of_group: np.ndarray
    group_of_pattern: np.ndarray
    group_of_row: np.ndarray
    places: np.ndarray
    """Each slot's place among the values of the whole ensemble."""
    examples: np.ndarray
    """One row of each group."""
    slot_of_player: np.ndarray
    slot_of_pair: np.ndarray


def new_sharing(n_rows: int, n_players: int, height: int, with_pairs: bool) -> Sharing:
    """Allocate room for any shared subtree, which has at most one player for each bit."""
    return Sharing(
        failed=np.zeros((height + 1, n_rows), np.uint16),
        patterns=np.empty(_BLOCK, np.uint16),
        pattern_of_group=np.empty(n_rows, np.uint16),
        group_of_pattern=np.empty(1 << PATTERN_BITS, np.int32),
        group_of_row=np.empty(n_rows, np.uint16),
        places=np.empty(PATTERN_BITS**2, np.int64),
        examples=np.empty(n_rows, np.uint32),
        slot_of_player=np.zeros(n_players, np.int64),
        slot_of_pair=np.empty((PATTERN_BITS if with_pairs else 0, PATTERN_BITS), np.int32),
    )


def cut_seconds(ensemble: Ensemble, n_rows: int, costs: Costs) -> float:
    """Estimate the seconds that all trees take for `n_rows` rows, when each is cut cheapest."""
    cost = _total_cost(ensemble.arrays, n_rows, ensemble.n_players, costs, new_choices(ensemble))
    return cost * len(ensemble.values) * 1e-9


def costs_of(*, has_background: bool) -> Costs:
    return _INTERVENTIONAL if has_background else _PATH_DEPENDENT


def new_choices(ensemble: Ensemble) -> np.ndarray:
    """Allocate a `SUBTREE` record for each node of any one tree."""
    return np.empty(ensemble.largest_tree, SUBTREE)


@kernel
def _total_cost(
    trees: TreeArrays, n_rows: int, n_players: int, costs: Costs, choices: np.ndarray
) -> float:
    total = 0.0
    for root in trees.roots:
        total += cut(trees.nodes, root, n_rows, n_players, costs, choices)
    return total


@kernel
def cut(
    nodes: np.ndarray, root: int, n_rows: int, n_players: int, costs: Costs, choices: np.ndarray
) -> float:
    """Find one tree's cheapest cut for `n_rows` rows, and return its cost in nanoseconds.

    `choices[node - root]` then describes the subtree under each node. The cut is made of the
    topmost ones that are whole.
    """
    for top in range(nodes[root].end - 1, root - 1, -1):
        node, choice = nodes[top], choices[top - root]
        choice.root, choice.top = root, top
        choice.height, choice.n_players, apart = node.depth, node.n_above, np.inf
        if node.feature != LEAF:
            left, right = choices[top + 1 - root], choices[node.right - root]
            choice.height = max(left.height, right.height)
            choice.n_players = max(left.n_players, right.n_players)
            apart = left.cost + right.cost

        n_splits = (node.end - top) // 2
        n_bits, n_points = node.n_above + n_splits, (choice.n_players + 1) // 2
        n_edges = 2 * n_splits + costs.edge_above * node.depth + costs.player_above * node.n_above
        per_row = n_edges * (costs.edge + costs.edge_point * n_points)
        setup = _SETUP_ROWS * per_row + costs.call
        direct, shared = setup + n_rows * (per_row + _PATTERN_BIT * node.depth), np.inf
        if n_bits <= PATTERN_BITS:
            pattern = _PATTERN + _PATTERN_BIT * (2 + n_splits)
            lookups = _LOOKUP * min(n_bits, n_players)
            n_patterns = min(n_rows, _PATTERNS_SEEN[n_bits])
            shared = setup + n_patterns * per_row + n_rows * (pattern + lookups) + costs.call
        choice.cost = min(direct, shared, apart)
        choice.whole, choice.shared = choice.cost < apart, shared < direct
    return choices[0].cost


@inlined
def next_node(nodes: np.ndarray, top: int, node: int) -> int:
    """Return the next node of a pre-order walk down to `top` and through its subtree, or -1."""
    if node >= top:
        return node + 1 if node + 1 < nodes[top].end else -1
    return nodes[node].right if nodes[node].right <= top else node + 1


@inlined
def note_failures(trees: TreeArrays, child: int, codes: np.ndarray, failed: np.ndarray) -> None:
    """Extend each row's failed players by the edge into `child`, once for all subtrees below."""
    parent = trees.nodes[trees.nodes[child].parent]
    if parent.lane >= PATTERN_BITS:
        return
    split, is_left, bit = read_split(parent), child != parent.right, np.uint16(1 << parent.lane)
    here, above = np.uint64(parent.depth + 1), np.uint64(parent.depth)
    for row in range(codes.shape[1]):
        follows = goes_left(trees, split, codes[split.feature, row]) == is_left
        failed[here, row] = failed[above, row] | (np.uint16(0) if follows else bit)


@inlined
def group_rows(trees: TreeArrays, subtree: Any, codes: np.ndarray, sharing: Sharing) -> int:
    """Group the rows by their pattern in a subtree, and count the groups."""
    failed, patterns, pattern_of_group, group_of_pattern, group_of_row, _, examples, _, _ = sharing
    nodes, top = trees.nodes, subtree.top
    n_bits = nodes[top].n_above + (nodes[top].end - top) // 2
    for pattern in range(1 << n_bits):
        group_of_pattern[pattern] = -1
    n_groups, depth = 0, np.uint64(nodes[top].depth)
    for start in range(0, codes.shape[1], _BLOCK):
        n = min(_BLOCK, codes.shape[1] - start)
        for i in range(n):
            patterns[i] = failed[depth, np.uint64(start + i)]
        place = np.int64(nodes[top].n_above)
        for index in range(top, nodes[top].end):
            if nodes[index].feature != LEAF:
                split, bit = read_split(nodes[index]), np.uint16(1 << place)
                place += 1
                for i in range(n):
                    is_left = goes_left(trees, split, codes[split.feature, np.uint64(start + i)])
                    patterns[i] |= np.uint16(0) if is_left else bit
        for i in range(n):
            group = group_of_pattern[patterns[i]]
            if group < 0:
                group = group_of_pattern[patterns[i]] = n_groups
                examples[n_groups], pattern_of_group[n_groups] = start + i, patterns[i]
                n_groups += 1
            group_of_row[np.uint64(start + i)] = group
    return n_groups


@inlined
def number_slots(nodes: np.ndarray, subtree: Any, whole: Target, sharing: Sharing) -> int:
    """Give a slot to each player in or above a subtree, then to their pairs, and count them."""
    places, slot_of_player, slot_of_pair = (
        sharing.places,
        sharing.slot_of_player,
        sharing.slot_of_pair,
    )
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
