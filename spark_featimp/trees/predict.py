"""Prediction, by dealing a list of rows down each tree.

Walking one row at a time stalls on branches that the processor cannot predict. Splitting a list
of rows at a node has no such branch, and leaves each node's rows together for `replace_paths.py`.
"""

from __future__ import annotations

import numpy as np

from spark_featimp.trees.ensemble import LEAF, Ensemble, goes_left
from spark_featimp.trees.jit import kernel

ROW_BITS = 12
CHUNK_ROWS = 1 << ROW_BITS
"""Rows dealt at a time: few enough that their codes and sums stay in the processor's cache."""


def predict(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Raw outputs of shape (rows, outputs)."""
    values, unit = ensemble.fixed_point
    sums = np.zeros((ensemble.n_outputs, codes.shape[1]), np.int64)
    for start in range(0, codes.shape[1], CHUNK_ROWS):
        chunk = np.ascontiguousarray(codes[:, start : start + CHUNK_ROWS])
        _add_leaves(
            ensemble.nodes, ensemble.category_table, ensemble.roots, ensemble.tree_output,
            values, chunk, start, sums, *workspace(ensemble),
        )  # fmt: skip
    return sums.T * unit / ensemble.divisor + ensemble.base


def workspace(ensemble: Ensemble) -> tuple[np.ndarray, np.ndarray]:
    """The `dealt` and `spans` arrays of `deal_rows`."""
    return np.empty((3, CHUNK_ROWS), np.uint32), np.empty((ensemble.largest_tree, 2), np.uint32)


@kernel
def _add_leaves(
    nodes: np.ndarray,
    category_table: np.ndarray,
    roots: np.ndarray,
    tree_output: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    first_row: int,
    sums: np.ndarray,
    dealt: np.ndarray,
    spans: np.ndarray,
) -> None:
    for tree in range(len(roots)):
        deal_rows(nodes, category_table, roots[tree], codes, dealt, spans)
        for column in range(len(values)):
            output = tree_output[tree] + column
            for row in range(codes.shape[1]):
                sums[output, first_row + row] += values[column, dealt[1, row]]


@kernel
def deal_rows(
    nodes: np.ndarray,
    category_table: np.ndarray,
    root: int,
    codes: np.ndarray,
    dealt: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Sort rows by leaf.

    Afterwards the rows that reach a node are `dealt[0, start:stop]`, where `start, stop` is
    `spans[node - root]`, and `dealt[1, row]` is a row's leaf. Spans below an empty one are unset.
    """
    order, leaf_of_row, waiting = dealt[0], dealt[1], dealt[2]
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
        feature, low, count, table = np.uint64(node.feature), node.low, node.count, node.table
        middle = start
        for place in range(start, stop):
            row = order[place]
            order[middle] = waiting[place - middle] = row
            middle += np.uint64(goes_left(codes[feature, row], low, count, table, category_table))
        for place in range(middle, stop):
            order[place] = waiting[place - middle]
        spans[index + 1 - root, 0], spans[index + 1 - root, 1] = start, middle
        spans[node.right - root, 0], spans[node.right - root, 1] = middle, stop
        index += 1
