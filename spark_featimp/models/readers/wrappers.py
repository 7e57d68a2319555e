"""Read objects that stand for another estimator: searches, stacks and bound methods."""

from __future__ import annotations

from typing import Any

from spark_featimp.errors import ModelError
from spark_featimp.models.classes import label_probabilities
from spark_featimp.models.model import Model
from spark_featimp.models.readers.black_box import BlackBoxModel, BoundMethod
from spark_featimp.models.readers.registry import PREDICTING, read
from spark_featimp.models.structure import Matrix


def read_search(search: Any) -> Model:
    """Read the best estimator of a fitted search, and keep the scoring that chose it."""
    if not hasattr(search, "best_estimator_"):
        raise ModelError(
            f"This {type(search).__name__} was fitted with refit=False, so it holds no model. "
            "Fit it with refit=True, or fit an estimator with its best_params_."
        )
    model, scoring = read(search.best_estimator_), search.scoring
    if search.multimetric_:  # `refit` names the one that chose, or is a function of them all
        is_named = isinstance(search.refit, str) and not callable(scoring)
        scoring = {search.refit: search.scorer_[search.refit]} if is_named else None
    return model.changed(own_scoring=scoring)


def read_frozen(frozen: Any) -> Model:
    """Read the estimator inside a FrozenEstimator."""
    return read(frozen.estimator)


def read_method(method: Any) -> Model:
    """Read `predict`, `predict_proba` or `decision_function` with what its owner knows."""
    if method.__name__ not in PREDICTING or isinstance(method.__self__, type):
        return BlackBoxModel(method)
    owner, name = read(method.__self__), method.__name__
    if isinstance(owner, BlackBoxModel) and owner.kind == "regressor":
        return BlackBoxModel(method)  # its owner knows no more than we do
    if owner.kind in ("multilabel", "anomaly_detector"):
        is_explained = name == ("predict_proba" if owner.has_probability else "decision_function")
        return owner if is_explained else BlackBoxModel(method)
    is_one_per_pair = name == "decision_function" and not owner.has_decision
    return BlackBoxModel(method) if is_one_per_pair else BoundMethod(method, owner)


class StackModel(BlackBoxModel):
    """Describes a StackingClassifier, taking several labels' probabilities from its last estimator.

    Of several labels, the stack's own `predict_proba` is the chance that each does *not* apply.
    """

    def prediction(self, matrix: Matrix) -> Any:
        if not (self.classes_by_label and self.has_probability):
            return super().prediction(matrix)
        stack = self.original
        answer = stack.final_estimator_.predict_proba(stack.transform(matrix))
        return label_probabilities(answer, self.classes_by_label)
