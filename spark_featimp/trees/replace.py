"""Predict with one column, or one group, replaced by each of several candidate values.

Three kernels give the very same numbers. This module picks the fastest one for the work. Where a
large group changes nearly every path, predicting afresh is faster than any of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from spark_featimp.trees.ensemble import Ensemble, Swap
from spark_featimp.trees.jit import LANES
from spark_featimp.trees.leaf_masks import find_factors, suits_masks
from spark_featimp.trees.predict import CHUNK_ROWS, predict
from spark_featimp.trees.replace_grid import MOST_TREE_NODES, replace_on_grid
from spark_featimp.trees.replace_masks import MOST_PICKS, in_whole_rounds, replace_by_masks
from spark_featimp.trees.replace_paths import replace_along_paths

_PICKED_BATCH_CELLS = 6_000_000
_SHARED_BATCH_CELLS = 4_000_000  # one array, which the allocator reuses if it is under 32 MB
_GRID_BATCH_CELLS = 14_000_000  # each batch repeats every tree's decisions, so they are few
_MASKED_BATCH_CELLS = 12_000_000  # each batch finds the rows' own leaves again
_LEAST_AFRESH_FEATURES, _LEAST_AFRESH_SHARE = 16, 0.3
_LEAST_GRID_ROWS = 8_000  # fewer do not repay writing a grid's program
_MOST_PROGRAMMED_NODES = 600_000  # so that all batches' programs can be kept

_Kernel = Literal["paths", "grid", "masks", "afresh"]


def predict_replaced(
    ensemble: Ensemble, codes: np.ndarray, swaps: Sequence[Swap]
) -> Iterator[np.ndarray]:
    """Yield each swap's raw outputs, of shape (candidates, rows, outputs)."""
    n_rows, kernel = codes.shape[1], _fastest(ensemble, codes, swaps)
    if kernel == "afresh":
        yield from (_predict_afresh(ensemble, codes, swap) for swap in swaps)
        return
    for batch in _batches(swaps, n_rows * ensemble.n_outputs, kernel):
        if kernel == "masks" and (factors := find_factors(ensemble, codes, batch)):
            yield from replace_by_masks(ensemble, batch, factors)
            continue
        results = (replace_on_grid if kernel == "grid" else replace_along_paths)(
            ensemble, codes, batch
        )
        while results:
            yield results.pop(0)


def _fastest(ensemble: Ensemble, codes: np.ndarray, swaps: Sequence[Swap]) -> _Kernel:
    """Name the fastest kernel for the swaps."""
    n_features, n_rows = codes.shape
    least = max(_LEAST_AFRESH_FEATURES, _LEAST_AFRESH_SHARE * n_features)
    if all(swap.picks is not None and len(swap.features) >= least for swap in swaps):
        return "afresh"
    if all(swap.picks is not None and len(swap.picks) <= MOST_PICKS for swap in swaps):
        swapped = {feature for swap in swaps for feature in swap.features.tolist()}
        if suits_masks(ensemble, n_features - len(swapped) + len(swaps), n_rows):
            return "masks"
    return "grid" if _suits_grid(ensemble, n_rows, swaps) else "paths"


def _predict_afresh(ensemble: Ensemble, codes: np.ndarray, swap: Swap) -> np.ndarray:
    """Return one swap's raw outputs, by a plain prediction for each candidate."""
    assert swap.picks is not None
    changed, outputs = codes.copy(), []
    for picks in swap.picks:
        changed[swap.features] = swap.pool.take(picks, axis=1)
        outputs.append(predict(ensemble, changed))
    return np.array(outputs)


def _suits_grid(ensemble: Ensemble, n_rows: int, swaps: Sequence[Swap]) -> bool:
    """Say whether the grid kernel is the faster one.

    It needs many rows, small trees, and one grid for all rows, in which a split has one place.
    """
    n_cells = sum(swap.n_candidates for swap in swaps) * n_rows * ensemble.n_outputs
    return (
        n_rows >= _LEAST_GRID_ROWS
        and ensemble.largest_tree <= MOST_TREE_NODES
        and (1 + n_cells // _GRID_BATCH_CELLS) * len(ensemble.nodes) <= _MOST_PROGRAMMED_NODES
        and all(swap.picks is None for swap in swaps)
        and sum(_n_falls(swap.pool) for swap in swaps) <= 2 * len(swaps)
    )


def _n_falls(pool: np.ndarray) -> int:
    """Count how often a feature's code falls from one candidate to the next, at most.

    A sorted grid falls only at its missing point, and a one-hot column only once.
    """
    return int((pool[:, 1:] < pool[:, :-1]).sum(axis=1).max(initial=0))


def _batches(
    swaps: Sequence[Swap], cells_per_candidate: int, kernel: _Kernel
) -> Iterator[list[Swap]]:
    """Yield runs of swaps that can share a pass over the trees: alike, disjoint and not too big."""
    batch: list[Swap] = []
    taken: set[int] = set()
    most = total = 0
    for swap in swaps:
        most, total = max(most, swap.n_candidates), total + swap.n_candidates
        if kernel == "grid":
            n_candidates, room = total, _GRID_BATCH_CELLS
        elif kernel == "masks":
            n_candidates, room = (len(batch) + 1) * in_whole_rounds(most), _MASKED_BATCH_CELLS
        else:  # the path kernel pads each swap to the longest
            n_candidates = (len(batch) + 1) * most
            room = _SHARED_BATCH_CELLS if swap.picks is None else _PICKED_BATCH_CELLS
        if batch and (
            n_candidates * cells_per_candidate > room
            or len(taken) * CHUNK_ROWS * LANES > 4 * _PICKED_BATCH_CELLS
            or (swap.picks is None) != (batch[0].picks is None)
            or not taken.isdisjoint(swap.features.tolist())
        ):
            yield batch
            batch, taken, most, total = [], set(), swap.n_candidates, swap.n_candidates
        batch.append(swap)
        taken.update(swap.features.tolist())
    if batch:
        yield batch
