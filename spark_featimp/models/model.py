"""Describe a fitted object: its inputs, its outputs, and how to get predictions from it."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import FrozenInstanceError, dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.errors import DataError, ModelError, listing
from spark_featimp.models.classes import (
    class_positions,
    classes_by_label,
    classes_of,
    label_flags,
    label_probabilities,
    most_likely,
)
from spark_featimp.models.links import Exp, Link, Sigmoid
from spark_featimp.models.structure import Impurity, Matrix, NoFastPath, Structure
from spark_featimp.storage import Location

Response = Literal["prediction", "label", "decision", "raw"]
"""The outputs that a model can give. Each is an array of shape (rows, outputs):

- prediction: the predicted value, or each output class's probability (without probabilities, its
  decision value). A binary classifier has one output, its positive class.
- label: the position of the predicted class among the classes, as one column. Of several labels at
  once, a column of 0 or 1 for each.
- decision: a classifier's `decision_function`.
- raw: the value before the inverse link, where the reader knows one; otherwise the prediction.
"""


Kind = Literal[
    "regressor", "classifier", "multilabel", "clusterer", "anomaly_detector", "ranker", "survival"
]
"""What a model is for, which settles the quantity to explain and how it can be scored."""


Vectors = Mapping[str, list[str]]
"""The names of the elements of each Spark ML vector column in the data."""


@dataclass(frozen=True, eq=False)
class ColumnSpec:
    """Describes one input column as the model saw it in training.

    A reader returns these from `Model.column_specs`. The data is converted to match before the
    model sees it, and a column that cannot be converted is refused by name.
    """

    kind: Literal["number", "text", "date", "timestamp", "boolean", "code", "any"] = "any"
    """The type of the values. A code is a category told apart by its spelling: text or integers."""
    levels: pd.Index | None = None
    """The categories that the model knows, in its own order, if the column has any."""
    as_category: bool = False
    """Whether the model must get the column as a pandas category with those levels."""
    missing_is_none: bool = False
    """Whether a missing value must be None rather than NaN."""
    unused: bool = False
    """Whether the model drops the column, so that the data need not have it."""
    refuses: frozenset[str] = frozenset()
    """The kinds of odd value (missing, infinite, unseen) that the reader itself rejects here."""

    @staticmethod
    def of_levels(levels: Any, *, as_category: bool = False) -> ColumnSpec:
        """Describe a column by its known categories, whose type gives its kind."""
        # pandas has no index of float16.
        values = [float(value) if isinstance(value, np.float16) else value for value in levels]
        known = pd.Index([value for value in values if not pd.isna(value)])
        kind = _KIND_OF_VALUES.get(pd.api.types.infer_dtype(known), "any")
        return ColumnSpec(kind, known, as_category, any(value is None for value in values))

    @staticmethod
    def of_dtype(dtype: Any) -> ColumnSpec:
        """Describe a column by its dtype, as the `dtypes` option or a signature gives it."""
        if not isinstance(dtype, pd.CategoricalDtype):
            return ColumnSpec(_KIND_OF_DTYPE.get(dtype.kind, "any"))
        return ColumnSpec() if dtype.categories is None else ColumnSpec.of_levels(dtype.categories)


NUMBER = ColumnSpec("number")
_KIND_OF_DTYPE: dict[str, Any] = {"b": "boolean", "M": "timestamp", "O": "text", "U": "text"}
_KIND_OF_DTYPE |= dict.fromkeys("iuf", "number")
# By what pandas' `infer_dtype` calls the values.
_KIND_OF_VALUES: dict[str, Any] = {"string": "text", "boolean": "boolean"}
_KIND_OF_VALUES |= {"date": "date", "datetime64": "timestamp"}
_KIND_OF_VALUES |= dict.fromkeys(["integer", "floating", "mixed-integer-float"], "number")


@dataclass(frozen=True)
class Margin:
    """Describes a raw output to which an offset can be added."""

    replaced_by_offset: float = 0.0
    """The constant that an offset replaces: XGBoost then drops its own base margin."""
    cutoff: float = 0.0
    """A binary classifier picks its second class when the margin is above this."""


class _FrozenAfterInit(type):
    """Lets a reader's `__init__` set attributes in the plain way, and nobody after it."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        model = super().__call__(*arguments, **keywords)
        vars(model)["_is_frozen"] = True
        return model


