"""Read clusterers, anomaly detectors and survival models, which do not predict as regressors do."""

from __future__ import annotations

from typing import Any

import numpy as np

from spark_featimp.errors import ModelError
from spark_featimp.models.ancestry import base_names
from spark_featimp.models.model import Kind, Model
from spark_featimp.models.readers.black_box import BlackBoxModel
from spark_featimp.models.readers.registry import PREDICTING
from spark_featimp.models.structure import Matrix


def read_by_kind(original: Any) -> Model:
    """Read an object that no library's reader knows: as one of these kinds, or as a black box."""
    marks = base_names(original) | {str(getattr(original, "_estimator_type", ""))}
    if marks & {"OutlierMixin", "outlier_detector"} or _is_like_pyod(original):
        return AnomalyDetector(original)
    if marks & {"ClusterMixin", "BaseMixture", "clusterer"}:
        return Clusterer(original)
    if "SurvivalAnalysisMixin" in marks or hasattr(original, "predict_survival_function"):
        return SurvivalModel(original)
    if not (callable(original) or any(hasattr(original, name) for name in PREDICTING)):
        raise ModelError(
            f"The model is a {type(original).__name__}, which has no predict or predict_proba. "
            "Pass a fitted model or a function; load a saved one with load_model(path)."
        )
    return BlackBoxModel(original)


def _is_like_pyod(original: Any) -> bool:
    return hasattr(original, "decision_scores_") and hasattr(original, "decision_function")


class Clusterer(BlackBoxModel):
    """Treats a clusterer as a classifier: a mixture gives probabilities, and others labels."""

    kind: Kind = "clusterer"

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        clusters = _clusters_of(original)
        if not hasattr(original, "predict") or clusters is None:
            raise ModelError(
                f"{self.description} cannot assign new rows to its clusters. Fit a classifier on "
                "its labels_, and explain that."
            )
        if len(clusters) < 2:
            raise ModelError(
                f"{self.description} found fewer than two clusters, so they depend on no feature. "
                "Fit it with more clusters."
            )
        self.classes, self.predicts_labels, self.has_decision = clusters, True, False


def _clusters_of(original: Any) -> list[Any] | None:
    """Return the labels of a model's clusters, or None if it does not tell.

    Centres come first, since a cluster that got no training row may get a new one.
    """
    for centres in ("cluster_centers_", "means_"):
        if hasattr(original, centres):
            return list(range(len(getattr(original, centres))))
    labels = getattr(original, "subcluster_labels_", getattr(original, "labels_", None))
    return None if labels is None else np.unique(labels).tolist()


class _Scorer(BlackBoxModel):
    """Describes a model that is explained by one score, whichever other outputs it has."""

    def __init__(self, original: Any, method: str, scale: str) -> None:
        super().__init__(original)
        self._method, self._scale = method, scale
        self.classes = None
        self.has_probability = self.has_decision = self.predicts_labels = False

    @property
    def prediction_scale(self) -> str:
        return self._scale

    def predict(self, matrix: Matrix) -> Any:
        return getattr(self.original, self._method)(matrix)


class AnomalyDetector(_Scorer):
    """Explains an anomaly detector by its `decision_function`.

    That rises for normal rows in scikit-learn, and for odd ones in PyOD.
    """

    kind: Kind = "anomaly_detector"

    def __init__(self, original: Any) -> None:
        scale = "anomaly_score" if _is_like_pyod(original) else "normality_score"
        super().__init__(original, "decision_function", scale)
        if not hasattr(original, "decision_function"):
            raise ModelError(
                f"This {self.description} has no decision_function, so it cannot score new rows. "
                "Fit it with novelty=True, or pass a function that returns its anomaly score, "
                "with feature_cols=."
            )


class SurvivalModel(_Scorer):
    """Explains a survival model by its one score.

    scikit-survival predicts a risk or a time, and a Cox model of lifelines a partial hazard.
    """

    kind: Kind = "survival"

    def __init__(self, original: Any) -> None:
        if hasattr(original, "predict_partial_hazard"):
            super().__init__(original, "predict_partial_hazard", "risk_score")
        elif hasattr(original, "predict"):
            is_risk = getattr(original, "_predict_risk_score", True)
            super().__init__(original, "predict", "risk_score" if is_risk else "survival_time")
        else:
            raise ModelError(
                f"{type(original).__name__} is a survival model without a risk score. Pass the "
                "function to explain, such as model.predict_median, with feature_cols=."
            )
