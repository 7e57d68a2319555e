"""A reader of the default page, who has only its data, cannot put a row together."""

import re
from collections import Counter
from types import SimpleNamespace

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import spark_featimp as sfi
from spark_featimp.report.dots import pool
from spark_featimp.report.page import render
from spark_featimp.report.privacy import AnonymousRun
from tests.plots.data import MEASURES, PERSONAL
from tests.plots.drawn import embedded, embedded_text, page_of


@pytest.fixture(scope="module")
def pages(patients, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    return SimpleNamespace(
        default=page_of(patients.result, folder), whole=page_of(patients.result, folder, rows=True)
    )


def scatters(page):
    features = embedded(page)["features"]
    return {feature["name"]: feature["scatter"] for feature in features if feature.get("scatter")}


def n_real(zipped, frame):
    """How many of the zipped rows are, to a hundredth, a row of the frame."""
    gaps = np.abs(np.array(zipped, float)[:, None] - frame.to_numpy())
    return (gaps < 0.01).all(axis=2).any(axis=1).sum()


def zipped_values(page):
    return list(zip(*(scatters(page)[name]["x"] for name in MEASURES), strict=False))


def zipped_effects(page):
    swarm = embedded(page)["outputs"][0]["beeswarm"][0]
    return np.transpose([swarm["x"][swarm["labels"].index(name)] for name in MEASURES])


def test_zipping_the_scatters_gives_rows_only_when_they_were_asked_for(patients, pages):
    rows = patients.frame[MEASURES]
    assert n_real(zipped_values(pages.whole), rows) == len(rows.dropna())
    assert len(zipped_values(pages.default)) == len(rows.dropna())
    assert n_real(zipped_values(pages.default), rows) == 0


def test_zipping_the_beeswarm_gives_explanations_only_when_they_were_asked_for(patients, pages):
    values = patients.result.shap.to_shap().values[:, :4, 0]

    def n_found(page):
        gaps = np.abs(zipped_effects(page)[:, None] - values)
        return (gaps < 1e-3).all(axis=2).any(axis=1).sum()

    assert n_found(pages.whole) == len(values)
    assert n_found(pages.default) == 0


def with_sample(run, sample):
    return SimpleNamespace(
        record=run.record, table=lambda name: sample if name == "shap_sample" else run.table(name)
    )


def test_the_dots_do_not_depend_on_the_order_of_the_rows(houses):
    """So no seed, jitter or offset can lead back to that order."""
    run = houses.result.run
    sample = run.table("shap_sample")
    reordered = with_sample(run, sample.take(np.random.default_rng(5).permutation(len(sample))))

    def dots(run, rows):
        page = render(run, rows=rows)
        places = [(chart["x"], chart["dots"][0]["y"]) for chart in scatters(page).values()]
        return embedded(page)["outputs"][0]["beeswarm"], places

    assert dots(reordered, rows=False) == dots(run, rows=False)
    assert dots(reordered, rows=True) != dots(run, rows=True)


def test_each_class_has_its_own_order_of_the_dots(pages):
    for name in MEASURES:
        chart = scatters(pages.default)[name]
        for dots in chart["dots"]:
            places = list(zip(chart["x"], dots["y"], strict=True))
            assert places == sorted(places)


def rarest(values):
    return min(Counter(values).values())


def test_no_number_or_colour_is_rare_enough_to_join_on(pages):
    charts = scatters(pages.default)
    dots = [dots for chart in charts.values() for dots in chart["dots"]]
    colours = [one["shades"] for one in dots if "shades" in one]
    swarms = [output["beeswarm"][0] for output in embedded(pages.default)["outputs"]]
    assert min(rarest(charts[name]["x"]) for name in MEASURES) >= 5
    assert min(rarest(one["y"]) for one in dots) >= 5
    assert min(rarest(x) for swarm in swarms for x in swarm["x"]) >= 5
    assert min(map(rarest, colours)) >= 20
    assert max(len(set(shades)) for shades in colours) <= 4
    assert rarest(scatters(pages.whole)["weight"]["x"]) == 1


def test_pooled_dots_still_show_the_effect_and_the_interaction(houses, tmp_path):
    chart = scatters(page_of(houses.result, tmp_path))["size"]
    (dots,) = chart["dots"]
    drawn = pd.DataFrame({"x": chart["x"], "y": dots["y"], "shade": dots["shades"]})
    exact = pd.Series(houses.result.shap.to_shap().values[:, 0])
    assert drawn.x.to_numpy() == pytest.approx(np.sort(houses.X["size"]), abs=5)
    assert drawn.x.corr(drawn.y) == pytest.approx(houses.X["size"].corr(exact), abs=0.01)
    assert (dots["partner"], dots["labels"]) == ("rooms", ["low", "middle", "high"])
    slopes = [np.polyfit(part.x, part.y, 1)[0] for _, part in drawn.groupby("shade")]
    assert slopes == sorted(slopes)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 10], [7.5] * 5 + [2] * 5 + [7.5]),
        ([0] * 5 + [1] * 5 + [99], [0] * 5 + [1] * 6),
        ([1, 2, 3, 4, np.nan, np.inf], [np.nan] * 6),
    ],
)
def test_a_pool_is_the_mean_of_five_or_a_value_that_five_share(values, expected):
    np.testing.assert_array_equal(pool(np.array(values, float)), expected)


