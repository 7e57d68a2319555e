"""Replaced predictions for any trees and candidates, by following those that leave a row's path.

A candidate changes a tree's answer only if it leaves the row's own path, which it can do only at
a node that tests the replaced column. So, for each tree:

    replaced[row, k] += value[leaf that candidate k reaches] - value[row's own leaf]

is evaluated only for candidates that leave. They travel together, as a bit set packed into one
word with the row number (an *entry*), and part only at further nodes on the same column. The
candidates are sorted, so a set is nearly always one run of bits, and a leaf adds to a run by
touching its two ends in an array of differences. The cost hardly grows with the candidates.
"""

from __future__ import annotations

import numpy as np

from spark_featimp.trees.ensemble import LEAF, Ensemble, Swap, goes_left
from spark_featimp.trees.jit import LANES, kernel, lanes_in_range, step, trailing_zeros
from spark_featimp.trees.predict import CHUNK_ROWS, ROW_BITS, deal_rows, workspace

_ROW = CHUNK_ROWS - 1
_MOST_CANDIDATES = 64 - ROW_BITS


def follow_departures(ensemble: Ensemble, codes: np.ndarray, batch: list[Swap]) -> list[np.ndarray]:
    """For each swap, raw outputs of shape (candidates, rows, outputs)."""
    n_rows = codes.shape[1]
    results = [np.empty((swap.n_candidates, n_rows, ensemble.n_outputs)) for swap in batch]
    # Long lists of rows suit deep trees; else each row's own candidates should stay in cache.
    is_deep = len(ensemble.nodes) > 1_000 * len(ensemble.roots)
    at_once = CHUNK_ROWS if is_deep or batch[0].picks is None else CHUNK_ROWS // 2
    for first in range(0, max(swap.n_candidates for swap in batch), _MOST_CANDIDATES):
        window = slice(first, first + _MOST_CANDIDATES)
        for start in range(0, n_rows, at_once):
            _fill(ensemble, codes, batch, window, slice(start, start + at_once), results)
    return results


