"""The user's own object behind one face. Readers subclass it to say what they know."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.errors import ModelError, listing
from spark_featimp.models.links import Link, scale_name
from spark_featimp.models.structure import Impurity, Matrix, NoFastPath, Structure
from spark_featimp.storage import Location

Response = Literal["prediction", "label", "decision", "raw"]
"""What can be asked of a model. Each is an array of shape (rows, outputs):

- prediction: the predicted value, or each output class's probability (without probabilities, its
  decision value). A binary classifier has one output, its positive class.
- label: the position of the predicted class among the classes, as one column.
- decision: a classifier's `decision_function`.
- raw: the value before the inverse link, where the reader knows one; otherwise the prediction.
"""


Kind = Literal[
    "regressor", "classifier", "multilabel", "clusterer", "anomaly_detector", "ranker", "survival"
]
"""What a model is for, which settles the quantity to explain and how it can be scored."""


@dataclass(frozen=True, eq=False)
class Hint:
    """What the model knows about the column that it was trained on."""

    kind: Literal["number", "text", "date", "timestamp", "boolean", "any"] = "any"
    levels: pd.Index | None = None
    as_category: bool = False
    missing_is_none: bool = False
    unused: bool = False
    refuses: frozenset[str] = frozenset()
    """The kinds of odd value (missing, infinite, unseen) that the reader itself rejects here."""

    @staticmethod
    def of_levels(levels: Any, *, as_category: bool = False) -> Hint:
        values = list(levels)
        known = pd.Index([value for value in values if not pd.isna(value)])
        kinds: dict[str, Any] = {
            "string": "text", "boolean": "boolean", "date": "date", "datetime64": "timestamp",
            "integer": "number", "floating": "number", "mixed-integer-float": "number",
        }  # fmt: skip
        kind = kinds.get(pd.api.types.infer_dtype(known), "any")
        return Hint(kind, known, as_category, any(value is None for value in values))


NUMBER = Hint("number")


class Model:
    """Anything with `predict` or `predict_proba`, or a plain function."""

    runs_in_spark: ClassVar[bool] = False
    """Whether predictions come from the JVM, out of reach of a Python worker."""

    own_scoring: Any = None
    """The `scoring` by which a search chose this model, if it had one."""

    def __init__(self, original: Any) -> None:
        self.original = original
        names = getattr(original, "feature_names_in_", None)
        self.names: list[str] | None = None if names is None else [str(name) for name in names]
        self.n_inputs: int | None = getattr(original, "n_features_in_", None)
        self.classes: list[Any] | None = _classes_of(original)
        self._own_classes: list[Any] | None = None
        self.has_probability = hasattr(original, "predict_proba")
        self.has_decision = hasattr(original, "decision_function") and not (
            getattr(original, "decision_function_shape", "") == "ovo"
            and len(self.classes or ()) > 2
        )

    @property
    def description(self) -> str:
        return getattr(self.original, "__name__", type(self.original).__name__)

    @property
    def kind(self) -> Kind:
        return "regressor" if self.classes is None else "classifier"

    @property
    def takes_frame(self) -> bool:
        """False for an estimator that was fitted on an array."""
        return self.names is not None or self.n_inputs is None

    @property
    def prefers_arrays(self) -> bool:
        """Whether it begins by making an array of a frame, at a millisecond for every call."""
        return False

    @property
    def final(self) -> Model:
        """The estimator at the end of a pipeline."""
        return self

    @property
    def link(self) -> Link | None:
        """From raw outputs to predictions; None when the reader does not know it."""
        return Link()

    @property
    def scale(self) -> str:
        """The name of the raw outputs' scale."""
        if self.classes is not None and self.has_decision and not self.has_probability:
            return "decision"
        return scale_name(self.link, is_classifier=self.classes is not None)

    def rename_classes(self, labels: list[Any]) -> None:
        """Results and the label column use these; the model may go on predicting its own."""
        self._own_classes, self.classes = self.classes, labels

    def meet_data(self, vectors: Mapping[str, list[str]] | None, staging: Location | None) -> None:
        """Learn the elements of the data's vector columns, and where files may be shared."""

    def meet_types(self, types: Mapping[str, pa.DataType]) -> None:
        """Learn the type that each input has in the data, by the model's name for it."""

    def hints(self, sample: Matrix | None) -> dict[int, Hint]:
        """By input position. `sample` is a few rows of the data, when there is data yet."""
        return {}

    def structure(self, sample: Matrix) -> Structure:
        raise NoFastPath(f"{self.description} is neither a known tree ensemble nor a linear model")

    def impurity(self) -> Impurity:
        raise ModelError(
            f"Impurity importance needs a tree model, and {self.description} is not one that can "
            "be read. Use permutation importance, which works for any model."
        )

    def fingerprint(self) -> str | None:
        """A digest of the fitted state, or None if only cloudpickle can serialise it."""
        import joblib

        try:
            return joblib.hash(self.original)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None

    def use_threads(self, n_threads: int) -> None:
        """Called on a worker's own copy: a pickled `n_jobs=-1` would take the whole machine."""
        for part in parts_of(self.original):
            if "n_jobs" in vars(part):
                part.n_jobs = n_threads
            if type(part).__module__.startswith("xgboost") and hasattr(part, "_Booster"):
                part._Booster.set_param("nthread", n_threads)

    def respond(self, matrix: Matrix, response: Response) -> np.ndarray:
        if response == "label":
            return self.labels(matrix).reshape(-1, 1)
        ask = {"prediction": self.prediction, "decision": self.decision, "raw": self.raw}[response]
        answer = _as_numbers(ask(matrix), matrix.shape[0], self.description)
        is_binary = self.classes is not None and len(self.classes) == 2
        return answer[:, -1:] if is_binary else answer

    def prediction(self, matrix: Matrix) -> Any:
        if self.has_probability:
            return self.original.predict_proba(matrix)
        if self.classes is not None and self.has_decision:
            return self.decision(matrix)
        answer = self.predict(matrix)
        if self.classes is None or _are_probabilities(answer):
            return answer
        return np.eye(len(self.classes))[self._positions(answer)]

    def labels(self, matrix: Matrix) -> np.ndarray:
        if self.has_probability and not hasattr(self.original, "predict"):
            return most_likely(self.respond(matrix, "prediction"), 0.5)
        answer = self.predict(matrix)
        if not hasattr(self.original, "classes_") and _are_probabilities(answer):
            return most_likely(np.asarray(answer).reshape(matrix.shape[0], -1), 0.5)
        return self._positions(answer)

    def decision(self, matrix: Matrix) -> Any:
        return self.original.decision_function(matrix)

    def raw(self, matrix: Matrix) -> Any:
        return self.prediction(matrix)

    def predict(self, matrix: Matrix) -> Any:
        return getattr(self.original, "predict", self.original)(matrix)

    def _positions(self, labels: Any) -> np.ndarray:
        labels = np.asarray(labels).ravel()
        positions = class_positions(labels, self._own_classes or self.classes or [])
        if (positions < 0).any():
            raise ModelError(
                f"The model predicted {listing(pd.unique(labels[positions < 0]))}, which is not "
                f"among its classes {listing(self.classes or [])}. List them all in classes=."
            )
        return positions


