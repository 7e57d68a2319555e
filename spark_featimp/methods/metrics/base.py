"""Defines what every metric provides.

A *candidate* is one set of answers for the same rows, such as those after one shuffle.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spark_featimp.methods.partials import Moments, Partial, Reduced
from spark_featimp.models.model import Response


class Truth(NamedTuple):
    """Holds what a metric knows of some rows, besides the model's answers."""

    y: np.ndarray
    """Targets of shape (rows, outputs), or class positions of shape (rows,)."""
    weights: np.ndarray | None
    is_all: bool
    """Whether no other block will be merged with this one, so that nothing need be binned."""
    groups: np.ndarray
    """Each row's hash group, for intervals."""
    queries: np.ndarray | None = None
    """Each row's query, as a number."""

    def take(self, rows: Any) -> Truth:
        """Return the same for the rows at these positions."""
        weights = None if self.weights is None else self.weights[rows]
        queries = None if self.queries is None else self.queries[rows]
        return Truth(self.y[rows], weights, self.is_all, self.groups[rows], queries)

    @property
    def row_weights(self) -> np.ndarray:
        """Each row's weight, or 1 if there are none.

        The array is contiguous and writable, so that the kernels are compiled for one kind only.
        """
        if self.weights is None:
            return np.ones(len(self.y))
        return np.require(self.weights, float, ["C", "W"])


class Measured(NamedTuple):
    """Holds what a metric makes of several candidates' answers on one block."""

    state: Partial
    influence: np.ndarray | None = None
    """Each row's effect on the value, of shape (candidates, rows, outputs). To first order the
    value is a constant plus their weighted mean, as a mean loss is the mean of the rows' losses."""


@dataclass(kw_only=True)
class Metric:
    """Scores several candidates' predictions at once: `measure`, merge, `value`, then `score`."""

    name: str = ""
    sign: float = 1.0
    response: Response = "prediction"
    options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the scorer's function."""
    labels: list[Any] = field(default_factory=list)
    """The model's classes, then any other labels in the data."""
    is_relative: bool = False
    """Whether the score is relative to a constant model's loss, its *reference*, as R² is."""

    state_bytes = 16
    """The rough size of one candidate's state."""
    seconds_per_row = 7e-9
    """The rough time that a row takes, for one candidate and output."""
    has_interval = True

    def measure(self, truth: Truth, answers: Any) -> Measured:
        """Reduce a block's answers, of shape (candidates, rows, outputs), to a mergeable state."""
        raise NotImplementedError

    def value(self, state: Any) -> np.ndarray:
        """Turn a merged state into values of shape (candidates, outputs), or (candidates, 1)."""
        raise NotImplementedError

    def error(self, state: Any) -> np.ndarray | float:
        """Return how far binning may have moved `value` from that of the pooled rows."""
        return 0.0

    def stacked(self, answers: Any, candidates: np.ndarray, rows: np.ndarray) -> Any:
        """Return some candidates' answers for some rows, as the answers of one candidate."""
        return answers[None, candidates, rows]

    def constants(self, truth: Truth) -> np.ndarray:
        """Return constant answers, of shape (candidates, outputs), among which is the best."""
        if not self.labels:
            means = Moments.of(truth.y.T, truth.weights).mean[None]
            return means.round() if self.response == "label" else means
        weights = np.bincount(truth.y, truth.weights, len(self.labels))
        if self.response == "label":  # F1 is best for the positive class, however rare
            return np.argsort(-weights)[:2, None]
        shares = weights / (weights.sum() or 1.0)
        return shares[None, 1:] if len(shares) == 2 else shares[None]

    def reference_state(self, truth: Truth) -> Partial:
        """Return the state from which a relative score finds the constant model's loss."""
        raise NotImplementedError

    def reference(self, state: Any) -> np.ndarray:
        """Turn that state, once merged, into a loss of shape (outputs,), or (1,)."""
        raise NotImplementedError

    def reference_error(self, state: Any) -> np.ndarray | float:
        """Return how far binning may have moved `reference` from that of the pooled rows."""
        return 0.0

    def score(self, value: np.ndarray, reference: np.ndarray | None) -> np.ndarray:
        """Return one greater-is-better score for each candidate."""
        if reference is not None:
            # With a constant target, scikit-learn gives 1 for a perfect fit and 0 otherwise.
            relative = 1 - value / np.where(reference == 0, 1.0, reference)
            value = np.where(reference == 0, value == 0, relative)
        return self.sign * value.mean(axis=-1)


class MeanLoss(Metric):
    """Scores by the weighted mean of a loss per row."""

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Return each row's loss, of shape (candidates, rows, outputs) or (candidates, rows, 1)."""
        raise NotImplementedError

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        loss = self.loss(truth.y, answers)
        return Measured(weighted_sums(loss, truth.weights), loss)

    def value(self, state: Any) -> np.ndarray:
        sums, total = state.value
        return sums / np.where(total > 0, total, np.nan)


def weighted_sums(loss: np.ndarray, weights: np.ndarray | None) -> Reduced:
    """Return the state of a `MeanLoss`, from losses of shape (candidates, rows, outputs)."""
    sums = (loss if weights is None else loss * weights[:, None]).sum(axis=1, dtype=float)
    total = loss.shape[1] if weights is None else weights.sum()
    return Reduced(np.stack([sums, np.full_like(sums, total)]))
