"""Join readers' trees into one `Ensemble`.

The trees are read in batches that fit the processor's cache, so that the time grows in proportion
to the nodes. Only the thresholds are sorted across all trees.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import Ensemble, Packed, Tree
from spark_featimp.trees.nodes import MOST_DEPTH, PACKED_SPLIT, PackedNodes

_BATCH_NODES = 100_000


class _Ordered(NamedTuple):
    """These arrays hold some trees' reachable nodes, in pre-order."""

    sizes: np.ndarray
    """The number of nodes in each tree."""
    is_split: np.ndarray
    splits: np.ndarray
    """`PACKED_SPLIT` records, whose `feature` is still a column of the model's matrix."""
    thresholds: np.ndarray
    """One for each split."""
    leaves: np.ndarray
    """Shape (leaves, width)."""
    largest_leaves: np.ndarray
    """Each tree's largest absolute value."""


def packed_bytes(trees: Sequence[Tree]) -> int:
    """Foretell the size of these trees' pickled ensemble, without its category tables.

    It counts a threshold for every split, which is nearly true of a forest.
    """
    per_split = 1 + PACKED_SPLIT.itemsize + 8
    total = 0
    for tree in trees:
        n_splits, width = len(tree.left) // 2, np.size(tree.value) // len(tree.left)
        total += n_splits * per_split + (n_splits + 1) * (1 + 8 * width)
    return total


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
    ordered, categories = _in_preorder(trees)
    splits = ordered.splits
    is_tested = np.bincount(splits["feature"]) > 0
    features = np.flatnonzero(is_tested)
    splits["feature"] = (np.cumsum(is_tested) - 1)[splits["feature"]]
    thresholds, category_table = _splits_to_codes(splits, ordered.thresholds, categories)
    unit = 2.0 ** (int(np.frexp(ordered.largest_leaves.sum())[1]) - 61)
    leaves = np.rint(ordered.leaves.T / unit).astype(np.int64)
    return Ensemble(
        packed=Packed([PackedNodes(ordered.is_split, splits)], leaves),
        unit=unit,
        roots=np.cumsum(ordered.sizes) - ordered.sizes,
        tree_output=np.array([tree.output for tree in trees], np.int64),
        category_table=category_table,
        features=features,
        thresholds=thresholds,
        player_of_feature=np.asarray(player_of_column, np.int64)[features],
        n_players=n_players,
        base=np.asarray(base, float),
        divisor=float(divisor),
    )


def _in_preorder(trees: Sequence[Tree]) -> tuple[_Ordered, dict[int, np.ndarray]]:
    """Order all trees. Also returns, by their number among the splits, the category splits."""
    categories: dict[int, np.ndarray] = {}
    parts, n_splits = [], 0
    for batch in _batches(trees):
        part, own_categories = _order_batch(batch)
        parts.append(part)
        categories |= {n_splits + split: members for split, members in own_categories.items()}
        n_splits += len(part.splits)
    return _Ordered(*map(np.concatenate, zip(*parts, strict=True))), categories


def _batches(trees: Sequence[Tree]) -> Iterator[list[Tree]]:
    batch: list[Tree] = []
    n_nodes = 0
    for tree in trees:
        if n_nodes >= _BATCH_NODES:
            yield batch
            batch, n_nodes = [], 0
        batch.append(tree)
        n_nodes += len(tree.left)
    yield batch


