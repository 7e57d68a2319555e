"""Predict for a few candidates of each row's own, by intersecting the masks of `leaf_masks.py`.

The leaves that a row can reach when only one factor changes are those that all its other factors
allow. A candidate's leaf is then one intersection away, with no walk down the tree:

    replaced[row, k] += value[reachable[row] & mask[candidate k]] - value[row's own leaf]

This is evaluated only for the words in which the factor can change the row's leaf.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import Ensemble, FixedPoint, Swap
from spark_featimp.trees.jit import aligned_empty, inlined, kernel, trailing_zeros
from spark_featimp.trees.leaf_masks import (
    TILE_WORDS,
    Factors,
    Tile,
    allowed_leaves,
    leaf_value,
    tiles,
)
from spark_featimp.trees.vectors import VECTOR_WORDS, load_words, nonzero_words, store_words

MOST_PICKS = 20
"""With more candidates, following the paths is as fast, since its cost hardly grows with them."""
_AT_ONCE = 5
"""The candidates of one *round*: as many as the processor's registers have room for."""
_CHUNK_ROWS = 128


class _Candidates(NamedTuple):
    """These are a batch's candidates, padded to whole rounds. A *slot* is a swap's position."""

    levels: np.ndarray
    """Shape (slots, rows, candidates)."""
    changes: np.ndarray
    """The same shape: what each candidate adds to the row's own sum, for one output."""


class _Workspace(NamedTuple):
    """These arrays describe a chunk of rows in one tile, with the shape (rows, words)."""

    own: np.ndarray
    """The leaves that all of a row's factors allow."""
    near: np.ndarray
    """The leaves that at most one of them bars."""
    own_values: np.ndarray
    unreachable: np.ndarray
    """Shape (words,): the leaves that no candidate reaches, for one row and slot."""


def replace_by_masks(
    ensemble: Ensemble, batch: list[Swap], factors: Factors
) -> Iterator[np.ndarray]:
    """Yield each swap's raw outputs, of shape (candidates, rows, outputs). Swaps need picks."""
    n_rows, most = factors.row_levels.shape[1], max(swap.n_candidates for swap in batch)
    levels = np.zeros((len(batch), n_rows, in_whole_rounds(most)), np.uint16)
    for slot, swap in enumerate(batch):
        _pick(factors.pool_levels[slot], np.ascontiguousarray(swap.picks, np.int32), levels[slot])
    own_sums = np.zeros((ensemble.n_outputs, n_rows), np.int64)
    changes = np.zeros((ensemble.n_outputs, *levels.shape), np.int64)
    own, near, own_values = aligned_empty((3, _CHUNK_ROWS, TILE_WORDS), np.int64)
    work = _Workspace(own, near, own_values, aligned_empty((TILE_WORDS,), np.int64))
    for tile in tiles(ensemble, factors):
        candidates = _Candidates(levels, changes[tile.output])
        _add_tile(tile, factors.row_levels, candidates, own_sums[tile.output], work)
    del levels
    for slot, swap in enumerate(batch):
        raw = np.empty((swap.n_candidates, n_rows, ensemble.n_outputs))
        _write_outputs(own_sums, changes, slot, ensemble.fixed_point, raw)
        yield raw


