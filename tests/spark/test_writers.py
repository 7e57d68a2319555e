"""The two writers of per-row tables: the Python workers, and Spark's own."""

import logging
import re

import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingRegressor

from spark_featimp.execution.prepare import prepare
from spark_featimp.execution.runner import execute
from spark_featimp.execution.sink import FolderSink
from spark_featimp.methods.engine import Engine
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse
from spark_featimp.storage import Location
from tests.cluster import scenarios

ROWS = scenarios.rows()
MODEL = GradientBoostingRegressor(n_estimators=5, random_state=0)
MODEL.fit(ROWS[scenarios.FEATURES], ROWS["y"])


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr("spark_featimp.methods.shap._MOST_SAMPLE_ROWS", 50)
    monkeypatch.setattr("spark_featimp.methods.dependence._MOST_SAMPLE_ROWS", 50)


def test_both_writers_give_the_same_tables(spark, tmp_path, request):
    methods = {
        "permutation": {"n_repeats": 1},
        "dependence": {"grid_resolution": 3, "ice_rows": 200},
        "shap": {},
        "shap_interactions": {"per_row": True},
    }
    by_workers = scenarios.explain(MODEL, ROWS, tmp_path / "workers", methods, by="group")
    request.getfixturevalue("spark_writes")
    by_spark = scenarios.explain(MODEL, ROWS, tmp_path / "spark", methods, by="group")

    scenarios.assert_same_tables(by_workers, by_spark)
    for table in ("shap_values", "ice", "shap_interaction_values"):
        assert any((by_spark / table).glob("*.snappy.parquet"))
        names = " ".join(sorted(file.name for file in (by_workers / table).iterdir()))
        assert re.fullmatch(r"_SUCCESS( part-\d{5}\.parquet)+", names)
        first, second = (spark.read.parquet(str(run / table)) for run in (by_workers, by_spark))
        assert first.schema == second.schema


def test_one_pass_serves_every_method_of_a_tree_model(spark, tmp_path, caplog):
    methods = {"permutation": {"n_repeats": 1}, "dependence": {"ice_rows": "all"}, "shap": {}}
    with caplog.at_level(logging.INFO, "spark_featimp"):
        scenarios.explain(MODEL, ROWS, tmp_path, methods)
    started = [line for line in caplog.messages if line.endswith(" ...")]
    assert started[-2:] == ["profiling the data ...", "permutation + dependence + shap ..."]


class Repeating(Engine):
    """Runs every task twice and keeps the results of one attempt, as Spark may."""

    def run(self, *arguments):
        super().run(*arguments)
        return super().run(*arguments)


def test_a_task_that_runs_twice_leaves_one_file(tmp_path):
    options = parse(RunOptions, {"methods": ["shap"], "id_col": "id"}, "the test")
    with scenarios.small_blocks():
        plan = prepare(MODEL, ROWS, options, Repeating(2))
    execute(plan, FolderSink(Location.of(tmp_path / "run")))

    stored = pd.read_parquet(tmp_path / "run/shap_values").sort_values("id")
    assert list(stored["id"]) == sorted(ROWS["id"])
    expected = MODEL.predict(ROWS.sort_values("id")[scenarios.FEATURES])
    assert_allclose(stored["prediction"], expected, atol=1e-12)
    assert scenarios.leftovers(tmp_path) == []


def test_a_large_block_is_written_in_several_row_groups(monkeypatch, tmp_path):
    monkeypatch.setattr("spark_featimp.methods.row_files._ROW_GROUP_BYTES", 1)
    methods = {"dependence": {"ice_rows": "all", "grid_resolution": 2}}
    options = parse(RunOptions, {"methods": methods, "id_col": "id"}, "the test")
    execute(prepare(MODEL, ROWS, options, Engine()), FolderSink(Location.of(tmp_path / "run")))
    (file,) = (tmp_path / "run/ice").glob("*.parquet")
    assert pq.ParquetFile(file).num_row_groups >= len(scenarios.FEATURES)
    assert len(pd.read_parquet(file)) == len(ROWS) * len(scenarios.FEATURES)
