"""A predictor as a run opens it, and its answers, for tests of the models layer."""

from spark_featimp.execution.model import open_model
from spark_featimp.options import RunOptions
from tests import local


def opened(model, X, *, targets=(), **common):
    """`common` are a run's shared options. The inputs are all columns of `X`."""
    model = open_model(model, RunOptions(**common))
    return local.predictor_of(model, X, feature_cols=list(X), targets=targets)


def answer(predictor, X, response="prediction"):
    return predictor.bind(predictor.conform(X)).predict([response])[response]


def shap_totals(predictor, X, background=None):
    """Base plus SHAP values, with a column per output."""
    options = {"background": X[:5] if background is None else background}
    result = local.run(None, X, "shap", options, predictor=predictor)
    return result.stacked("base_value") + result.stacked("shap").sum(axis=1)
