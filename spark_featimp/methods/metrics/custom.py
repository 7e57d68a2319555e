"""Scorers that we cannot see into. They get all rows at once, never an average over blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from spark_featimp.methods.metrics.base import Metric, Truth
from spark_featimp.methods.partials import Partial
from spark_featimp.models.original import models_own_errors


@dataclass
class _Pool:
    parts: list[tuple[Truth, np.ndarray]]

    def merge(self, other: Self) -> _Pool:
        return _Pool(self.parts + other.parts)


@dataclass(kw_only=True)
class Pooled(Metric):
    """A `make_scorer` object around an unknown function of labels and predictions."""

    function: Callable[..., float]

    def state(self, truth: Truth, answers: np.ndarray) -> Partial:
        return _Pool([(truth, answers)])

    def value(self, state: Any) -> np.ndarray:
        truths, answers = zip(*state.parts, strict=True)
        y, options = np.concatenate([truth.y for truth in truths]), dict(self.options)
        if truths[0].weights is not None:
            options["sample_weight"] = np.concatenate([truth.weights for truth in truths])
        labels = np.array(self.labels)
        y = labels[y] if self.labels else _squeezed(y)
        values = []
        for candidate in range(len(answers[0])):
            predicted = _squeezed(np.concatenate([part[candidate] for part in answers]))
            if self.response == "label":
                predicted = labels[predicted]
            elif len(labels) == 2 and options.get("pos_label", labels[1]) == labels[0]:
                predicted = -predicted if self.response == "decision" else 1 - predicted
            with models_own_errors(f"The scorer {self.name}"):
                values.append(float(self.function(y, predicted, **options)))
        return np.array(values)[:, None]


@dataclass(kw_only=True)
class OnModel(Metric):
    """A callable `scorer(model, X, y)`. It may use anything of the model and the rows, so it gets
    the user's own model and the whole shuffled table, which must fit one block."""

    function: Callable[..., float]

    def call(self, model: Any, matrix: Any, truth: Truth) -> float:
        y = np.array(self.labels)[truth.y] if self.labels else _squeezed(truth.y)
        options = {} if truth.weights is None else {"sample_weight": truth.weights}
        with models_own_errors(f"The scorer {self.name}"):
            return float(self.function(model, matrix, y, **options))

    def value(self, state: Any) -> np.ndarray:
        return np.array(state.value)[:, None]


def _squeezed(columns: np.ndarray) -> np.ndarray:
    return columns[:, 0] if columns.shape[1] == 1 else columns
