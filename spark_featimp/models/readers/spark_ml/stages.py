"""Find which stages of a pipeline lead to the prediction, and from which source columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from spark_featimp.errors import ModelError

Stage = Any
"""A Spark ML Transformer or Estimator."""

_INPUTS = ("inputCol", "featuresCol", "offsetCol", "base_margin_col")
_OUTPUTS = ("outputCol", "predictionCol", "probabilityCol", "rawPredictionCol")
# These name their columns inside a string.
_OPAQUE = ("SQLTransformer", "RFormula", "RFormulaModel")


def kind_of(stage: Stage) -> str:
    """Return the name of a stage's class, by which stages are recognised without importing them."""
    return type(stage).__name__


def param(stage: Stage, name: str, default: Any = None) -> Any:
    """Return a stage's parameter, or `default` if it has none or that is not set."""
    is_there = stage.hasParam(name) and stage.isDefined(name)
    return stage.getOrDefault(name) if is_there else default


def _columns(stage: Stage, several: str, singles: tuple[str, ...]) -> list[str]:
    """Return the columns that the list parameter `several` and the parameters `singles` name.

    A stage that lists its columns ignores the defaults of the first two of `singles`.
    """
    listed = list(param(stage, several) or [])
    others = [param(stage, name) for name in singles[2 if listed else 0 :]]
    return [unquoted(name) for name in [*listed, *others] if name]


def inputs_of(stage: Stage) -> list[str]:
    """Return the columns that a stage reads, as far as its parameters tell."""
    several = "features_cols" if stage.hasParam("features_cols") else "inputCols"
    return _columns(stage, several, _INPUTS)


def outputs_of(stage: Stage) -> list[str]:
    """Return the columns that a stage writes, as far as its parameters tell."""
    if kind_of(stage) == "VectorSizeHint":  # it only adds metadata
        return inputs_of(stage)
    return _columns(stage, "outputCols", _OUTPUTS)


def unquoted(name: str) -> str:
    """Take the backticks off a column's name, if it has them."""
    return name[1:-1].replace("``", "`") if len(name) > 2 and name[0] == name[-1] == "`" else name


def quoted(name: str) -> str:
    """Put a column's name in backticks, so that Spark takes dots and spaces literally."""
    return "`" + name.replace("`", "``") + "`"


def is_opaque(stage: Stage) -> bool:
    """Tell whether a stage's parameters hide which columns it reads and writes."""
    return kind_of(stage) in _OPAQUE or not (inputs_of(stage) and outputs_of(stage))


def routes_of(stage: Stage) -> list[tuple[list[str], str]]:
    """Return (input columns, output column) for each column that a stage makes."""
    inputs, outputs = inputs_of(stage), outputs_of(stage)
    if param(stage, "outputCols") and len(inputs) == len(outputs):
        return [([one], output) for one, output in zip(inputs, outputs, strict=True)]
    return [(inputs, output) for output in outputs]


def flattened(model: Stage) -> Iterator[Stage]:
    """Yield the stages of nested pipelines in order. A search stands for its best model."""
    if hasattr(model, "bestModel"):
        yield from flattened(model.bestModel)
    elif isinstance(getattr(model, "stages", None), list):
        for stage in model.stages:
            yield from flattened(stage)
    else:
        yield model


class Graph:
    """Holds the stages of a fitted pipeline that its prediction needs.

    `last` predicts, `before` leads up to it, and `after` follows it. Others, such as a label's
    indexer, are left out.
    """

    def __init__(self, model: Stage) -> None:
        stages = list(flattened(model))
        predicting = [i for i, stage in enumerate(stages) if stage.hasParam("predictionCol")]
        if not predicting:
            raise ModelError(
                f"This Spark ML {kind_of(model)} transforms columns but predicts nothing. Pass the "
                "whole fitted pipeline, with its classifier or regressor."
            )
        before, (self.last, *after) = stages[: predicting[-1]], stages[predicting[-1] :]
        self.after = after if any(map(is_opaque, after)) else []
        """The later stages, if any is opaque: only such a one can change a prediction."""
        self.labels = _class_labels(self.last, before, after)
        self.opaque = [stage for stage in [*before, self.last] if is_opaque(stage)]
        self.sources: list[str] = []
        """The source columns, as the estimator meets them; empty if a stage hides them."""
        self.needed = set(inputs_of(self.last))
        self.before = before if self.opaque else self._needed_of(before)

    def _needed_of(self, stages: list[Stage]) -> list[Stage]:
        """Return the stages that the estimator depends on, and note their source columns."""
        kept, waiting = [], inputs_of(self.last)
        for stage in reversed(stages):
            made_from = {output: inputs for inputs, output in routes_of(stage)}
            if not made_from.keys().isdisjoint(waiting):
                kept.append(stage)
                waiting = [name for one in waiting for name in made_from.get(one, [one])]
                waiting = list(dict.fromkeys(waiting))
                self.needed.update(waiting)
        self.sources = waiting
        return kept[::-1]

    def readers(self) -> dict[str, list[Stage]]:
        """Return the stages that read each source column."""
        found: dict[str, list[Stage]] = {name: [] for name in self.sources}
        for stage in [*self.before, self.last]:
            for name in inputs_of(stage):
                if name in found and kind_of(stage) != "VectorSizeHint":
                    found[name].append(stage)
        return found

    def transform(self, rows: Any, columns: Iterable[str], last: Stage) -> Any:
        """Apply the stages to a Spark frame of these source `columns`, predicting with `last`."""
        from pyspark.sql import functions as F

        present = set(columns)
        for stage in [*self.before, last]:
            if not self.opaque:
                # A stage of several columns insists on those that the estimator never sees, too.
                for name in set(inputs_of(stage)) - present:
                    rows = rows.withColumn(name, F.lit(_harmless_value(stage, name)))
            rows = stage.transform(rows)
            present.update(inputs_of(stage), outputs_of(stage))
        for stage in self.after:
            rows = stage.transform(rows)
        return rows


def _harmless_value(stage: Stage, column: str) -> Any:
    """Return a value that `stage` accepts in a column that the prediction does not depend on."""
    return indexer_labels(stage)[column][0] if kind_of(stage) == "StringIndexerModel" else 0.0


def indexer_labels(indexer: Stage) -> dict[str, list[str]]:
    """Return a fitted StringIndexer's labels for each of its input columns."""
    return dict(zip(inputs_of(indexer), map(list, indexer.labelsArray), strict=True))


def _class_labels(last: Stage, before: list[Stage], after: list[Stage]) -> list[str] | None:
    """Return what the class indices stand for, where a stage says so."""
    for stage in after:
        is_decoder = kind_of(stage) == "IndexToString" and param(stage, "labels")
        if is_decoder and inputs_of(stage) == [param(last, "predictionCol")]:
            return list(param(stage, "labels"))
    label = param(last, "labelCol")
    for stage in before:
        if kind_of(stage) == "StringIndexerModel" and label in outputs_of(stage):
            return list(stage.labelsArray[outputs_of(stage).index(label)])
    return None
