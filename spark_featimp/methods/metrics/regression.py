"""Computes regression metrics.

Several targets are averaged with equal weight, as in scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from spark_featimp.errors import DataError
from spark_featimp.methods.metrics.base import MeanLoss, Measured, Metric, Truth, weighted_sums
from spark_featimp.methods.metrics.histogram import Histogram, Resolution
from spark_featimp.methods.partials import Moments, Partial, Reduced, Several

_MEDIAN_RESOLUTION = Resolution(of_all=1 / 8_192)


def squared(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    error = predicted - y
    return np.square(error, out=error)


def absolute(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    error = predicted - y
    return np.abs(error, out=error)


def percentage(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return absolute(y, predicted) / np.maximum(np.abs(y), np.finfo(float).eps)


def pinball(y: np.ndarray, predicted: np.ndarray, alpha: float = 0.5) -> np.ndarray:
    """Return each row's loss as an estimate of the quantile `alpha`."""
    return np.maximum(alpha * (y - predicted), (alpha - 1) * (y - predicted))


def squared_log(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    _require(min(y.min(), predicted.min()) > -1, "A logarithmic error needs values above -1")
    return squared(np.log1p(y), np.log1p(predicted))


def poisson(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each row's Poisson deviance."""
    _require(
        y.min() >= 0 and predicted.min() > 0,
        "The Poisson deviance needs positive predictions and no negative label",
    )
    return 2 * (xlogy(y, y / predicted) - y + predicted)


def gamma(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each row's gamma deviance."""
    _require(min(y.min(), predicted.min()) > 0, "The gamma deviance needs positive values")
    return 2 * (np.log(predicted / y) + y / predicted - 1)


def tweedie(y: np.ndarray, predicted: np.ndarray, power: float = 0.0) -> np.ndarray:
    """Return each row's Tweedie deviance. Powers 0, 1 and 2 are the normal, Poisson and gamma."""
    if power in (0, 1, 2):
        return (squared, poisson, gamma)[int(power)](y, predicted)
    has_valid_labels = power < 0 or (y.min() >= 0 if power < 2 else y.min() > 0)
    _require(has_valid_labels and predicted.min() > 0, "The Tweedie deviance needs positive values")
    of_label = np.maximum(y, 0) ** (2 - power) / (1 - power) / (2 - power)
    of_both = y * predicted ** (1 - power) / (1 - power)
    return 2 * (of_label - of_both + predicted ** (2 - power) / (2 - power))


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise DataError(
            f"{rule}, and some labels or predictions break that. Choose another scoring."
        )


def _quantiles(truth: Truth, share: float) -> np.ndarray:
    """Return each target's weighted quantile, with shape (1, targets)."""
    order = np.argsort(truth.y, axis=0)
    below = np.cumsum(truth.row_weights[order], axis=0)
    places = (below >= share * below[-1]).argmax(axis=0)
    return np.take_along_axis(truth.y, np.take_along_axis(order, places[None], 0), 0)


@dataclass(kw_only=True)
class MeanError(MeanLoss):
    """Scores by the mean of the error that `of_row` gives, or with `root` by its square root."""

    of_row: Callable[..., np.ndarray]
    root: bool = False

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return self.of_row(y, answers, **{k: v for k, v in self.options.items() if k != "squared"})

    def constants(self, truth: Truth) -> np.ndarray:
        if self.of_row in (absolute, percentage, pinball):
            return _quantiles(truth, self.options.get("alpha", 0.5))
        return super().constants(truth)

    def score(self, value: np.ndarray, reference: np.ndarray | None) -> np.ndarray:
        takes_root = self.root or not self.options.get("squared", True)
        return super().score(np.sqrt(np.maximum(value, 0)) if takes_root else value, reference)


@dataclass(kw_only=True)
class _RelativeToVariance(Metric):
    is_relative: bool = True

    def reference_state(self, truth: Truth) -> Partial:
        return Moments.of(truth.y.T, truth.weights)

    def reference(self, state: Any) -> np.ndarray:
        return state.variance


class R2(_RelativeToVariance, MeanLoss):
    """Scores by one minus the mean squared error over the labels' variance."""

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return squared(y, answers)


class ExplainedVariance(_RelativeToVariance):
    """Scores by one minus the errors' variance over the labels' variance."""

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        errors = truth.y - answers
        moments = Moments.of(errors.swapaxes(1, 2), truth.weights)
        return Measured(moments, squared(moments.mean[:, None], errors))

    def value(self, state: Any) -> np.ndarray:
        return state.variance


@dataclass(kw_only=True)
class D2Tweedie(MeanError):
    """Scores by the share of the Tweedie deviance explained, as generalised linear models do."""

    of_row: Callable[..., np.ndarray] = tweedie
    is_relative: bool = True

    def constants(self, truth: Truth) -> np.ndarray:
        means = super().constants(truth)
        return np.where(means == 0, 1e-12, means)  # a segment's counts may all be zero

    def reference_state(self, truth: Truth) -> Partial:
        return weighted_sums(np.stack([truth.y, self.loss(truth.y, np.ones(1))]), truth.weights)

    def reference(self, state: Any) -> np.ndarray:
        # The mean deviance from any fixed value is that from the mean, plus the mean's from it.
        mean, from_one = self.value(state)
        return from_one - self.loss(mean, np.ones(1))


class MaxError(Metric):
    """Scores by the largest absolute error."""

    has_interval = False  # it rests on a single row

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        return Measured(Reduced(absolute(truth.y, answers).max(axis=1), np.maximum))

    def value(self, state: Any) -> np.ndarray:
        return state.value


def _distribution(values: np.ndarray, truth: Truth) -> Histogram:
    """Return the weight, and the weighted sum, by value."""
    exact, _ = Histogram.of(values, np.zeros(len(values), np.uint16), 1, truth.row_weights)
    exact.sums = np.concatenate([exact.sums, exact.sums * exact.limits()[0]])
    return exact if truth.is_all else exact.coarsened(_MEDIAN_RESOLUTION)


class _Median(NamedTuple):
    value: float
    deviation: float
    """The mean absolute deviation from it."""
    error: float
    """The most by which either is off, since a bin stands at its own mean."""


def _median(histogram: Histogram) -> _Median:
    is_used = histogram.sums[0] > 0
    weights, sums = histogram.sums[:, is_used]
    if not len(weights):
        return _Median(np.nan, np.nan, 0.0)
    values, running = sums / weights, np.cumsum(weights)
    middle = [np.searchsorted(running, running[-1] / 2, side) for side in ("left", "right")]
    median, (low, high) = values[middle].mean(), histogram.limits()
    error = (high[is_used][middle] - low[is_used][middle]).max()
    return _Median(median, np.abs(values - median) @ weights / running[-1], error)


class MedianError(Metric):
    """Scores by the median absolute error, which it finds from a histogram of the errors."""

    state_bytes = 400_000

    def constants(self, truth: Truth) -> np.ndarray:
        return _quantiles(truth, 0.5)

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        errors = absolute(truth.y, answers)
        states = [Several([_distribution(output, truth) for output in one.T]) for one in errors]
        return Measured(Several(states))

    def value(self, state: Any) -> np.ndarray:
        return np.array([[_median(output).value for output in one.parts] for one in state.parts])

    def error(self, state: Any) -> np.ndarray:
        return np.array([[_median(output).error for output in one.parts] for one in state.parts])


@dataclass(kw_only=True)
class D2AbsoluteError(MeanError):
    """Scores by the share of the absolute error explained, relative to predicting the median."""

    of_row: Callable[..., np.ndarray] = absolute
    is_relative: bool = True

    def reference_state(self, truth: Truth) -> Partial:
        return Several([_distribution(target, truth) for target in truth.y.T])

    def reference(self, state: Any) -> np.ndarray:
        return np.array([_median(target).deviation for target in state.parts])

    def reference_error(self, state: Any) -> np.ndarray:
        return np.array([_median(target).error for target in state.parts])
