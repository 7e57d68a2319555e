"""Shapley values of an ensemble: run a kernel over each piece of each tree."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from spark_featimp.trees.ensemble import LEAF, Ensemble
from spark_featimp.trees.shap_interventional import add_interventional, coalition_weights
from spark_featimp.trees.shap_path_dependent import add_path_dependent, gauss_legendre
from spark_featimp.trees.shap_subtrees import (
    PATTERN_BITS,
    Piece,
    add_to_rows,
    cut,
    group_rows,
    number_players,
)

_NO_PAIRS = np.zeros((0, 0), np.int32)

# (piece, leaf values, rows, slot_of_player, slot_of_pair, out)
_Kernel = Callable[[Piece, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


def path_dependent_shap(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Values of shape (outputs, players, rows), on top of `ensemble.expected_value`."""
    return _over_pieces(ensemble, codes, _quadrature(ensemble, codes), _NO_PAIRS)


def interventional_shap(
    ensemble: Ensemble, codes: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Values of shape (outputs, players, rows), on top of the background's mean output."""
    nodes, table, weights = ensemble.nodes, ensemble.category_table, coalition_weights()

    def add(
        piece: Piece,
        values: np.ndarray,
        rows: np.ndarray,
        slots: np.ndarray,
        _pairs: np.ndarray,
        out: np.ndarray,
    ) -> None:
        add_interventional(
            nodes, table, values, piece.root, piece.top, piece.height, weights,
            codes, rows, background, slots, out,
        )  # fmt: skip

    return _over_pieces(ensemble, codes, add, _NO_PAIRS)


def interaction_values(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Shape (outputs, players + pairs, rows): main effects, then each of `interacting_pairs`.

    As in shap, a pair's value is half of its joint effect, so it stands twice in a full matrix.
    """
    n_players, pairs = ensemble.n_players, interacting_pairs(ensemble)
    slot_of_pair = np.full((n_players, n_players), -1, np.int32)
    slots = np.arange(n_players, n_players + len(pairs))
    slot_of_pair[pairs[:, 0], pairs[:, 1]] = slot_of_pair[pairs[:, 1], pairs[:, 0]] = slots
    out = _over_pieces(ensemble, codes, _quadrature(ensemble, codes), slot_of_pair)
    for slot, pair in zip(slots, pairs, strict=True):
        out[:, pair] -= out[:, slot, None]
    return out


@lru_cache(maxsize=1)
def interacting_pairs(ensemble: Ensemble) -> np.ndarray:
    """The pairs of players that share a path, of shape (pairs, 2). No others can interact."""
    player, parent = ensemble.nodes["player"], ensemble.nodes["parent"]
    meet = np.zeros((ensemble.n_players, ensemble.n_players), bool)
    splits = ancestors = np.flatnonzero(player != LEAF)
    while len(splits):
        has_parent = parent[ancestors] >= 0
        splits, ancestors = splits[has_parent], parent[ancestors[has_parent]]
        meet[player[splits], player[ancestors]] = True
    return np.argwhere(np.triu(meet | meet.T, 1))


def _quadrature(ensemble: Ensemble, codes: np.ndarray) -> _Kernel:
    nodes, table = ensemble.nodes, ensemble.category_table

    def add(piece: Piece, values: np.ndarray, *rows_slots_and_out: np.ndarray) -> None:
        add_path_dependent(
            nodes, table, values, piece.root, piece.top, piece.height,
            gauss_legendre(piece.n_players), codes, *rows_slots_and_out,
        )  # fmt: skip

    return add


@lru_cache(maxsize=2)
def _pieces(ensemble: Ensemble, row_bits: int) -> list[Piece]:
    return cut(ensemble, 1 << row_bits)[0]


def _over_pieces(
    ensemble: Ensemble, codes: np.ndarray, add: _Kernel, slot_of_pair: np.ndarray
) -> np.ndarray:
    n_rows, n_players, nodes = codes.shape[1], ensemble.n_players, ensemble.nodes
    n_slots = max(n_players, slot_of_pair.max(initial=0) + 1)
    out = np.zeros((ensemble.n_outputs, n_slots, n_rows))
    all_rows, all_players = np.arange(n_rows, dtype=np.uint32), np.arange(n_players)
    group_of_pattern = np.empty(1 << PATTERN_BITS, np.int32)
    group_of_row, examples = np.empty(n_rows, np.uint16), np.empty(n_rows, np.uint32)
    slot_of_player, players = np.zeros(n_players, np.int64), np.empty(PATTERN_BITS, np.int64)
    columns, outputs = list(ensemble.values), list(out)

    for piece in _pieces(ensemble, round(np.log2(max(n_rows, 1)))):
        if not piece.shared:
            for output, values in enumerate(columns, piece.output):
                add(piece, values, all_rows, all_players, slot_of_pair, outputs[output])
            continue
        n_groups = group_rows(
            nodes, ensemble.category_table, piece.root, piece.top, codes,
            group_of_pattern, group_of_row, examples,
        )  # fmt: skip
        targets = players[: number_players(nodes, piece.root, piece.top, slot_of_player, players)]
        local_pairs = _NO_PAIRS
        if len(slot_of_pair):
            targets, local_pairs = _number_pairs(targets, slot_of_pair)
        for output, values in enumerate(columns, piece.output):
            table = np.zeros((len(targets), n_groups))
            add(piece, values, examples[:n_groups], slot_of_player, local_pairs, table)
            add_to_rows(table, group_of_row, targets, outputs[output])
    out /= ensemble.divisor
    return out


def _number_pairs(players: np.ndarray, slot_of_pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend a piece's slots by its pairs: each slot's target, and the piece's `slot_of_pair`."""
    among = slot_of_pair[players[:, None], players]
    first, second = np.nonzero(np.triu(among >= 0))
    local = np.full(among.shape, -1, np.int32)
    local[first, second] = local[second, first] = len(players) + np.arange(len(first))
    return np.concatenate([players, among[first, second]]), local
