"""Read scikit-learn pipelines, restating the last step's structure for the source columns."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from spark_featimp.models.model import ColumnSpec, Model
from spark_featimp.models.readers.lineage import Lineage, Origin, Origins
from spark_featimp.models.readers.registry import read
from spark_featimp.models.serialized import models_own_errors
from spark_featimp.models.structure import MIXED, Impurity, Matrix, NoFastPath, Structure
from spark_featimp.models.wrapper import Wrapper, credited_to_sources

_SCALERS_AND_IMPUTERS = ("sklearn.preprocessing._data", "sklearn.impute._base")


def _transformed(transformers: list[Any], matrix: Matrix) -> Matrix:
    for transformer in transformers:
        matrix = transformer.transform(matrix)
    return matrix


class PipelineModel(Wrapper):
    """Reads a scikit-learn pipeline as its last step, restated for the source columns."""

    def __init__(self, original: Any) -> None:
        *steps, last = (step for _, step in original.steps)
        inner = read(last)
        super().__init__(original, inner)
        self._transformers: list[Any] = [step for step in steps if hasattr(step, "transform")]
        if isinstance(inner, PipelineModel):
            self._transformers += inner._transformers
            self.inner = inner.inner
        if self._transformers:
            first = Model(self._transformers[0])
            self.names, self.n_inputs = first.names, first.n_inputs
            self.prefers_arrays = type(first.original).__module__ in _SCALERS_AND_IMPUTERS

    @property
    def description(self) -> str:
        return f"{self.inner.description} pipeline"

    def with_threads(self, n_threads: int) -> Self:
        Model.with_threads(self, n_threads)  # for the steps
        return super().with_threads(n_threads)

    def inner_input(self, matrix: Matrix) -> Matrix:
        return _transformed(self._transformers, matrix)

    @cached_property
    def _traced(self) -> tuple[Lineage, Origins]:
        """What the steps say about the source columns, and the origins of the estimator's."""
        lineage = Lineage()
        origins: Origins = [Origin(i, True) for i in range(self.n_inputs or 0)] or None
        for step in self._transformers:
            origins = lineage.follow(step, origins)
        return lineage, origins

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        if not self._transformers:
            return self.inner.column_specs(sample)
        lineage, origins = self._traced
        # Which columns reach the estimator as categories may show only in the steps' output.
        passed = None
        if sample is not None and self.inner.specs_need_rows:
            with models_own_errors():
                passed = self.inner_input(sample)
        last_specs = self.inner.column_specs(passed)
        lineage = deepcopy(lineage)  # an earlier call without rows must not settle the specs
        for column, origin in enumerate(origins or []):
            lineage.note(origin, last_specs.get(column, ColumnSpec()))
        return lineage.specs | dict.fromkeys(self._dropped(), ColumnSpec(unused=True))

    def _dropped(self) -> set[int]:
        """Return the columns that a leading ColumnTransformer hands to none of its steps."""
        first = self._transformers[0]
        if type(first).__name__ != "ColumnTransformer" or self.names is None:
            return set()
        used = (
            first._transformer_to_input_indices[name]
            for name, step, _ in first.transformers_
            if step != "drop"
        )
        return set(range(len(self.names))).difference(*used)

    def _sources(self) -> np.ndarray:
        """Return the source's position for each of the estimator's columns, if each has one."""
        lineage, origins = self._traced
        if origins is None or any(origin.source == MIXED for origin in origins):
            steps = ", ".join(dict.fromkeys(lineage.mixing_steps)) or "a custom step"
            raise NoFastPath(f"its columns may depend on several source columns after {steps}")
        return np.array([origin.source for origin in origins])

    def structure(self, sample: Matrix) -> Structure:
        sources = self._sources()
        inner = self.inner.structure(self.inner_input(sample))
        # Not a bound method, so that a worker on the fast path need not load the estimator.
        transform = partial(_transformed, self._transformers)
        return replace(inner, sources=sources[inner.sources], transform=transform)

    def impurity(self) -> Impurity:
        return credited_to_sources(self.inner.impurity(), self._sources, self.n_inputs or 0)
