"""Runs scorers that cannot be looked into. They get all rows at once, never a mean over blocks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.methods.metrics.base import Measured, Metric, Truth
from spark_featimp.methods.partials import Reduced
from spark_featimp.models.serialized import SerializedModel, model_input, models_own_errors


@dataclass(kw_only=True)
class Pooled(Metric):
    """Calls the unknown function of a `make_scorer` object on all blocks' labels and answers."""

    function: Callable[..., float]
    scored_label: Any = None
    """Of two classes, the one whose score the function takes. None gives it the positive class's,
    and tells it the classes as 0 and 1."""

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        return Measured(Reduced([(truth, answers)], operator.concat))

    def value(self, state: Any) -> np.ndarray:
        truths, answers = zip(*state.value, strict=True)
        y, options = np.concatenate([truth.y for truth in truths]), dict(self.options)
        if truths[0].weights is not None:
            options["sample_weight"] = np.concatenate([truth.weights for truth in truths])
        values = []
        for candidate in range(len(answers[0])):
            predicted = _squeezed(np.concatenate([part[candidate] for part in answers]))
            with models_own_errors(f"The scorer {self.name}"):
                values.append(float(self.function(*self._arguments(y, predicted), **options)))
        return np.array(values)[:, None]

    def _arguments(self, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return labels and predictions as scikit-learn would hand them to the function."""
        labels = np.array(self.labels)
        if not self.labels:
            return _squeezed(y), predicted
        if self.response == "label":
            return labels[y], labels[predicted]
        if predicted.ndim == 2:  # its columns are in sorted order, which ours need not be
            return labels[y], predicted[:, np.argsort(labels)]
        if self.scored_label is None:
            return y, predicted
        if self.scored_label == self.labels[0]:
            predicted = -predicted if self.response == "decision" else 1 - predicted
        return labels[y], predicted


@dataclass
class ModelInputs:
    """Stands in for the answers when the scorer asks the model itself."""

    serialized: SerializedModel
    frames: list[pd.DataFrame]
    """The model's input for each candidate."""


@dataclass(kw_only=True)
class OnModel(Metric):
    """Calls a user's `scorer(model, X, y)`.

    It may use anything of the model and the rows, so it gets the user's own model and the whole
    shuffled table, which must fit one block.
    """

    function: Callable[..., Any]
    key: Any = None
    """Which of the scores to take, if the function returns a mapping."""

    def call(self, serialized: SerializedModel, frame: pd.DataFrame, truth: Truth) -> Any:
        """Return the scorer's result on one frame: a number, or a mapping of scores."""
        y = np.array(self.labels)[truth.y] if self.labels else _squeezed(truth.y)
        options = {} if truth.weights is None else {"sample_weight": truth.weights}
        matrix = serialized.model.own_input(model_input(frame, serialized.names))
        with serialized.calling(f"The scorer {self.name}"):
            scores = self.function(serialized.model.original, matrix, y, **options)
            return scores if isinstance(scores, Mapping) else float(scores)

    def measure(self, truth: Truth, answers: ModelInputs) -> Measured:
        scores = [self.call(answers.serialized, frame, truth) for frame in answers.frames]
        return Measured(Reduced([one if self.key is None else one[self.key] for one in scores]))

    def stacked(self, answers: ModelInputs, candidates: np.ndarray, rows: np.ndarray) -> Any:
        frames = pd.concat(answers.frames, ignore_index=True)
        chosen = frames.iloc[candidates * len(answers.frames[0]) + rows]
        return ModelInputs(answers.serialized, [chosen.reset_index(drop=True)])

    def value(self, state: Any) -> np.ndarray:
        return np.array(state.value, float)[:, None]


def _squeezed(columns: np.ndarray) -> np.ndarray:
    return columns[:, 0] if columns.shape[1] == 1 else columns
