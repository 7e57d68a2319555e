"""Turns the `scoring` option into metrics.

A name and a `make_scorer` object take the same route.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spark_featimp.errors import OptionError, near_matches
from spark_featimp.methods.metrics import classification as cl
from spark_featimp.methods.metrics import regression as rg
from spark_featimp.methods.metrics.base import Metric
from spark_featimp.methods.metrics.curves import AveragePrecision, RocAuc
from spark_featimp.methods.metrics.custom import OnModel, Pooled
from spark_featimp.methods.metrics.ndcg import Ndcg
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import RunOptions

_SHORT_NAMES = {
    "rmse": "neg_root_mean_squared_error",
    "mse": "neg_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "log_loss": "neg_log_loss",
    "auc": "roc_auc",
}
_NDCG = re.compile(r"ndcg(?:@([1-9][0-9]*))?", re.IGNORECASE)
_RESPONSE_METHODS = {"predict", "predict_proba", "decision_function"}

# scikit-learn's function -> our metric, and the keyword arguments that it honours.
_Known = dict[str, tuple[Callable[..., Metric], set[str]]]
_REGRESSION: _Known = {
    "mean_squared_error": (partial(rg.MeanError, of_row=rg.squared), {"squared"}),
    "root_mean_squared_error": (partial(rg.MeanError, of_row=rg.squared, root=True), set()),
    "mean_absolute_error": (partial(rg.MeanError, of_row=rg.absolute), set()),
    "mean_absolute_percentage_error": (partial(rg.MeanError, of_row=rg.percentage), set()),
    "mean_squared_log_error": (partial(rg.MeanError, of_row=rg.squared_log), {"squared"}),
    "root_mean_squared_log_error": (partial(rg.MeanError, of_row=rg.squared_log, root=True), set()),
    "mean_poisson_deviance": (partial(rg.MeanError, of_row=rg.poisson), set()),
    "mean_gamma_deviance": (partial(rg.MeanError, of_row=rg.gamma), set()),
    "mean_pinball_loss": (partial(rg.MeanError, of_row=rg.pinball), {"alpha"}),
    "r2_score": (rg.R2, set()),
    "explained_variance_score": (rg.ExplainedVariance, set()),
    "d2_tweedie_score": (rg.D2Tweedie, {"power"}),
    "max_error": (rg.MaxError, set()),
    "median_absolute_error": (rg.MedianError, set()),
    "d2_absolute_error_score": (rg.D2AbsoluteError, set()),
}
_ON_CURVES: _Known = {
    "roc_auc_score": (RocAuc, {"multi_class", "average", "labels"}),
    "average_precision_score": (AveragePrecision, {"average", "pos_label"}),
}
_ON_SCORES: _Known = {
    "log_loss": (cl.LogLoss, {"labels"}),
    "d2_log_loss_score": (partial(cl.LogLoss, is_relative=True), {"labels"}),
    "brier_score_loss": (cl.Brier, {"labels", "pos_label"}),
    "d2_brier_score": (partial(cl.Brier, is_relative=True), {"labels", "pos_label"}),
    "top_k_accuracy_score": (cl.TopK, {"k", "labels"}),
    **_ON_CURVES,
}
_ON_CONFUSION = {
    "accuracy_score",
    "balanced_accuracy_score",
    "precision_score",
    "recall_score",
    "f1_score",
    "fbeta_score",
    "jaccard_score",
    "matthews_corrcoef",
    "cohen_kappa_score",
    "zero_one_loss",
    "hamming_loss",
    "positive_likelihood_ratio",
    "negative_likelihood_ratio",
}


def own_score(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Score a model by its own `score` method."""
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    return float(model.score(X, y, **weights))


def named_scorers(scoring: Any) -> dict[str, Any]:
    """Return `scoring` as scorer objects or callables, under the names that results use."""
    scoring = getattr(scoring, "_scorers", scoring)  # what check_scoring makes of several
    if not isinstance(scoring, Mapping):
        listed = scoring if isinstance(scoring, list | tuple) else [scoring]
        scoring = {}
        for scorer in listed:
            function = getattr(scorer, "_score_func", scorer)
            name = scorer if isinstance(scorer, str) else getattr(function, "__name__", "scorer")
            is_taken = name in scoring and not isinstance(scorer, str)
            scoring[f"{name}_{len(scoring) + 1}" if is_taken else name] = scorer
    if not scoring:
        raise OptionError("scoring is empty. Name a scorer, or leave it out.")
    return {str(name): _scorer(scorer) for name, scorer in scoring.items()}


