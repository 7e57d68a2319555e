"""Classification metrics: from confusion counts, from probabilities and from rankings."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from scipy.special import entr, logit

from spark_featimp.methods.metrics.base import MeanLoss, Metric, Truth, fixed_point
from spark_featimp.methods.partials import Histogram, Partial, Reduced, Several

_RANKING_BINS = 32_768


@dataclass(kw_only=True)
class Accuracy(MeanLoss):
    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return answers == y[:, None]


@dataclass(kw_only=True)
class FromConfusion(Metric):
    """scikit-learn's own function, given each cell of the confusion matrix as one weighted row."""

    function: Callable[..., float]
    state_bytes = 1_000

    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        histograms = []
        for cells in truth.y * len(self.labels) + answers[..., 0]:
            seen = np.flatnonzero(np.bincount(cells))
            histograms.append(Histogram(seen, np.bincount(cells, truth.row_weights)[None, seen]))
        return Several(histograms)

    def value(self, state: Any) -> np.ndarray:
        labels = np.array(self.labels)
        values = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as a precision of 0 / 0 after a shuffle
            for cells in state.parts:
                true, predicted = labels[np.array(np.divmod(cells.keys, len(labels)))]
                values.append(
                    self.function(true, predicted, sample_weight=cells.sums[0], **self.options)
                )
        return np.array(values, float)[:, None]


def _with_negative_class(probabilities: np.ndarray) -> np.ndarray:
    if probabilities.shape[-1] > 1:
        return probabilities
    return np.concatenate([1 - probabilities, probabilities], axis=-1)


def _of_true_class(y: np.ndarray, answers: np.ndarray) -> np.ndarray:
    if answers.shape[-1] == 1:
        return np.where(y[:, None] == 1, answers, 1 - answers)
    return answers[:, np.arange(len(y)), y, None]


@dataclass(kw_only=True)
class _ProperScore(MeanLoss):
    relative: bool = False
    """Whether it is a D² score: relative to predicting the classes' frequencies."""

    def reference_state(self, truth: Truth) -> Partial:
        return Reduced(np.bincount(truth.y, truth.weights, len(self.labels)))

    def reference(self, state: Any) -> np.ndarray | None:
        return self.loss_of_frequencies(state.value / state.value.sum()) if self.relative else None

    def loss_of_frequencies(self, frequencies: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(kw_only=True)
class LogLoss(_ProperScore):
    epsilon: float = 0.0

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return -np.log(np.clip(_of_true_class(y, answers), self.epsilon, 1 - self.epsilon))

    def loss_of_frequencies(self, frequencies: np.ndarray) -> np.ndarray:
        return entr(frequencies).sum(keepdims=True)


@dataclass(kw_only=True)
class Brier(_ProperScore):
    """Summed over classes, and halved when there are two."""

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        true = y[:, None] == (np.arange(answers.shape[-1]) if answers.shape[-1] > 1 else 1)
        return ((answers - true) ** 2).sum(axis=-1, keepdims=True)

    def loss_of_frequencies(self, frequencies: np.ndarray) -> np.ndarray:
        return (1 - (frequencies**2).sum(keepdims=True)) / (2 if len(frequencies) == 2 else 1)


@dataclass(kw_only=True)
class TopK(MeanLoss):
    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        scores = _with_negative_class(answers)
        own = _of_true_class(y, scores)
        later = np.arange(scores.shape[-1]) > y[:, None]  # scikit-learn's order among ties
        n_ahead = ((scores > own) | ((scores == own) & later)).sum(axis=-1, keepdims=True)
        return n_ahead < self.options.get("k", 2)


@dataclass(kw_only=True)
class _Ranking(Metric):
    """For each output, the weight of each kind of row by score. Over several blocks the scores
    are binned in equal steps of log-odds, which stay fine in the tails, where rare classes are."""

    state_bytes = 24 * _RANKING_BINS

    @property
    def _is_pairwise(self) -> bool:
        return self.options.get("multi_class") == "ovo" and len(self.labels) > 2

    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        n_outputs = answers.shape[-1]
        by_output = []
        for output in range(n_outputs):
            is_own = truth.y == (output if n_outputs > 1 else 1)
            kinds = (
                truth.y == np.arange(n_outputs)[:, None] if self._is_pairwise else [~is_own, is_own]
            )
            weights = np.asarray(kinds) * truth.row_weights
            scores = answers[..., output]
            by_output.append([self._histogram(one, weights, truth.is_all) for one in scores])
        return Several([Several(list(outputs)) for outputs in zip(*by_output, strict=True)])

    def _histogram(self, scores: np.ndarray, weights: np.ndarray, is_all: bool) -> Histogram:
        if is_all:
            return Histogram.of(scores, weights)
        steps = np.arcsinh(scores) if self.response == "decision" else logit(scores.clip(0, 1))
        return Histogram.of(fixed_point(steps), weights, _RANKING_BINS)

    def value(self, state: Any) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):  # a segment may lack a class
            return np.array([[self._over_outputs(one.parts)] for one in state.parts])

    def _over_outputs(self, histograms: list[Histogram]) -> float:
        values = np.array([self.of_curve(*histogram.sums) for histogram in histograms])
        is_weighted = self.options.get("average") == "weighted"
        weights = np.array([h.sums[1].sum() if is_weighted else 1.0 for h in histograms])
        return float(values @ weights / weights.sum())

    def of_curve(self, negative: np.ndarray, positive: np.ndarray) -> float:
        """From the two kinds' weights in order of rising score."""
        raise NotImplementedError


@dataclass(kw_only=True)
class RocAuc(_Ranking):
    approximation = "1e-4"

    def of_curve(self, negative: np.ndarray, positive: np.ndarray) -> float:
        beaten = np.cumsum(negative) - negative / 2
        return float(positive @ beaten / (positive.sum() * negative.sum()))

    def _over_outputs(self, histograms: list[Histogram]) -> float:
        if not self._is_pairwise:
            return super()._over_outputs(histograms)
        pairs = list(permutations(range(len(histograms)), 2))
        values = np.array([self.of_curve(*histograms[a].sums[[b, a]]) for a, b in pairs])
        sizes = histograms[0].sums.sum(axis=1)
        is_weighted = self.options.get("average") == "weighted"
        weights = sizes[np.array(pairs)].sum(axis=1) if is_weighted else np.ones(len(pairs))
        return float(values @ weights / weights.sum())


@dataclass(kw_only=True)
class AveragePrecision(_Ranking):
    approximation = "1e-3"

    def of_curve(self, negative: np.ndarray, positive: np.ndarray) -> float:
        if len(self.labels) == 2 and self.options.get("pos_label") == self.labels[0]:
            negative, positive = positive, negative
        else:
            negative, positive = negative[::-1], positive[::-1]
        found, flagged = np.cumsum(positive), np.cumsum(positive + negative)
        return float(positive @ (found / np.where(flagged > 0, flagged, 1)) / found[-1])
