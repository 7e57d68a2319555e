"""Computes the metrics of how well scores order the rows: ROC AUC and average precision."""

from __future__ import annotations

from collections.abc import Callable
from itertools import permutations
from typing import Any, ClassVar, NamedTuple

import numpy as np

from spark_featimp.methods.metrics.base import Measured, Metric, Truth
from spark_featimp.methods.metrics.histogram import Histogram, Resolution
from spark_featimp.methods.partials import Several
from spark_featimp.trees.jit import kernel


class _Curve(NamedTuple):
    """Names one of the curves that a metric averages: two kinds of row, ordered by one output."""

    output: int
    negative: int
    positive: int
    share: float


class CurveMetric(Metric):
    """Keeps, for each output, the weight of each kind of row by score.

    The methods for one curve take the two kinds' weights in order of rising score.
    """

    resolution: ClassVar[Resolution]
    seconds_per_row = 6e-8

    def of_curve(self, negative: np.ndarray, positive: np.ndarray) -> float:
        """Return the metric's value for one curve."""
        raise NotImplementedError

    def slopes(self, negative: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives of `of_curve` by each of these weights."""
        raise NotImplementedError

    def error_of_curve(
        self, negative: np.ndarray, positive: np.ndarray, is_mixed: np.ndarray
    ) -> float:
        """Return the most that `of_curve` changes under any order within the mixed bins."""
        raise NotImplementedError

    @property
    def _is_pairwise(self) -> bool:
        return self.options.get("multi_class") == "ovo" and len(self.labels) > 2

    def _kinds(self, y: np.ndarray, output: int, n_outputs: int) -> np.ndarray:
        if self._is_pairwise:
            return y.astype(np.uint16)
        if y.ndim == 2:  # a yes-or-no label for each output
            return (y[:, output] == 1).astype(np.uint16)
        return (y == (output if n_outputs > 1 else 1)).astype(np.uint16)

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        n_candidates, n_rows, n_outputs = answers.shape
        n_kinds = n_outputs if self._is_pairwise else 2
        outputs, weights = range(n_outputs), truth.row_weights
        kinds = [self._kinds(truth.y, output, n_outputs) for output in outputs]
        states, influence = [], np.zeros((n_candidates, n_rows))
        for scores, own_influence in zip(answers, influence, strict=True):
            tallies = [Histogram.of(scores[:, i], kinds[i], n_kinds, weights) for i in outputs]
            histograms, bins = zip(*tallies, strict=True)
            for output, negative, positive, share in self._curves(list(histograms)):
                sums = histograms[output].sums
                if sums[negative].any() and sums[positive].any():
                    slopes = self.slopes(sums[negative], sums[positive])
                    places = kinds[output], bins[output]
                    factor = share * weights.sum()
                    _add_slopes(own_influence, *places, negative, positive, *slopes, factor)
            kept = [one if truth.is_all else one.coarsened(self.resolution) for one in histograms]
            states.append(Several(kept))
        return Measured(Several(states), influence[..., None])

    def _curves(self, histograms: list[Histogram]) -> list[_Curve]:
        if self._is_pairwise:
            sizes = histograms[0].sums.sum(axis=1)
            pairs = permutations(range(len(histograms)), 2)
            curves = [_Curve(own, other, own, sizes[own] + sizes[other]) for own, other in pairs]
        else:
            curves = [_Curve(i, 0, 1, one.sums[1].sum()) for i, one in enumerate(histograms)]
        if self.options.get("average") != "weighted":
            return [curve._replace(share=1 / len(curves)) for curve in curves]
        total = sum(curve.share for curve in curves) or np.nan
        return [curve._replace(share=curve.share / total) for curve in curves]

    def _averaged(self, state: Any, of_curve: Callable[..., float]) -> np.ndarray:
        averages = np.zeros((len(state.parts), 1))
        with np.errstate(invalid="ignore", divide="ignore"):  # a segment may lack a class
            for average, candidate in zip(averages, state.parts, strict=True):
                for output, negative, positive, share in self._curves(candidate.parts):
                    own = candidate.parts[output]
                    average += share * of_curve(own.sums[negative], own.sums[positive], own)
        return averages

    def value(self, state: Any) -> np.ndarray:
        return self._averaged(state, lambda *weights: self.of_curve(*weights[:2]))

    def error(self, state: Any) -> np.ndarray | float:
        def of_curve(negative: np.ndarray, positive: np.ndarray, histogram: Histogram) -> float:
            is_exact = histogram.resolution is None
            return 0.0 if is_exact else self.error_of_curve(negative, positive, histogram.is_mixed)

        return self._averaged(state, of_curve)


@kernel
def _add_slopes(
    influence: np.ndarray,
    kinds: np.ndarray,
    bins: np.ndarray,
    negative: int,
    positive: int,
    of_negative: np.ndarray,
    of_positive: np.ndarray,
    factor: float,
) -> None:
    """Add to each row of the two kinds the slope of its bin, times `factor`."""
    for row in range(len(influence)):
        as_negative = (kinds[row] == negative) * of_negative[bins[row]]
        as_positive = (kinds[row] == positive) * of_positive[bins[row]]
        influence[row] += factor * (as_negative + as_positive)


class RocAuc(CurveMetric):
    """Scores by the share of pairs in which the positive row ranks above the negative one."""

    resolution = Resolution(of_all=1 / 2_048)
    state_bytes = 100_000

    def of_curve(self, negative: np.ndarray, positive: np.ndarray) -> float:
        beaten = np.cumsum(negative) - negative / 2
        return float(positive @ beaten / (positive.sum() * negative.sum()))

    def slopes(self, negative: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _auc_slopes(negative, positive, negative.sum(), positive.sum())

    def error_of_curve(
        self, negative: np.ndarray, positive: np.ndarray, is_mixed: np.ndarray
    ) -> float:
        # A pair within a bin counts a half, and is truly 0, a half or 1.
        unordered = positive[is_mixed] @ negative[is_mixed]
        return float(unordered / 2 / (positive.sum() * negative.sum()))


@kernel
def _auc_slopes(
    negative: np.ndarray, positive: np.ndarray, n_negative: float, n_positive: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives of the AUC by each negative and each positive weight.

    A row's slope is the share of its pairs in the right order, less the AUC, over its class.
    """
    of_negative, of_positive = np.empty(len(negative)), np.empty(len(negative))
    per_pair = 1 / (n_negative * n_positive)
    below, above, auc = 0.0, n_positive, 0.0
    for i in range(len(negative)):
        of_positive[i] = (below + negative[i] / 2) * per_pair
        of_negative[i] = (above - positive[i] / 2) * per_pair
        auc += positive[i] * of_positive[i]
        below += negative[i]
        above -= positive[i]
    mean_of_negative, mean_of_positive = auc / n_negative, auc / n_positive
    for i in range(len(negative)):
        of_negative[i] -= mean_of_negative
        of_positive[i] -= mean_of_positive
    return of_negative, of_positive


class AveragePrecision(CurveMetric):
    """Scores by the mean, over the positive rows, of the precision at each one's score."""

    # It hangs on the very highest scores, so bins stay fine at the ends.
    resolution = Resolution(of_all=1 / 8_192, of_tail=1 / 1_000)
    state_bytes = 600_000

    @property
    def _is_for_first_class(self) -> bool:
        return len(self.labels) == 2 and self.options.get("pos_label") == self.labels[0]

    def _from_top(self, negative: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the weights of the misses and the hits, from the likeliest hit on."""
        if self._is_for_first_class:
            return positive, negative
        return negative[::-1], positive[::-1]

    def of_curve(self, negative: np.ndarray, positive: np.ndarray) -> float:
        misses, hits = self._from_top(negative, positive)
        return float(hits @ _ratio(np.cumsum(hits), np.cumsum(hits + misses)) / hits.sum())

    def slopes(self, negative: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        misses, hits = self._from_top(negative, positive)
        flagged = np.cumsum(hits + misses)
        precision, reach = _ratio(np.cumsum(hits), flagged), _ratio(hits, flagged)
        # A row changes the precision of every hit from its own bin down.
        lowered = np.cumsum((reach * precision)[::-1])[::-1]
        raised = np.cumsum(reach[::-1])[::-1] - lowered
        of_hits = precision + raised - hits @ precision / hits.sum()
        of_negative, of_positive = self._from_top(-lowered / hits.sum(), of_hits / hits.sum())
        return np.ascontiguousarray(of_negative), np.ascontiguousarray(of_positive)

    def error_of_curve(
        self, negative: np.ndarray, positive: np.ndarray, is_mixed: np.ndarray
    ) -> float:
        misses, hits = self._from_top(negative, positive)
        is_mixed = is_mixed if self._is_for_first_class else is_mixed[::-1]
        found, flagged = np.cumsum(hits), np.cumsum(hits + misses)
        precision = _ratio(found, flagged)
        best, worst = _ratio(found, flagged - misses), _ratio(found - hits, flagged - hits)
        gaps = np.maximum(best - precision, precision - worst)
        return float(hits[is_mixed] @ gaps[is_mixed] / hits.sum())


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)