def _scorer(scorer: Any) -> Any:
    """Return the scorer that a name stands for, or check that a callable is one."""
    from sklearn.metrics import get_scorer, get_scorer_names

    if scorer is None or isinstance(scorer, Ndcg):
        return scorer or own_score
    if isinstance(scorer, str) and (ndcg := _NDCG.fullmatch(scorer)):
        return Ndcg(k=int(ndcg[1]) if ndcg[1] else None)
    if isinstance(scorer, str):
        name = _SHORT_NAMES.get(scorer.lower(), scorer)
        if name not in get_scorer_names():
            close = near_matches(scorer, [*get_scorer_names(), *_SHORT_NAMES, "ndcg"])
            raise OptionError(
                f"Unknown metric {scorer!r}{close}. "
                "Use one of sklearn.metrics.get_scorer_names(), such as r2, accuracy or roc_auc."
            )
        return get_scorer(name)
    try:
        inspect.signature(scorer).bind("model", "X", "y")
    except (TypeError, ValueError):
        raise OptionError(
            f"scoring got {getattr(scorer, '__name__', scorer)!r}, which is not a "
            "scorer(model, X, y). Wrap a metric in sklearn.metrics.make_scorer, which says whether "
            "greater is better."
        ) from None
    return scorer


def calls_the_model(scorer: Any) -> bool:
    """Return whether a scorer needs the model itself, rather than answers that we can give it."""
    if isinstance(scorer, Ndcg):
        return False
    return not hasattr(scorer, "_score_func") or _RESPONSE_METHODS.isdisjoint(_methods_of(scorer))


def build_metric(
    name: str, scorer: Any, predictor: Predictor, labels: list[Any], run: RunOptions
) -> Metric:
    """Return the metric for a scorer. `labels` are the model's classes, then any others."""
    if isinstance(scorer, Ndcg):
        _check_ndcg(name, predictor, run)
        return replace(scorer, name=name, labels=labels)
    if calls_the_model(scorer):
        own = predictor.own_labels or []  # it compares them with the model's own predictions
        return OnModel(name=name, function=scorer, labels=[*own, *labels[len(own) :]])
    function, options = scorer._score_func, dict(scorer._kwargs)
    is_sklearns = getattr(function, "__module__", "").startswith("sklearn.metrics")
    known = function.__name__ if is_sklearns else ""
    response = _response(name, scorer, known, predictor)
    if labels and is_sklearns:
        _check_averaging(name, function, options, labels)
    if len(labels) == 2 and "pos_label" in (defaults := _defaults(function)):
        is_chosen = run.positive_class is not None
        options["pos_label"] = _pos_label(options, defaults["pos_label"], labels, is_chosen)
    shared = {
        "name": name,
        "sign": scorer._sign,
        "response": response,
        "options": options,
        "labels": labels,
    }

    if labels and known == "accuracy_score" and not options:
        return cl.Accuracy(**shared)
    if labels and known.endswith("_likelihood_ratio"):
        in_order = labels if run.positive_class is not None else None
        return cl.FromConfusion(function=partial(_likelihood_ratio, known, in_order), **shared)
    if labels and known in _ON_CONFUSION:
        return cl.FromConfusion(function=function, **shared)
    table = _REGRESSION | _ON_CURVES
    if labels:
        table = {} if response == "label" else _ON_SCORES
    make, honoured = table.get(known, (None, set()))
    is_usual = options.get("average", "macro") in ("macro", "weighted") and options.get("k", 2) > 1
    if make is not None and honoured.issuperset(options) and is_usual:
        metric = make(**shared)
        if isinstance(metric, cl.LogLoss):
            metric.epsilon = predictor.epsilon
        return metric

    pooled = Pooled(function=function, **shared)
    # Without pos_label a function expects the greater label's score. ROC AUC can be told 0 and 1.
    if len(labels) == 2 and known != "roc_auc_score":
        pooled.scored_label = options.get("pos_label", np.sort(labels)[1])
    return pooled