def in_whole_rounds(n_candidates: int) -> int:
    """Return how many candidates there are once they are padded."""
    return -(-n_candidates // _AT_ONCE) * _AT_ONCE


@kernel
def _pick(pool: np.ndarray, picks: np.ndarray, levels: np.ndarray) -> None:
    """Set `levels[row, k] = pool[picks[k, row]]`."""
    for row in range(picks.shape[1]):
        for k in range(len(picks)):
            levels[row, k] = pool[np.uint32(picks[k, row])]


@kernel
def _add_tile(
    tile: Tile,
    row_levels: np.ndarray,
    candidates: _Candidates,
    own_sums: np.ndarray,
    work: _Workspace,
) -> None:
    """Add a tile's leaves to the rows' own sums, and to their candidates' changes."""
    (levels, changes), n_rows = candidates, len(own_sums)
    for start in range(0, n_rows, _CHUNK_ROWS):
        rows = range(np.uint64(start), np.uint64(min(start + _CHUNK_ROWS, n_rows)))
        for row in rows:
            own_sums[row] += _find_own_leaves(tile, row_levels, row, work)
        for slot in range(len(levels)):  # one slot's masks stay in cache
            for row in rows:
                words = _find_reachable(tile, slot, row_levels[slot, row], row, work)
                _add_changes(tile, words, row, work, levels[slot, row], changes[slot, row])


@inlined
def _find_own_leaves(tile: Tile, row_levels: np.ndarray, row: int, work: _Workspace) -> int:
    """Fill a row's place in the workspace, and return the sum of its leaves."""
    at, total = row % np.uint64(_CHUNK_ROWS), 0
    for first in range(0, TILE_WORDS, VECTOR_WORDS):
        own, near = allowed_leaves(tile.masks, row_levels, row, first)
        store_words(work.own[at], first, own)
        store_words(work.near[at], first, near)
    for word in range(TILE_WORDS):
        work.own_values[at, word] = value = leaf_value(tile.values, word, work.own[at, word])
        total += value
    return total


@inlined
def _find_reachable(tile: Tile, slot: int, level: int, row: int, work: _Workspace) -> int:
    """Fill `work.unreachable`, and return the words in which the slot can change the row's leaf.

    Reachable are the row's own leaf if its path tests the slot, and those that only the slot bars.
    """
    at, words = row % np.uint64(_CHUNK_ROWS), 0
    for first in range(0, TILE_WORDS, VECTOR_WORDS):
        own = load_words(work.own[at], first) & load_words(tile.tested[slot], first)
        others = load_words(work.near[at], first) & ~load_words(tile.masks[level], first)
        store_words(work.unreachable, first, ~(own | others))
        words |= nonzero_words(own | others) << first
    return words


@inlined
def _add_changes(
    tile: Tile, words: int, row: int, work: _Workspace, levels: np.ndarray, changes: np.ndarray
) -> None:
    """Add to `changes` what the leaves in `words` change, for one row's candidate `levels`."""
    masks, values, own_values = (
        tile.masks,
        tile.values,
        work.own_values[row % np.uint64(_CHUNK_ROWS)],
    )
    for round_ in range(len(levels) // _AT_ONCE):
        k = round_ * _AT_ONCE
        a, b, c = masks[levels[k]], masks[levels[k + 1]], masks[levels[k + 2]]
        d, e = masks[levels[k + 3]], masks[levels[k + 4]]
        own = sum_a = sum_b = sum_c = sum_d = sum_e = 0
        left = words
        while left:
            word = np.uint64(trailing_zeros(left))
            left &= left - 1
            reachable = ~work.unreachable[word]  # x86 has and-not, but no `and`, of three operands
            own += own_values[word]
            sum_a += leaf_value(values, word, reachable & a[word])
            sum_b += leaf_value(values, word, reachable & b[word])
            sum_c += leaf_value(values, word, reachable & c[word])
            sum_d += leaf_value(values, word, reachable & d[word])
            sum_e += leaf_value(values, word, reachable & e[word])
        sums = sum_a, sum_b, sum_c, sum_d, sum_e
        for i in range(_AT_ONCE):
            changes[k + i] += sums[i] - own


@kernel
def _write_outputs(
    own_sums: np.ndarray, changes: np.ndarray, slot: int, fixed: FixedPoint, raw: np.ndarray
) -> None:
    """Write one slot's raw outputs, of shape (candidates, rows, outputs)."""
    _, unit, divisor, base = fixed
    n_candidates, n_rows, n_outputs = raw.shape
    for output in range(n_outputs):
        for row in range(n_rows):
            for k in range(n_candidates):
                total = own_sums[output, row] + changes[output, slot, row, k]
                raw[k, row, output] = total * unit / divisor + base[output]
