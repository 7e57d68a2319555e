import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from mpl_toolkits.mplot3d import Axes3D

from spark_featimp.plots.data.axis import value_axis
from tests.plots.data import CLASSES, HANGUL, LEVELS, LONG, MATH, SCRIPT
from tests.plots.drawn import column_names, legend_names, row_names


def ice(predict, X, feature, grid):
    return np.stack([predict(X.assign(**{feature: value})) for value in grid], axis=1)


def probability(run, label):
    return lambda X: run.model.predict_proba(X)[:, list(run.model.classes_).index(label)]


@pytest.mark.parametrize("centered", [False, True])
def test_ice_curves_and_their_mean_are_the_models_predictions(houses, centered):
    ax = houses.result.dependence.plot.curves("size", centered=centered, ice_rows=300)
    grid, mean = ax.lines[0].get_data()
    expected = ice(houses.model.predict, houses.X, "size", grid)
    expected -= expected[:, :1] * centered
    assert mean == pytest.approx(expected.mean(axis=0))
    assert np.array(ax.collections[0].get_segments())[:, :, 1] == pytest.approx(expected)
    assert ax.get_ylabel() == "change in " * centered + "predicted price"


def test_the_datas_distribution_lies_beneath_the_curves(houses):
    ax = houses.result.dependence.plot.curves("rooms")
    counts, bars = houses.X.rooms.value_counts().sort_index(), ax.containers[0]
    heights = np.array([bar.get_height() for bar in bars])
    assert heights / heights.sum() == pytest.approx(counts.to_numpy() / counts.sum())
    assert [bar.get_center()[0] for bar in bars] == pytest.approx(list(counts.index))
    assert max(bar.get_y() + bar.get_height() for bar in bars) < ax.lines[0].get_ydata().min()


def test_between_uneven_points_area_stands_for_rows(houses):
    bars = houses.result.dependence.plot.curves("noise").containers[0]
    edges = [-np.inf, *(bar.get_x() for bar in bars[1:]), np.inf]
    areas = np.array([bar.get_height() * bar.get_width() for bar in bars])
    expected = np.histogram(houses.X.noise, edges)[0]
    assert areas / areas.sum() == pytest.approx(expected / expected.sum(), abs=0.004)


def test_the_missing_point_stands_apart(hostile):
    ax = hostile.result.dependence.plot.curves(HANGUL, output=CLASSES[2])
    (x,), (y,) = ax.lines[1].get_data()
    expected = ice(probability(hostile, CLASSES[2]), hostile.X, HANGUL, [np.nan])
    assert y == pytest.approx(expected.mean())
    assert (ax.get_xticks()[-1], column_names(ax)[-1]) == (x, "missing")
    assert x > ax.lines[0].get_xdata().max() == hostile.X[HANGUL].max()


def test_categories_are_dots_under_their_own_names(hostile):
    ax = hostile.result.dependence.plot.curves(SCRIPT, output=CLASSES[0], ice_rows=400)
    expected = ice(probability(hostile, CLASSES[0]), hostile.X, SCRIPT, sorted(LEVELS))
    assert column_names(ax)[:2] == sorted(LEVELS)[:2]
    assert ax.lines[1].get_ydata() == pytest.approx(expected.mean(axis=0))
    (dots,) = (one for one in ax.collections if isinstance(one, PathCollection))
    assert np.sort(dots.get_offsets()[:, 1].data) == pytest.approx(np.sort(expected.ravel()))


def test_two_hundred_categories_are_cut_and_the_axis_says_so(hostile):
    ax = hostile.result.dependence.plot.curves(LONG, output=CLASSES[0])
    assert len(column_names(ax)) == 30
    assert "30 most frequent of 200" in ax.get_xlabel().replace("\n", " ")


def test_the_most_frequent_categories_are_the_ones_kept():
    axis = value_axis("x", pd.Series([*"abbccc", None, None]), most_categories=3)
    assert axis.labels == ["b", "c", "missing"]
    assert axis.positions == pytest.approx([np.nan, 0, 0, 1, 1, 1, 2, 2], nan_ok=True)


def test_times_are_labelled_as_dates():
    axis = value_axis("x", pd.Series(pd.to_datetime(["2024-01-01", "2024-01-31", None])), 30)
    assert axis.labels == ["2024-01-01", "2024-01-11", "2024-01-21", "2024-01-31", "missing"]


def test_without_output_each_class_has_a_curve(hostile):
    ax = hostile.result.dependence.plot.curves(MATH)
    assert legend_names(ax)[:3] == list(hostile.model.classes_)
    expected = ice(hostile.model.predict_proba, hostile.X, MATH, ax.lines[0].get_xdata())
    drawn = np.array([line.get_ydata() for line in ax.lines[:6:2]])
    assert pytest.approx(expected.mean(axis=0)) == drawn.T


@pytest.mark.parametrize("label", [0, 1])
def test_a_binary_classifier_takes_either_label(churn, label):
    grid, mean = churn.result.dependence.plot.curves("fee", output=label).lines[0].get_data()
    assert mean == pytest.approx(ice(probability(churn, label), churn.X, "fee", grid).mean(axis=0))


def test_segments_average_their_own_rows(houses):
    plot, rows = houses.result.dependence.plot, houses.X[houses.frame.town == "Bath"]
    grid, mean = plot.segments("age").lines[2].get_data()
    expected = ice(houses.model.predict, rows, "age", grid)
    assert mean == pytest.approx(expected.mean(axis=0))
    curves = plot.curves("age", segment="Bath", ice_rows=300).collections[0].get_segments()
    assert np.array(curves)[:, :, 1] == pytest.approx(expected)


def test_ale_steps_are_mean_changes_within_each_interval(houses):
    edges, effects = houses.result.ale.plot.curves("age").lines[0].get_data()
    rows = houses.X[houses.X.age.between(edges[4], edges[5], inclusive="right")]
    change = np.diff(ice(houses.model.predict, rows, "age", edges[4:6])).mean()
    assert effects[5] - effects[4] == pytest.approx(change)


@pytest.fixture(scope="module")
def price_by_rooms_and_size(houses):
    sizes = houses.result.dependence.table_2d.value_x.unique()
    tables = (houses.X.assign(rooms=rooms) for rooms in [1.0, 2.0, 3.0, 4.0, 5.0])
    return np.array([ice(houses.model.predict, X, "size", sizes).mean(axis=0) for X in tables])


def test_heatmap_cells_are_mean_predictions_either_way_round(houses, price_by_rooms_and_size):
    ax = houses.result.dependence.plot.heatmap()
    assert ax.images[0].get_array().data == pytest.approx(price_by_rooms_and_size)
    assert (ax.get_xlabel(), ax.get_ylabel(), row_names(ax)) == ("size", "rooms", [*"12345"])
    turned = houses.result.dependence.plot.heatmap("rooms", "size")
    assert pytest.approx(price_by_rooms_and_size) == turned.images[0].get_array().data.T


def test_surface_heights_are_mean_predictions(houses, price_by_rooms_and_size, monkeypatch):
    heights, plot_surface = [], Axes3D.plot_surface

    def watched(ax, x, y, z, **options):
        heights.append(z)
        return plot_surface(ax, x, y, z, **options)

    monkeypatch.setattr(Axes3D, "plot_surface", watched)
    assert houses.result.dependence.plot.surface("size", "rooms").name == "3d"
    assert heights[0] == pytest.approx(price_by_rooms_and_size)