def _order_batch(trees: Sequence[Tree]) -> tuple[_Ordered, dict[int, np.ndarray]]:
    """Order some trees at once, with the result of `_in_preorder`."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([np.asarray(getattr(tree, name)) for tree in trees])

    lengths = np.array([len(tree.left) for tree in trees])
    starts = np.cumsum(lengths) - lengths
    shift = np.repeat(starts, lengths)
    left, right = joined("left") + shift, joined("right") + shift
    has_children = left >= shift
    source, sizes = _reachable_nodes(starts, has_children, left, right)
    is_split = has_children[source]
    at_splits, at_leaves = source[is_split], source[~is_split]

    splits = np.zeros(len(at_splits), PACKED_SPLIT)
    splits["feature"] = joined("feature")[at_splits]
    splits["low"] = np.where(joined("missing_left")[at_splits], 0, 1)
    cover = joined("cover").astype(float)
    splits["left_share"] = _left_shares(cover[left[at_splits]], cover[right[at_splits]])
    thresholds = joined("threshold")[at_splits].astype(float)

    leaves = joined("value").reshape(len(left), -1)[at_leaves].astype(float)
    n_leaves = (sizes + 1) // 2
    largest = np.maximum.reduceat(np.abs(leaves).max(axis=1), np.cumsum(n_leaves) - n_leaves)

    number = np.full(len(left), -1)
    number[at_splits] = np.arange(len(at_splits))
    categories = {
        int(number[start + node]): np.asarray(members, float)
        for start, tree in zip(starts, trees, strict=True)
        for node, members in tree.categories.items()
        if number[start + node] >= 0
    }
    return _Ordered(sizes, is_split, splits, thresholds, leaves, largest), categories


def _reachable_nodes(
    roots: np.ndarray, is_split: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List the nodes under `roots` in pre-order, and count those of each tree."""
    levels: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    level = roots
    while len(splits := level[is_split[level]]):
        if len(levels) == MOST_DEPTH:
            raise ValueError(f"a tree is more than {MOST_DEPTH:,} levels deep")
        levels.append((splits, left[splits], right[splits]))
        level = np.concatenate(levels[-1][1:])

    size = np.ones(len(left), np.int64)
    for splits, lefts, rights in reversed(levels):
        size[splits] = 1 + size[lefts] + size[rights]
    position, source = np.empty(len(left), np.int64), np.empty(size[roots].sum(), np.int64)
    position[roots] = np.cumsum(size[roots]) - size[roots]
    source[position[roots]] = roots
    for splits, lefts, rights in levels:
        position[lefts] = at_left = position[splits] + 1
        position[rights] = at_right = at_left + size[lefts]
        source[at_left], source[at_right] = lefts, rights
    return source, size[roots]


def _left_shares(left_cover: np.ndarray, right_cover: np.ndarray) -> np.ndarray:
    """Return the fraction of each split's weight that goes left."""
    total = left_cover + right_cover
    # No training row reaches some branches of an oblivious tree; both sides then count alike.
    return np.divide(left_cover, total, out=np.full(len(total), 0.5), where=total > 0)


def _splits_to_codes(
    splits: np.ndarray, threshold: np.ndarray, categories: dict[int, np.ndarray]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Collect each feature's thresholds, and restate every split as a test on codes."""
    splits["table"] = -1
    is_numeric = np.ones(len(splits), bool)
    is_numeric[list(categories)] = False
    n_splits = np.bincount(splits["feature"])
    # NumPy sorts integers of up to 16 bits in linear time.
    order = np.argsort(splits["feature"].astype(np.min_scalar_type(len(n_splits))), kind="stable")

    all_thresholds, tables, table_size = [], [np.zeros(0, np.uint8)], 0
    for members in np.split(order, np.cumsum(n_splits))[:-1]:
        numeric, on_categories = members[is_numeric[members]], members[~is_numeric[members]]
        # Category c is the interval [c, c + 1), as the libraries truncate to an integer.
        levels = np.unique(np.concatenate([[], *(categories[split] for split in on_categories)]))
        borders = np.nextafter(np.concatenate([levels, levels + 1]), -np.inf)
        thresholds, ranks = np.unique(np.append(threshold[numeric], borders), return_inverse=True)
        all_thresholds.append(thresholds)

        splits["count"][numeric] = ranks[: len(numeric)] + 2 - splits["low"][numeric]
        for split in on_categories:
            table = np.zeros(len(thresholds) + 2, np.uint8)
            table[0] = splits["low"][split] == 0
            table[np.searchsorted(thresholds, categories[split]) + 1] = 1
            splits["table"][split] = table_size
            tables.append(table)
            table_size += len(table)
    return all_thresholds, np.concatenate(tables)
