"""Faults injected into runs on Spark: none may end in a published result."""

import io
import os
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, feature, regression
from pyspark.sql import DataFrameWriter
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from spark_featimp.data import dataset
from spark_featimp.execution.passes import Passes
from spark_featimp.execution.planned_run import PlannedRun
from spark_featimp.execution.sink import FolderSink
from spark_featimp.methods import shap as shap_method
from spark_featimp.methods.blocks import Aggregation
from spark_featimp.methods.partials import Reduced
from spark_featimp.methods.row_files import RowFiles
from spark_featimp.spark import engine, merging, preflight
from spark_featimp.spark.preflight import modules_of
from spark_featimp.storage import Location
from tests import faults

N_ROWS = 600
ROWS = pd.DataFrame({"x": np.linspace(1, 2, N_ROWS), "key": np.arange(N_ROWS)})
TREE = DecisionTreeRegressor(max_depth=2).fit(ROWS[["x"]], ROWS["x"])


@pytest.fixture
def large(spark, monkeypatch):
    """Makes 600 rows stay in Spark, and makes Spark write their SHAP values."""
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 250)
    monkeypatch.setattr(shap_method, "_MOST_SAMPLE_ROWS", 200)


def assert_nothing_published(output):
    assert not list(Path(output).glob("*/run"))


# Workers against the driver


def differs_on_workers():
    driver = os.getpid()
    return lambda rows: rows["x"] * (1 if os.getpid() == driver else 2)


def test_a_worker_that_predicts_otherwise_fails_a_run_and_a_lazy_table(spark):
    options = {"feature_cols": ["x"], "id_col": "key"}
    with pytest.raises(sfi.SetupError, match="worker's predictions differ from the driver's"):
        sfi.partial_dependence(differs_on_workers(), ROWS, **options)
    lazy = sfi.shap_values(differs_on_workers(), ROWS, **options).values
    with pytest.raises(Exception, match="worker's predictions differ from the driver's"):
        lazy.collect()


def test_a_random_model_runs_and_is_recorded(spark, tmp_path):
    def noisy(rows):
        return rows["x"] + np.random.default_rng().normal(0, 0.05, len(rows))

    rows = ROWS.assign(y=ROWS["x"])
    sfi.explain(noisy, rows, "y", feature_cols=["x"], methods=["shap"], output=tmp_path)
    assert "the model is random" in sfi.load_results(tmp_path).info.sampling["model"][0]


def test_a_function_that_depends_on_the_batch_is_refused_before_any_pass(spark, monkeypatch):
    monkeypatch.delattr(engine.SparkEngine, "run")
    with pytest.raises(sfi.ModelError, match="depends on the batch"):
        sfi.permutation_importance(lambda f: f["x"].rank(), ROWS, "key", feature_cols=["x"])


def after_sql(spark, expression):
    """A Spark ML pipeline without a fast path, which learns x from the expression."""
    stages = [
        feature.SQLTransformer(statement=f"SELECT *, {expression} AS made FROM __THIS__"),
        feature.VectorAssembler(inputCols=["made"], outputCol="features"),
        regression.LinearRegression(labelCol="x"),
    ]
    return Pipeline(stages=stages).fit(spark.createDataFrame(ROWS).coalesce(1))


@pytest.mark.slow
def test_a_spark_ml_stage_that_depends_on_the_batch_is_refused(spark):
    with pytest.raises(sfi.ModelError, match="depends on the batch"):
        sfi.partial_dependence(after_sql(spark, "x - avg(x) OVER ()"), ROWS, feature_cols=["x"])


@pytest.mark.slow
def test_a_spark_ml_model_is_compared_with_its_transform_on_the_driver(spark):
    result = sfi.partial_dependence(
        after_sql(spark, "2 * x"), ROWS, feature_cols=["x"], ice_rows="all"
    )
    result.run.plan.guards.reference.answers[0] += 1
    with pytest.raises(sfi.SetupError, match="worker's predictions differ from the driver's"):
        result.run.compute()


def test_a_lazy_result_outlives_a_new_fit_of_its_tree(spark):
    model = DecisionTreeRegressor(max_depth=2).fit(ROWS[["x"]], ROWS["x"])
    result = sfi.shap_values(model, ROWS)
    model.fit(ROWS[["x"]], -ROWS["x"])
    assert_allclose(result.sample["prediction"], TREE.predict(ROWS[["x"]]))
    assert "changed after the call" in result.info.sampling["model"][0]


# A leaf that the first rows never reach


@pytest.mark.parametrize("sample", ["held", "surveyed"])
def test_a_wrong_leaf_in_a_sample_at_hand_costs_only_speed(spark, monkeypatch, request, sample):
    if sample == "surveyed":
        request.getfixturevalue("large")
    model, rows = faults.misread_tree(monkeypatch, N_ROWS)
    result = sfi.partial_dependence(model, rows, "z", ice_rows=0)
    assert "seeded sample" in result.info.why_not_fast
    assert_allclose(result.table["mean"], model.predict(rows).mean())


