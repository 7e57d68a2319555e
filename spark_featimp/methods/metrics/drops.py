"""Turns a metric's merged values into a drop in score, with its interval and its error bound."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from spark_featimp.methods.metrics.base import Metric
from spark_featimp.methods.metrics.jackknife import GroupSums, half_width


class Values(NamedTuple):
    """Holds a metric's values for some candidates, over all rows."""

    value: np.ndarray
    """The values, of shape (candidates, outputs)."""
    error: np.ndarray
    """How far binning may have moved each value."""
    group_sums: GroupSums

    @staticmethod
    def joined(parts: Sequence[Values]) -> Values:
        """Put the candidates of several parts one after the other."""
        values, errors, group_sums = zip(*parts, strict=True)
        return Values(
            np.concatenate(values), np.concatenate(errors), reduce(GroupSums.merge, group_sums)
        )


class Drop(NamedTuple):
    """Tells how much lower some candidates score than a baseline."""

    baseline: np.ndarray
    """One score, or one for each candidate."""
    scores: np.ndarray
    half_width: float = np.nan
    """Half the width of the 95% interval of the mean drop."""
    error_bound: float = 0.0
    """How far binning may have moved the mean drop."""

    @property
    def mean(self) -> float:
        return float((self.baseline - self.scores).mean())

    @property
    def low(self) -> float:
        return self.mean - self.half_width

    @property
    def high(self) -> float:
        return self.mean + self.half_width


class Yardstick(NamedTuple):
    """Turns a metric's values on one set of rows into scores, and into drops with intervals."""

    metric: Metric
    n_rows: int
    n_groups: int
    """How many of the jackknife's groups hold any rows."""
    reference: Values | None
    """For a relative score, the loss of the constant model."""

    def scores(self, values: Values) -> np.ndarray:
        """Return one greater-is-better score for each candidate."""
        reference = None if self.reference is None else self.reference.value
        return self.metric.score(values.value, reference)

    def drop_by_shuffling(self, baseline: Values, shuffled: Values) -> Drop:
        """Return the drop in score from the rows as they are to their shuffled copies.

        The group sums of `shuffled` must be of its change from the baseline.
        """
        pulls = self._pulls(baseline) + self._pulls(shuffled)
        spread = self._left_out(baseline, self._pulls(baseline)) - self._left_out(shuffled, pulls)
        sums = shuffled.group_sums
        steps = np.sqrt(sums.counted_twice) / (sums.weight or np.nan)
        width = half_width(spread, self.n_groups, counted_twice=self._squared(shuffled, steps))
        return self._drop(baseline, shuffled, width)

    def drop_between_models(self, baseline: Values, others: Values) -> Drop:
        """Return the drop in score from one model to others, on the same rows.

        With several candidates, the interval also covers what differs from fit to fit.
        """
        spread = self._left_out(baseline, self._pulls(baseline))
        spread = spread - self._left_out(others, self._pulls(others))
        drops = self.scores(baseline) - self.scores(others)
        of_fits = drops.var(ddof=1) / len(drops) if len(drops) > 1 else 0.0
        width = half_width(spread, self.n_groups, extra_variance=of_fits)
        return self._drop(baseline, others, width)

    def _drop(self, baseline: Values, others: Values, width: float) -> Drop:
        bound = self._error_bound(baseline) + self._error_bound(others)
        return Drop(self.scores(baseline), self.scores(others), width, bound)

    def _pulls(self, values: Values) -> np.ndarray:
        return values.group_sums.pulls(self.n_rows)

    def _left_out(self, values: Values, pulls: np.ndarray) -> np.ndarray:
        """Return the candidates' mean score without each group."""
        reference = self.reference
        left_out = None
        if reference is not None:  # constant labels stay so without any group
            left_out = np.where(reference.value == 0, 0.0, reference.value - self._pulls(reference))
        return self.metric.score(values.value.mean(axis=0) - pulls, left_out)

    def _squared(self, values: Values, steps: np.ndarray) -> float:
        """Return the sum of the squared changes in score, as each output's value takes its step."""
        mean = values._replace(value=values.value.mean(axis=0, keepdims=True))
        moved = mean._replace(value=mean.value + np.diag(steps))
        return float(((self.scores(moved) - self.scores(mean)) ** 2).sum())

    def _error_bound(self, values: Values) -> float:
        reference = self.reference
        least = None if reference is None else reference.value - reference.error
        worst = self.metric.score(values.value + values.error, least)
        return float(np.abs(worst - self.scores(values)).max())
