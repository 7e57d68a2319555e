"""Answer from a model's trees or coefficients instead of its `predict`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from spark_featimp.errors import DataError, ModelError
from spark_featimp.models.classes import most_likely
from spark_featimp.models.columns import Column, with_columns
from spark_featimp.models.cores import LinearCore, TreeCore
from spark_featimp.models.model import Response
from spark_featimp.models.rows import Answers, Replacement, answers_from, slices
from spark_featimp.models.serialized import SerializedModel, model_input, models_own_errors
from spark_featimp.models.structure import UNSEEN, Matrix, Structure, are_doubles
from spark_featimp.models.suspects import naming_suspects
from spark_featimp.trees.ensemble import Swap

_ENCODE_CELLS = 4_000_000


def mirrored(structure: Structure, total: int) -> Structure:
    """Restate a binary model for its first class, whose raw output is `total` minus the own one."""
    trees, coefficients = structure.trees, structure.coefficients
    return replace(
        structure,
        base=total - structure.base,
        trees=None if trees is None else [replace(tree, value=-tree.value) for tree in trees],
        coefficients=None if coefficients is None else -coefficients,
        # A tie goes to the model's first class, which now lies above the cutoff.
        cutoff=float(np.nextafter(total - structure.cutoff, -np.inf)),
    )


class FastPath:
    """Computes a model's responses from its structure, for frames of the source columns.

    Rows pass through the pipeline's steps, and are then encoded as the state of a tree or linear
    core. `verify` must accept a path before it is used.
    """

    def __init__(
        self, structure: Structure, columns: Sequence[Column], serialized: SerializedModel
    ) -> None:
        player_at = np.full(max(column.position for column in columns) + 1, -1)
        player_at[[column.position for column in columns]] = np.arange(len(columns))
        self.player_of_column = player_at[structure.sources]
        core = LinearCore if structure.trees is None else TreeCore
        self.core = core(structure, self.player_of_column, len(columns))
        self.link, self.cutoff, self.inputs = structure.link, structure.cutoff, structure.inputs
        self.class_thresholds = structure.class_thresholds
        self.transform, self.derive = structure.transform, structure.derive
        self.units = {
            column.name: np.flatnonzero(self.core.player_of_unit == player)
            for player, column in enumerate(columns)
        }
        """The units of the state that belong to each source column."""
        self.serialized = serialized
        self.is_multilabel = serialized.model.kind == "multilabel"
        self.tolerance = 0.0
        """How far the model's own rounding takes it from our raw outputs."""
        self.unproven: set[str] = set()
        """Kinds of odd value that the model rejected when probed."""
        self.refusals: dict[str, str] = {}
        """The model's own error, for those of them that it rejects wherever they stand."""

    @property
    def needs_model(self) -> bool:
        """Whether some rows may come that only the model itself can judge."""
        in_doubt = self.unproven - self.refusals.keys()
        return bool(in_doubt if self.inputs.levels else in_doubt - {"unseen"})

    @cached_property
    def grid_swaps(self) -> WeakKeyDictionary[Replacement, Swap]:
        """The encoded form of each replacement that gives all rows the same candidates.

        They are kept from block to block: with many features, encoding costs as much as the
        answers.
        """
        return WeakKeyDictionary()

    def with_model(self, serialized: SerializedModel) -> FastPath:
        """Return this path, calling another copy of the same model where it has to."""
        other = object.__new__(FastPath)
        vars(other).update(vars(self), serialized=serialized, grid_swaps=self.grid_swaps)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "grid_swaps"}

    def estimator_input(self, frame: pd.DataFrame) -> Matrix:
        """Apply the pipeline's steps, if there are any, to conformed rows."""
        if self.transform is None:
            return frame
        with naming_suspects(frame), self.serialized.calling():
            return self.transform(model_input(frame, self.serialized.names))

    def encode_matrix(self, matrix: Matrix) -> np.ndarray:
        """Turn the estimator's input into the core's state."""
        with models_own_errors():
            return self.core.encode(matrix if self.derive is None else self.derive(matrix))

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Turn conformed rows into the core's state, of shape (units, rows).

        It works in slices, since a one-hot matrix can be very wide. Rows with a kind of value that
        could not be verified beforehand are checked against the model itself.
        """
        step = max(_ENCODE_CELLS // len(self.player_of_column), 1_000)
        states = []
        for rows in slices(len(frame), step):
            part = frame.iloc[rows]
            matrix = self.estimator_input(part)
            matrix = matrix.tocsc() if sparse.issparse(matrix) else matrix
            odd_rows, kinds = self._odd_rows(matrix)
            expected = self._predict_original(part.iloc[odd_rows], kinds) if odd_rows else None
            states.append(self.encode_matrix(matrix))
            if expected is not None:
                self._require_agreement(expected, states[-1][:, odd_rows])
        return states[0] if len(states) == 1 else np.concatenate(states, axis=1)

    def _odd_rows(self, matrix: Matrix) -> tuple[list[int], set[str]]:
        """Find a row, in each column, with each kind of value that the model may reject.

        Returns the rows, and the kinds that were found.
        """
        if not self.unproven or self.derive is not None:
            return [], set()
        if isinstance(matrix, pd.DataFrame) and are_doubles(matrix):
            matrix = matrix.to_numpy()
        if isinstance(matrix, np.ndarray) or sparse.issparse(matrix):
            stored = matrix.data if sparse.issparse(matrix) else matrix
            is_numeric = stored.dtype.kind in "biuf" and not self.inputs.levels
            if is_numeric and -1e38 < stored.min(initial=0) <= stored.max(initial=0) < 1e38:
                return [], set()
        rows, kinds = set(), set()
        for position in range(matrix.shape[1]):
            column = self.inputs.numbers(matrix, position)
            tests = {"missing": np.isnan, "infinite": np.isinf}
            odd = {kind: test(column) for kind, test in tests.items() if kind in self.unproven}
            if "unseen" in self.unproven and position in self.inputs.levels:
                odd["unseen"] = column == UNSEEN
            for kind, flags in odd.items():
                if flags.any():
                    rows.add(int(flags.argmax()))
                    kinds.add(kind)
        return sorted(rows), kinds

    def _predict_original(self, frame: pd.DataFrame, kinds: set[str]) -> np.ndarray:
        """Predict with the model itself, which raises its own error for values that it rejects.

        Where it is out of reach, raise what it did on the driver for these `kinds` of value.
        """
        if not self.serialized.is_within_reach:
            if refused := sorted(kinds & self.refusals.keys()):
                with naming_suspects(frame):
                    raise ModelError(self.refusals[refused[0]])
            raise DataError(
                f"The data has {' or '.join(sorted(self.unproven))} values, which this Spark ML "
                "model rejects. Fill or drop them, or fit it with handleInvalid='keep'."
            )
        return self.serialized.predict(frame, "raw")

    def _require_agreement(self, expected: np.ndarray, state: np.ndarray) -> None:
        raw = self.core.raw(np.ascontiguousarray(state))
        if not np.allclose(raw, expected, rtol=1e-4, atol=self.tolerance, equal_nan=True):
            raise ModelError(
                "The model treats a missing, infinite or unseen value in a way that its reader "
                "does not. Pass its predict function instead, with feature_cols=."
            )

    def answers(self, raw: np.ndarray, responses: Collection[Response]) -> Answers:
        """Turn raw outputs, of shape (..., outputs), into responses."""
        return answers_from(raw, responses, self.link, self._labels)

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        if self.is_multilabel:
            return most_likely(raw[..., None], self.cutoff)
        scores = raw if self.class_thresholds is None else self.link(raw) / self.class_thresholds
        return most_likely(scores, self.cutoff)[..., None]


class FastRows:
    """Answers for a block of rows through the fast path, encoding them only once."""

    def __init__(self, frame: pd.DataFrame, path: FastPath) -> None:
        self._frame, self._path = frame, path
        self.state = path.encode(frame)

    @cached_property
    def _raw(self) -> np.ndarray:
        return self._path.core.raw(self.state)

    def predict(self, responses: Collection[Response]) -> Answers:
        return self._path.answers(self._raw, responses)

    def replaced(
        self, replacements: Sequence[Replacement], responses: Collection[Response]
    ) -> Iterator[Answers]:
        kept = self._path.grid_swaps
        swaps = {one: kept[one] for one in replacements if one in kept}
        for run in _disjoint_runs([one for one in replacements if one not in swaps]):
            swaps |= zip(run, self._swaps(run), strict=True)
        kept.update({one: swap for one, swap in swaps.items() if one.picks is None})
        for raw in self._path.core.replaced(self.state, [swaps[one] for one in replacements]):
            yield self._path.answers(raw, responses)

    def _swaps(self, replacements: list[Replacement]) -> Iterator[Swap]:
        """Encode replacements of distinct columns as swaps of the core's units.

        Each unit depends on one column only, so the pools are encoded side by side at once.
        """
        pools = [one.values for one in replacements if one.values is not None]
        encoded = self.state
        if pools:
            rows = np.arange(max(map(len, pools)))
            columns = {
                name: values.array.take(rows % len(pool))
                for pool in pools
                for name, values in pool.items()
            }
            first = self._frame.iloc[np.zeros_like(rows)].reset_index(drop=True)
            encoded = self._path.encode(with_columns(first, columns))
        for one in replacements:
            units = np.concatenate([self._path.units[name] for name in one.columns])
            own = slice(units[0], units[0] + 1) if len(units) == 1 else units  # a view, no copy
            pool = self.state[own] if one.values is None else encoded[units, : len(one.values)]
            yield Swap(units, pool, one.picks)


def _disjoint_runs(replacements: Sequence[Replacement]) -> Iterator[list[Replacement]]:
    """Split the replacements into consecutive runs within which no column repeats."""
    run: list[Replacement] = []
    taken: set[str] = set()
    for replacement in replacements:
        if not taken.isdisjoint(replacement.columns):
            yield run
            run, taken = [], set()
        run.append(replacement)
        taken.update(replacement.columns)
    yield run
