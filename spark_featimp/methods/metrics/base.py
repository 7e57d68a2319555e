"""What every metric provides."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spark_featimp.methods.partials import Partial, Reduced
from spark_featimp.models.model import Response


class Truth(NamedTuple):
    y: np.ndarray
    """Targets of shape (rows, outputs), or class positions of shape (rows,)."""
    weights: np.ndarray | None
    is_all: bool
    """Whether no other block will be merged with this one, so that nothing need be binned."""

    def take(self, rows: Any) -> Truth:
        return Truth(
            self.y[rows], None if self.weights is None else self.weights[rows], self.is_all
        )

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights


@dataclass(kw_only=True)
class Metric:
    """Scores several candidates' predictions at once: `state`, merged, `value`, then `score`."""

    name: str = ""
    sign: float = 1.0
    response: Response = "prediction"
    options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the scorer's function."""
    labels: list[Any] = field(default_factory=list)
    """The model's classes, then any other labels in the data."""

    state_bytes = 16
    """Roughly, for one candidate."""
    approximation = ""
    """How far a value over several blocks may be from the exact one."""

    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        """`answers` has shape (candidates, rows, outputs)."""
        raise NotImplementedError

    def value(self, state: Any) -> np.ndarray:
        """Shape (candidates, outputs), or (candidates, 1)."""
        raise NotImplementedError

    def reference_state(self, truth: Truth) -> Partial:
        """For a score relative to a constant model, such as R²: what its loss is found from."""
        return Reduced(0)

    def reference(self, state: Any) -> np.ndarray | None:
        return None

    def score(self, value: np.ndarray, reference: np.ndarray | None) -> np.ndarray:
        """One greater-is-better score for each candidate."""
        if reference is not None:
            # With a constant target, scikit-learn gives 1 for a perfect fit and 0 otherwise.
            relative = 1 - value / np.where(reference == 0, 1.0, reference)
            value = np.where(reference == 0, value == 0, relative)
        return self.sign * value.mean(axis=1)


@dataclass(kw_only=True)
class MeanLoss(Metric):
    """The weighted mean of a loss per row."""

    def loss(self, y: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Shape (candidates, rows, outputs), or (candidates, rows, 1)."""
        raise NotImplementedError

    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        loss, weights = self.loss(truth.y, answers), truth.weights
        sums = (loss if weights is None else loss * weights[:, None]).sum(axis=1, dtype=float)
        total = len(truth.y) if weights is None else weights.sum()
        return Reduced(np.stack([sums, np.full_like(sums, total)]))

    def value(self, state: Any) -> np.ndarray:
        sums, total = state.value
        return sums / np.where(total > 0, total, np.nan)


def fixed_point(values: np.ndarray) -> np.ndarray:
    """Histogram keys for values within ±1000, which covers the logarithm of any float."""
    return (np.clip(values, -1000, 1000) * 2.0**52).astype(np.int64)
