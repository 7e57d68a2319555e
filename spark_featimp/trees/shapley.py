"""Compute an ensemble's Shapley values, by running a kernel over each subtree of each tree."""

from __future__ import annotations

import numpy as np

from spark_featimp.trees.ensemble import Ensemble
from spark_featimp.trees.shap_interventional import add_interventional, coalition_weights
from spark_featimp.trees.shap_path_dependent import add_path_dependent, gauss_legendre
from spark_featimp.trees.shap_subtrees import (
    PATTERN_BITS,
    Groups,
    Subtree,
    Target,
    add_to_rows,
    cut,
    group_rows,
    number_players,
)

_NO_PAIRS = np.zeros((0, 0), np.int32)
_KEPT_CUTS = 2  # one for full batches of rows, and one for the last batch


def path_dependent_shap(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Return values of shape (outputs, players, rows), on top of `ensemble.expected_value`."""
    return _sum_subtrees(ensemble, codes, None, _NO_PAIRS)


def interventional_shap(
    ensemble: Ensemble, codes: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Return values of shape (outputs, players, rows), on top of the background's mean output."""
    return _sum_subtrees(ensemble, codes, background, _NO_PAIRS)


def interaction_values(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Return the main effects, and then the value of each of `interacting_pairs`.

    The shape is (outputs, players + pairs, rows).
    As in shap, a pair's value is half of its joint effect, so it stands twice in a full matrix.
    """
    n_players, pairs = ensemble.n_players, interacting_pairs(ensemble)
    slot_of_pair = np.full((n_players, n_players), -1, np.int32)
    slots = np.arange(n_players, n_players + len(pairs))
    slot_of_pair[pairs[:, 0], pairs[:, 1]] = slot_of_pair[pairs[:, 1], pairs[:, 0]] = slots
    out = _sum_subtrees(ensemble, codes, None, slot_of_pair)
    for slot, pair in zip(slots, pairs, strict=True):
        out[:, pair] -= out[:, slot, None]
    return out


def interacting_pairs(ensemble: Ensemble) -> np.ndarray:
    """List the pairs of players that can interact, in the shape (pairs, 2)."""
    return ensemble.interacting_pairs


def _subtrees(ensemble: Ensemble, n_rows: int) -> list[Subtree]:
    """Cut the trees for the power of two nearest `n_rows`, unless the ensemble has kept the cut."""
    rounded = 1 << round(np.log2(max(n_rows, 1)))
    if (subtrees := ensemble.cuts.get(rounded)) is None:
        if len(ensemble.cuts) >= _KEPT_CUTS:
            ensemble.cuts.clear()
        subtrees = ensemble.cuts[rounded] = cut(ensemble, rounded)[0]
    return subtrees


def _sum_subtrees(
    ensemble: Ensemble, codes: np.ndarray, background: np.ndarray | None, slot_of_pair: np.ndarray
) -> np.ndarray:
    """Sum all subtrees' values, in the shape (outputs, slots, rows).

    They are interventional if there is a background, and path-dependent otherwise.
    """
    n_rows, n_players, trees = codes.shape[1], ensemble.n_players, ensemble.arrays
    n_slots = max(n_players, slot_of_pair.max(initial=0) + 1)
    out = np.zeros((ensemble.n_outputs, n_slots, n_rows))
    all_rows, all_players = np.arange(n_rows, dtype=np.uint32), np.arange(n_players)
    targets = [Target(all_rows, all_players, slot_of_pair, one) for one in out]
    groups = Groups(
        of_pattern=np.empty(1 << PATTERN_BITS, np.int32),
        of_row=np.empty(n_rows, np.uint16),
        examples=np.empty(n_rows, np.uint32),
    )
    slot_of_player, players = np.zeros(n_players, np.int64), np.empty(PATTERN_BITS, np.int64)
    columns = list(ensemble.values)

    def add(subtree: Subtree, values: np.ndarray, target: Target) -> None:
        if background is None:
            rule = gauss_legendre(subtree.n_players)
            add_path_dependent(trees, values, subtree, codes, target, rule)
        else:
            weights = coalition_weights()
            add_interventional(trees, values, subtree, codes, target, background, weights)

    for subtree in _subtrees(ensemble, n_rows):
        if not subtree.shared:
            for output, values in enumerate(columns, subtree.output):
                add(subtree, values, targets[output])
            continue
        root, top = subtree.root, subtree.top
        examples = groups.examples[: group_rows(trees, root, top, codes, groups)]
        slots = players[: number_players(trees.nodes, root, top, slot_of_player, players)]
        local_pairs = _NO_PAIRS
        if len(slot_of_pair):
            slots, local_pairs = _number_pairs(slots, slot_of_pair)
        for output, values in enumerate(columns, subtree.output):
            table = np.zeros((len(slots), len(examples)))
            add(subtree, values, Target(examples, slot_of_player, local_pairs, table))
            add_to_rows(table, groups.of_row, slots, targets[output].out)
    out /= ensemble.divisor
    return out


def _number_pairs(players: np.ndarray, slot_of_pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give a subtree's pairs the slots after those of its players.

    Returns each slot's place in the ensemble's values, and the subtree's own `slot_of_pair`.
    """
    among = slot_of_pair[players[:, None], players]
    first, second = np.nonzero(np.triu(among >= 0))
    local = np.full(among.shape, -1, np.int32)
    local[first, second] = local[second, first] = len(players) + np.arange(len(first))
    return np.concatenate([players, among[first, second]]), local
