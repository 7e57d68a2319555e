"""Predict for any trees and candidates, by following the candidates that leave a row's path.

A candidate changes a tree's answer only if it leaves the row's own path, which it can do only at
a node that tests the replaced column. So, for each tree:

    replaced[row, k] += value[leaf that candidate k reaches] - value[row's own leaf]

is evaluated only for candidates that leave. They travel together, as a bit set packed into one
word with the row number (an *entry*), and part only at further nodes on the same column. The
candidates are sorted, so a set is nearly always one run of bits, and a leaf adds to a run by
touching its two ends in an array of differences. The cost hardly grows with the candidates.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import (
    LEAF,
    Ensemble,
    FixedPoint,
    Split,
    Swap,
    TreeArrays,
    goes_left,
    read_split,
)
from spark_featimp.trees.jit import LANES, inlined, kernel, lanes_in_range, trailing_zeros
from spark_featimp.trees.predict import (
    CHUNK_ROWS,
    ROW_BITS,
    Partition,
    new_partition,
    partition_rows,
)

_ROW = CHUNK_ROWS - 1
_MOST_CANDIDATES = 64 - ROW_BITS


class _Candidates(NamedTuple):
    """These are a batch's candidates for a chunk of rows. A *slot* is a swap's position."""

    ranks: np.ndarray
    """Shape (slots, lists, candidates): where each candidate stands in its sorted list."""
    counts: np.ndarray
    """The number of candidates in each slot."""
    slot_of_feature: np.ndarray
    """-1 for a feature that no swap replaces."""
    place_of_feature: np.ndarray
    """Where a swapped feature stands in `codes`."""
    codes: np.ndarray
    """Shape (swapped features, lists, padded candidates), with one list for all rows or each."""


class _Workspace(NamedTuple):
    """These arrays hold a chunk of rows, its sums, and the state of the walk down a tree."""

    own: np.ndarray
    """Shape (outputs, rows): the sum of each row's own leaves."""
    differences: np.ndarray
    """Shape (slots, outputs, candidates + 1, padded rows): each sum minus the one before it."""
    own_value: np.ndarray
    """Shape (width, rows): each row's own leaf in this tree."""
    on_path: np.ndarray
    """Shape (slots, rows): the candidates that have not yet left each row's path."""
    entries: np.ndarray
    """Shape (levels, rows + 1): a stack of lists of entries."""
    pending: np.ndarray
    """Shape (levels, 2): the node that each of those lists has reached, and its length."""
    codes: np.ndarray
    """Shape (features, rows): the chunk."""


def replace_along_paths(
    ensemble: Ensemble, codes: np.ndarray, batch: list[Swap]
) -> list[np.ndarray]:
    """Return each swap's raw outputs, of shape (candidates, rows, outputs)."""
    n_rows = codes.shape[1]
    results = [np.empty((swap.n_candidates, n_rows, ensemble.n_outputs)) for swap in batch]
    # Long lists of rows suit deep trees; else each row's own candidates should stay in cache.
    is_deep = len(ensemble.nodes) > 1_000 * len(ensemble.roots)
    at_once = CHUNK_ROWS if is_deep or batch[0].picks is None else CHUNK_ROWS // 2
    trees, fixed, partition = ensemble.arrays, ensemble.fixed_point, new_partition(ensemble)
    for first in range(0, max(swap.n_candidates for swap in batch), _MOST_CANDIDATES):
        window = slice(first, first + _MOST_CANDIDATES)
        for start in range(0, n_rows, at_once):
            rows = slice(start, start + at_once)
            chunk = np.ascontiguousarray(codes[:, rows])
            candidates = _gather_candidates(batch, window, rows, chunk)
            work = _new_workspace(ensemble, candidates.counts, chunk)
            _add_trees(trees, fixed.values, candidates, partition, work)
            for slot, result in enumerate(results):
                _sum_differences(work, slot, candidates.ranks[slot], fixed, result[window], start)
            del candidates, work  # so that the next chunk reuses their memory
    return results