def test_no_id_shows_as_a_title_a_feature_a_category_a_segment_or_an_option(pages):
    def own_text(page):
        return page[: page.index("</main>")] + embedded_text(page)

    found = {re.sub(r"\d", "", text) for text in re.findall(PERSONAL, own_text(pages.whole))}
    assert found == {"surname-", "ward-of-one", ""}
    assert not re.search(PERSONAL, own_text(pages.default))
    assert scatters(pages.default)["surname"]["axis"]["labels"] == ["Kim"]
    assert "can hold whole rows" in pages.whole
    assert "holds no id and no row" in pages.default


def test_the_default_page_has_no_curve_or_explanation_of_a_single_row(pages):
    data = embedded(pages.default)
    kept = {key for feature in data["features"] for key in feature}
    assert kept == {"name", "ranks", "shares", "prune", "pdp", "ale", "scatter"}
    assert not any(output["rows"] or output["stacked"] for output in data["outputs"])


def test_a_lone_rows_segment_cannot_be_had_by_subtracting_the_others(patients):
    shown = AnonymousRun(patients.result.run)
    for name in ("importance", "importance_repeats", "pdp", "pdp_2d"):
        assert set(shown.table(name)["segment"].to_pylist()) == {None, "east", "west"}


def test_a_pairs_shares_do_not_point_at_single_rows(patients):
    def counts(run):
        cells = run.table("pdp_2d").to_pandas().query("feature_y == 'pulse'")
        return (cells.data_share * cells.n_rows).round().to_numpy()

    whole, shown = counts(patients.result.run), counts(AnonymousRun(patients.result.run))
    assert 1 in whole
    assert np.nanmin(shown) >= 5
    assert list(shown[shown >= 5]) == list(whole[whole >= 5])


def test_a_category_seen_once_in_the_sample_of_a_large_table_is_left_out(patients):
    run = patients.result.run
    pdp = run.table("pdp").to_pandas()
    pdp.loc[pdp.category.str.startswith("surname-", na=False), "data_share"] = 1 / 100_000
    large = SimpleNamespace(
        record=msgspec.structs.replace(run.record, n_rows=10**9),
        table={"pdp": pa.Table.from_pandas(pdp, run.table("pdp").schema)}.get,
    )
    assert set(AnonymousRun(large).table("pdp")["category"].to_pylist()) == {None, "Kim"}


@pytest.mark.parametrize("error", [": no level 'surname-31'", "('surname-31')"])
def test_an_error_that_quotes_a_row_is_cut_from_the_record(patients, error):
    reason = "its reader failed with KeyError"
    record = msgspec.structs.replace(patients.result.info, why_not_fast=reason + error)
    assert AnonymousRun(SimpleNamespace(record=record, table={}.get)).record.why_not_fast == reason


def test_the_report_of_one_row_does_not_hold_it(houses, tmp_path):
    result = sfi.explain(houses.model, houses.X[:1], methods=["dependence", "shap"])
    size = f"{houses.X['size'][0]:.3f}"[:-1]
    assert size in embedded_text(page_of(result, tmp_path, rows=True))
    data = embedded(page_of(result, tmp_path))
    assert {key for one in data["features"] for key in one} == {"name", "ranks", "shares", "prune"}
    assert data["outputs"][0]["beeswarm"] == []