def _fill(
    ensemble: Ensemble,
    codes: np.ndarray,
    batch: list[Swap],
    window: slice,
    rows: slice,
    results: list[np.ndarray],
) -> None:
    """Compute `results[:][window, rows]`."""
    chunk = np.ascontiguousarray(codes[:, rows])
    n_rows = chunk.shape[1]
    counts = np.array([len(result[window]) for result in results])
    n_lists = 1 if batch[0].picks is None else n_rows
    n_swapped = sum(len(swap.features) for swap in batch)
    candidates = np.zeros((n_swapped, n_lists, -(-counts.max() // LANES) * LANES), codes.dtype)
    ranks = np.empty((len(batch), n_lists, counts.max()), np.uint8)
    swap_of_feature = np.full((len(codes), 2), -1)
    first = 0
    for slot, swap in enumerate(batch):
        places = slice(first, first := first + len(swap.features))
        if counts[slot]:
            swap_of_feature[swap.features, 0] = slot
            swap_of_feature[swap.features, 1] = np.arange(places.start, places.stop)
        if swap.picks is None:
            candidates[places, 0, : counts[slot]] = swap.pool[:, window]
            ranks[slot] = np.arange(counts.max())
        else:
            picks = np.ascontiguousarray(swap.picks[window, rows], np.int32)
            _sort_picks(np.ascontiguousarray(swap.pool), picks, candidates[places], ranks[slot])

    values, unit = ensemble.fixed_point
    own = np.zeros((ensemble.n_outputs, n_rows), np.int64)
    # Padded, since rows a power of two apart would all fall into one set of the cache.
    steps = np.zeros((len(batch), ensemble.n_outputs, counts.max() + 1, n_rows + 8), np.int64)
    _add_departures(
        ensemble.nodes, ensemble.category_table, ensemble.roots, ensemble.tree_output, values,
        chunk, swap_of_feature, candidates, counts, own, steps, *workspace(ensemble),
        np.empty((len(batch), n_rows), np.int64),
        np.empty((ensemble.max_depth + 1, n_rows + 1), np.int64),
        np.empty((ensemble.max_depth + 1, 2), np.int64),
    )  # fmt: skip
    for slot, result in enumerate(results):
        _sum_steps(
            own, steps[slot], ranks[slot], unit, ensemble.divisor, ensemble.base,
            result[window], rows.start,
        )  # fmt: skip


@kernel
def _sort_picks(
    pool: np.ndarray, picks: np.ndarray, candidates: np.ndarray, ranks: np.ndarray
) -> None:
    """Gather each row's candidates in sorted order; pick k lands at `ranks[row, k]`."""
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


@step
def _left_candidates(
    candidates: np.ndarray,
    place: int,
    row: int,
    low: int,
    count: int,
    table: int,
    category_table: np.ndarray,
) -> int:
    """The set of a row's candidates that a split sends left, in an entry's bit positions."""
    width = candidates.shape[2]
    bits = 0
    if table >= 0:
        for k in range(min(width, _MOST_CANDIDATES)):
            bits |= int(category_table[table + candidates[place, row, k]] != 0) << k
        return bits << ROW_BITS
    start = (place * candidates.shape[1] + row) * width
    bits = lanes_in_range(candidates, start, low, count)
    k = LANES
    while k < width:
        bits |= lanes_in_range(candidates, start + k, low, count) << k
        k += LANES
    return bits << ROW_BITS


@step
def _add_to_runs(steps: np.ndarray, slot: int, output: int, entry: int, change: int) -> None:
    row, bits = entry & _ROW, np.int64(np.uint64(entry) >> np.uint64(ROW_BITS))
    while True:
        carried = bits + (bits & -bits)  # clears the lowest run and sets the bit above it
        steps[np.uint64(slot), np.uint64(output), trailing_zeros(bits), row] += change
        steps[np.uint64(slot), np.uint64(output), trailing_zeros(carried), row] -= change
        bits &= carried
        if bits == 0:
            break


@kernel
def _add_departures(
    nodes: np.ndarray,
    category_table: np.ndarray,
    roots: np.ndarray,
    tree_output: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    swap_of_feature: np.ndarray,
    candidates: np.ndarray,
    counts: np.ndarray,
    own: np.ndarray,
    steps: np.ndarray,
    dealt: np.ndarray,
    spans: np.ndarray,
    on_path: np.ndarray,
    entries: np.ndarray,
    pending: np.ndarray,
) -> None:
    """Find the candidates that leave each row's path, and follow them to their leaves."""
    shared = candidates.shape[1] == 1
    own_value = np.empty((len(values), codes.shape[1]), np.int64)
    for tree in range(len(roots)):
        root = roots[tree]
        deal_rows(nodes, category_table, root, codes, dealt, spans)
        for column in range(len(values)):
            for row in range(codes.shape[1]):
                own_value[column, row] = values[column, dealt[1, row]]
                own[tree_output[tree] + column, row] += own_value[column, row]

        following = root
        while following < nodes[root].end:
            index, node = following, nodes[following]
            is_empty = spans[index - root, 0] == spans[index - root, 1]
            following = node.end if is_empty else index + 1
            if is_empty or node.feature == LEAF or swap_of_feature[node.feature, 0] < 0:
                continue
            slot, place = swap_of_feature[node.feature, 0], swap_of_feature[node.feature, 1]
            ancestor = node.parent
            while ancestor >= 0 and swap_of_feature[nodes[ancestor].feature, 0] != slot:
                ancestor = nodes[ancestor].parent
            everyone = ((1 << counts[slot]) - 1) << ROW_BITS
            low, count, table = node.low, node.count, node.table
            left = _left_candidates(candidates, place, 0, low, count, table, category_table)

            for side in range(2):
                stays, leaves = (index + 1, node.right) if side == 0 else (node.right, index + 1)
                n_entries = np.uint64(0)
                for at in range(np.uint64(spans[stays - root, 0]), spans[stays - root, 1]):
                    row = dealt[0, at] & _ROW
                    if not shared:
                        left = _left_candidates(
                            candidates, place, row, low, count, table, category_table
                        )
                    present = everyone if ancestor < 0 else on_path[np.uint64(slot), row]
                    leaving = present & (left ^ (side - 1))
                    on_path[np.uint64(slot), row] = present ^ leaving
                    entries[0, n_entries] = leaving | row
                    n_entries += np.uint64(leaving != 0)
                pending[0, 0], pending[0, 1] = leaves, n_entries
                _follow(
                    nodes, category_table, values, codes, swap_of_feature, candidates, slot,
                    tree_output[tree], own_value, entries, pending, steps,
                )  # fmt: skip


@step
def _follow(
    nodes: np.ndarray,
    category_table: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    swap_of_feature: np.ndarray,
    candidates: np.ndarray,
    slot: int,
    first_output: int,
    own_value: np.ndarray,
    entries: np.ndarray,
    pending: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Take entries down a subtree. `pending[level]` is the node and count of `entries[level]`."""
    shared = candidates.shape[1] == 1
    level = 0
    while level >= 0:
        index, n_entries = pending[level, 0], pending[level, 1]
        node = nodes[index]
        here, below = np.uint64(level), np.uint64(level + 1)
        if n_entries == 0 or node.feature == LEAF:
            for column in range(len(values)):
                value = values[column, index]
                for at in range(n_entries):
                    entry = entries[here, at]
                    change = value - own_value[column, entry & _ROW]
                    _add_to_runs(steps, slot, first_output + column, entry, change)
            level -= 1
            continue

        feature, low, count, table = np.uint64(node.feature), node.low, node.count, node.table
        n_left = n_right = np.uint64(0)
        if swap_of_feature[feature, 0] == slot:
            place = swap_of_feature[feature, 1]
            left = _left_candidates(candidates, place, 0, low, count, table, category_table)
            for at in range(n_entries):
                entry = entries[here, at]
                row = entry & _ROW
                if not shared:
                    left = _left_candidates(
                        candidates, place, row, low, count, table, category_table
                    )
                entries[below, n_left] = entry & left | row
                entries[here, n_right] = entry & ~left
                n_left += np.uint64(entry & left != 0)
                n_right += np.uint64(entry & ~left != row)
        else:
            for at in range(n_entries):
                entry = entries[here, at]
                entries[below, n_left] = entries[here, np.uint64(at) - n_left] = entry
                code = codes[feature, entry & _ROW]
                n_left += np.uint64(goes_left(code, low, count, table, category_table))
            n_right = np.uint64(n_entries) - n_left
        pending[level, 0], pending[level, 1] = node.right, n_right
        level += 1
        pending[level, 0], pending[level, 1] = index + 1, n_left


@kernel
def _sum_steps(
    own: np.ndarray,
    steps: np.ndarray,
    ranks: np.ndarray,
    unit: float,
    divisor: float,
    base: np.ndarray,
    result: np.ndarray,
    first_row: int,
) -> None:
    """Turn differences into predictions, back in the caller's order of candidates."""
    n_candidates, n_rows = len(result), own.shape[1]
    for output in range(len(own)):
        for row in range(n_rows):
            steps[output, 0, row] += own[output, row]
        for k in range(1, n_candidates):
            for row in range(n_rows):
                steps[output, k, row] += steps[output, k - 1, row]
        for k in range(n_candidates):
            for row in range(n_rows):
                total = steps[output, ranks[row, k] if len(ranks) > 1 else k, row]
                result[k, np.uint64(first_row + row), output] = (
                    total * unit / divisor + base[output]
                )