def _gather_candidates(
    batch: list[Swap], window: slice, rows: slice, chunk: np.ndarray
) -> _Candidates:
    """Lay out each swap's candidates in `window` for `rows`, whose codes are `chunk`."""
    counts = np.array([len(range(swap.n_candidates)[window]) for swap in batch])
    n_lists = 1 if batch[0].picks is None else chunk.shape[1]
    n_swapped = sum(len(swap.features) for swap in batch)
    codes = np.zeros((n_swapped, n_lists, -(-counts.max() // LANES) * LANES), chunk.dtype)
    ranks = np.empty((len(batch), n_lists, counts.max()), np.uint8)
    slot_of_feature, place_of_feature = np.full((2, len(chunk)), -1)
    first = 0
    for slot, swap in enumerate(batch):
        places = slice(first, first := first + len(swap.features))
        if counts[slot]:
            slot_of_feature[swap.features] = slot
            place_of_feature[swap.features] = np.arange(places.start, places.stop)
        if swap.picks is None:
            codes[places, 0, : counts[slot]] = swap.pool[:, window]
            ranks[slot] = np.arange(counts.max())
        else:
            picks = np.ascontiguousarray(swap.picks[window, rows], np.int32)
            _sort_picks(np.ascontiguousarray(swap.pool), picks, codes[places], ranks[slot])
    return _Candidates(ranks, counts, slot_of_feature, place_of_feature, codes)


def _new_workspace(ensemble: Ensemble, counts: np.ndarray, chunk: np.ndarray) -> _Workspace:
    """Allocate a workspace for slots of `counts` candidates."""
    n_slots, n_outputs, n_levels = len(counts), ensemble.n_outputs, ensemble.max_depth + 1
    n_rows = chunk.shape[1]
    return _Workspace(
        codes=chunk,
        own=np.zeros((n_outputs, n_rows), np.int64),
        # Padded, since rows a power of two apart would all fall into one set of the cache.
        differences=np.zeros((n_slots, n_outputs, counts.max() + 1, n_rows + 8), np.int64),
        own_value=np.empty((len(ensemble.values), n_rows), np.int64),
        on_path=np.empty((n_slots, n_rows), np.int64),
        entries=np.empty((n_levels, n_rows + 1), np.int64),
        pending=np.empty((n_levels, 2), np.int64),
    )


@kernel
def _sort_picks(
    pool: np.ndarray, picks: np.ndarray, candidates: np.ndarray, ranks: np.ndarray
) -> None:
    """Gather each row's candidates in sorted order, so that pick k lands at `ranks[row, k]`."""
    n_picks, n_rows = picks.shape
    # A group's codes fold into one number, so that at least equal candidates become neighbours.
    keys = np.zeros((n_picks, n_rows), np.int32)
    for feature in range(len(pool)):
        for k in range(n_picks):
            for row in range(n_rows):
                keys[k, row] = keys[k, row] * 31 + pool[feature, np.uint32(picks[k, row])]
    rank = np.zeros(n_rows, np.int32)
    for k in range(n_picks):
        for other in range(n_picks):
            tie_break = np.int32(other < k)
            for row in range(n_rows):
                rank[row] += keys[other, row] < np.int64(keys[k, row]) + tie_break
        for feature in range(len(pool)):
            for row in range(n_rows):
                candidates[feature, row, rank[row]] = pool[feature, np.uint32(picks[k, row])]
        for row in range(n_rows):
            ranks[row, k], rank[row] = rank[row], 0


@inlined
def _sent_left(trees: TreeArrays, split: Split, lists: np.ndarray, place: int, row: int) -> int:
    """Return the candidates in `lists[place, row]` that a split sends left, as an entry's bits."""
    width = lists.shape[2]
    bits = 0
    if split.table >= 0:
        for k in range(min(width, _MOST_CANDIDATES)):
            bits |= int(trees.category_table[split.table + lists[place, row, k]] != 0) << k
        return bits << ROW_BITS
    start = (place * lists.shape[1] + row) * width
    bits = lanes_in_range(lists, start, split.low, split.n_codes)
    k = LANES
    while k < width:
        bits |= lanes_in_range(lists, start + k, split.low, split.n_codes) << k
        k += LANES
    return bits << ROW_BITS


@inlined
def _add_to_runs(differences: np.ndarray, slot: int, output: int, entry: int, change: int) -> None:
    """Add `change` to each run of an entry's candidates, by touching the run's two ends."""
    row, bits = entry & _ROW, np.int64(np.uint64(entry) >> np.uint64(ROW_BITS))
    while True:
        carried = bits + (bits & -bits)  # clears the lowest run and sets the bit above it
        differences[np.uint64(slot), np.uint64(output), trailing_zeros(bits), row] += change
        differences[np.uint64(slot), np.uint64(output), trailing_zeros(carried), row] -= change
        bits &= carried
        if bits == 0:
            break


@kernel
def _add_trees(
    trees: TreeArrays,
    values: np.ndarray,
    candidates: _Candidates,
    partition: Partition,
    work: _Workspace,
) -> None:
    """Find the candidates that leave each row's path, and follow them to their leaves."""
    nodes, _, roots, tree_output = trees
    _, counts, slot_of_feature, place_of_feature, lists = candidates
    order, spans, leaf_of_row, _ = partition
    own, _, own_value, on_path, entries, pending, codes = work
    shared = lists.shape[1] == 1
    for tree in range(len(roots)):
        root = roots[tree]
        partition_rows(trees, root, codes, partition)
        for column in range(len(values)):
            for row in range(codes.shape[1]):
                own_value[column, row] = values[column, leaf_of_row[row]]
                own[tree_output[tree] + column, row] += own_value[column, row]

        following = root
        while following < nodes[root].end:
            index, node = following, nodes[following]
            is_empty = spans[index - root, 0] == spans[index - root, 1]
            following = node.end if is_empty else index + 1
            if is_empty or node.feature == LEAF or slot_of_feature[node.feature] < 0:
                continue
            slot, place = slot_of_feature[node.feature], place_of_feature[node.feature]
            ancestor = node.parent
            while ancestor >= 0 and slot_of_feature[nodes[ancestor].feature] != slot:
                ancestor = nodes[ancestor].parent
            everyone = ((1 << counts[slot]) - 1) << ROW_BITS
            split = read_split(node)
            left = _sent_left(trees, split, lists, place, 0)

            for side in range(2):
                stays, leaves = (index + 1, node.right) if side == 0 else (node.right, index + 1)
                n_entries = np.uint64(0)
                for at in range(np.uint64(spans[stays - root, 0]), spans[stays - root, 1]):
                    row = order[at] & _ROW
                    if not shared:
                        left = _sent_left(trees, split, lists, place, row)
                    present = everyone if ancestor < 0 else on_path[np.uint64(slot), row]
                    leaving = present & (left ^ (side - 1))
                    on_path[np.uint64(slot), row] = present ^ leaving
                    entries[0, n_entries] = leaving | row
                    n_entries += np.uint64(leaving != 0)
                pending[0, 0], pending[0, 1] = leaves, n_entries
                _follow(trees, values, candidates, work, slot, tree)


@inlined
def _follow(
    trees: TreeArrays,
    values: np.ndarray,
    candidates: _Candidates,
    work: _Workspace,
    slot: int,
    tree: int,
) -> None:
    """Take the first list of entries down its subtree, and add what each leaf changes."""
    _, _, slot_of_feature, place_of_feature, lists = candidates
    _, differences, own_value, _, entries, pending, codes = work
    shared, first_output = lists.shape[1] == 1, trees.tree_output[tree]
    level = 0
    while level >= 0:
        index, n_entries = pending[level, 0], pending[level, 1]
        node = trees.nodes[index]
        here, below = np.uint64(level), np.uint64(level + 1)
        if n_entries == 0 or node.feature == LEAF:
            for column in range(len(values)):
                value = values[column, index]
                for at in range(n_entries):
                    entry = entries[here, at]
                    change = value - own_value[column, entry & _ROW]
                    _add_to_runs(differences, slot, first_output + column, entry, change)
            level -= 1
            continue

        split = read_split(node)
        n_left = n_right = np.uint64(0)
        if slot_of_feature[split.feature] == slot:
            place = place_of_feature[split.feature]
            left = _sent_left(trees, split, lists, place, 0)
            for at in range(n_entries):
                entry = entries[here, at]
                row = entry & _ROW
                if not shared:
                    left = _sent_left(trees, split, lists, place, row)
                entries[below, n_left] = entry & left | row
                entries[here, n_right] = entry & ~left
                n_left += np.uint64(entry & left != 0)
                n_right += np.uint64(entry & ~left != row)
        else:
            for at in range(n_entries):
                entry = entries[here, at]
                entries[below, n_left] = entries[here, np.uint64(at) - n_left] = entry
                code = codes[split.feature, entry & _ROW]
                n_left += np.uint64(goes_left(trees, split, code))
            n_right = np.uint64(n_entries) - n_left
        pending[level, 0], pending[level, 1] = node.right, n_right
        level += 1
        pending[level, 0], pending[level, 1] = index + 1, n_left


@kernel
def _sum_differences(
    work: _Workspace, slot: int, ranks: np.ndarray, fixed: FixedPoint, out: np.ndarray, start: int
) -> None:
    """Sum one slot's differences in place, and write predictions to `out` from the row `start`.

    `out` has the shape (candidates, rows, outputs), with the candidates in the caller's order.
    """
    own, sums = work.own, work.differences[slot]
    _, unit, divisor, base = fixed
    n_candidates, n_rows = len(out), own.shape[1]
    for output in range(len(own)):
        for row in range(n_rows):
            sums[output, 0, row] += own[output, row]
        for k in range(1, n_candidates):
            for row in range(n_rows):
                sums[output, k, row] += sums[output, k - 1, row]
        for k in range(n_candidates):
            for row in range(n_rows):
                total = sums[output, ranks[row, k] if len(ranks) > 1 else k, row]
                raw = total * unit / divisor + base[output]
                out[k, np.uint64(start + row), output] = raw
