"""Find the leaves that rows reach by intersecting sets of leaves, for small trees on few features.

A *word* holds a set of up to 64 leaves of one tree, with the first leaf in its highest bit. The
features are divided into *factors*: those that a swap replaces together, or else a single one. A
*level* is one value of a factor, and its *mask* holds the leaves whose paths allow that value. So

    a row's leaf = the intersection, over the factors, of the mask of the row's level

whatever the kind of split. The masks are made for a *tile* of words at a time, to stay in cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import LEAF, Ensemble, Swap, TreeArrays, goes_left, read_split
from spark_featimp.trees.jit import aligned_empty, inlined, kernel, leading_zeros
from spark_featimp.trees.vectors import VECTOR_WORDS, full_words, load_words, store_words

_WORD_LEAVES = 64
TILE_WORDS = 64
"""So that a set of a tile's words is itself the bits of one integer."""
_VALUES_PER_WORD = _WORD_LEAVES + 1
"""An empty word has 64 leading zeros, and finds a zero there."""
_STEPS_PER_WALK = 64
_LEAST_ROWS = 1_000  # fewer do not repay making the masks
_MOST_LEVELS = 30_000  # 15 MB of masks, and a level's number fits 16 bits


class _Levels(NamedTuple):
    """The levels of all factors are numbered in one run."""

    factor_of_feature: np.ndarray
    starts: np.ndarray
    """Each factor's first level, and then the number of levels."""
    codes: np.ndarray
    """Shape (features, most levels): a feature's code at each level of its factor."""


class Factors(NamedTuple):
    """These are the factors of some rows and swaps."""

    levels: _Levels
    row_levels: np.ndarray
    """Shape (factors, rows)."""
    pool_levels: list[np.ndarray]
    """For each factor, the levels of its swap's pool, if it has one."""


class Tile(NamedTuple):
    """A tile holds the masks of some words, whose trees all add to one output."""

    masks: np.ndarray
    """Shape (levels, words)."""
    tested: np.ndarray
    """Shape (factors, words): the leaves whose paths test each factor."""
    values: np.ndarray
    """The leaves' values in fixed point, with `_VALUES_PER_WORD` places for each word."""
    output: int


def suits_masks(ensemble: Ensemble, n_factors: int, n_rows: int = _LEAST_ROWS) -> bool:
    """Say whether masks are faster than walking the trees.

    A row costs a step for each factor and word, where a walk costs about the same for each tree.
    """
    if n_rows < _LEAST_ROWS:
        return False
    words_by_output = np.bincount(ensemble.tree_output, _n_words(ensemble))
    n_tiles = np.ceil(words_by_output / TILE_WORDS).sum() * len(ensemble.values)
    n_steps = n_tiles * TILE_WORDS * n_factors
    return bool(n_steps <= _STEPS_PER_WALK * len(ensemble.roots))