class Model(metaclass=_FrozenAfterInit):
    """Describes a fitted object, and is the base class of every reader.

    As it is, it serves a plain function or anything with `predict` or `predict_proba`. A reader
    calls `super().__init__(original)`, corrects the attributes that this gets wrong (such as
    `names`, `n_inputs` and `classes`), and overrides what it knows better:

    - `predict`, or `prediction`, `labels` and `decision`, if the object is called in another way.
    - `link` and `raw` together, if its predictions are a known function of a margin.
    - `column_specs`, if it knows the types or categories of its inputs.
    - `structure`, to give its trees or coefficients. That enables the fast path, which is used only
      once it has agreed with the object's own predictions.
    - `impurity`, `margin`, `kind`, `with_threads` and `fingerprint`, where they apply.

    A description is frozen after `__init__`. What a run learns later, such as the names of the
    classes or the types of the data, gives a new one through `changed`.
    """

    runs_in_spark: ClassVar[bool] = False
    """Whether predictions come from the JVM, out of reach of a Python worker."""

    specs_need_rows = False
    """Whether `column_specs` needs a sample to be right, so that a pipeline must transform one."""

    prefers_arrays = False
    """Whether to pass a frame of doubles as an array, since the model would only convert it."""

    own_scoring: Any = None
    """The `scoring` by which a search chose this model, if it had one."""

    def __init__(self, original: Any) -> None:
        self.original = original
        """The user's own object."""
        names = getattr(original, "feature_names_in_", None)
        """The names of its inputs in training order, if it knows them."""
        self.names: list[str] | None = None if names is None else [str(name) for name in names]
        self.n_inputs: int | None = getattr(original, "n_features_in_", None)
        self.classes_by_label = classes_by_label(original)
        """The classes of each label, if it predicts several labels at once."""
        self.classes = None if self.classes_by_label else classes_of(original)
        """The classes as results name them. Of two, the second is the one that is explained."""
        self._own_classes: list[Any] | None = None
        """What the model itself calls them, in its own order, if that is not `classes`."""
        self.is_mirrored = False
        """Whether the positive class is the model's own first one."""
        has_classes = bool(self.classes or self.classes_by_label)
        self.predicts_labels = has_classes and hasattr(original, "predict")
        """Whether `predict` returns class labels. Otherwise the highest score picks the class."""
        self.has_probability = hasattr(original, "predict_proba")
        is_one_versus_one = getattr(original, "decision_function_shape", "") == "ovo"
        scores_pairs = is_one_versus_one and len(self.classes or ()) > 2
        self.has_decision = hasattr(original, "decision_function") and not scores_pairs
        """Whether `decision` gives a score for each output."""

    def __setattr__(self, name: str, value: Any) -> None:
        if "_is_frozen" in vars(self):
            raise FrozenInstanceError(f"cannot assign to {name!r}; use `changed` for a copy")
        super().__setattr__(name, value)

    def changed(self, **attributes: Any) -> Self:
        """Return a copy with these attributes, which works its cached properties out afresh."""
        copy = object.__new__(type(self))
        for name, value in vars(self).items():
            if not isinstance(getattr(type(self), name, None), cached_property):
                vars(copy)[name] = value
        vars(copy).update(attributes)
        return copy

    @property
    def description(self) -> str:
        """The model's name in messages and results."""
        return getattr(self.original, "__name__", type(self.original).__name__)

    @property
    def kind(self) -> Kind:
        """What the model is for, which settles the quantity to explain and the default score."""
        if self.classes_by_label:
            return "multilabel"
        return "regressor" if self.classes is None else "classifier"

    @property
    def takes_frame(self) -> bool:
        """Whether it takes a DataFrame. An estimator that was fitted on an array gets an array."""
        return self.names is not None or self.n_inputs is None

    @property
    def final(self) -> Model:
        """The estimator at the end of a pipeline, or else the model itself."""
        return self

    @property
    def link(self) -> Link | None:
        """The function from raw outputs to predictions, or None if the reader does not know it."""
        return Link()

    @property
    def margin(self) -> Margin | None:
        """How an offset enters its raw output; None when the reader does not know that it can."""
        return None

    @property
    def prediction_scale(self) -> str:
        """The name of the predictions' scale."""
        if self.classes is None and self.kind != "multilabel":
            return "probability" if isinstance(self.link, Sigmoid) else "prediction"
        return "decision" if self.has_decision and not self.has_probability else "probability"

    @property
    def scale(self) -> str:
        """The name of the raw outputs' scale."""
        if self.link == Link() or self.prediction_scale == "decision":
            return self.prediction_scale
        if self.link == Sigmoid():
            return "log_odds"
        return "log" if self.link == Exp() else "margin"

    @property
    def own_labels(self) -> list[Any] | None:
        """What the model itself calls each of `classes`."""
        own = self._own_classes or self.classes
        return own[::-1] if own and self.is_mirrored else own

    def with_classes(self, labels: list[Any]) -> Self:
        """Give the classes the names that results and the label column use."""
        return self.changed(_own_classes=self._own_classes or self.classes, classes=labels)

    def mirrored(self) -> Self:
        """Make a binary model's first class the positive one, in `classes` and in `respond`."""
        turned = self.with_classes((self.classes or [])[::-1])
        return turned.changed(is_mirrored=not self.is_mirrored)

    def with_classes_of_run(self, classes: list[Any], own_labels: list[Any]) -> Self:
        """Give a model that was refitted on `own_labels` the run's names and positive class."""
        positions = class_positions(self.own_labels or [], own_labels).tolist()
        if positions == [1, 0] and len(classes) == 2:
            return self.mirrored().with_classes(classes)
        if positions != list(range(len(classes))):
            raise DataError(
                f"The refitted model has the classes {listing(self.own_labels or [])}, and the "
                f"given one has {listing(own_labels)}. Give train_data rows of each of the given "
                "model's classes, and of no other."
            )
        return self.with_classes(classes)

    def bind_sample(self, sample: Matrix) -> Self:
        """Return the model with what only its answers on `sample` can tell, such as its classes."""
        return self

    def own_input(self, matrix: Matrix) -> Matrix:
        """Turn a table of the inputs into what the user's object takes in `predict` or `fit`."""
        return matrix

    def bind_schema(self, vectors: Vectors | None, staging: Location | None) -> Self:
        """Return the model for data with these vector columns, given shared `staging` storage."""
        return self

    def bind_types(self, types: Mapping[str, pa.DataType]) -> Self:
        """Return the model for data of these types, which are keyed by the model's input names."""
        return self

    def bind_labels(self, label_cols: Sequence[str]) -> Self:
        """Return the model for a run with these label columns. This precedes any prediction."""
        return self

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        """Return what the model knows about its inputs, by position. Any may be left out.

        It is called first with None, before any data is read, and then with a few rows.
        """
        return {}

    def structure(self, sample: Matrix) -> Structure:
        """Return the model's trees or coefficients, or raise `NoFastPath` with the reason.

        `sample` holds a few rows of the model's input, in the types that `column_specs` gave.
        """
        raise NoFastPath(f"{self.description} is neither a known tree ensemble nor a linear model")

    def impurity(self) -> Impurity:
        """Return the importance that a tree model recorded for each input during training."""
        raise ModelError(
            f"Impurity importance needs a tree model, and {self.description} is not one that can "
            "be read. Use permutation importance, which works for any model."
        )

    def fingerprint(self) -> str | None:
        """Return a digest of the fitted state, or None if only cloudpickle can serialise it."""
        from spark_featimp.models.fingerprints import fingerprint_of

        try:
            return fingerprint_of(self.original)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None

    def with_threads(self, n_threads: int) -> Self:
        """Limit the object to `n_threads`, in place, and return the model to use from then on.

        It is meant for a worker's own copy, whose `n_jobs=-1` would take the whole machine.
        """
        for part in parts_of(self.original):
            if "n_jobs" in vars(part):
                part.n_jobs = n_threads
            if "thread_count" in vars(part).get("_init_params", ()):  # CatBoost, for a refit
                part._init_params["thread_count"] = n_threads
            if type(part).__module__.startswith("xgboost") and hasattr(part, "_Booster"):
                part._Booster.set_param("nthread", n_threads)
        return self

    def respond(self, matrix: Matrix, response: Response) -> np.ndarray:
        """Return one response, of shape (rows, outputs), for the run's positive class.

        The methods below keep the model's own order of classes, so a reader overrides those.
        """
        answer = self.own_response(matrix, response)
        return self.sum_of_both_classes(response) - answer if self.is_mirrored else answer

    def sum_of_both_classes(self, response: Response) -> int:
        """Return what a response adds up to over two classes: 0 for margins, and otherwise 1."""
        scale = {"prediction": self.prediction_scale, "raw": self.scale}.get(response)
        return 1 if response == "label" or scale == "probability" else 0

    def own_response(self, matrix: Matrix, response: Response) -> np.ndarray:
        """Return one response, of shape (rows, outputs), for the model's own positive class."""
        if response == "label":
            return self.labels(matrix).reshape(matrix.shape[0], -1)
        methods = {"prediction": self.prediction, "decision": self.decision, "raw": self.raw}
        answer = _as_numbers(methods[response](matrix), matrix.shape[0], self.description)
        is_binary = self.classes is not None and len(self.classes) == 2
        return answer[:, -1:] if is_binary else answer

    def prediction(self, matrix: Matrix) -> Any:
        """Return predicted values or class probabilities, of shape (rows,) or (rows, columns).

        A classifier without probabilities gives its decision values, or else 1 for the predicted
        class and 0 for the others.
        """
        if self.has_probability:
            answer, by_label = self.original.predict_proba(matrix), self.classes_by_label
            return label_probabilities(answer, by_label) if by_label else answer
        if self.prediction_scale == "decision":
            return self.decision(matrix)
        if not self.predicts_labels or not (self.classes or self.classes_by_label):
            return self.predict(matrix)
        labels = self.labels(matrix)
        return labels if self.classes is None else np.eye(len(self.classes))[labels]

    def labels(self, matrix: Matrix) -> np.ndarray:
        """Return the position of each row's predicted class, or a 0 or 1 for each of its labels."""
        if self.predicts_labels and self.classes_by_label:
            return label_flags(self.predict(matrix), self.classes_by_label)
        if self.predicts_labels and self.classes:
            return self._positions(self.predict(matrix))
        scores = self.own_response(matrix, "prediction")
        cutoff = 0.5 if self.prediction_scale == "probability" else 0.0
        return most_likely(scores if self.classes else scores[..., None], cutoff)

    def decision(self, matrix: Matrix) -> Any:
        """Return a classifier's decision values. It is called only if `has_decision`."""
        return self.original.decision_function(matrix)

    def raw(self, matrix: Matrix) -> Any:
        """Return the outputs that `link` turns into predictions, such as log-odds."""
        return self.prediction(matrix)

    def predict(self, matrix: Matrix) -> Any:
        """Call the object's own `predict`, or the object itself if it is a function."""
        return getattr(self.original, "predict", self.original)(matrix)

    def _positions(self, labels: Any) -> np.ndarray:
        labels = np.asarray(labels).ravel()
        own = self._own_classes or self.classes or []
        positions = class_positions(labels, own)
        if (positions < 0).any():
            raise ModelError(
                f"The model predicted {listing(pd.unique(labels[positions < 0]))}, which is not "
                f"among its classes {listing(own)}. List them all in classes=, or return one "
                "probability for each class."
            )
        return positions


