"""Put the two kinds of fast model, trees and linear, behind one interface.

A core turns the estimator's input matrix into a *state* of shape (units, rows), in which each unit
belongs to one player. Replacing a player is then replacing its units.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from spark_featimp import limits
from spark_featimp.models.rows import Shapley
from spark_featimp.models.structure import Matrix, Structure
from spark_featimp.trees import shapley
from spark_featimp.trees.ensemble import Swap
from spark_featimp.trees.flatten import flatten, packed_bytes
from spark_featimp.trees.jit import kernel
from spark_featimp.trees.predict import predict
from spark_featimp.trees.replace import predict_replaced
from spark_featimp.trees.shap_weighted import weighted_shap

_WORTH_COLLECTING_BYTES = 20_000_000


class TreeCore:
    """Computes with a tree ensemble. A unit of its state is the bin codes of one feature."""

    name = "trees"

    def __init__(self, structure: Structure, player_of_column: np.ndarray, n_players: int) -> None:
        self.inputs, self.base = structure.inputs, structure.base
        limits.MODEL_BYTES.check(n_bytes := packed_bytes(structure.trees or []))
        if n_bytes > _WORTH_COLLECTING_BYTES:
            gc.collect()  # an earlier call's copy of the trees may be held by a reference cycle
        self.ensemble = flatten(
            structure.trees or [],
            base=structure.base,
            divisor=structure.divisor,
            player_of_column=player_of_column,
            n_players=n_players,
        )
        self.player_of_unit = self.ensemble.player_of_feature
        self.used_players = np.unique(self.player_of_unit)
        """The players that some split tests."""

    def encode(self, matrix: Matrix) -> np.ndarray:
        """Turn the estimator's input into a state, of shape (units, rows)."""
        columns = self.inputs.columns(matrix, self.ensemble.features.tolist())
        return self.ensemble.encode(columns, matrix.shape[0])

    def raw(self, state: np.ndarray) -> np.ndarray:
        """Return the raw outputs, of shape (rows, outputs)."""
        return predict(self.ensemble, state)

    def replaced(self, state: np.ndarray, swaps: Sequence[Swap]) -> Iterator[np.ndarray]:
        """Yield the raw outputs under each swap, of shape (candidates, rows, outputs)."""
        return predict_replaced(self.ensemble, state, swaps)

    def shap(self, state: np.ndarray, background: np.ndarray | None) -> Shapley:
        """Return interventional Shapley values, or path-dependent ones without a background."""
        if background is None:
            values = shapley.path_dependent_shap(self.ensemble, state)
            return Shapley(self.ensemble.expected_value, values)
        values = shapley.interventional_shap(self.ensemble, state, background)
        return Shapley(self.raw(background).mean(axis=0), values)

    def weighted_shap(
        self, state: np.ndarray, background: np.ndarray, output: int, weights: np.ndarray
    ) -> np.ndarray:
        """Sum one output's values against each background row, under each set of `weights`.

        `weights` has the shape (sets, background rows, rows), and the result (sets, players, rows).
        """
        ensemble = self.ensemble
        return np.array([weighted_shap(ensemble, state, background, output, w) for w in weights])


