"""Chooses the score that a model gets when the user names none."""

from __future__ import annotations

from typing import Any, NamedTuple

from spark_featimp.errors import OptionError
from spark_featimp.methods.metrics.scorers import calls_the_model, named_scorers, own_score
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import RunOptions

_SCORING_BY_R2 = ("sklearn", "xgboost", "lightgbm", "catboost")
_WITHOUT_A_SCORE = {"anomaly_detector": "an anomaly detector", "survival": "a survival model"}


class LabelsFound(NamedTuple):
    """Tells how a classifier's label column differs from its classes."""

    has_unseen: bool = False
    lacks_a_class: bool = False


def default_scoring(
    predictor: Predictor, run: RunOptions, found: LabelsFound, *, is_one_block: bool
) -> Any:
    """Return the score that the model was chosen by, or else the usual one for its kind.

    A scorer that calls the model needs all rows at once, so it is no default for more than a block.
    """
    own = None if run.query_col else _models_own_scoring(predictor)
    if own is None or (any(map(calls_the_model, named_scorers(own).values())) and not is_one_block):
        return usual_scoring(predictor, run, found)
    return own


def usual_scoring(predictor: Predictor, run: RunOptions, found: LabelsFound) -> Any:
    """Return the score for this kind of model.

    A classifier's has no threshold: with a rare class, shuffles flip almost no predicted label.
    """
    if predictor.kind == "ranker" or run.query_col is not None:
        return "ndcg"
    if predictor.kind in _WITHOUT_A_SCORE:
        raise OptionError(
            f"{predictor.description} is {_WITHOUT_A_SCORE[predictor.kind]}, whose score does not "
            "predict a label's value. Leave label_col out, or name a scoring: roc_auc suits a "
            "label that is 1 where the model's score should be high."
        )
    if predictor.kind == "clusterer":  # its numbers for the clusters mean nothing
        return "adjusted_rand_score"
    if predictor.kind == "multilabel":
        return "roc_auc"
    if predictor.classes is None:
        return _regressors_score(predictor)
    has_probability = predictor.prediction_scale == "probability"
    if predictor.gives_only_labels or found.has_unseen:
        return "balanced_accuracy"
    if len(predictor.classes) == 2 and not found.lacks_a_class:
        return "roc_auc"
    return "neg_log_loss" if has_probability else "balanced_accuracy"


def _regressors_score(predictor: Predictor) -> Any:
    """Return R², or the deviance explained for scikit-learn's generalised linear models."""
    from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
    from sklearn.metrics import d2_tweedie_score, make_scorer

    estimator = predictor.model.final.original
    if isinstance(estimator, TweedieRegressor):
        return make_scorer(d2_tweedie_score, power=estimator.power)
    for kind, power in ((PoissonRegressor, 1), (GammaRegressor, 2)):
        if isinstance(estimator, kind):
            return make_scorer(d2_tweedie_score, power=power)
    return "r2"


def _models_own_scoring(predictor: Predictor) -> Any:
    """Return a search's `scoring`, or the `score` method of a regressor that has its own."""
    from sklearn.base import BaseEstimator

    model = predictor.model
    if model.own_scoring is not None:
        return model.own_scoring
    estimator = model.final.original
    if predictor.kind != "regressor" or not isinstance(estimator, BaseEstimator):
        return None
    score = getattr(estimator, "score", None)
    is_own = callable(score) and not score.__module__.startswith(_SCORING_BY_R2)
    return {"score": own_score} if is_own else None