def test_a_wrong_leaf_in_a_sample_that_rides_back_fails_the_run(large, monkeypatch):
    model, rows = faults.misread_tree(monkeypatch, N_ROWS)
    with pytest.raises(sfi.ModelError, match="fast path disagreed with the model"):
        sfi.permutation_importance(model, rows.assign(y=rows["x"]), "y", n_repeats=1)


def test_a_wrong_leaf_fails_shap_values_whether_stored_or_lazy(
    large, monkeypatch, tmp_path, writer
):
    result = sfi.shap_values(*faults.misread_tree(monkeypatch, N_ROWS))
    caught = {"workers": "fast path disagreed", "spark": "Base value plus SHAP values differs"}
    with pytest.raises(sfi.ModelError, match=caught[writer]):
        result.write(tmp_path)
    assert_nothing_published(tmp_path)
    with pytest.raises(Exception, match="fast path disagreed with the model"):
        result.values.collect()


# The output


def lose_a_file(monkeypatch, where):
    """As if one executor had written to a disk of its own."""

    def parquet(writer, path, honest=DataFrameWriter.parquet):
        honest(writer, path)
        if where in Path(path).name:
            max(Path(path.removeprefix("file:")).glob("*.parquet"), key=os.path.getsize).unlink()

    monkeypatch.setattr(DataFrameWriter, "parquet", parquet)


