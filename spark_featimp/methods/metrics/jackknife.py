"""Finds intervals that cover the sampling of the test rows, by a jackknife over groups of rows.

Rows fall into groups by a hash of their identity. Each block notes how much each group pulls a
metric's value, and these sums merge. The spread of the importance, as one group after another is
left out, gives its variance.

A shuffled row is a pair: the row that is scored, and the *donor* that gave it its value. Leaving a
group out removes both roles. Counting only the first would make the interval of a strong feature
about 40% too narrow. Each pair then stands in two groups, so its own square is taken off once.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from spark_featimp.errors import FeatimpError
from spark_featimp.methods.metrics.base import Metric, Truth
from spark_featimp.trees.jit import inlined, summing_kernel

N_GROUPS = 60
_N_RESCORED_GROUPS = 12  # fewer, since each costs a call of the metric
_LEAST_ROWS_OF_A_CLASS = 20 * _N_RESCORED_GROUPS
_LEAST_VARIANCE_KEPT = 0.25  # of the groups' spread, when the pairs' squares are taken off


@dataclass
class GroupSums:
    """Tells how far each group of rows pulls a metric's value, over all candidates and blocks."""

    sums: np.ndarray
    """The pulls, of shape (groups, outputs); NaN where the metric could not say."""
    counted_twice: np.ndarray
    """The squares of the pairs that stand in two groups, of shape (outputs,)."""
    weight: float
    """The weight of all rows of all candidates."""
    is_total: bool = False
    """Whether the metric is a sum over rows, such as a profit, and `sums` are of its mean."""

    def merge(self, other: Self) -> GroupSums:
        return GroupSums(
            self.sums + other.sums,
            self.counted_twice + other.counted_twice,
            self.weight + other.weight,
            self.is_total or other.is_total,
        )

    def pulls(self, n_rows: int) -> np.ndarray:
        """Return, for each group, the value with all rows minus the value without that group."""
        return self.sums / (self.weight or np.nan) * (n_rows if self.is_total else 1)


class Shuffle(NamedTuple):
    """Holds what shuffled candidates are compared with, and the groups of their donors."""

    donor_groups: np.ndarray
    """The group of each row's donor, of shape (candidates, rows)."""
    answers: Any
    """The answers for the rows as they are."""
    influence: np.ndarray | None


def sums_of_influence(
    truth: Truth, influence: np.ndarray, shuffle: Shuffle | None = None
) -> GroupSums:
    """Sum the rows' influence by group. With `shuffle`, sum its change from the baseline's."""
    n_candidates, n_rows, n_outputs = influence.shape
    if shuffle is None:
        baseline = np.zeros((n_rows, n_outputs))
        donor_groups = np.tile(truth.groups, (n_candidates, 1))
    else:
        assert shuffle.influence is not None
        baseline, donor_groups = shuffle.influence[0], np.ascontiguousarray(shuffle.donor_groups)
    weights = truth.row_weights
    sums, counted_twice = np.zeros((n_outputs, N_GROUPS)), np.zeros(n_outputs)
    total_weight = float(weights.sum())
    for output in range(n_outputs if total_weight > 0 else 0):
        after, before = (
            np.ascontiguousarray(one[..., output], float) for one in (influence, baseline)
        )
        counted_twice[output] = _sum_by_group(
            after, before, weights, total_weight, truth.groups, donor_groups, sums[output]
        )
    return GroupSums(sums.T, counted_twice, total_weight * n_candidates)


