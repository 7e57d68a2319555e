"""Provide the base of readers that prepare the input for another model, which gives the answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Self

import numpy as np

from spark_featimp.errors import ModelError
from spark_featimp.models.model import Model, Response
from spark_featimp.models.structure import Impurity, Matrix, NoFastPath


def delegated(path: str) -> Any:
    """Return a property that reads the attribute at a dotted `path`, such as "inner.kind"."""
    return property(attrgetter(path))


class Wrapper(Model):
    """Prepares the input for another model, whose kind, classes and scales it takes on."""

    description = delegated("inner.description")
    kind = delegated("inner.kind")
    final = delegated("inner.final")
    link = delegated("inner.link")
    scale = delegated("inner.scale")
    prediction_scale = delegated("inner.prediction_scale")
    classes = delegated("inner.classes")
    own_labels = delegated("inner.own_labels")
    is_mirrored = delegated("inner.is_mirrored")
    has_probability = delegated("inner.has_probability")
    has_decision = delegated("inner.has_decision")
    predicts_labels = delegated("inner.predicts_labels")

    def __init__(self, original: Any, inner: Model) -> None:
        self.original, self.inner = original, inner
        self.names, self.n_inputs = inner.names, inner.n_inputs
        self.own_scoring = inner.own_scoring

    def around(self, inner: Model) -> Self:
        """Return this wrapper around a changed description of the model inside."""
        return self if inner is self.inner else self.changed(inner=inner)

    def inner_input(self, matrix: Matrix) -> Matrix:
        """Turn this model's input into the inner model's."""
        return self.own_input(matrix)

    def with_classes(self, labels: list[Any]) -> Self:
        return self.around(self.inner.with_classes(labels))

    def mirrored(self) -> Self:
        return self.around(self.inner.mirrored())

    def bind_labels(self, label_cols: Sequence[str]) -> Self:
        return self.around(self.inner.bind_labels(label_cols))

    def bind_sample(self, sample: Matrix) -> Self:
        return self.around(self.inner.bind_sample(self.inner_input(sample)))

    def with_threads(self, n_threads: int) -> Self:
        return self.around(self.inner.with_threads(n_threads))

    def respond(self, matrix: Matrix, response: Response) -> np.ndarray:
        return self.inner.respond(self.inner_input(matrix), response)


def credited_to_sources(
    impurity: Impurity, find_sources: Callable[[], np.ndarray], n_sources: int
) -> Impurity:
    """Sum an estimator's impurity to the source columns of its pipeline.

    `find_sources` gives the source's position for each column of the estimator. It raises
    `NoFastPath` if a step mixes columns.
    """
    try:
        return impurity.summed_to(find_sources(), n_sources)
    except NoFastPath as reason:
        raise ModelError(
            f"Impurity cannot be credited to this pipeline's source columns: {reason}. Use "
            "permutation importance."
        ) from None
