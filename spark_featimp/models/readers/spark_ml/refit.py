"""Fit copies of a Spark ML estimator that do without some of its source columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from spark_featimp.errors import ModelError, OptionError
from spark_featimp.models.readers.spark_ml.stages import (
    Stage,
    inputs_of,
    is_opaque,
    kind_of,
    param,
    routes_of,
    unquoted,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_CONSTANT = "featimp_constant"
_LISTS = ("inputCols", "features_cols")
_SINGLES = ("inputCol", "featuresCol")


def fit_without(
    estimator: Stage,
    places: Mapping[str, int | range],
    dropped: Collection[int],
    seed: int | None,
    train: DataFrame,
) -> Stage:
    """Fit a copy of the estimator on `train`, without the inputs at the positions `dropped`.

    `places` locates each source column among the inputs. A `seed` replaces every stage's own.
    """
    from pyspark.ml import Pipeline
    from pyspark.sql import functions as F

    editor = _Editor(places, dropped, seed)
    edited = _rebuilt(estimator, editor.edit)
    if editor.needs_constant:
        train = train.withColumn(_CONSTANT, F.lit(0.0))
    return Pipeline(stages=[*editor.slicers, *edited]).fit(train)


def check_editable(estimator: Stage) -> None:
    """Raise if the estimator has a stage whose parameters do not name its columns."""
    for stage in _stages_in(estimator):
        if is_opaque(stage):
            raise ModelError(
                f"Drop-column importance cannot take a column out of a {kind_of(stage)} stage. "
                "Apply that stage to the data first, and pass the rest of the pipeline."
            )


def weighted(estimator: Stage, column: str) -> Stage:
    """Return a copy whose last predicting stage is fitted with the weights in `column`."""
    from pyspark.ml import Pipeline

    stages = _stages_in(estimator)
    last = next((stage for stage in stages[::-1] if stage.hasParam("predictionCol")), stages[-1])
    if not last.hasParam("weightCol"):
        raise OptionError(
            f"weight_col weighs the refits, and {kind_of(last)} has no weightCol. Leave weight_col "
            "out."
        )
    if (own := param(last, "weightCol")) and own != column:
        raise OptionError(
            f"weight_col is {column!r}, but the weightCol of {kind_of(last)} is {own!r}. Name the "
            "same column in both, or only in weight_col."
        )
    with_weights = last.copy({last.getParam("weightCol"): column})
    return Pipeline(stages=_rebuilt(estimator, lambda one: [with_weights if one is last else one]))


def _stages_in(estimator: Stage) -> list[Stage]:
    """Return the stages inside nested pipelines and searches, in order."""
    stages: list[Stage] = []

    def note(stage: Stage) -> list[Stage]:
        stages.append(stage)
        return [stage]

    _rebuilt(estimator, note)
    return stages


def _rebuilt(stage: Stage, edit: Callable[[Stage], list[Stage]]) -> list[Stage]:
    """Return the stages that replace `stage`, with each one inside it edited."""
    from pyspark.ml import Pipeline, PipelineModel

    if isinstance(stage, Pipeline | PipelineModel):
        inner = stage.getStages() if isinstance(stage, Pipeline) else stage.stages
        return [edited for one in inner for edited in _rebuilt(one, edit)]
    if stage.hasParam("estimator"):  # a search; copies keep their ids, so its grid still applies
        inside = Pipeline(stages=_rebuilt(stage.getEstimator(), edit))
        return [stage.copy().setEstimator(inside)]
    return edit(stage)


class _Editor:
    """Edits a pipeline's stages, in order, so that they do without some inputs.

    Dropped columns are still made, but never reach the estimator.
    """

    def __init__(
        self, places: Mapping[str, int | range], dropped: Collection[int], seed: int | None
    ) -> None:
        from pyspark.ml.feature import VectorSlicer

        self._seed, self.needs_constant = seed, False
        self._gone: set[str] = set()
        self._sliced: dict[str, str] = {}
        self.slicers: list[Stage] = []
        for name, place in places.items():
            positions = [place] if isinstance(place, int) else place
            kept = [i for i, position in enumerate(positions) if position not in dropped]
            if not kept:
                self._gone.add(name)
            elif len(kept) < len(positions):  # a slicer keeps which elements are categories
                self._sliced[name] = sliced = f"featimp_sliced_{len(self.slicers)}"
                self.slicers.append(VectorSlicer(inputCol=name, outputCol=sliced, indices=kept))

    def edit(self, stage: Stage) -> list[Stage]:
        """Return the stages that replace `stage`, and note which of its outputs are lost."""
        seeds = [name for name in ("seed", "random_state") if stage.hasParam(name)]
        changes: dict[str, object] = {} if self._seed is None else dict.fromkeys(seeds, self._seed)
        routes = routes_of(stage)
        is_starved = self._gone.issuperset(inputs_of(stage))
        # A product lacks its meaning without one factor; other stages do without an input.
        lacks = any if kind_of(stage) == "Interaction" else all
        lost = {out for inputs, out in routes if lacks(name in self._gone for name in inputs)}
        first: list[Stage] = []
        if is_starved and stage.hasParam("predictionCol"):
            first, changes = self._on_a_constant(), changes | _constant_input(stage)
        elif not lost:
            changes |= self._narrowed(stage)
        self._gone |= lost
        edited = stage.copy({stage.getParam(name): value for name, value in changes.items()})
        return [*first, edited]

    def _narrowed(self, stage: Stage) -> dict[str, object]:
        """Return the stage's column parameters, without lost columns and with sliced vectors."""
        changes: dict[str, object] = {}
        for name in _LISTS:
            if columns := param(stage, name):
                kept = [column for column in columns if unquoted(column) not in self._gone]
                changes[name] = [self._sliced.get(column, column) for column in kept]
        for name in _SINGLES:
            if param(stage, name) in self._sliced:
                changes[name] = self._sliced[param(stage, name)]
        if kind_of(stage) == "VectorSizeHint" and changes:
            slicer = next(s for s in self.slicers if s.getOutputCol() == changes["inputCol"])
            changes["size"] = len(slicer.getIndices())
        return changes

    def _on_a_constant(self) -> list[Stage]:
        """Return a stage that makes a constant vector, for an estimator with no input left."""
        from pyspark.ml.feature import VectorAssembler

        self.needs_constant = True
        return [VectorAssembler(inputCols=[_CONSTANT], outputCol=f"{_CONSTANT}s")]


def _constant_input(stage: Stage) -> dict[str, object]:
    if param(stage, "features_cols"):
        return {"features_cols": [_CONSTANT]}
    return {"featuresCol": f"{_CONSTANT}s"}
