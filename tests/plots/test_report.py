import importlib
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import spark_featimp as sfi
from spark_featimp.methods.importance import IMPORTANCE
from spark_featimp.report.findings import Findings
from tests.conftest import ROOT
from tests.plots.data import SCRIPT
from tests.plots.drawn import embedded, embedded_text, page_of, text_of


def test_it_opens_with_the_score_the_leaders_and_what_to_prune(houses, tmp_path):
    page = page_of(houses.result, tmp_path)
    errors = houses.model.predict(houses.X) - houses.frame.price
    assert f"<dt>root mean squared error</dt><dd>{np.sqrt((errors**2).mean()):.4g}</dd>" in page
    assert f"<dt>R²</dt><dd>{houses.model.score(houses.X, houses.frame.price):.4g}</dd>" in page
    assert re.findall(r"size|rooms|age|noise", text_of(page, "leaders")) == list(
        houses.result.ranking.feature[:3]
    )
    assert text_of(page, "prune").startswith("What could be pruned noise These are safe")
    assert f"scikit-learn {houses.result.info.versions['scikit-learn']}" in text_of(page, "made")


def test_disagreements_are_large_gaps_in_share_or_rank():
    means = {
        "permutation": [50, 30, 1, 9, 6, 4, 0.2, 0.1],
        "impurity": [40, 14, 30, 1, 6, 8, 0.1, 0.4],
    }
    parts = [
        {"method": method, "metric": "m", "feature": [*"abcdefgh"], "mean": values}
        for method, values in means.items()
    ]
    run = SimpleNamespace(
        table=IMPORTANCE.of(parts).get, record=SimpleNamespace(advice=None, methods=means)
    )
    found = [
        (name, high.method, high.rank, low.rank)
        for name, high, low in Findings(run).disagreements()
    ]
    assert found == [("c", "impurity", 2, 6), ("d", "permutation", 3, 6)]


def test_its_curves_and_rows_are_the_models_predictions(houses, tmp_path):
    data = embedded(page_of(houses.result, tmp_path, rows=True))
    pdp = next(feature for feature in data["features"] if feature["name"] == "rooms")["pdp"]
    expected = [houses.model.predict(houses.X.assign(rooms=x)).mean() for x in pdp["x"]]
    assert pdp["means"][0] == pytest.approx(expected, abs=0.05)
    predictions = np.sort(houses.model.predict(houses.X))
    ends = [waterfall["marks"][1] for waterfall, _ in data["outputs"][0]["rows"]]
    assert ends == pytest.approx(predictions[[-1, 150, 0]])


@pytest.mark.parametrize("rows", [False, True])
def test_names_cannot_become_markup(hostile, tmp_path, rows):
    page = page_of(hostile.result, tmp_path, rows=rows)
    assert "<" not in embedded_text(page)
    assert "<img src=x" not in page
    assert SCRIPT in [feature["name"] for feature in embedded(page)["features"]]


def test_the_default_place_is_the_runs_folder(houses, tmp_path):
    assert houses.live.report() == f"{houses.result.path}/report.html"
    unwritten = sfi.impurity_importance(houses.model)
    with pytest.raises(sfi.OptionError, match="no folder yet"):
        unwritten.report()
    assert unwritten.report(tmp_path.as_uri()) == str(tmp_path / "report.html")


WITHOUT_SPARK = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("pyspark", "py4j"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import spark_featimp as sfi
from spark_featimp.cli import main

main(["report", sys.argv[1], "--to", sys.argv[2]])
assert not {"matplotlib.pyplot", "shap", "sklearn"} & set(sys.modules), "slow imports"
sfi.load_results(sys.argv[1]).shap.plot.waterfall(int(sys.argv[3]))
"""


def test_a_stored_run_redraws_without_pyspark(churn, tmp_path):
    row = min(set(churn.frame.index) - set(churn.result.shap.sample.column(0).to_pylist()))
    arguments = [churn.result.path, tmp_path / "again.html", str(row)]
    subprocess.run([sys.executable, "-c", WITHOUT_SPARK, *arguments], check=True, cwd=ROOT)
    assert (tmp_path / "again.html").read_text("utf-8") == page_of(churn.result, tmp_path)


def test_a_tight_budget_keeps_the_best_features_charts(hostile, tmp_path, monkeypatch):
    budget = len(page_of(hostile.result, tmp_path, rows=True).encode()) - 40_000
    monkeypatch.setattr("spark_featimp.report.page._MOST_BYTES", budget)
    page = page_of(hostile.result, tmp_path, rows=True)
    assert len(page.encode()) < budget + 1_000
    features = embedded(page)["features"]
    assert all("pdp" in feature for feature in features)
    assert "scatter" in features[0]
    assert "scatter" not in features[-1]
    assert "To keep this file small" in page


@pytest.mark.slow
@pytest.mark.parametrize("n_targets", [1, 4])
def test_five_hundred_features_stay_under_ten_megabytes(spark, tmp_path, n_targets):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1_000, 500))).add_prefix("x" * 97)
    y = pd.DataFrame(X.to_numpy() @ rng.normal(size=(500, n_targets))).add_prefix("y")
    methods = {"permutation": None, "dependence": {"ice_rows": 50}, "shap": None}
    result = sfi.explain(Ridge().fit(X, y), X.join(y), list(y), methods=methods, output=tmp_path)
    assert Path(result.report(rows=True)).stat().st_size < 10_000_000
    features = embedded(page_of(result, tmp_path))["features"]
    assert sum("pdp" in feature for feature in features) == 500
    assert sum("scatter" in feature for feature in features) >= 30


def test_the_walkthrough_prunes_without_losing_score(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    kept = importlib.import_module("walkthrough").main(str(tmp_path))
    assert {"dep_delay", "air_time", "distance"} <= set(kept)
    assert len(kept) <= 15
    before, after = re.search(
        r"R² is (\S+) with all 20 .* and (\S+)", capsys.readouterr().out
    ).groups()
    assert float(after) > float(before) - 0.005
    assert len([*tmp_path.glob("*.png"), *tmp_path.glob("*/report.html")]) == 4