class LinearCore:
    """Computes with a linear model, as `raw = base + state.T @ weights`.

    Its methods are those of `TreeCore`. A player with more columns than the model has outputs, such
    as a one-hot column, is folded into one unit per output: its contribution.
    """

    name = "linear"

    def __init__(self, structure: Structure, player_of_column: np.ndarray, n_players: int) -> None:
        assert structure.coefficients is not None
        self.inputs, self.base, self.n_players = structure.inputs, structure.base, n_players
        coefficients, n_outputs = structure.coefficients, len(structure.base)
        self.used_players = np.unique(player_of_column[coefficients.any(axis=1)])
        """The players that have a coefficient other than zero."""
        is_wide = np.bincount(player_of_column)[player_of_column] > n_outputs
        wide_players = np.unique(player_of_column[is_wide])
        self._kept = np.flatnonzero(~is_wide)
        wide_columns = [np.flatnonzero(player_of_column == player) for player in wide_players]
        self._folded = [(columns, coefficients[columns]) for columns in wide_columns]
        self.player_of_unit = np.concatenate(
            [player_of_column[self._kept], np.repeat(wide_players, n_outputs)]
        )
        self.weights = np.concatenate(
            [coefficients[self._kept], *[np.eye(n_outputs)] * len(wide_players)]
        )

    def encode(self, matrix: Matrix) -> np.ndarray:
        matrix = matrix.tocsc() if sparse.issparse(matrix) else matrix
        state = np.empty((len(self.weights), matrix.shape[0]))
        for unit, column in enumerate(self.inputs.columns(matrix, self._kept.tolist())):
            state[unit] = column
        start = len(self._kept)
        for columns, coefficients in self._folded:
            part = matrix.iloc[:, columns] if hasattr(matrix, "iloc") else matrix[:, columns]
            part = part if sparse.issparse(part) else np.asarray(part, float)
            state[start : start + len(self.base)] = (part @ coefficients).T
            start += len(self.base)
        return state

    def raw(self, state: np.ndarray) -> np.ndarray:
        return self.base + state.T @ self.weights

    def replaced(self, state: np.ndarray, swaps: Sequence[Swap]) -> Iterator[np.ndarray]:
        raw = np.ascontiguousarray(self.raw(state).T)
        for swap in swaps:
            weights = self.weights[swap.features]
            own, pool = _dot(weights, state[swap.features]), _dot(weights, swap.pool)
            replaced = np.empty((len(raw), swap.n_candidates, state.shape[1]))
            picks = None if swap.picks is None else np.ascontiguousarray(swap.picks, np.int32)
            _swap_contributions(raw, own, pool, picks, replaced)
            yield replaced.transpose(1, 2, 0)

    def shap(self, state: np.ndarray, background: np.ndarray | None) -> Shapley:
        """Return interventional values: each player's contribution less the background's mean."""
        assert background is not None
        centre = background.mean(axis=1, keepdims=True)
        centred = state - centre
        values = [self._by_player(output) @ centred for output in range(len(self.base))]
        return Shapley(self.raw(centre)[0], np.array(values))

    def weighted_shap(
        self, state: np.ndarray, background: np.ndarray, output: int, weights: np.ndarray
    ) -> np.ndarray:
        """Sum one output's values against each background row, with shapes as for trees."""
        # Measured from one background row, a column that never varies gets exactly zero.
        origin, by_player = background[:, :1], self._by_player(output)
        own, others = by_player @ (state - origin), by_player @ (background - origin)
        return own * weights.sum(axis=1, keepdims=True) - others @ weights

    def _by_player(self, output: int) -> sparse.csr_array:
        """Return the matrix that turns a state into each player's contribution to `output`."""
        units = np.arange(len(self.weights))
        entries = self.weights[:, output], (self.player_of_unit, units)
        return sparse.csr_array(entries, (self.n_players, len(units)))


def _dot(weights: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return `weights.T @ units`, avoiding BLAS, which is slow for the usual single unit."""
    return weights.T * units if len(units) == 1 else weights.T @ units


@kernel
def _swap_contributions(
    raw: np.ndarray, own: np.ndarray, pool: np.ndarray, picks: np.ndarray | None, out: np.ndarray
) -> None:
    """Set `out[output, k, row] = (pool[output, pick] - own[output, row]) + raw[output, row]`.

    The pick is `picks[k, row]`, or else k. The difference comes first, so that an unchanged value
    changes exactly nothing.
    """
    n_outputs, n_candidates, n_rows = out.shape
    for output in range(n_outputs):
        for k in range(n_candidates):
            shared = pool[output, k] if picks is None else 0.0
            for row in range(n_rows):
                candidate = shared if picks is None else pool[output, np.uint32(picks[k, row])]
                out[output, k, row] = candidate - own[output, row] + raw[output, row]
