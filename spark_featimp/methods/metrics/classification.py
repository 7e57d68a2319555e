"""Computes classification metrics, from confusion counts and from probabilities."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.special import entr

from spark_featimp.methods.metrics.base import MeanLoss, Measured, Metric, Truth
from spark_featimp.methods.partials import Partial, Reduced, Several

_MOST_NUDGED_CLASSES = 4  # each cell of the confusion matrix costs a call of the function


class Accuracy(MeanLoss):
    """Scores by the share of rows whose predicted class is right."""

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return answers == y[:, None]


@dataclass
class _Confusion:
    """Keeps the cells of a confusion matrix that hold any rows, and their weights."""

    cells: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(cells: np.ndarray, weights: np.ndarray) -> _Confusion:
        seen = np.flatnonzero(np.bincount(cells))
        return _Confusion(seen, np.bincount(cells, weights)[seen])

    def merge(self, other: Self) -> _Confusion:
        cells = np.concatenate([self.cells, other.cells])
        return _Confusion.of(cells, np.concatenate([self.weights, other.weights]))


@dataclass(kw_only=True)
class FromConfusion(Metric):
    """Calls scikit-learn's own function, with each confusion matrix cell as one weighted row."""

    function: Callable[..., float]
    state_bytes = 1_000

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        cells = truth.y * len(self.labels) + answers[..., 0]
        matrices = [_Confusion.of(own, truth.row_weights) for own in cells]
        if len(self.labels) > _MOST_NUDGED_CLASSES or not self.options.get("normalize", True):
            return Measured(Several(matrices))
        return Measured(Several(matrices), self._influence_of_cells(matrices)[cells, None])

    def _influence_of_cells(self, matrices: list[_Confusion]) -> np.ndarray:
        """Nudge each cell of the candidates' pooled matrix, and see how the function moves."""
        pooled, influence = reduce(_Confusion.merge, matrices), np.zeros(len(self.labels) ** 2)
        if total := pooled.weights.sum():
            value, nudge = self._call(pooled), 1e-7
            for cell in pooled.cells:
                weights = pooled.weights + nudge * total * (pooled.cells == cell)
                influence[cell] = (self._call(_Confusion(pooled.cells, weights)) - value) / nudge
        return influence

    def _call(self, matrix: _Confusion) -> float:
        if not matrix.weights.any():
            return np.nan
        true, predicted = np.array(self.labels)[np.array(np.divmod(matrix.cells, len(self.labels)))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as a precision of 0 / 0 after a shuffle
            return self.function(true, predicted, sample_weight=matrix.weights, **self.options)

    def value(self, state: Any) -> np.ndarray:
        return np.array([self._call(matrix) for matrix in state.parts], float)[:, None]


def _of_true_class(y: np.ndarray, answers: np.ndarray) -> np.ndarray:
    if answers.shape[-1] == 1:
        return np.where(y[:, None] == 1, answers, 1 - answers)
    return answers[:, np.arange(len(y)), y, None]


class _ProperScore(MeanLoss):
    """Scores probabilities.

    As a D² score, it is relative to predicting the classes' frequencies.
    """

    def reference_state(self, truth: Truth) -> Partial:
        return Reduced(np.bincount(truth.y, truth.weights, len(self.labels)))


@dataclass(kw_only=True)
class LogLoss(_ProperScore):
    """Scores by minus the log of the true class's probability, clipped at `epsilon`."""

    epsilon: float = 0.0

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return -np.log(np.clip(_of_true_class(y, answers), self.epsilon, 1 - self.epsilon))

    def reference(self, state: Any) -> np.ndarray:
        return entr(state.value / state.value.sum()).sum(keepdims=True)


class Brier(_ProperScore):
    """Scores by the squared error of the probabilities: summed over classes, and halved for two."""

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        true = y[:, None] == (np.arange(answers.shape[-1]) if answers.shape[-1] > 1 else 1)
        return ((answers - true) ** 2).sum(axis=-1, keepdims=True)

    def reference(self, state: Any) -> np.ndarray:
        frequencies = state.value / state.value.sum()
        return (1 - (frequencies**2).sum(keepdims=True)) / (2 if len(frequencies) == 2 else 1)


class TopK(MeanLoss):
    """Scores by the share of rows whose class is among the `k` with the highest scores."""

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        scores = answers if answers.shape[-1] > 1 else np.concatenate([1 - answers, answers], -1)
        own = _of_true_class(y, scores)
        later = np.arange(scores.shape[-1]) > y[:, None]  # scikit-learn's order among ties
        n_ahead = ((scores > own) | ((scores == own) & later)).sum(axis=-1, keepdims=True)
        return n_ahead < self.options.get("k", 2)
