"""A run that the first release stored opens whole. The judge is pyarrow's reading of its files."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import msgspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import spark_featimp as sfi
from spark_featimp.runs import summary_schemas
from tests.format_1.make_run import FEATURES, customers
from tests.plots.drawn import bars_by_name, embedded, page_of, text_of

(FOLDER,) = (Path(__file__).parent / "runs").iterdir()
SMALL = [
    "importance",
    "importance_repeats",
    "pdp",
    "pdp_2d",
    "ale",
    "interaction_strength",
    "shap_interactions",
    "ranking",
]


@pytest.fixture(scope="module")
def result():
    return sfi.load_results(FOLDER.parent)


def on_disk(name):
    return pq.read_table(FOLDER / name)


@pytest.mark.parametrize("name", SMALL)
def test_a_small_table_keeps_every_value_and_its_new_columns_are_null(result, name):
    stored, opened = on_disk(name), result.run.table(name)
    assert opened.schema == summary_schemas()[name]
    assert opened.select(stored.column_names).equals(stored)
    added = set(opened.column_names) - set(stored.column_names)
    assert all(opened[column].null_count == len(stored) for column in added)
    assert name != "importance" or {"ci_low", "ci_high"} <= added
    assert len(result.tables[name]) == len(stored) > 0


def test_the_record_keeps_every_value_and_has_no_advice(result):
    (stored,) = on_disk("run").to_pylist()
    (opened,) = result.info.to_table().to_pylist()
    methods = json.loads(stored.pop("methods"))
    assert {name: opened[name] for name in stored} == stored
    for name, made in methods.items():
        assert {field: getattr(result.info.methods[name], field) for field in made} == made
    assert (result.info.format_version, result.info.advice) == (1, None)


def test_every_view_shows_its_rows(result):
    importance, repeats = (on_disk(name).to_pandas() for name in SMALL[:2])
    for method in ("impurity", "permutation", "drop_column", "shap"):
        view = getattr(result, method)
        assert list(view.table["mean"]) == list(importance["mean"][importance.method == method])
    assert len(result.permutation.repeats) + len(result.drop_column.repeats) == len(repeats)
    for name, table in {
        "pdp": result.dependence.table,
        "pdp_2d": result.dependence.table_2d,
        "ale": result.ale.table,
        "interaction_strength": result.interaction_strength.table,
        "shap_interactions": result.shap_interactions.table,
        "ranking": result.ranking,
    }.items():
        pd.testing.assert_frame_equal(table, on_disk(name).to_pandas())
    assert result.prune == ["plan", "echo", "noise"]
    assert "calls" in result._repr_html_()


def test_shap_rows_are_those_of_the_data(result):
    rows, values = customers(40, seed=1), result.shap.to_shap()
    assert result.shap.sample.equals(on_disk("shap_sample"))
    assert list(values.data[:, FEATURES.index("plan")]) == list(rows["plan"])
    predictions = on_disk("shap_values")["prediction"].to_numpy()
    assert values.base_values + values.values.sum(axis=1) == pytest.approx(predictions)
    assert result.shap.row("c007")["value"][0]["fee"].as_py() == rows["fee"][7]


def test_per_row_tables_open_in_spark(spark, result):
    for name, frame in {
        "shap_values": result.shap.values,
        "ice": result.dependence.ice,
        "shap_interaction_values": result.shap_interactions.values,
    }.items():
        rows = [row.asDict(recursive=True) for row in frame.collect()]
        assert sorted(map(json.dumps, rows)) == sorted(map(json.dumps, on_disk(name).to_pylist()))
    assert result.shap.long().count() == 40 * len(FEATURES)
    assert result.shap.top_reasons(2).count() == 40 * 2


def test_a_copy_has_the_same_files_and_record(result, tmp_path):
    def files(folder):
        found = (file for file in folder.glob("*/*.parquet") if file.parent.name != "run")
        return {file.relative_to(folder): file.read_bytes() for file in found}

    copy = sfi.load_results(result.write(tmp_path))
    assert files(Path(copy.path)) == files(FOLDER)
    own = {"run_id": copy.info.run_id, "finished_at": copy.info.finished_at}
    assert copy.info == msgspec.structs.replace(result.info, **own)


def test_a_copy_that_lost_a_file_is_not_complete(result, tmp_path, monkeypatch):
    monkeypatch.setattr("spark_featimp.storage.Location.copy_to", lambda *_: None)
    with pytest.raises(sfi.SetupError, match="holds 0 rows"):
        result.write(tmp_path)
    assert not list(tmp_path.glob("*/run"))


@pytest.mark.parametrize("rows", [False, True])
def test_its_report_says_that_its_list_to_prune_is_not_safe_as_a_set(result, tmp_path, rows):
    page = page_of(result, tmp_path, rows=rows)
    assert "plan echo ≈ noise noise ≈ echo This list is not safe as a set" in text_of(page, "prune")
    features = embedded(page)["features"]
    assert [feature["name"] for feature in features] == on_disk("ranking")["feature"].to_pylist()
    assert all(feature["pdp"] and feature["scatter"] for feature in features)
    assert ("c0" in page[page.index('id="data"') : page.index("</script>")]) == rows


def test_its_plots_draw(result):
    stored = on_disk("importance").to_pandas()
    stored = stored[(stored.metric == "neg_log_loss") & stored.segment.isna()]
    ax = result.permutation.plot.bar(metric="neg_log_loss")
    assert bars_by_name(ax) == dict(zip(stored.feature, stored["mean"], strict=True))
    whiskers = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert np.ptp(whiskers, axis=1) / 2 == pytest.approx(stored["std"].to_numpy())
    assert ax.get_xlabel().endswith("(±1 std over 2 repeats)")
    for draw in (
        result.plot.methods,
        result.impurity.plot.bar,
        result.drop_column.plot.bar,
        result.permutation.plot.repeats,
        result.shap.plot.segments,
        lambda: result.dependence.plot.curves("fee"),
        result.dependence.plot.heatmap,
        lambda: result.ale.plot.curves("fee"),
        result.interaction_strength.plot.bar,
        result.shap_interactions.plot.bar,
        result.shap.plot.beeswarm,
        lambda: result.shap.plot.scatter("plan"),
        lambda: result.shap.plot.waterfall("c007"),
    ):
        plt.close("all")
        assert draw().has_data()
    plt.close("all")
