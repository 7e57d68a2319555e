"""Read a fitted Spark ML model or pipeline, restating it for its source columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from spark_featimp.errors import DataError
from spark_featimp.models.model import ColumnSpec, Response, Vectors
from spark_featimp.models.readers.spark_ml import frames
from spark_featimp.models.readers.spark_ml.estimators import Estimator, read_estimator
from spark_featimp.models.readers.spark_ml.features import read_steps
from spark_featimp.models.readers.spark_ml.inputs import Sources
from spark_featimp.models.readers.spark_ml.stages import Graph, Stage, inputs_of
from spark_featimp.models.readers.spark_ml.steps import Steps
from spark_featimp.models.structure import Impurity, Matrix, NoFastPath, Structure
from spark_featimp.models.wrapper import Wrapper, credited_to_sources
from spark_featimp.storage import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ODD_VALUES = {"missing": np.nan, "zero": 0.0, "infinite": np.inf, "unseen": np.inf}


class SparkModel(Wrapper):
    """Reads a fitted Spark ML model, pipeline or search, restated for its source columns."""

    runs_in_spark = True
    takes_frame = True
    inner: Estimator

    def __init__(self, original: Stage) -> None:
        self.graph = Graph(original)
        last = read_estimator(self.graph.last)
        if last.classes is not None and self.graph.labels is not None:
            # An indexer with handleInvalid="keep" adds a class of this name.
            labels = [*self.graph.labels, "__unknown"][: len(last.classes)]
            if len(labels) == len(last.classes):
                last = last.changed(classes=labels)
        super().__init__(original, last)
        self.sources = Sources(self.graph, last.width)
        self.names, self.n_inputs = self.sources.names, self.sources.n_inputs

    def _with_sources(self, sources: Sources) -> Self:
        return self.changed(sources=sources, names=sources.names, n_inputs=sources.n_inputs)

    def bind_schema(self, vectors: Vectors | None, staging: Location | None) -> Self:
        staged = self.around(self.inner.changed(staging=staging))
        return staged._with_sources(Sources(self.graph, self.inner.width, vectors))

    def bind_types(self, types: Mapping[str, pa.DataType]) -> Self:
        return self._with_sources(self.sources.typed(types))

    def bind_sample(self, sample: Matrix) -> Self:
        return self  # its stages' parameters have said all

    def like_this(self, refitted: Stage) -> SparkModel:
        """Describe another fit of the same pipeline, with the same inputs and class names."""
        other = SparkModel(refitted)._with_sources(self.sources)
        if self.classes and self.own_labels:
            other = other.with_classes_of_run(self.classes, self.own_labels)
        return other.changed(_steps_or_reason="it is only scored")

    @cached_property
    def _last_call(self) -> dict[str, Any]:
        return {}

    @property
    def description(self) -> str:
        return f"{self.inner.description} pipeline" if self.graph.before else self.inner.description

    @cached_property
    def _steps_or_reason(self) -> Steps | str:
        """The feature stages in NumPy, or the reason why they cannot be restated."""
        try:
            return read_steps(self.graph, self.sources.places, self.sources.spark_types)
        except NoFastPath as reason:
            return str(reason)

    @property
    def _steps(self) -> Steps:
        if isinstance(steps := self._steps_or_reason, str):
            raise NoFastPath(steps)
        return steps

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        specs = self.sources.column_specs()
        if sample is None or isinstance(self._steps_or_reason, str):
            return specs
        self._column_sources()
        refusing = {kind: self._steps.refusing(value) for kind, value in _ODD_VALUES.items()}
        types = enumerate(self.sources.feed.types)
        refusing["infinite"] |= {i for i, kind in types if pa.types.is_integer(kind)}
        return {
            i: replace(spec, refuses=frozenset(kind for kind in refusing if i in refusing[kind]))
            for i, spec in specs.items()
        }

    def _column_sources(self) -> np.ndarray:
        """Return the position of the input behind each column of the estimator's matrix."""
        try:
            sources = self._steps.sources()
        except (IndexError, ValueError):
            sources = None
        n_others = len(inputs_of(self.graph.last)) - 1  # such as an offset
        width = self.inner.width
        if sources is None or (width is not None and len(sources) not in (width, width + n_others)):
            raise DataError(
                f"The model's columns do not add up to the {width} numbers that it was fitted on. "
                "Give it data whose vector columns are as long as in training; for impurity "
                "importance, through explain(model, df, methods=['impurity'])."
            )
        return sources

    def structure(self, sample: Matrix) -> Structure:
        inner = self.inner.structure(self._steps(sample))
        sources, specs = self._column_sources(), self.sources.column_specs()
        # What comes from an indexer is a valid level already, and checking it again takes time.
        levels = {c: v for c, v in inner.inputs.levels.items() if specs[sources[c]].levels is None}
        inputs = replace(inner.inputs, levels=levels)
        return replace(inner, sources=sources[inner.sources], transform=self._steps, inputs=inputs)

    def impurity(self) -> Impurity:
        inner = self.inner.impurity()
        width = inner.by_tree.shape[1]  # an offset may follow the features
        return credited_to_sources(
            inner, lambda: self._column_sources()[:width], self.n_inputs or 0
        )

    def fingerprint(self) -> str:
        import joblib

        stages = [*self.graph.before, self.graph.last, *self.graph.after]
        settings = [
            (stage.uid, sorted((p.name, repr(v)) for p, v in stage.extractParamMap().items()))
            for stage in stages
        ]
        return str(joblib.hash([settings, self.inner.state()]))

    def respond(self, matrix: Matrix, response: Response) -> np.ndarray:
        """Transform the rows in Spark, and return one response.

        One `transform` gives all responses, so the answers for the last rows are kept.
        """
        table = self.sources.feed.table(matrix)
        last = self._last_call
        if not last or not last["rows"].equals(table):
            if not isinstance(self._steps_or_reason, str):
                self._steps(matrix)  # names the column at fault, where Spark would not
            answers = partial(self.answers, carried=[frames.POSITION])
            last.update(answers=frames.transform_on_driver(table, answers), rows=table)
        answer = frames.response_in(last["answers"], response)
        return answer if response == "label" else answer.astype(self.inner.precision)

    def answers(self, rows: DataFrame, carried: list[str]) -> DataFrame:
        """Transform rows that have the columns of `sources.feed`, keeping the `carried` ones."""
        rows = rows.select(*carried, *self.sources.feed.source_columns())
        transformed = self.graph.transform(rows, self.sources.places, self.inner.original)
        return self.inner.answers(transformed, carried)
