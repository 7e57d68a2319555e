"""Read objects and functions that can only predict, and find out what their answers stand for."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from spark_featimp.errors import ModelError, listing
from spark_featimp.models.ancestry import base_names
from spark_featimp.models.classes import class_positions
from spark_featimp.models.model import NUMBER, ColumnSpec, Kind, Model, parts_of
from spark_featimp.models.readers.registry import is_fitted, read
from spark_featimp.models.structure import Matrix

_ONLY_NUMBERS = ("svm", "neural_network", "neighbors", "gaussian_process", "naive_bayes")
_MOST_LABELS = 20
"""Whole predictions of more distinct values than this are taken for a quantity."""


class BlackBoxModel(Model):
    """Describes a model whose structure is unknown, so that only its predictions are used.

    The estimators inside a scikit-learn ensemble may still know the columns.
    """

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        # Someone's own wrapper may change the columns on their way in; scikit-learn's do not.
        package, _, module = type(original).__module__.partition(".")
        self._is_sklearns = package == "sklearn"
        self._member = next(self._fitted_members(), None) if self._is_sklearns else None
        self.prefers_arrays = self._is_sklearns and module.startswith(_ONLY_NUMBERS)
        if self.names is None and self._member:  # an older LightGBM does not pass its names on
            self.names = self._member.names

    def _fitted_members(self) -> Iterator[Model]:
        """Yield the estimators inside that were fitted on all of this model's columns, by name."""
        for part in list(parts_of(self.original))[1:]:
            if hasattr(part, "predict") and hasattr(part, "n_features_in_") and is_fitted(part):
                with suppress(ModelError):  # a member need not be explainable by itself
                    member = read(part)
                    has_all = member.names and member.n_inputs == self.n_inputs
                    if has_all and self.names in (None, member.names):
                        yield member

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        if self.prefers_arrays:  # those estimators take nothing but numbers
            return dict.fromkeys(range(self.n_inputs or 0), NUMBER)
        specs = self._member.column_specs(sample) if self._member else {}
        # Another member of the ensemble may use what this one drops.
        return {position: spec for position, spec in specs.items() if not spec.unused}

    def decision(self, matrix: Matrix) -> Any:
        # Probabilities stand in for the constant model that a refit without any column is.
        otherwise = self.prediction if self.has_probability else self.predict
        score = getattr(self.original, "decision_function", otherwise)
        scores = np.asarray(score(matrix))
        is_pair = len(self.classes or []) == 2 and scores.shape[1:] == (2,)
        return scores[:, 1] - scores[:, 0] if is_pair else scores

    def bind_sample(self, sample: Matrix) -> Self:
        if self.kind not in ("regressor", "classifier"):
            return self
        model = self
        if self.has_probability and len(self.classes or []) <= 2:
            model = self._with_probabilities(np.asarray(self.original.predict_proba(sample.copy())))
        if self._is_sklearns or not (hasattr(self.original, "predict") or callable(self.original)):
            return model
        if model.kind == "classifier":
            return model._with_predictions(np.asarray(self.predict(sample.copy())))
        is_declared = "RegressorMixin" in base_names(self.original)
        return model if model.kind != "regressor" or is_declared else model._with_labels_in(sample)

    def _with_probabilities(self, answer: np.ndarray) -> Self:
        """Return the model with the classes or labels that this `predict_proba` answer implies."""
        width = answer.shape[1] if answer.ndim == 2 else 1
        if self.classes is not None:
            self._require_one_label(answer)
            return self
        if _are_of_several_labels(answer):
            return self.changed(classes_by_label=[[0, 1]] * width)
        return self.changed(classes=list(range(max(2, width))))

    def _with_predictions(self, answer: np.ndarray) -> Self:
        """Return the classifier, having told from this `predict` answer what that returns."""
        if self.has_probability or self.has_decision:  # `predict` may have a threshold of its own
            is_whole = answer.dtype.kind != "f" or bool((answer % 1 == 0).all())
            return self.changed(predicts_labels=answer.size == len(answer) and is_whole)
        meaning = _meaning_of(answer, self._own_classes or self.classes or [])
        if meaning == "probabilities":
            self._require_one_label(answer)
        return self.changed(predicts_labels=meaning == "labels", has_decision=meaning == "scores")

    def _require_one_label(self, probabilities: np.ndarray) -> None:
        """Raise if the two probabilities of a binary classifier are really those of two labels.

        Only the second of two classes is kept, which would lose the first of two labels.
        """
        is_pair = len(self.classes or []) == 2 and probabilities.shape[1:] == (2,)
        if is_pair and _are_of_several_labels(probabilities):
            raise ModelError(
                f"{self.description} has two classes, but its two probabilities do not add up to "
                "1. If they are of two labels, pass a function that returns them, with "
                "feature_cols= and without classes=."
            )

    def _with_labels_in(self, sample: Matrix) -> Self:
        """Return the model as a classifier if it predicts 0 and 1, or raise for other labels.

        This keeps labels that are numbers from being averaged as if they were a quantity.
        """
        answer = np.asarray(self.predict(sample.copy()))
        values = np.unique(answer).tolist() if answer.dtype.kind in "biuf" else []
        if not 0 < len(values) <= _MOST_LABELS or not all(value % 1 == 0 for value in values):
            return self
        if answer.dtype.kind == "f":
            are_labels = any(set(values) <= classes for classes in _classes_held_by(self.original))
        else:
            are_labels = not self._computes_with_integers(sample)
        if are_labels and not set(values) <= {0, 1}:
            raise ModelError(
                f"{self.description} returns {listing(values)}, which look like labels, and a mean "
                "of labels says nothing. Pass the fitted model itself, or list every label in "
                "classes=. If they are a quantity, pass a function that returns them as floats."
            )
        if are_labels and answer.dtype.kind != "f" and answer.size == len(answer):
            classes = [False, True] if answer.dtype == bool else [0, 1]
            return self.changed(classes=classes, predicts_labels=True)
        return self

    def _computes_with_integers(self, sample: Matrix) -> bool:
        """Tell whether integer answers come from arithmetic on integer columns.

        Arithmetic gives floats once the columns are floats, whereas labels do not change.
        """
        if isinstance(sample, pd.DataFrame):
            whole = [name for name in sample if sample[name].dtype.kind in "biu"]
            widened = sample.astype(dict.fromkeys(whole, float))
        else:
            widened = sample.astype(float if sample.dtype.kind in "biu" else sample.dtype)
        try:
            answer = self.predict(widened)
        except Exception:  # it takes integers only, which tells nothing
            return False
        return np.asarray(answer).dtype.kind == "f"