def _n_words(ensemble: Ensemble) -> np.ndarray:
    """Count the words that each tree's leaves fill."""
    n_leaves = (ensemble.nodes["end"][ensemble.roots] - ensemble.roots + 1) // 2
    return -(-n_leaves // _WORD_LEAVES)


def find_factors(
    ensemble: Ensemble, codes: np.ndarray, swaps: Sequence[Swap] = ()
) -> Factors | None:
    """Return the factors, with those of the swaps first.

    Returns None if there are too many levels for their masks to be worth making.
    """
    n_rows, swapped = codes.shape[1], {one for swap in swaps for one in swap.features.tolist()}
    members = [swap.features for swap in swaps]
    members += [np.array([feature]) for feature in range(len(codes)) if feature not in swapped]
    n_codes = np.array([len(own) + 2 for own in ensemble.thresholds], np.int64)
    of_feature = np.empty(len(codes), np.int64)
    row_levels = np.empty((len(members), n_rows), np.uint16)
    starts, level_codes, pool_levels = [0], [], []
    for factor, features in enumerate(members):
        own = codes[features]
        if factor < len(swaps):
            own = np.concatenate([own, swaps[factor].pool], axis=1)
        distinct, levels = _distinct(own, n_codes[features])
        starts.append(starts[-1] + distinct.shape[1])
        if starts[-1] > _most_levels(n_rows):
            return None
        levels = levels.astype(np.uint16) + np.uint16(starts[factor])
        of_feature[features], row_levels[factor] = factor, levels[:n_rows]
        pool_levels.append(levels[n_rows:])
        level_codes.append(distinct)
    table = np.zeros((len(codes), np.diff(starts).max(initial=0)), np.uint32)
    for features, distinct in zip(members, level_codes, strict=True):
        table[features, : distinct.shape[1]] = distinct
    return Factors(_Levels(of_feature, np.array(starts), table), row_levels, pool_levels)


def _most_levels(n_rows: int) -> int:
    """Return how many levels are worth it. Making a level's mask costs about as much as a row."""
    return min(n_rows, _MOST_LEVELS)


def _distinct(codes: np.ndarray, n_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a factor's levels, of shape (features, levels), and the level of each column."""
    if len(codes) == 1:
        return np.arange(n_codes[0])[None], codes[0]
    keys, n_keys = np.zeros(codes.shape[1], np.int64), 1
    for own, size in zip(codes, n_codes.tolist(), strict=True):
        if n_keys * size >= 2**63:
            keys, n_keys = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, n_keys = keys * size + own, n_keys * size
    _, examples, levels = np.unique(keys, return_index=True, return_inverse=True)
    return codes[:, examples], levels


def tiles(ensemble: Ensemble, factors: Factors) -> Iterator[Tile]:
    """Yield tiles that cover all leaves. Each overwrites the arrays of the one before."""
    counts, values = _n_words(ensemble), ensemble.fixed_point.values
    tree_of_word = np.repeat(np.arange(len(counts)), counts)
    place_in_tree = np.arange(counts.sum()) - (np.cumsum(counts) - counts)[tree_of_word]
    words = np.stack([ensemble.roots[tree_of_word], place_in_tree * _WORD_LEAVES], axis=1)
    masks = aligned_empty((factors.levels.starts[-1], TILE_WORDS), np.int64)
    tested = aligned_empty((len(factors.row_levels), TILE_WORDS), np.int64)
    leaf_values = np.empty(TILE_WORDS * _VALUES_PER_WORD, np.int64)
    for output in np.unique(ensemble.tree_output).tolist():
        own = words[ensemble.tree_output[tree_of_word] == output]
        for column, first in product(range(len(values)), range(0, len(own), TILE_WORDS)):
            tile = Tile(masks, tested, leaf_values, output + column)
            masks[:], tested[:], leaf_values[:] = -1, 0, 0  # for the words that stay unused
            _fill_tile(
                ensemble.arrays,
                values[column],
                own[first : first + TILE_WORDS],
                factors.levels,
                tile,
            )
            yield tile


@kernel
def _fill_tile(
    trees: TreeArrays, values: np.ndarray, words: np.ndarray, levels: _Levels, tile: Tile
) -> None:
    """Write the masks and values of `words`, each given as its tree's root and its first leaf."""
    nodes, masks = trees.nodes, np.empty(len(tile.masks), np.int64)
    for word in range(len(words)):
        root, leaf = words[word, 0], -words[word, 1]  # leaves count from the word's first
        for level in range(len(masks)):
            masks[level] = -1
        index = root
        while index < nodes[root].end and leaf < _WORD_LEAVES:
            node = nodes[index]
            end = leaf + (node.end - index + 1) // 2
            if end <= 0:
                index, leaf = node.end, end
            elif node.feature == LEAF:
                tile.values[word * _VALUES_PER_WORD + leaf] = values[index]
                index, leaf = index + 1, end
            else:
                middle = leaf + (node.right - index) // 2
                left, right = _leaves(leaf, middle), _leaves(middle, end)
                split, factor = read_split(node), levels.factor_of_feature[node.feature]
                tile.tested[factor, word] |= left | right
                first = np.uint64(levels.starts[factor])
                for level in range(np.uint64(levels.starts[factor + 1]) - first):
                    is_left = goes_left(trees, split, levels.codes[split.feature, level])
                    masks[first + level] &= ~right if is_left else ~left
                index += 1
        for level in range(len(masks)):
            tile.masks[level, word] = masks[level]


@inlined
def _leaves(start: int, stop: int) -> int:
    """Return the word of the leaves from `start` up to `stop`, either of which may lie outside."""
    start, stop = max(start, 0), min(stop, _WORD_LEAVES)
    if start >= stop:
        return 0
    return ((2 << (stop - start - 1)) - 1) << (_WORD_LEAVES - stop)


@inlined
def leaf_value(values: np.ndarray, word: int, leaves: int) -> int:
    """Return the value of the first of a word's `leaves`, or zero if there is none."""
    return values[np.uint64(word) * np.uint64(_VALUES_PER_WORD) + leading_zeros(leaves)]


@inlined
def allowed_leaves(
    masks: np.ndarray, row_levels: np.ndarray, row: int, first: int
) -> tuple[Any, Any]:
    """Return the leaves that all of a row's factors allow, and those that at most one bars.

    Each is a vector of the words from `first` on.
    """
    own = near = full_words()
    for factor in range(len(row_levels)):
        mask = load_words(masks, row_levels[factor, row] * TILE_WORDS + first)
        own, near = own & mask, near & mask | own
    return own, near


@kernel
def add_own_leaves(tile: Tile, row_levels: np.ndarray, sums: np.ndarray) -> None:
    """Add the tile's leaves that each row reaches to `sums`."""
    leaves = np.empty(TILE_WORDS, np.int64)
    for row in range(row_levels.shape[1]):
        for first in range(0, TILE_WORDS, VECTOR_WORDS):
            store_words(leaves, first, allowed_leaves(tile.masks, row_levels, row, first)[0])
        total = 0
        for word in range(TILE_WORDS):
            total += leaf_value(tile.values, word, leaves[word])
        sums[row] += total
