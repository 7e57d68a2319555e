"""Predict by partitioning a list of rows at each node of each tree.

Walking one row at a time stalls on branches that the processor cannot predict. Splitting a list
of rows at a node has no such branch, and leaves each node's rows together for `replace_paths.py`.
For small trees on few features, the masks of `leaf_masks.py` give the same sums sooner.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import LEAF, Ensemble, TreeArrays, goes_left, read_split
from spark_featimp.trees.jit import kernel
from spark_featimp.trees.leaf_masks import add_own_leaves, find_factors, suits_masks, tiles

ROW_BITS = 12
CHUNK_ROWS = 1 << ROW_BITS
"""Rows partitioned at a time: so few that their codes and sums stay in the processor's cache."""


class Partition(NamedTuple):
    """A partition holds a chunk's rows, sorted by the leaf that they reach in one tree."""

    order: np.ndarray
    spans: np.ndarray
    """A node's rows are `order[start:stop]`, where `start, stop = spans[node - root]`.

    Spans below an empty one are unset.
    """
    leaf_of_row: np.ndarray
    waiting: np.ndarray
    """Room for the rows that go right, while a node's rows are split."""


def new_partition(ensemble: Ensemble) -> Partition:
    """Allocate a partition that fits any chunk and any of the ensemble's trees."""
    order, leaf_of_row, waiting = np.empty((3, CHUNK_ROWS), np.uint32)
    return Partition(order, np.empty((ensemble.largest_tree, 2), np.uint32), leaf_of_row, waiting)


def predict(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Return the raw outputs, of shape (rows, outputs), for codes of shape (features, rows)."""
    fixed, (n_features, n_rows) = ensemble.fixed_point, codes.shape
    sums = np.zeros((ensemble.n_outputs, n_rows), np.int64)
    if suits_masks(ensemble, n_features, n_rows) and (factors := find_factors(ensemble, codes)):
        for tile in tiles(ensemble, factors):
            add_own_leaves(tile, factors.row_levels, sums[tile.output])
    else:
        partition = new_partition(ensemble)
        for start in range(0, n_rows, CHUNK_ROWS):
            chunk = np.ascontiguousarray(codes[:, start : start + CHUNK_ROWS])
            _add_leaves(ensemble.arrays, fixed.values, chunk, partition, start, sums)
    return sums.T * fixed.unit / fixed.divisor + fixed.base


@kernel
def _add_leaves(
    trees: TreeArrays,
    values: np.ndarray,
    codes: np.ndarray,
    partition: Partition,
    first_row: int,
    sums: np.ndarray,
) -> None:
    """Add the leaves that each row reaches to `sums[output, first_row + row]`."""
    leaf_of_row = partition.leaf_of_row
    for tree in range(len(trees.roots)):
        partition_rows(trees, trees.roots[tree], codes, partition)
        for column in range(len(values)):
            output = trees.tree_output[tree] + column
            for row in range(codes.shape[1]):
                sums[output, first_row + row] += values[column, leaf_of_row[row]]


@kernel
def partition_rows(trees: TreeArrays, root: int, codes: np.ndarray, partition: Partition) -> None:
    """Sort the rows by the leaf that they reach in the tree under `root`."""
    nodes, (order, spans, leaf_of_row, waiting) = trees.nodes, partition
    for row in range(codes.shape[1]):
        order[row] = row
    spans[0, 0], spans[0, 1] = 0, codes.shape[1]
    index = root
    while index < nodes[root].end:
        node = nodes[index]
        start, stop = np.uint64(spans[index - root, 0]), np.uint64(spans[index - root, 1])
        if node.feature == LEAF or start == stop:
            for place in range(start, stop):
                leaf_of_row[order[place]] = index
            index = node.end
            continue
        split, middle = read_split(node), start
        for place in range(start, stop):
            row = order[place]
            order[middle] = waiting[place - middle] = row
            middle += np.uint64(goes_left(trees, split, codes[split.feature, row]))
        for place in range(middle, stop):
            order[place] = waiting[place - middle]
        spans[index + 1 - root, 0], spans[index + 1 - root, 1] = start, middle
        spans[node.right - root, 0], spans[node.right - root, 1] = middle, stop
        index += 1
