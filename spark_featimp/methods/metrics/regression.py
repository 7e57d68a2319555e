"""Regression metrics. Several targets are averaged with equal weight, as in scikit-learn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from spark_featimp.errors import DataError
from spark_featimp.methods.metrics.base import MeanLoss, Metric, Truth, fixed_point
from spark_featimp.methods.partials import Histogram, Moments, Partial, Reduced, Several

_MEDIAN_BINS = 65_536


def squared(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    error = predicted - y
    return np.square(error, out=error)


def absolute(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    error = predicted - y
    return np.abs(error, out=error)


def percentage(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return absolute(y, predicted) / np.maximum(np.abs(y), np.finfo(float).eps)


def pinball(y: np.ndarray, predicted: np.ndarray, alpha: float = 0.5) -> np.ndarray:
    return np.maximum(alpha * (y - predicted), (alpha - 1) * (y - predicted))


def squared_log(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    _require(min(y.min(), predicted.min()) > -1, "A logarithmic error needs values above -1")
    return squared(np.log1p(y), np.log1p(predicted))


def poisson(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    _require(
        y.min() >= 0 and predicted.min() > 0,
        "The Poisson deviance needs positive predictions and no negative label",
    )
    return 2 * (xlogy(y, y / predicted) - y + predicted)


def gamma(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    _require(min(y.min(), predicted.min()) > 0, "The gamma deviance needs positive values")
    return 2 * (np.log(predicted / y) + y / predicted - 1)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise DataError(
            f"{rule}, and some labels or predictions break that. Choose another scoring."
        )


@dataclass(kw_only=True)
class MeanError(MeanLoss):
    error: Callable[..., np.ndarray]
    root: bool = False

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return self.error(y, answers, **{k: v for k, v in self.options.items() if k != "squared"})

    def value(self, state: Any) -> np.ndarray:
        takes_root = self.root or not self.options.get("squared", True)
        return np.sqrt(super().value(state)) if takes_root else super().value(state)


@dataclass(kw_only=True)
class _RelativeToVariance(Metric):
    def reference_state(self, truth: Truth) -> Partial:
        return Moments.of(truth.y.T, truth.weights)

    def reference(self, state: Any) -> np.ndarray:
        return state.variance


@dataclass(kw_only=True)
class R2(_RelativeToVariance, MeanLoss):
    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return squared(y, answers)


@dataclass(kw_only=True)
class ExplainedVariance(_RelativeToVariance):
    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        return Moments.of((truth.y - answers).swapaxes(1, 2), truth.weights)

    def value(self, state: Any) -> np.ndarray:
        return state.variance


@dataclass(kw_only=True)
class MaxError(Metric):
    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        return Reduced(absolute(truth.y, answers).max(axis=1), np.maximum)

    def value(self, state: Any) -> np.ndarray:
        return state.value


def _distribution(values: np.ndarray, truth: Truth, scale: Callable[..., np.ndarray]) -> Histogram:
    """Weight and weighted sum by value; over several blocks, by equal steps of `scale(value)`."""
    weights = np.stack([truth.row_weights, truth.row_weights * values])
    if truth.is_all:
        return Histogram.of(values, weights)
    with np.errstate(divide="ignore"):
        return Histogram.of(fixed_point(scale(values)), weights, _MEDIAN_BINS)


def _median(histogram: Histogram) -> tuple[float, float]:
    """The median, and the mean absolute deviation from it. A bin stands at its own mean."""
    weights, sums = histogram.sums[:, histogram.sums[0] > 0]
    if not len(weights):
        return np.nan, np.nan
    values, running = sums / weights, np.cumsum(weights)
    middle = [np.searchsorted(running, running[-1] / 2, side) for side in ("left", "right")]
    median = values[middle].mean()
    return median, np.abs(values - median) @ weights / running[-1]


@dataclass(kw_only=True)
class MedianError(Metric):
    state_bytes = 24 * _MEDIAN_BINS
    approximation = "1e-3 (relative)"

    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        errors = absolute(truth.y, answers)
        return Several(
            [Several([_distribution(e, truth, np.log) for e in one.T]) for one in errors]
        )

    def value(self, state: Any) -> np.ndarray:
        return np.array([[_median(output)[0] for output in one.parts] for one in state.parts])


@dataclass(kw_only=True)
class D2AbsoluteError(MeanLoss):
    approximation = "1e-3 (relative)"

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return absolute(y, answers)

    def reference_state(self, truth: Truth) -> Partial:
        return Several([_distribution(target, truth, np.arcsinh) for target in truth.y.T])

    def reference(self, state: Any) -> np.ndarray:
        return np.array([_median(target)[1] for target in state.parts])
