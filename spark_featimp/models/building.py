"""Build a `Predictor` from a model and some rows, with a fast path if one proves right."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from timeit import timeit

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.errors import ModelError, OptionError
from spark_featimp.models.columns import Column, conform, rows_with_missing
from spark_featimp.models.fast_path import FastPath, mirrored
from spark_featimp.models.model import Model
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.serialized import SerializedModel, model_input, models_own_errors
from spark_featimp.models.structure import NoFastPath
from spark_featimp.models.suspects import naming_suspects
from spark_featimp.models.verify import verify

logger = logging.getLogger(__name__)

_REAL_ROWS = 200


def build_predictor(
    model: Model,
    columns: Sequence[Column],
    sample: pd.DataFrame,
    *,
    targets: Sequence[str] = (),
    try_fast_path: bool = True,
) -> Predictor:
    """Settle the column types and outputs on `sample`, and take a fast path if one proves right."""
    model = model.bind_labels(targets)
    real = _telling_rows(sample[[column.name for column in columns]])
    names = SerializedModel(model, columns).names
    with naming_suspects(real):
        specs = model.column_specs(model_input(real, names))
    columns = [replace(column, spec=specs.get(column.position, column.spec)) for column in columns]
    real = conform(real, columns)
    # From all over the sample, since the first rows of sorted data may all be alike.
    step = max(math.ceil(len(sample) / _REAL_ROWS), 1)
    spread = conform(sample.iloc[::step].reset_index(drop=True), columns)
    with naming_suspects(spread), SerializedModel(model, columns).calling():
        model = model.bind_sample(model_input(spread, names))
    serialized = SerializedModel(model, columns)
    predictions = serialized.predict(real, "prediction")
    limits.CLASSES.check(predictions.shape[1])
    predictor = Predictor(
        description=model.description,
        kind=model.kind,
        columns=columns,
        classes=model.classes,
        own_labels=model.own_labels,
        outputs=_output_names(model, predictions.shape[1], targets),
        has_probability=model.has_probability or not model.has_decision,
        has_decision=model.has_decision,
        gives_only_labels=model.predicts_labels
        and model.kind in ("classifier", "multilabel", "clusterer")
        and not (model.has_probability or model.has_decision),
        link=model.link,
        prediction_scale=model.prediction_scale,
        scale=model.scale,
        epsilon=float(np.finfo(predictions.dtype).eps),
        serialized=serialized,
        runs_in_spark=model.runs_in_spark,
    )
    try:
        if not try_fast_path:
            raise NoFastPath("only its plain predictions are needed")
        return replace(predictor, fast=_proven_fast_path(predictor, real))
    except NoFastPath as reason:
        return without_fast_path(predictor, reason, real)


def without_fast_path(predictor: Predictor, reason: NoFastPath, rows: pd.DataFrame) -> Predictor:
    """Return a predictor that calls the model itself, timed on these conformed rows."""
    if reason.is_mismatch:
        logger.warning(
            "Using the model's own predictions, which is slower: %s. SHAP values, if any, are "
            "interventional.",
            reason,
        )
    seconds = _time_per_row(predictor.serialized, rows)
    return replace(predictor, fast=None, why_not_fast=str(reason), seconds_per_row=seconds)


def _proven_fast_path(predictor: Predictor, real: pd.DataFrame) -> FastPath:
    """Read the model's structure and verify it on the `real` rows, or raise `NoFastPath`."""
    model, serialized, columns = predictor.model, predictor.serialized, predictor.columns
    try:
        structure = model.structure(model_input(real, serialized.names))
        if structure.trees is not None and not structure.trees:
            raise NoFastPath("it has no trees")
        if model.is_mirrored:
            structure = mirrored(structure, model.sum_of_both_classes("raw"))
        path = FastPath(structure, columns, serialized)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        # Readers use libraries' private layouts, which a new version may change.
        raise NoFastPath(f"its reader failed with {error!r}", is_mismatch=True) from error
    verify(path, columns, real)
    return path


def _telling_rows(sample: pd.DataFrame) -> pd.DataFrame:
    """Return the first rows, and one with a missing value in each column that has any."""
    first = np.arange(min(_REAL_ROWS, len(sample)))
    rows = np.union1d(first, rows_with_missing(sample)[:_REAL_ROWS])
    return sample.iloc[rows].reset_index(drop=True)


def _time_per_row(serialized: SerializedModel, real: pd.DataFrame) -> float:
    """Measure the seconds that the model's own prediction takes for each further row."""
    if serialized.model.runs_in_spark:
        return 5e-6

    def seconds(frame: pd.DataFrame) -> float:
        """Return the least of several timings.

        An overestimate makes more tasks, each of which predicts the unchanged rows again.
        """
        times: list[float] = []
        while len(times) < 5 and sum(times) < 0.1:
            times.append(timeit(lambda: serialized.predict(frame, "prediction"), number=1))
        return min(times)

    with models_own_errors():  # a call has a fixed cost too, which large calls do not feel
        return max((seconds(real) - seconds(real.iloc[:1])) / len(real), 2e-7)


def _output_names(model: Model, n_outputs: int, targets: Sequence[str]) -> list[str]:
    """Name each output after its class or label column, and check that the counts agree."""
    if (classes := model.classes) is not None:
        names = [str(label) for label in (classes[1:] if len(classes) == 2 else classes)]
        if len(names) != n_outputs:
            raise ModelError(
                f"The model has {len(classes)} classes but returns {n_outputs} columns. It must "
                "return one label, or one probability per class, for each row."
            )
        return names
    if targets and len(targets) != n_outputs:
        remedy = "per output or, if they are class probabilities, set classes="
        if model.kind == "multilabel":
            remedy = "for each of the labels that it predicts at once, in their training order"
        raise OptionError(
            f"The model returns {n_outputs} values per row, and label_col names {len(targets)}. "
            f"List one label column {remedy}."
        )
    if targets:
        return list(targets)
    return ["prediction"] if n_outputs == 1 else [f"output_{i}" for i in range(n_outputs)]
