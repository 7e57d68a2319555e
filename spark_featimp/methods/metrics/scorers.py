"""From the `scoring` option to metrics. A name and a `make_scorer` object take the same route."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from spark_featimp.errors import OptionError, near_matches
from spark_featimp.methods.metrics import classification as cl
from spark_featimp.methods.metrics import regression as rg
from spark_featimp.methods.metrics.base import Metric
from spark_featimp.methods.metrics.custom import OnModel, Pooled
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor

_SHORT_NAMES = {
    "rmse": "neg_root_mean_squared_error", "mse": "neg_mean_squared_error",
    "mae": "neg_mean_absolute_error", "log_loss": "neg_log_loss", "auc": "roc_auc",
}  # fmt: skip

# scikit-learn's function -> our metric, and the keyword arguments that it honours.
_Known = dict[str, tuple[Callable[..., Metric], set[str]]]
_REGRESSION: _Known = {
    "mean_squared_error": (partial(rg.MeanError, error=rg.squared), {"squared"}),
    "root_mean_squared_error": (partial(rg.MeanError, error=rg.squared, root=True), set()),
    "mean_absolute_error": (partial(rg.MeanError, error=rg.absolute), set()),
    "mean_absolute_percentage_error": (partial(rg.MeanError, error=rg.percentage), set()),
    "mean_squared_log_error": (partial(rg.MeanError, error=rg.squared_log), {"squared"}),
    "root_mean_squared_log_error": (partial(rg.MeanError, error=rg.squared_log, root=True), set()),
    "mean_poisson_deviance": (partial(rg.MeanError, error=rg.poisson), set()),
    "mean_gamma_deviance": (partial(rg.MeanError, error=rg.gamma), set()),
    "mean_pinball_loss": (partial(rg.MeanError, error=rg.pinball), {"alpha"}),
    "r2_score": (rg.R2, set()),
    "explained_variance_score": (rg.ExplainedVariance, set()),
    "max_error": (rg.MaxError, set()),
    "median_absolute_error": (rg.MedianError, set()),
    "d2_absolute_error_score": (rg.D2AbsoluteError, set()),
}
_ON_SCORES: _Known = {
    "log_loss": (cl.LogLoss, {"labels"}),
    "d2_log_loss_score": (partial(cl.LogLoss, relative=True), {"labels"}),
    "brier_score_loss": (cl.Brier, {"labels", "pos_label"}),
    "d2_brier_score": (partial(cl.Brier, relative=True), {"labels", "pos_label"}),
    "top_k_accuracy_score": (cl.TopK, {"k", "labels"}),
    "roc_auc_score": (cl.RocAuc, {"multi_class", "average", "labels"}),
    "average_precision_score": (cl.AveragePrecision, {"average", "pos_label"}),
}
_ON_CONFUSION = {
    "accuracy_score", "balanced_accuracy_score", "precision_score", "recall_score", "f1_score",
    "fbeta_score", "jaccard_score", "matthews_corrcoef", "cohen_kappa_score", "zero_one_loss",
    "hamming_loss", "positive_likelihood_ratio", "negative_likelihood_ratio",
}  # fmt: skip


def named_scorers(scoring: Any, *, is_classifier: bool) -> dict[str, Any]:
    """`scoring` as scikit-learn scorer objects or callables, under the names that results use."""
    if scoring is None:
        scoring = "accuracy" if is_classifier else "r2"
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
    from sklearn.metrics import get_scorer, get_scorer_names

    if isinstance(scorer, str):
        name = _SHORT_NAMES.get(scorer.lower(), scorer)
        if name not in get_scorer_names():
            close = near_matches(scorer, [*get_scorer_names(), *_SHORT_NAMES])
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


def build_metric(name: str, scorer: Any, predictor: Predictor, labels: list[Any]) -> Metric:
    """`labels` are the model's classes, then any other labels in the data."""
    if not hasattr(scorer, "_score_func"):
        return OnModel(name=name, function=scorer, labels=labels)
    function, options = scorer._score_func, dict(scorer._kwargs)
    is_sklearns = getattr(function, "__module__", "").startswith("sklearn.metrics")
    known = function.__name__ if is_sklearns else ""
    response = _response(name, scorer, known, predictor)
    _settle_averaging(name, function if is_sklearns else None, options, labels)
    shared = {
        "name": name,
        "sign": scorer._sign,
        "response": response,
        "options": options,
        "labels": labels,
    }

    if known == "accuracy_score" and not options:
        return cl.Accuracy(**shared)
    if known.endswith("_likelihood_ratio"):
        return cl.FromConfusion(function=partial(_likelihood_ratio, known), **shared)
    if known in _ON_CONFUSION:
        return cl.FromConfusion(function=function, **shared)
    table = _REGRESSION if predictor.classes is None else _ON_SCORES if response != "label" else {}
    make, honoured = table.get(known, (None, set()))
    is_usual = options.get("average", "macro") in ("macro", "weighted") and options.get("k", 2) > 1
    if make is None or not honoured.issuperset(options) or not is_usual:
        return Pooled(function=function, **shared)
    metric = make(**shared)
    if isinstance(metric, cl.LogLoss):
        metric.epsilon = predictor.epsilon
    return metric


def _likelihood_ratio(name: str, *labels: Any, **options: Any) -> float:
    """scikit-learn's scorer functions for these take no weights, which confusion counts need."""
    from sklearn.metrics import class_likelihood_ratios

    if "replace_undefined_by" in inspect.signature(class_likelihood_ratios).parameters:
        options["replace_undefined_by"] = 1.0
    return float(class_likelihood_ratios(*labels, **options)[name.startswith("negative")])


def _response(name: str, scorer: Any, known: str, predictor: Predictor) -> Response:
    """Which of the model's answers the scorer takes."""
    by_class = {
        "_ProbaScorer": "predict_proba",
        "_ThresholdScorer": ("decision_function", "predict_proba"),
    }
    wanted = getattr(scorer, "_response_method", by_class.get(type(scorer).__name__, "predict"))
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    if predictor.classes is None:
        if known in _ON_CONFUSION or "predict" not in wanted:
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


def _settle_averaging(name: str, function: Any, options: dict[str, Any], labels: list[Any]) -> None:
    """Refuse a binary metric on more classes, and point `pos_label` at the positive class."""
    if function is None or not labels:
        return
    defaults = {key: one.default for key, one in inspect.signature(function).parameters.items()}
    settings = defaults | options
    if settings.get("average") == "samples":
        raise OptionError(f"{name} is for multilabel models. Use its macro or weighted variant.")
    is_binary = (
        settings.get("average") == "binary"
        or settings.get("multi_class") == "raise"
        or function.__name__.endswith("likelihood_ratio")
    )
    if is_binary and len(labels) > 2:
        raise OptionError(
            f"{name} is for two classes, and model and data have {len(labels)}. Use a multiclass "
            "metric, such as f1_macro or roc_auc_ovr."
        )
    if len(labels) == 2 and "pos_label" in defaults and options.get("pos_label") is None:
        options["pos_label"] = 1 if defaults["pos_label"] == 1 and 1 in labels else labels[1]