class BoundMethod(BlackBoxModel):
    """Describes a method such as `classifier.predict`, whose owner knows what its answers mean."""

    def __init__(self, method: Any, owner: Model) -> None:
        super().__init__(method)
        self._owner_kind, self._owner_scale = owner.kind, owner.prediction_scale
        self._description = f"{owner.description}.{method.__name__}"
        self.classes = owner.classes
        self.has_decision = method.__name__ == "decision_function"

    @property
    def description(self) -> str:
        return self._description

    @property
    def kind(self) -> Kind:
        is_renamed = self.classes is not None and self._owner_kind != "clusterer"
        return "classifier" if is_renamed else self._owner_kind

    @property
    def prediction_scale(self) -> str:
        return self._owner_scale if self.classes is None else super().prediction_scale

    def bind_sample(self, sample: Matrix) -> Self:
        if self.classes is None or self.has_decision:
            return self
        return self._with_predictions(np.asarray(self.predict(sample.copy())))


def _meaning_of(
    answer: np.ndarray, classes: list[Any]
) -> Literal["labels", "probabilities", "scores"]:
    """Tell what a classifier's bare `predict` returns, from its answers on a sample."""
    is_one_column = answer.size == len(answer)
    if is_one_column and (answer.dtype.kind != "f" or len(classes) > 2):
        return "labels"
    values = answer[np.isfinite(answer)] if answer.dtype.kind == "f" else answer.astype(float)
    are_shares = bool(((values > -1e-6) & (values < 1 + 1e-6)).all())
    if is_one_column:
        positions = class_positions(values, classes)
        # Where a label is its own probability, reading it as one is right either way.
        if (positions >= 0).all() and (positions != values).any():
            return "labels"
        if not are_shares and (values % 1 == 0).all():
            return "labels"  # of which `classes` lacks some, as the first prediction will say
    return "probabilities" if are_shares else "scores"


def _are_of_several_labels(probabilities: np.ndarray) -> bool:
    """Tell whether some row's probabilities do not add up to 1, as those of classes would."""
    if probabilities.ndim != 2 or probabilities.shape[1] == 1:
        return False
    totals = probabilities.sum(axis=1)
    # A total of 0 is a classifier's way to abstain, as for a row without neighbours.
    return bool(((np.abs(totals - 1) > 0.02) & (totals != 0)).any())


def _classes_held_by(original: Any) -> Iterator[set[Any]]:
    """Yield the classes of each classifier that a function refers to, or that an object keeps."""
    held = [original]
    if inspect.isfunction(original):
        variables = inspect.getclosurevars(original)
        held = [*variables.nonlocals.values(), *variables.globals.values()]
    for part in parts_of([one for one in held if hasattr(type(one), "predict")]):
        classes = getattr(part, "classes_", None)
        if isinstance(classes, np.ndarray) and classes.ndim == 1:
            yield set(classes.tolist())
