"""The one face that every model shows to the methods."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.errors import ModelError, OptionError
from spark_featimp.models.black_box import BlackBoxRows
from spark_featimp.models.columns import Column, conform
from spark_featimp.models.cores import TreeCore
from spark_featimp.models.fast_path import FastPath, FastRows, mirrored
from spark_featimp.models.links import Link
from spark_featimp.models.model import Kind, Model
from spark_featimp.models.original import Ask, SerializedModel, model_input, models_own_errors
from spark_featimp.models.rows import Rows
from spark_featimp.models.structure import NoFastPath
from spark_featimp.models.suspects import naming_suspects
from spark_featimp.models.verify import verify
from spark_featimp.trees.ensemble import Ensemble

logger = logging.getLogger(__name__)

_REAL_ROWS = 200


@dataclass(eq=False)
class Predictor:
    description: str
    kind: Kind
    columns: list[Column]
    classes: list[Any] | None
    """As results name them. Of two classes, the second is the positive one."""
    own_labels: list[Any] | None
    """What the model itself calls each of `classes`."""
    outputs: list[str]
    """Class labels or target names. A binary classifier has one output, its positive class."""
    has_probability: bool
    has_decision: bool
    gives_only_labels: bool
    """Whether the prediction is just 1 for the predicted class and 0 for the others."""
    link: Link | None
    prediction_scale: str
    scale: str
    """The name of the raw outputs' scale."""
    epsilon: float
    """The spacing of the model's own floats near 1, at which scikit-learn clips a log loss."""
    original: SerializedModel
    ask: Ask
    runs_in_spark: bool
    seconds_per_row: float
    """What the model's own `predict` took on the driver."""
    fast: FastPath | None = None
    why_not_fast: str | None = None

    @cached_property
    def features(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def path(self) -> str:
        """How questions are answered: trees, linear, predict or (in Spark ML) transform."""
        if self.fast is not None:
            return self.fast.core.name
        return "transform" if self.runs_in_spark else "predict"

    @property
    def ensemble(self) -> Ensemble | None:
        core = None if self.fast is None else self.fast.core
        return core.ensemble if isinstance(core, TreeCore) else None

    def conform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The model's columns of `frame`, typed as in training."""
        return conform(frame, self.columns)

    def bind(self, frame: pd.DataFrame) -> Rows:
        """Prepare conformed rows for questions."""
        return BlackBoxRows(frame, self.ask) if self.fast is None else FastRows(frame, self.fast)

    def use_own_predictions(self, reason: NoFastPath, rows: pd.DataFrame) -> None:
        """Give up the fast path, and time the model on these conformed rows."""
        self.fast, self.why_not_fast = None, str(reason)
        self.seconds_per_row = _time_per_row(self.original, rows)
        if reason.is_mismatch:
            logger.warning(
                "Using the model's own predictions, which is slower: %s. SHAP values, if any, are "
                "interventional.",
                reason,
            )

    def fingerprint(self) -> str:
        """A digest that tells this fitted model from any other."""
        return self.original.model.fingerprint() or hashlib.md5(self.original.pickled).hexdigest()


def build_predictor(
    model: Model,
    columns: Sequence[Column],
    sample: pd.DataFrame,
    *,
    targets: Sequence[str] = (),
    try_fast_path: bool = True,
) -> Predictor:
    """Settle the column types and outputs on `sample`, and take a fast path if one proves right."""
    model.final.bind_labels(targets)
    real = _telling_rows(sample[[column.name for column in columns]])
    names = SerializedModel(model, columns).names
    with naming_suspects(real):
        specs = model.column_specs(model_input(real, names))
    columns = [replace(column, spec=specs.get(column.position, column.spec)) for column in columns]
    real = conform(real, columns)
    original = SerializedModel(model, columns)
    spread = _spread_rows(sample, columns)
    with naming_suspects(spread), original.calling():
        model.settle_outputs(model_input(spread, names))
    predictions = original.ask(real, "prediction")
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
        original=original,
        ask=original.ask,
        runs_in_spark=model.runs_in_spark,
        seconds_per_row=0.0,
    )
    try:
        if not try_fast_path:
            raise NoFastPath("only its plain predictions are needed")
        predictor.fast = _proven_fast_path(model, original, columns, real)
    except NoFastPath as reason:
        predictor.use_own_predictions(reason, real)
    return predictor


def _proven_fast_path(
    model: Model, original: SerializedModel, columns: Sequence[Column], real: pd.DataFrame
) -> FastPath:
    try:
        structure = model.structure(model_input(real, original.names))
        if structure.trees is not None and not structure.trees:
            raise NoFastPath("it has no trees")
        if model.is_mirrored:
            structure = mirrored(structure, model.sum_of_both_classes("raw"))
        path = FastPath(structure, columns, original)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        # Readers use libraries' private layouts, which a new version may change.
        raise NoFastPath(f"its reader failed with {error!r}", is_mismatch=True) from error
    verify(path, columns, real)
    return path


def _telling_rows(sample: pd.DataFrame) -> pd.DataFrame:
    """The first rows, and one with a missing value in each column that has any."""
    is_missing = sample.isna().to_numpy()
    with_missing = is_missing.argmax(axis=0)[is_missing.any(axis=0)][:_REAL_ROWS]
    rows = np.union1d(np.arange(min(_REAL_ROWS, len(sample))), with_missing)
    return sample.iloc[rows].reset_index(drop=True)


def _spread_rows(sample: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """Rows from all over the sample, since the first rows of sorted data may all be alike."""
    step = -(-len(sample) // _REAL_ROWS)
    return conform(sample.iloc[:: max(step, 1)].reset_index(drop=True), columns)


def _time_per_row(original: SerializedModel, real: pd.DataFrame) -> float:
    if original.model.runs_in_spark:
        return 5e-6

    def seconds(frame: pd.DataFrame) -> float:
        """The least of several, since each task too many predicts the unchanged rows again."""
        times: list[float] = []
        while len(times) < 5 and sum(times) < 0.1:
            start = time.perf_counter()
            original.ask(frame, "prediction")
            times.append(time.perf_counter() - start)
        return min(times)

    with models_own_errors():  # a call has a fixed cost too, which large calls do not feel
        return max((seconds(real) - seconds(real.iloc[:1])) / len(real), 2e-7)


def _output_names(model: Model, n_outputs: int, targets: Sequence[str]) -> list[str]:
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