@summing_kernel
def _sum_by_group(
    influence: np.ndarray,
    baseline: np.ndarray,
    weights: np.ndarray,
    total_weight: float,
    groups: np.ndarray,
    donor_groups: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Add weight x (change in influence - its mean) to each row's group, and to its donor's.

    `influence` has the shape (candidates, rows). Returns the sum of the squares of the pulls that
    went to two groups.
    """
    n_candidates, n_rows = influence.shape
    of_rows, of_donors, counted_twice = np.zeros(n_rows), np.empty(n_rows), 0.0
    for candidate in range(n_candidates):
        own, donors, total = influence[candidate], donor_groups[candidate], 0.0
        for row in range(n_rows):
            total += weights[row] * (own[row] - baseline[row])
        mean = total / total_weight
        for row in range(n_rows):
            pull = weights[row] * (own[row] - baseline[row] - mean)
            of_rows[row] += pull
            of_donors[row] = second = pull if donors[row] != groups[row] else 0.0
            counted_twice += second * second
        _add_by_group(of_donors, donors, sums)
    _add_by_group(of_rows, groups, sums)
    return counted_twice


@inlined
def _add_by_group(amounts: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    """Add each row's amount to its group's sum. This loop alone cannot run in vectors."""
    for row in range(len(amounts)):
        sums[groups[row]] += amounts[row]


def sums_by_rescoring(
    metric: Metric, truth: Truth, answers: Any, shuffle: Shuffle | None
) -> GroupSums:
    """Find the group sums by scoring each group's rows, for a metric that gives no influence.

    The pairs' own squares stay unknown, so these intervals are a little too wide.
    """
    groups = truth.groups % _N_RESCORED_GROUPS
    donor_groups = groups[None] if shuffle is None else shuffle.donor_groups % _N_RESCORED_GROUPS
    # A small group may lack a class. All the other rows tell as much, at a higher cost.
    class_sizes = np.bincount(truth.y) if truth.y.ndim == 1 else np.array([len(truth.y)])
    by_the_rest = class_sizes[class_sizes > 0].min() < _LEAST_ROWS_OF_A_CLASS
    subsets = [
        np.nonzero(((groups == group) | (donor_groups == group)) != by_the_rest)
        for group in range(_N_RESCORED_GROUPS)
    ]
    sizes = np.array([[len(rows)] for _, rows in subsets])
    unknown = GroupSums(np.full(sizes.shape, np.nan), np.zeros(1), donor_groups.size)
    if not (metric.has_interval and sizes.all()):
        return unknown

    def rescored(of_answers: Any, candidates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        stacked = metric.stacked(of_answers, candidates, rows)
        some = truth.take(rows)._replace(is_all=True)
        return metric.value(metric.measure(some, stacked).state)[0]

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about our subsets, not the user's rows
            values = np.array([rescored(answers, *subset) for subset in subsets])
            largest = np.abs(values).sum(axis=1).argmax()
            doubled = rescored(answers, *np.tile(subsets[largest], 2))
            is_total = doubled.any() and np.allclose(doubled, 2 * values[largest], 0.1, 0.0)
            if shuffle is not None:
                values -= [rescored(shuffle.answers, 0 * rows, rows) for _, rows in subsets]
    except FeatimpError:  # such as a scorer that is tied to the whole table
        return unknown
    values = values / sizes if is_total else values
    sums = (values - np.average(values, axis=0, weights=sizes[:, 0])) * sizes
    return replace(unknown, sums=-sums if by_the_rest else sums, is_total=bool(is_total))


def half_width(
    spread: np.ndarray, n_filled: int, *, counted_twice: float = 0.0, extra_variance: float = 0.0
) -> float:
    """Return half the width of a 95% interval, from an importance without each group in turn."""
    n_groups = min(len(spread), n_filled)
    if n_groups < 3 or not np.isfinite(spread).all():
        return np.nan
    whole = float(((spread - spread.mean()) ** 2).sum()) * n_groups / (n_groups - 1)
    variance = max(whole - counted_twice, _LEAST_VARIANCE_KEPT * whole)
    # Satterthwaite: taking a known part off leaves an estimate with fewer degrees of freedom.
    freedom = (n_groups - 1) * (variance / whole) ** 2 if whole else 1.0
    return float(stdtrit(max(freedom, 1.0), 0.975) * np.sqrt(variance + extra_variance))
