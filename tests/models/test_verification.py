"""A fast path that would change an answer is caught before it is used."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model as lm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import spark_featimp as sfi
from spark_featimp.models.readers.lineage import Lineage
from spark_featimp.models.readers.sklearn_trees import GradientBoostingModel
from tests import local, oracles
from tests.models.families import fitted, make_data

pytestmark = pytest.mark.filterwarnings("ignore")


def shifted_leaves(tree):
    return replace(tree, value=tree.value * 1.001)


def strict_comparison(tree):
    return replace(
        tree, threshold=np.nextafter(tree.threshold.astype(np.float32), np.float32(-np.inf))
    )


@pytest.mark.parametrize("spoil", [shifted_leaves, strict_comparison])
def test_a_wrong_reader_is_caught_and_the_run_stays_right(spoil, monkeypatch, caplog):
    honest = GradientBoostingModel.structure

    def wrong(self, sample):
        structure = honest(self, sample)
        return replace(structure, trees=[spoil(tree) for tree in structure.trees])

    monkeypatch.setattr(GradientBoostingModel, "structure", wrong)
    monkeypatch.setattr(logging.getLogger("spark_featimp"), "propagate", True)
    model, X, _ = fitted("gradient boosting", "binary")
    result = local.run(model, X[:6], "shap", {"background": X[:6]})
    assert "disagreed" in result.block.predictor.why_not_fast
    assert "own predictions" in caplog.text
    made = result.method.record
    assert (made.path, made.definition, made.scale) == (
        "predict (enumeration)",
        "interventional",
        "log_odds",
    )
    expected = oracles.shapley(
        oracles.interventional_worth(model.decision_function, X[:6], X[:6]), 3
    )
    assert_allclose(result.stacked("shap"), expected.swapaxes(0, 1), atol=1e-12)


def test_a_wrong_direction_for_missing_values_is_caught_on_data_without_any(monkeypatch):
    from spark_featimp.models.readers import lightgbm as reader

    honest = reader._tree
    monkeypatch.setattr(
        reader,
        "_tree",
        lambda *args: replace(tree := honest(*args), missing_left=~tree.missing_left),
    )
    model, X, _ = fitted("lightgbm", "regression")
    assert "missing values" in local.predictor_of(model, X.dropna()).why_not_fast


def test_a_wrong_source_column_is_caught(monkeypatch):
    X, y = make_data()
    model = make_pipeline(FunctionTransformer(lambda f: f.cumsum(axis=1)), lm.Ridge()).fit(X, y)
    monkeypatch.setattr(Lineage, "_mixing", lambda self, step, origins: origins)
    assert "which source column" in local.predictor_of(model, X).why_not_fast


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gradient boosting", np.nan, "NaN"),
        ("linear", np.nan, "NaN"),
        ("forest", np.inf, "infinity"),
        ("forest", 1e300, "too large"),
    ],
)
def test_a_value_that_the_model_rejects_raises_its_own_error(name, value, message):
    model, X, _ = fitted(name, "regression")
    predictor, late = local.predictor_of(model, X), X.copy()
    late.loc[230, "age"] = value
    with pytest.raises(ValueError, match=message):
        model.predict(late)
    with pytest.raises(sfi.ModelError, match=message):
        predictor.bind(late)
