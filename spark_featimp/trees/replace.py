"""Predictions with one column, or one group, replaced by each of several candidate values.

Two kernels give the very same numbers. This module picks the faster one for each batch of columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from spark_featimp.trees.departures import follow_departures
from spark_featimp.trees.ensemble import Ensemble, Swap
from spark_featimp.trees.jit import LANES
from spark_featimp.trees.jumps import MOST_TREE_NODES, sum_jumps
from spark_featimp.trees.predict import CHUNK_ROWS

_BATCH_CELLS = 6_000_000
_GRID_BATCH_CELLS = 4_000_000  # one array, which the allocator reuses if it is under 32 MB
_LEAST_JUMP_ROWS = 8_000  # fewer do not repay writing its program
_MOST_PROGRAMMED_NODES = 600_000  # so that all batches' programs can be kept


def predict_replaced(
    ensemble: Ensemble, codes: np.ndarray, swaps: Sequence[Swap]
) -> Iterator[np.ndarray]:
    """For each swap, raw outputs of shape (candidates, rows, outputs)."""
    n_rows = codes.shape[1]
    batches = list(_batches(swaps, n_rows * ensemble.n_outputs))
    for batch in batches:
        suits_jumps = _suits_jumps(ensemble, n_rows, len(batches), batch)
        results = (sum_jumps if suits_jumps else follow_departures)(ensemble, codes, batch)
        while results:
            yield results.pop(0)


def _suits_jumps(ensemble: Ensemble, n_rows: int, n_batches: int, batch: list[Swap]) -> bool:
    """Many rows, small trees, and one grid for all rows, in which a split has one place."""
    return (
        n_rows >= _LEAST_JUMP_ROWS
        and ensemble.largest_tree <= MOST_TREE_NODES
        and n_batches * len(ensemble.nodes) <= _MOST_PROGRAMMED_NODES
        and all(swap.picks is None and _n_falls(swap.pool) <= 2 for swap in batch)
    )


def _n_falls(pool: np.ndarray) -> int:
    """A sorted grid falls only at its missing point, and a one-hot column only once."""
    return int((pool[:, 1:] < pool[:, :-1]).sum(axis=1).max(initial=0))


def _batches(swaps: Sequence[Swap], cells_per_candidate: int) -> Iterator[list[Swap]]:
    """Runs of swaps that can share one deal of the rows: alike, disjoint and of bounded size."""
    batch: list[Swap] = []
    taken: set[int] = set()
    most = 0
    for swap in swaps:
        most = max(most, swap.n_candidates)
        room = _GRID_BATCH_CELLS if swap.picks is None else _BATCH_CELLS
        if batch and (
            (len(batch) + 1) * most * cells_per_candidate > room
            or len(taken) * CHUNK_ROWS * LANES > 4 * _BATCH_CELLS
            or (swap.picks is None) != (batch[0].picks is None)
            or not taken.isdisjoint(swap.features.tolist())
        ):
            yield batch
            batch, taken, most = [], set(), swap.n_candidates
        batch.append(swap)
        taken.update(swap.features.tolist())
    if batch:
        yield batch
