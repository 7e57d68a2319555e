"""The base of readers that prepare the input for another model, which gives the answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from spark_featimp.models.links import Link
from spark_featimp.models.model import Kind, Model, Response
from spark_featimp.models.structure import Matrix


class Wrapper(Model):
    """A model that has inputs of its own, and the kind, classes and scales of the one inside."""

    def __init__(self, original: Any, inner: Model) -> None:
        self.original, self.inner = original, inner
        self.names, self.n_inputs = inner.names, inner.n_inputs
        self.own_scoring = inner.own_scoring
        vars(self).update(_outputs_of(inner))

    def around(self, inner: Model) -> Self:
        """Return this wrapper around a changed description of the model inside."""
        return self if inner is self.inner else self.changed(inner=inner, **_outputs_of(inner))

    def inner_input(self, matrix: Matrix) -> Matrix:
        """Turn this model's input into the inner model's."""
        return self.own_input(matrix)

    @property
    def description(self) -> str:
        return self.inner.description

    @property
    def kind(self) -> Kind:
        return self.inner.kind

    @property
    def final(self) -> Model:
        return self.inner.final

    @property
    def link(self) -> Link | None:
        return self.inner.link

    @property
    def scale(self) -> str:
        return self.inner.scale

    @property
    def prediction_scale(self) -> str:
        return self.inner.prediction_scale

    @property
    def own_labels(self) -> list[Any] | None:
        return self.inner.own_labels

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


def _outputs_of(model: Model) -> dict[str, Any]:
    names = ("classes", "is_mirrored", "has_probability", "has_decision", "predicts_labels")
    return {name: vars(model)[name] for name in names}