def _check_ndcg(name: str, predictor: Predictor, run: RunOptions) -> None:
    if run.query_col is None:
        raise OptionError(
            f"{predictor.description} is scored by {name}, which compares rows within each query. "
            "Name the column that tells the queries apart in query_col (--query-col on the "
            "command line)."
        )
    if len(predictor.outputs) > 1:
        raise OptionError(
            f"{name} needs one score per row, and the model gives {len(predictor.outputs)}. Choose "
            "another scoring, and leave query_col out."
        )


def _likelihood_ratio(name: str, labels: list[Any] | None, *rows: Any, **options: Any) -> float:
    """Return the positive or the negative likelihood ratio, whichever `name` is.

    scikit-learn's scorer functions for these take no weights, which confusion counts need.
    """
    from sklearn.metrics import class_likelihood_ratios

    if "replace_undefined_by" in inspect.signature(class_likelihood_ratios).parameters:
        options["replace_undefined_by"] = 1.0
    ratios = class_likelihood_ratios(*rows, labels=labels, **options)
    return float(ratios[name.startswith("negative")])


def _methods_of(scorer: Any) -> list[str]:
    """Return the methods of a model that a `make_scorer` object can use, the preferred first."""
    by_class = {
        "_ProbaScorer": "predict_proba",
        "_ThresholdScorer": ("decision_function", "predict_proba"),
    }
    wanted = getattr(scorer, "_response_method", by_class.get(type(scorer).__name__, "predict"))
    return [wanted] if isinstance(wanted, str) else list(wanted)


def _response(name: str, scorer: Any, known: str, predictor: Predictor) -> Response:
    """Return which of the model's answers the scorer takes."""
    wanted = _methods_of(scorer)
    if predictor.kind == "multilabel":
        return "label" if wanted[0] == "predict" else "prediction"
    if predictor.classes is None:
        is_for_classifiers = known in _ON_CONFUSION or "predict" not in wanted
        can_order_rows = known in _ON_CURVES and predictor.kind != "regressor"
        if is_for_classifiers and not can_order_rows:
            raise OptionError(
                f"{name} scores classifiers, and the model returns numbers. Use a regression "
                "metric such as r2 or, if it is a classifier, list its labels in classes=."
            )
        return "prediction"
    offered: dict[str, Response] = {"predict": "label"}
    if predictor.has_probability:
        offered["predict_proba"] = "prediction"
    if predictor.has_decision:
        offered["decision_function"] = "decision"
    for method in wanted:
        if method == "predict" and known in _REGRESSION and isinstance(predictor.classes[0], str):
            raise OptionError(
                f"{name} scores numbers, and the model is a classifier. Use a metric such as "
                "accuracy, roc_auc or neg_log_loss."
            )
        if method in offered:
            return offered[method]
    raise OptionError(
        f"{name} needs {' or '.join(wanted)}, which {predictor.description} lacks. Use another "
        "metric, such as accuracy."
    )


def _defaults(function: Any) -> dict[str, Any]:
    return {key: one.default for key, one in inspect.signature(function).parameters.items()}


def _check_averaging(name: str, function: Any, options: dict[str, Any], labels: list[Any]) -> None:
    """Refuse a binary metric on more classes, and one that needs several labels per row."""
    settings = _defaults(function) | options
    if settings.get("average") == "samples":
        raise OptionError(f"{name} is for multilabel models. Use its macro or weighted variant.")
    is_binary = settings.get("average") == "binary" or settings.get("multi_class") == "raise"
    if len(labels) > 2 and (is_binary or function.__name__.endswith("likelihood_ratio")):
        raise OptionError(
            f"{name} is for two classes, and model and data have {len(labels)}. Use a multiclass "
            "metric, such as f1_macro or roc_auc_ovr."
        )


def _pos_label(options: dict[str, Any], default: Any, labels: list[Any], is_chosen: bool) -> Any:
    """Return the scorer's own choice, or else `positive_class`, or else its function's default."""
    if options.get("pos_label") is not None:
        return options["pos_label"]
    return default if default in labels and not is_chosen else labels[1]
