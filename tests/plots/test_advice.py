"""The page and the plots say what the run's advice, intervals and kind of model are."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from spark_featimp.methods.metrics.names import metric_name
from spark_featimp.plots.data.choices import Output
from spark_featimp.plots.importance import ExplanationPlots
from spark_featimp.report.page import render
from spark_featimp.results import Explanation
from spark_featimp.tables import Advice
from tests.plots.drawn import embedded, row_names, text_of


def changed(run, tables=None, **fields):
    return SimpleNamespace(
        is_computed=True,
        record=msgspec.structs.replace(run.record, **fields),
        table=lambda name: (tables or {}).get(name, run.table(name)),
    )


def advice(**fields):
    given = {"method": "permutation", "metric": "roc_auc", "score": 0.8, "constant_score": 0.5}
    return Advice(n_rows=1_200, **given | fields)


def test_the_list_to_prune_comes_with_what_it_costs(houses):
    run = changed(houses.result.run, advice=advice(prune_cost=0.00031, prune_cost_high=0.0024))
    page = render(run, rows=False)
    assert text_of(page, "prune") == (
        "What could be pruned noise These are safe to drop together. Shuffling them all at once, "
        "in 1,200 rows, costs 0.00031 in ROC AUC, and 0.0024 at the upper end of the 95% interval. "
        "The limit is 1% of what the model gains over a constant prediction."
    )
    assert 'id="warning"' not in page


@pytest.mark.parametrize(
    ("doubt", "method"),
    [("no_better_than_constant", "SHAP"), ("no_importance", "SHAP"), ("leak", "drop-column")],
)
def test_a_warning_comes_first_and_holds_the_advice_back(houses, doubt, method):
    run = changed(houses.result.run, advice=advice(doubt=doubt, warning="Check <b>size</b>."))
    page, view = render(run, rows=False), Explanation(run)._repr_html_()
    escaped = "Check &lt;b&gt;size&lt;/b&gt;."
    assert page.index(escaped) < page.index('<dl class="facts">')
    assert view.index(escaped) < view.index("Explanation of")
    assert f"By {method} importance" in text_of(page, "leaders")
    assert ('id="disagreements"' in page) == (doubt == "leak")
    assert "The model never uses these" in text_of(page, "prune")


def test_features_stand_in_the_order_of_the_ranking(houses):
    ranking = houses.result.run.table("ranking").take([2, 0, 3, 1])
    run, order = changed(houses.result.run, {"ranking": ranking}), ranking["feature"].to_pylist()
    data = embedded(render(run, rows=False))
    assert [feature["name"] for feature in data["features"]] == order
    assert data["overview"][0]["names"] == order
    assert row_names(ExplanationPlots(run, "").methods()) == order


@pytest.mark.parametrize("method", ["permutation", "drop_column"])
def test_whiskers_span_the_interval(houses, method):
    result = getattr(houses.result, method)
    rows = result.table[result.table.metric == result.table.metric[0]]
    rows = rows[rows.segment.isna()] if "segment" in rows else rows
    intervals = rows[["ci_low", "ci_high"]].to_numpy()
    ax = result.plot.bar()
    assert np.array(ax.collections[0].get_segments())[:, :, 0] == pytest.approx(intervals)
    assert ax.get_xlabel().replace("\n", " ").endswith("(95% interval)")

    charts = embedded(render(houses.result.run, rows=False))["importance"]
    chart = next(chart for chart in charts if chart["title"].startswith(method.replace("_", "-")))
    (_, means), (below, above) = chart["series"][0], np.array(chart["whiskers"])
    assert np.transpose([means - below, means + above]) == pytest.approx(intervals)


@pytest.mark.parametrize(
    ("metric", "name"),
    [
        ("roc_auc", "ROC AUC"),
        ("roc_auc_ovr", "ROC AUC one-vs-rest"),
        ("neg_log_loss", "log loss"),
        ("balanced_accuracy", "balanced accuracy"),
        ("ndcg", "NDCG"),
        ("d2_tweedie_score", "D² Tweedie score"),
    ],
)
def test_default_metrics_have_their_usual_names(metric, name):
    assert metric_name(metric) == name


@pytest.mark.parametrize(
    ("kind", "scale", "unit"),
    [
        ("regressor", "log", "predicted 2, log scale"),
        ("multilabel", "log_odds", "log-odds of 2"),
        ("clusterer", "probability", "probability of cluster 2"),
        ("anomaly_detector", "normality_score", "normality score, lower for anomalies"),
        ("anomaly_detector", "anomaly_score", "anomaly score"),
        ("ranker", "prediction", "ranking score"),
        ("survival", "risk_score", "risk score"),
        ("survival", "survival_time", "predicted survival time"),
        ("survival", "log", "prediction, log scale"),
    ],
)
def test_an_axis_names_what_the_kind_of_model_gives(kind, scale, unit):
    record = SimpleNamespace(model_kind=kind, outputs=["2"], classes=None)
    assert Output.of(record, None).unit(scale) == unit
