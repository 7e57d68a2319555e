"""The base of readers that prepare the input for another model, which gives the answers."""

from __future__ import annotations

from typing import Any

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
        self._follow_inner()

    def _follow_inner(self) -> None:
        inner = self.inner
        self.classes, self.is_mirrored = inner.classes, inner.is_mirrored
        self.has_probability, self.has_decision = inner.has_probability, inner.has_decision
        self.predicts_labels = inner.predicts_labels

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

    def rename_classes(self, labels: list[Any]) -> None:
        self.inner.rename_classes(labels)
        self._follow_inner()

    def mirror(self) -> None:
        self.inner.mirror()
        self._follow_inner()

    def settle_outputs(self, sample: Matrix) -> None:
        self.inner.settle_outputs(self.inner_input(sample))
        self._follow_inner()

    def use_threads(self, n_threads: int) -> None:
        self.inner.use_threads(n_threads)

    def respond(self, matrix: Matrix, response: Response) -> np.ndarray:
        return self.inner.respond(self.inner_input(matrix), response)