def test_an_output_that_only_some_executors_share_is_refused_at_once(
    large, spark_writes, monkeypatch, tmp_path
):
    lose_a_file(monkeypatch, "_staging")
    monkeypatch.delattr(PlannedRun, "write")
    with pytest.raises(sfi.SetupError, match=r"wrote 2 files .* finds 1.*all executors share"):
        sfi.explain(TREE, ROWS, methods=["shap"], output=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_an_output_that_only_the_driver_can_write_is_refused_if_spark_must(
    large, spark_writes, monkeypatch, tmp_path
):
    (tmp_path / "a file").touch()
    monkeypatch.setattr(Location, "for_spark", f"file:{tmp_path}/a file/out")
    with pytest.raises(sfi.SetupError, match=r"executors cannot write in .*Volume"):
        sfi.shap_values(TREE, ROWS).write(tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []
    stored = sfi.shap_values(TREE, ROWS[:150]).write(tmp_path / "out")
    assert len(pd.read_parquet(f"{stored}/shap_values")) == 150


def test_rows_lost_on_the_way_fail_the_run_and_resuming_writes_them(
    large, spark_writes, monkeypatch, tmp_path
):
    run = sfi.shap_values(TREE, ROWS).run
    with monkeypatch.context() as patch:
        lose_a_file(patch, "shap_values")
        with pytest.raises(sfi.SetupError, match=r"holds \d+ rows, though 600 were written"):
            run.write(tmp_path)
    assert_nothing_published(tmp_path)
    folder = run.write_to(FolderSink(Location.of(next(tmp_path.iterdir())), resume=True))
    assert len(pd.read_parquet(f"{folder}/shap_values")) == N_ROWS


def test_a_workers_file_that_the_driver_misses_fails_the_run(large, monkeypatch, tmp_path):
    def publish(files, results, honest=RowFiles.publish):
        next(tmp_path.glob("*/_staging/drafts/shap_values/*")).unlink()
        honest(files, results)

    run = sfi.shap_values(TREE, ROWS).run
    with monkeypatch.context() as patch:
        patch.setattr(RowFiles, "publish", publish)
        with pytest.raises(sfi.SetupError, match=r"does not find 1 of them.*all executors share"):
            run.write(tmp_path)
    assert_nothing_published(tmp_path)
    folder = run.write_to(FolderSink(Location.of(next(tmp_path.iterdir())), resume=True))
    assert len(pd.read_parquet(f"{folder}/shap_values")) == N_ROWS


def test_workers_prove_that_they_reach_the_output(spark, monkeypatch, tmp_path):
    monkeypatch.setattr(preflight, "is_local", lambda _: False)
    assert preflight.check_output(spark, Location.of(tmp_path))
    monkeypatch.setattr(Location, "make_folder", lambda _: None)  # as on a disk that they lack
    assert not preflight.check_output(spark, Location.of(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_secret_in_the_output_is_not_sent_to_the_workers(spark):
    assert not preflight._workers_reach(spark, Location.of("unknown://key:secret@bucket/runs"))


def test_a_small_table_that_is_not_stored_fails_the_run(monkeypatch, tmp_path):
    monkeypatch.setattr(Location, "created_whole", lambda _: io.BytesIO())
    with pytest.raises(sfi.SetupError, match="importance holds 0 rows, though 1 were written"):
        sfi.impurity_importance(TREE).write(tmp_path)


# The input


@pytest.mark.parametrize("then", ["beside the rows", "read back", "dealt"])
def test_ids_that_double_after_their_check_fail_the_run(
    spark, large, monkeypatch, tmp_path, then, request
):
    file, rows = tmp_path / "rows.parquet", ROWS.assign(y=ROWS["x"])
    if then == "read back":
        request.getfixturevalue("spark_writes")
        rows["key"] = rows["key"].map("{:03}".format)
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    rows.to_parquet(file, **plain)
    data = spark.read.parquet(str(file))

    def first_pass(*arguments, honest=engine.first_pass):
        found = honest(*arguments)
        doubled = rows["key"].where(rows.index != 7, rows["key"][8])
        rows.assign(key=doubled).to_parquet(file, **plain)
        return found

    monkeypatch.setattr(engine, "first_pass", first_pass)
    method = "permutation" if then == "dealt" else "shap"
    with pytest.raises(sfi.DataError, match="input changed"):
        sfi.explain(TREE, data, "y", methods=[method], id_col="key", output=tmp_path / "out")
    assert_nothing_published(tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("key", ["timestamp_seconds(id)", "CAST(id / 4 AS DECIMAL(9, 2))"])
def test_unchanged_ids_of_other_types_pass_for_unchanged(spark, large, writer, tmp_path, key):
    model = DecisionTreeRegressor().fit(ROWS[["x"]][:2], [[0, 1], [1, 0]])  # two rows for each id
    data = spark.range(300).selectExpr(f"{key} AS key", "double(id) AS x")
    result = sfi.shap_values(model, data, id_col="key")
    assert len(pd.read_parquet(f"{result.write(tmp_path)}/shap_values")) == 600
    assert list(result.table["n_rows"]) == [300, 300]


# Workers without a TaskContext


@pytest.fixture
def no_task_context(monkeypatch):
    def without(*arguments, honest=engine._consume):
        from pyspark import TaskContext

        context, TaskContext._taskContext = TaskContext.get(), None
        yield from honest(*arguments)
        TaskContext._taskContext = context

    monkeypatch.setattr(engine, "_consume", without)


@pytest.mark.parametrize("driver_bytes", [10**9, 0], ids=["on the driver", "on the executors"])
def test_blocks_merge_in_their_order_without_a_task_context(
    large, no_task_context, monkeypatch, driver_bytes
):
    class Numbers(Aggregation):
        shuffle_scopes = (None,)
        most_parts = 1

        def run(self, block):
            yield "numbers", Reduced([block.number] * 5_000, list.__add__)  # several packets

    monkeypatch.setattr(merging, "DRIVER_MERGE_BYTES", driver_bytes)
    tokens = engine.partitioning._tokens
    monkeypatch.setattr(engine.partitioning, "_tokens", lambda n: tokens(n)[::-1])
    results = Passes(sfi.shap_values(TREE, ROWS).run.plan).run(Numbers(), "numbers")
    assert results["numbers"].value == sorted([0, 1, 2] * 5_000)


def test_a_stored_tables_summary_is_whole_without_a_task_context(large, no_task_context, tmp_path):
    result = sfi.shap_values(TREE, ROWS)
    result.write(tmp_path)
    predictions = TREE.predict(ROWS[["x"]])
    assert result.table["mean"].item() == pytest.approx(np.abs(predictions - 1.5).mean())
    assert result.table["n_rows"].item() == N_ROWS


# The workers' packages


def test_modules_are_found_in_globals_and_past_what_does_not_pickle(monkeypatch):
    monkeypatch.setitem(sys.modules, "in_house", in_house := types.ModuleType("in_house"))
    parts = [threading.Lock(), lambda rows: in_house.score(rows), LinearRegression()]
    assert {"in_house", LinearRegression.__module__} <= modules_of(parts)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_pyfunc_needs_mlflow_and_its_libraries_but_not_its_own_code(tmp_path, monkeypatch):
    pyfunc = pytest.importorskip("mlflow.pyfunc")
    from spark_featimp.models.readers.registry import read
    from spark_featimp.spark.preflight import modules_of_model

    monkeypatch.chdir(tmp_path)
    Path("scorer.py").write_text(
        "import threading, mlflow, yaml\n"
        "class Scorer(mlflow.pyfunc.PythonModel):\n"
        "    def load_context(self, context):\n"
        "        from sklearn.linear_model import LinearRegression\n"
        "        self.lock, self.inner = threading.Lock(), LinearRegression()\n"
        "    def predict(self, context, model_input, params=None):\n"
        "        return model_input\n"
        "mlflow.models.set_model(Scorer())\n"
    )
    pyfunc.save_model("saved", python_model="scorer.py", pip_requirements=[])
    needed = modules_of_model(read(sfi.load_model("saved")))
    packages = {name.partition(".")[0] for name in needed}
    assert {"mlflow", "sklearn", "yaml"} <= packages
    assert not any("scorer" in name or "code_model" in name for name in packages)