def most_likely(scores: np.ndarray, cutoff: float) -> np.ndarray:
    """Class positions from one score per output, on the last axis. Ties go to the first class."""
    if scores.shape[-1] == 1:
        return (scores[..., 0] > cutoff).astype(np.intp)
    return scores.argmax(axis=-1)


def class_positions(labels: Any, classes: Sequence[Any]) -> np.ndarray:
    """Each label's position among `classes`, or -1. 1, 1.0, "1" and true all name one class."""
    codes, distinct = pd.factorize(labels)
    exact = {value: position for position, value in enumerate(classes)}
    loose = {_spelled_plainly(value): position for position, value in enumerate(classes)}
    if len(loose) < len(exact):  # such as "1" and "01": only the exact spelling tells them apart
        loose = {}
    found = [exact.get(value, loose.get(_spelled_plainly(value), -1)) for value in distinct]
    return np.array([*found, -1], np.intp)[codes]


def _spelled_plainly(label: Any) -> Any:
    text = str(label).strip().casefold()
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text


def parts_of(original: Any, depth: int = 0) -> Iterator[Any]:
    """An object and the estimators nested in it, outermost first."""
    if isinstance(original, list | tuple):
        for item in original:
            yield from parts_of(item, depth)
        return
    is_estimator = any(hasattr(original, name) for name in ("fit", "predict", "predict_proba"))
    is_instance = hasattr(original, "__dict__") and not isinstance(original, type)
    if is_instance and (is_estimator or depth == 0) and depth < 8:  # parts may refer back
        yield original
        yield from parts_of(list(vars(original).values()), depth + 1)


def _classes_of(original: Any) -> list[Any] | None:
    classes = getattr(original, "classes_", None)
    if classes is None or len(classes) == 0:
        return None
    if np.ndim(classes[0]) > 0:
        raise ModelError(
            "The model predicts several labels at once. Explain one at a time: pass a function "
            "that returns that label's probabilities, with feature_cols= and classes=."
        )
    if len(classes) == 1:
        raise ModelError(
            f"The model was fitted on the one class {listing(classes)}, so it depends on no "
            "feature. Fit it on rows of at least two classes."
        )
    return np.asarray(classes).tolist()


def _are_probabilities(answer: Any) -> bool:
    """Whether a bare `predict` gave probabilities rather than labels."""
    values = np.asarray(answer)
    if values.ndim == 2 and values.shape[1] > 1:
        return True
    return values.dtype.kind == "f" and bool((values != np.round(values)).any())


def _as_numbers(answer: Any, n_rows: int, description: str) -> np.ndarray:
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
