"""A method is one file and one line of the registry, and a model family needs neither."""

import json
from dataclasses import FrozenInstanceError

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi
from spark_featimp import cli, readers
from spark_featimp.methods.registry import METHODS
from spark_featimp.models.readers.registry import REGISTERED, read
from tests import local, oracles
from tests.methods.example_method import Occlusion

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=[*"abc"])
SLOPES = np.array([3.0, -2.0, 0.5])
LINE = LinearRegression().fit(X, X @ SLOPES)


@pytest.fixture
def registered():
    METHODS.append(Occlusion)  # the one line
    yield
    METHODS.remove(Occlusion)


def test_a_new_method_runs_through_explain_and_is_stored_and_reported(spark, registered, tmp_path):
    rows = X.assign(y=X @ SLOPES, w=1.0 + (X["a"] > 0), side=X["b"] > 0)
    methods = ["permutation", "occlusion"]
    sfi.explain(LINE, rows, "y", methods=methods, weight_col="w", by="side", output=tmp_path)

    stored = sfi.load_results(tmp_path)
    sizes = np.average(np.abs(X * SLOPES), axis=0, weights=rows["w"])
    assert_allclose(stored.ranking["occlusion_share"], sizes / sizes.sum())
    shifts = stored.tables["occlusion_shifts"].query("segment == 'True'")["mean_shift"]
    upper = rows[rows["side"]]
    assert_allclose(shifts, -np.average(upper[[*"abc"]] * SLOPES, axis=0, weights=upper["w"]))
    with open(stored.report(), encoding="utf-8") as file:
        page = file.read()
    for text in ("blanking importance by segment", Occlusion.reading, "mean change in predicted y"):
        assert text in page


def test_a_new_method_runs_from_a_job_file(spark, registered, tmp_path, capsys):
    joblib.dump(LINE, tmp_path / "model.joblib")
    X.to_parquet(tmp_path / "rows.parquet")
    job = {"model": str(tmp_path / "model.joblib"), "data": str(tmp_path / "rows.parquet")}
    job |= {"output": str(tmp_path / "out"), "methods": {"occlusion": {"value": 1}}}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    cli.main(["run", "--config", str(tmp_path / "job.yaml")])
    assert "occlusion" in capsys.readouterr().out
    table = sfi.load_results(tmp_path / "out").table
    assert_allclose(table["mean"], np.abs((X - 1) * SLOPES).mean())


class Scorecard:
    """A model from outside the package: points for each feature that is above its cut."""

    cuts, points = np.array([0.0, 0.5, -1.0]), np.array([2.0, -1.0, 0.25])

    def predict(self, rows):
        return (rows[[*"abc"]].to_numpy() > self.cuts) @ self.points


class ScorecardReader(readers.Model):
    def __init__(self, original):
        super().__init__(original)
        self.names, self.n_inputs = [*"abc"], 3

    def structure(self, sample):
        card = self.original
        stumps = [
            readers.Tree(
                left=np.array([1, -1, -1]),
                right=np.array([2, -1, -1]),
                feature=np.full(3, column),
                threshold=np.full(3, card.cuts[column]),
                missing_left=np.ones(3, bool),
                cover=np.array([2.0, 1.0, 1.0]),
                value=np.array([0.0, 0.0, card.points[column]]),
            )
            for column in range(3)
        ]
        return readers.Structure(np.zeros(1), readers.Link(), np.arange(3), trees=stumps)


@pytest.fixture
def readers_restored():
    yield
    REGISTERED.clear()


def test_a_registered_family_takes_the_fast_path(spark, readers_restored):
    card = Scorecard()
    assert local.predictor_of(card, X, feature_cols=list(X)).path == "predict"
    sfi.register_reader(Scorecard, ScorecardReader)
    result = sfi.shap_values(card, X[:9], background=X[20:30])
    expected = oracles.shapley(oracles.interventional_worth(card.predict, X[:9], X[20:30]), 3)
    assert result.made.path == "trees"
    assert_allclose(result.to_shap().values, expected[..., 0].T, atol=1e-12)


def test_a_registered_reader_can_take_an_offset(readers_restored):
    class WithMargin(ScorecardReader):
        margin = readers.Margin()

    sfi.register_reader(Scorecard, WithMargin)
    rows, options = X.assign(bonus=np.arange(len(X)) / 10), {"custom_values": {"a": [1.0]}}
    result = local.run(Scorecard(), rows, "dependence", options, offset_col="bonus")
    expected = np.mean(Scorecard().predict(X.assign(a=1.0)) + rows["bonus"])
    assert_allclose(result.table.query("feature == 'a'")["mean"], [expected])


@pytest.mark.filterwarnings("error")
def test_infinite_probes_of_a_linear_reader_raise_no_warning(readers_restored):
    class Sum:
        def predict(self, rows):
            return rows.to_numpy() @ SLOPES

    class SumReader(ScorecardReader):
        def structure(self, sample):
            sources, slopes = np.arange(3), np.array(SLOPES)[:, None]
            return readers.Structure(np.zeros(1), readers.Link(), sources, coefficients=slopes)

    sfi.register_reader(Sum, SumReader)
    assert local.predictor_of(Sum(), X).path == "linear"


def test_a_registered_reader_that_misreads_changes_no_answer(readers_restored):
    class Misreader(ScorecardReader):
        def structure(self, sample):
            found = super().structure(sample)
            return readers.Structure(found.base + 1, found.link, found.sources, trees=found.trees)

    sfi.register_reader(Scorecard, Misreader)
    predictor = local.predictor_of(Scorecard(), X)
    assert "disagreed with the model" in predictor.why_not_fast
    assert_allclose(predictor.predict(X, "prediction").ravel(), Scorecard().predict(X))


def test_what_is_no_reader_is_refused(readers_restored):
    with pytest.raises(sfi.OptionError, match="takes a class"):
        sfi.register_reader(Scorecard(), ScorecardReader)
    sfi.register_reader(Scorecard, lambda card: LINE)
    with pytest.raises(sfi.ModelError, match="returned a LinearRegression"):
        sfi.impurity_importance(Scorecard())


def test_descriptions_and_plans_do_not_change():
    model = read(LINE)
    with pytest.raises(FrozenInstanceError):
        model.classes = [0, 1]
    assert (model.with_classes([0, 1]).classes, model.classes) == ([0, 1], None)
    result = local.run(LINE, X, "dependence")
    with pytest.raises(FrozenInstanceError):
        result.plan.methods = ()
    assert "dependence            path: linear" in str(result.plan)
