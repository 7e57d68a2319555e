import numpy as np
import pytest
import shap
from matplotlib.colors import to_rgb
from scipy.special import expit

from tests.plots.data import CLASSES, MATH, SCRIPT
from tests.plots.drawn import bar_widths, bars_by_name, legend_names, row_names, shown


@pytest.fixture(scope="module")
def values(houses):
    """shap's own values, with a column per feature."""
    effects = shap.TreeExplainer(houses.model).shap_values(houses.X)
    return houses.X.assign(**dict(zip(houses.X, effects.T, strict=True)))


def color_bar_label(ax):
    return ax.figure.axes[-1].get_ylabel()


def test_beeswarm_has_each_rows_value_and_is_lighter_for_higher_features(houses, values):
    ax = houses.result.shap.plot.beeswarm()
    assert row_names(ax) == list(values.abs().mean().sort_values(ascending=False).index)
    for row, (name, dots) in enumerate(zip(row_names(ax), ax.collections, strict=True)):
        x, y = dots.get_offsets().data.T
        assert x == pytest.approx(values[name].to_numpy(), abs=1e-6)
        assert np.abs(y - row).max() < 0.5
        lightness = dots.get_facecolors()[:, :3] @ [0.21, 0.72, 0.07]
        assert (np.diff(lightness[np.argsort(houses.X[name].to_numpy())]) >= 0).all()


def test_heatmap_columns_add_up_to_the_predictions(houses, values):
    ax = houses.result.shap.plot.heatmap(max_display=3)
    cells = ax.images[0].get_array().data
    assert row_names(ax)[::3] == ["prediction", "2 other features"]
    assert np.sort(cells[0]) == pytest.approx(np.sort(values[row_names(ax)[1]]), abs=1e-6)
    assert np.sort(cells.sum(axis=0)) == pytest.approx(np.sort(values.sum(axis=1)), abs=1e-6)
    assert np.corrcoef(cells.sum(axis=0), ax.lines[0].get_ydata())[0, 1] == pytest.approx(-1)
    neighbours = np.abs(np.diff(cells[0])).mean()
    assert neighbours < 0.5 * np.abs(np.diff(values[row_names(ax)[1]])).mean()


@pytest.mark.parametrize(("feature", "partner"), [("size", "rooms"), ("rooms", "size")])
def test_scatter_is_coloured_by_the_true_partner(houses, values, feature, partner):
    ax = houses.result.shap.plot.scatter(feature)
    x, y = ax.collections[0].get_offsets().data.T
    assert x == pytest.approx(houses.X[feature].to_numpy())
    assert y == pytest.approx(values[feature].to_numpy(), abs=1e-6)
    assert color_bar_label(ax) == partner


def test_an_additive_model_has_no_partner_to_colour_by(churn):
    assert len(churn.result.shap.plot.scatter("fee").figure.axes) == 1
    assert color_bar_label(churn.result.shap.plot.scatter("fee", color="years")) == "years"


def test_each_category_has_the_colour_of_its_legend_entry(hostile):
    ax = hostile.result.shap.plot.scatter(MATH, color=SCRIPT, output=CLASSES[0])
    dots, entry = ax.collections[0], legend_names(ax).index("$green$")
    color = to_rgb(ax.get_legend().legend_handles[entry].get_color())
    has_color = np.isclose(dots.get_facecolors()[:, :3], color).all(axis=1)
    expected = hostile.X[MATH][hostile.X[SCRIPT] == "$green$"]
    assert sorted(dots.get_offsets().data[has_color, 0]) == sorted(expected)


def test_one_rows_bars_carry_its_feature_values(houses, values):
    drawn = bars_by_name(houses.result.shap.plot.bar(7))
    assert drawn[f"rooms = {houses.X.rooms[7]:.0f}"] == pytest.approx(values.rooms[7])
    assert list(drawn.values()) == pytest.approx(sorted(values.loc[7], key=abs, reverse=True))


def waterfall_ends(ax):
    bars = ax.containers[0]
    starts = np.array([bar.get_x() for bar in bars])
    ends = starts + bar_widths(ax)[0]
    assert starts[:-1] == pytest.approx(ends[1:])
    return starts[-1], ends[0]


def test_waterfall_runs_from_the_base_value_to_the_prediction(houses):
    base, end = waterfall_ends(houses.result.shap.plot.waterfall(7, max_display=3))
    assert base == pytest.approx(np.ravel(shap.TreeExplainer(houses.model).expected_value)[0])
    assert end == pytest.approx(houses.model.predict(houses.X)[7])


def test_a_row_is_explained_for_its_predicted_class_or_the_one_named(hostile):
    chances = dict(
        zip(hostile.model.classes_, hostile.model.predict_proba(hostile.X)[5], strict=True)
    )
    ax = hostile.result.shap.plot.waterfall("<row 5>")
    assert waterfall_ends(ax)[1] == pytest.approx(max(chances.values()))
    for label, chance in chances.items():
        ax = hostile.result.shap.plot.waterfall("<row 5>", output=label)
        assert waterfall_ends(ax)[1] == pytest.approx(chance)
        assert shown(ax.xaxis.label) == f"probability of {label}"


@pytest.mark.parametrize("label", [0, 1])
def test_logit_shows_probabilities_for_a_row_outside_the_sample(churn, label):
    result = churn.result.shap
    row = min(set(churn.frame.index) - set(result.sample.column(0).to_pylist()))
    chance = churn.model.predict_proba(churn.X)[row, label]
    ax = result.plot.waterfall(row, link="logit", output=label)
    end = waterfall_ends(ax)[1]
    assert expit(end) == pytest.approx(chance)
    assert ax.xaxis.get_major_formatter()(0, 0) == "0.5"
    assert f"prediction {chance:.3g}" in [text.get_text() for text in ax.texts]
    assert f"{chance:.3g}" in result.plot.bar(row, link="logit", output=label).get_title("left")
    force = result.plot.force(row, link="logit", output=label).data
    assert (force["link"], force["base"] + sum(force["effects"])) == ("logit", pytest.approx(end))


def test_stacked_forces_add_up_to_the_predictions(houses):
    data = houses.result.shap.plot.force(max_display=3).data
    predictions = data["base"] + np.sum(data["rows"], axis=1)
    assert predictions == pytest.approx(houses.model.predict(houses.X), abs=0.2)
    assert data["values"][0] == pytest.approx(list(houses.X[data["names"][0]]), abs=1e-3)
    assert sorted(data["similarity"]) == list(range(300))