class NumericModel(Model):
    """Describes an estimator with a known number of inputs, by default all of them numbers."""

    n_inputs: int

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        return dict.fromkeys(range(self.n_inputs), NUMBER)


def parts_of(original: Any, depth: int = 0) -> Iterator[Any]:
    """Yield an object and the estimators nested in it, outermost first."""
    if isinstance(original, list | tuple):
        for item in original:
            yield from parts_of(item, depth)
        return
    is_estimator = any(hasattr(original, name) for name in ("fit", "predict", "predict_proba"))
    is_instance = hasattr(original, "__dict__") and not isinstance(original, type)
    if is_instance and (is_estimator or depth == 0) and depth < 8:  # parts may refer back
        yield original
        yield from parts_of(list(vars(original).values()), depth + 1)


def _as_numbers(answer: Any, n_rows: int, description: str) -> np.ndarray:
    """Return a model's answer as floats of shape (rows, columns), or raise if it is not that."""
    values = np.asarray(answer)
    if values.ndim not in (1, 2) or len(values) != n_rows:
        raise ModelError(
            f"{description} returned shape {values.shape} for {n_rows} rows. It must return one "
            "value, or one row of values, for each row."
        )
    try:
        return (values if values.dtype.kind == "f" else values.astype(float)).reshape(n_rows, -1)
    except (TypeError, ValueError):
        raise ModelError(
            f"{description} returns values such as {listing(values.ravel()[:1])}, not numbers. "
            "If it is a classifier, list its labels in classes=."
        ) from None
