"""Join readers' trees into one `Ensemble`, a level at a time and all trees at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from spark_featimp.trees.ensemble import LEAF, NODE, Ensemble, Tree


def flatten(
    trees: Sequence[Tree],
    *,
    base: Sequence[float] | np.ndarray,
    player_of_column: Sequence[int] | np.ndarray,
    n_players: int,
    divisor: float = 1.0,
) -> Ensemble:
    """Join trees into one ensemble.

    `player_of_column` names the source column behind each column of the model's matrix.
    """
    sizes = np.array([len(tree.left) for tree in trees])
    starts = np.cumsum(sizes) - sizes

    def joined(name: str) -> np.ndarray:
        return np.concatenate([np.asarray(getattr(tree, name)) for tree in trees])

    shift = np.repeat(starts, sizes)
    is_split = joined("left") >= 0
    nodes, source, levels = _in_preorder(
        starts, is_split, joined("left") + shift, joined("right") + shift
    )
    is_split = is_split[source]

    features, feature_rows = np.unique(joined("feature")[source][is_split], return_inverse=True)
    player_of_feature = np.asarray(player_of_column, np.int64)[features.astype(int)]
    nodes["feature"], nodes["player"] = LEAF, LEAF
    nodes["feature"][is_split] = feature_rows
    nodes["player"][is_split] = player_of_feature[feature_rows]
    _describe_paths(nodes, levels)
    _share_cover(nodes, joined("cover")[source].astype(float))

    position = np.full(sizes.sum(), -1)
    position[source] = np.arange(len(source))
    categories = {
        int(position[start + node]): np.asarray(members, float)
        for start, tree in zip(starts, trees, strict=True)
        for node, members in tree.categories.items()
        if position[start + node] >= 0
    }
    thresholds, category_table = _splits_to_codes(
        nodes, joined("threshold")[source].astype(float), joined("missing_left")[source], categories
    )
    values = joined("value").astype(float).reshape(sizes.sum(), -1)[source]
    return Ensemble(
        nodes=nodes,
        roots=levels[0],
        tree_output=np.array([tree.output for tree in trees], np.int64),
        values=np.ascontiguousarray(np.where(is_split, 0.0, values.T)),
        category_table=category_table,
        features=features.astype(np.int64),
        thresholds=thresholds,
        player_of_feature=player_of_feature,
        n_players=n_players,
        base=np.asarray(base, float),
        divisor=float(divisor),
    )


def _in_preorder(
    roots: np.ndarray, is_split: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Put the reachable nodes in pre-order.

    Returns the nodes with their links, where each came from, and the nodes of each level.
    """
    levels = [roots]
    while len(splits := levels[-1][is_split[levels[-1]]]):
        levels.append(np.concatenate([left[splits], right[splits]]))
    splits_by_level = [level[is_split[level]] for level in levels]

    size = np.ones(len(left), np.int64)
    for splits in reversed(splits_by_level):
        size[splits] += size[left[splits]] + size[right[splits]]
    position = np.zeros(len(left), np.int64)
    position[roots] = np.cumsum(size[roots]) - size[roots]

    nodes = np.zeros(size[roots].sum(), NODE)
    nodes["parent"] = -1
    source = np.empty(len(nodes), np.int64)
    for depth, (level, splits) in enumerate(zip(levels, splits_by_level, strict=True)):
        here, parents = position[level], position[splits]
        source[here] = level
        nodes["depth"][here] = depth
        nodes["end"][here] = here + size[level]
        position[left[splits]] = parents + 1
        position[right[splits]] = nodes["right"][parents] = parents + 1 + size[left[splits]]
        nodes["parent"][parents + 1] = nodes["parent"][position[right[splits]]] = parents
    return nodes, source, [position[level] for level in levels]


def _describe_paths(nodes: np.ndarray, levels: list[np.ndarray]) -> None:
    """Fill each node's `previous`, `n_above` and `lane`."""
    player, parent = nodes["player"].copy(), nodes["parent"].copy()
    previous = np.full(len(nodes), -1)
    searching = np.flatnonzero((player != LEAF) & (parent >= 0))
    ancestor = parent[searching]
    while len(searching):
        found = player[ancestor] == player[searching]
        previous[searching[found]] = ancestor[found]
        more = ~found & (parent[ancestor] >= 0)
        searching, ancestor = searching[more], parent[ancestor[more]]

    n_above, lane = nodes["n_above"], nodes["lane"]
    for level in levels[1:]:
        n_above[level] = n_above[parent[level]] + (previous[parent[level]] < 0)
        lane[level] = np.where(previous[level] < 0, n_above[level], lane[previous[level]])
    nodes["previous"] = previous


def _share_cover(nodes: np.ndarray, cover: np.ndarray) -> None:
    """Split each node's weight between its children, so that their shares sum to exactly 1."""
    splits = np.flatnonzero(nodes["feature"] != LEAF)
    left, right = splits + 1, nodes["right"][splits]
    total = cover[left] + cover[right]
    nodes["share"] = 1.0
    # No training row reaches some branches of an oblivious tree; both sides then count alike.
    left_share = np.divide(cover[left], total, out=np.full(len(splits), 0.5), where=total > 0)
    nodes["share"][left], nodes["share"][right] = left_share, 1.0 - left_share


def _splits_to_codes(
    nodes: np.ndarray,
    threshold: np.ndarray,
    missing_left: np.ndarray,
    categories: dict[int, np.ndarray],
) -> tuple[list[np.ndarray], np.ndarray]:
    """Collect each feature's thresholds, and restate every split as a test on codes."""
    nodes["table"] = -1
    nodes["table"][list(categories)] = 0
    splits = np.flatnonzero(nodes["feature"] != LEAF)
    splits = splits[np.argsort(nodes["feature"][splits], kind="stable")]
    by_feature = np.split(splits, np.cumsum(np.bincount(nodes["feature"][splits])))[:-1]

    all_thresholds, tables, table_size = [], [np.zeros(0, np.uint8)], 0
    for members in by_feature:
        on_categories = members[nodes["table"][members] == 0]
        numeric = members[nodes["table"][members] < 0]
        # Category c is the interval [c, c + 1), as the libraries truncate to an integer.
        levels = np.unique(np.concatenate([[], *(categories[node] for node in on_categories)]))
        borders = np.nextafter(np.concatenate([levels, levels + 1]), -np.inf)
        thresholds = np.unique(np.concatenate([threshold[numeric], borders]))
        all_thresholds.append(thresholds)

        low = np.where(missing_left[numeric], 0, 1)
        nodes["low"][numeric] = low
        nodes["count"][numeric] = np.searchsorted(thresholds, threshold[numeric]) + 2 - low
        for node in on_categories:
            table = np.zeros(len(thresholds) + 2, np.uint8)
            table[0] = missing_left[node]
            table[np.searchsorted(thresholds, categories[node]) + 1] = 1
            nodes["table"][node] = table_size
            tables.append(table)
            table_size += len(table)
    return all_thresholds, np.concatenate(tables)
