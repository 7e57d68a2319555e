"""Define a tree's nodes in two forms: linked for the kernels, and packed for the journey.

Nodes are stored in pre-order: a left child follows its parent, and a subtree is `[node, end)`.
That order settles every link, so the packed form leaves them out and is under half the size.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spark_featimp.trees.jit import kernel

LEAF = -1

# Without padding, since a large forest's nodes are most of a worker's memory.
NODE = np.dtype(
    [
        ("share", "f8"),  # this node's fraction of its parent's cover
        ("feature", "i4"),  # row of the code matrix, or LEAF
        ("count", "i4"),  # a numeric split sends codes in [low, low + count) left
        ("table", "i4"),  # a category split's place in `Ensemble.category_table`, or -1
        ("right", "i4"),
        ("end", "i4"),
        ("parent", "i4"),
        ("depth", "i2"),
        ("player", "i2"),  # the source column that the feature comes from, or LEAF
        ("n_above", "i2"),  # distinct players among the ancestors
        ("lane", "i2"),  # the player's position among the distinct players of the path
        ("low", "i1"),
    ]
)
MOST_DEPTH = np.iinfo(NODE["depth"]).max - 1

_TEST_FIELDS = ("feature", "count", "table", "low")
PACKED_SPLIT = np.dtype([("left_share", "f8"), *((name, NODE[name]) for name in _TEST_FIELDS)])

# So many that a run's splits pass 32 MB, from where the allocator returns memory to the system.
_RUN_NODES = 3_500_000


class PackedNodes(NamedTuple):
    """A run of consecutive nodes is packed as what cannot be derived from their order."""

    is_split: np.ndarray
    splits: np.ndarray
    """A `PACKED_SPLIT` record for each split."""


def pack(nodes: np.ndarray) -> Iterator[PackedNodes]:
    """Pack `NODE` records, a run at a time."""
    for start in range(0, len(nodes), _RUN_NODES):
        is_split = nodes["feature"][start : start + _RUN_NODES] != LEAF
        positions = start + np.flatnonzero(is_split)
        splits = np.empty(len(positions), PACKED_SPLIT)
        for name in _TEST_FIELDS:
            splits[name] = nodes[name][positions]
        splits["left_share"] = nodes["share"][positions + 1]
        yield PackedNodes(is_split, splits)


def unpack(runs: list[PackedNodes], roots: np.ndarray, player_of_feature: np.ndarray) -> np.ndarray:
    """Return the `NODE` records, and empty `runs` on the way so that both are never held whole."""
    nodes, start = np.zeros(sum(len(run.is_split) for run in runs), NODE), 0
    while runs:
        start = _place(*runs.pop(0), nodes, start)
    _link(nodes, roots, player_of_feature, player_of_feature.max(initial=0) + 1)
    return nodes


@kernel
def _place(is_split: np.ndarray, splits: np.ndarray, nodes: np.ndarray, start: int) -> int:
    """Copy a run into `nodes` from `start` on, and return where it ends."""
    n_placed = 0
    for offset in range(len(is_split)):
        node = nodes[start + offset]
        node.feature, node.table = LEAF, -1
        if is_split[offset]:
            split = splits[n_placed]
            node.feature, node.table = split.feature, split.table
            node.low, node.count = split.low, split.count
            nodes[start + offset + 1].share = split.left_share
            n_placed += 1
    return start + len(is_split)


@kernel
def _link(
    nodes: np.ndarray, roots: np.ndarray, player_of_feature: np.ndarray, n_players: int
) -> None:
    """Fill the fields that follow from the order of the nodes."""
    lane_of_player, player_of_lane = np.zeros(n_players, np.int64), np.zeros(n_players, np.int64)
    for root in roots:
        index, parent = root, -1
        while index == root or parent >= 0:
            node = nodes[index]
            node.parent = parent
            if parent < 0:
                node.share = 1.0
            else:
                above = nodes[parent]
                node.depth, node.n_above = above.depth + 1, max(above.n_above, above.lane + 1)
                if index != parent + 1:
                    above.right, node.share = index, 1.0 - nodes[parent + 1].share

            if node.feature == LEAF:
                node.player, node.end = LEAF, index + 1
                while parent >= 0 and nodes[parent].right > 0:  # this leaf ends their subtrees
                    nodes[parent].end = index + 1
                    parent = nodes[parent].parent
            else:
                player = player_of_feature[node.feature]
                lane = lane_of_player[player]  # may be left over from another path
                if lane >= node.n_above or player_of_lane[lane] != player:
                    lane = lane_of_player[player] = node.n_above
                    player_of_lane[lane] = player
                node.player, node.lane, parent = player, lane, index
            index += 1
