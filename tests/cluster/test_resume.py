"""Interrupted runs, and input that does not hold still."""

import copy
import shutil
from unittest import mock

import joblib
import numpy as np
import pytest
from pyspark.sql import functions as F
from sklearn.ensemble import RandomForestRegressor

import spark_featimp as sfi
from spark_featimp import cli
from spark_featimp.execution.planned_run import start
from spark_featimp.execution.sink import FolderSink, check_resumable
from spark_featimp.methods.row_files import RowFiles
from spark_featimp.models.fingerprints import fingerprint_of
from spark_featimp.options import RunOptions
from spark_featimp.report import tracking
from spark_featimp.storage import Location
from tests.cluster import scenarios


def planned(data, model=None, methods=None):
    methods = methods or scenarios.black_box_methods()
    options = RunOptions(methods=methods, label_col="y", id_col="id")
    with scenarios.small_blocks():
        return start(model or scenarios.Formula(), data, options, has_ranking=True)


def resuming(folder):
    return FolderSink(Location.of(folder), resume=True)


def write_then_interrupt(*args, publish=RowFiles.publish):
    publish(*args)
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def interrupted_once(spark, tmp_path_factory):
    output = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RowFiles, "publish", write_then_interrupt)
        planned(scenarios.rows()).write(output)
    return next(output.iterdir())


@pytest.fixture
def interrupted(interrupted_once, tmp_path):
    """A run that finished permutation importance, and wrote its SHAP rows but no summary."""
    return shutil.copytree(interrupted_once, tmp_path / interrupted_once.name)


def test_resume_does_only_what_is_left(interrupted, clean_run, caplog):
    with pytest.raises(sfi.DataError, match="no complete run"):
        sfi.load_results(interrupted.parent)
    (name,) = (interrupted / "_staging/staged").iterdir()
    (interrupted.parent / name.name).mkdir()  # as a driver that was killed on Connect leaves it

    with caplog.at_level("INFO", "spark_featimp"):
        planned(scenarios.rows().sample(frac=1, random_state=0)).write_to(resuming(interrupted))
    assert "shap ..." in caplog.messages
    assert "permutation ..." not in caplog.messages
    scenarios.assert_same_tables(interrupted, clean_run)
    assert scenarios.leftovers(interrupted.parent) == []
    with pytest.raises(sfi.OptionError, match="is complete"):
        check_resumable(Location.of(interrupted))


def with_two_labels_swapped():
    rows = scenarios.rows()
    rows.loc[[0, 1], "y"] = rows.loc[[1, 0], "y"].to_numpy()
    return rows


def with_methods(**changes):
    return {"methods": scenarios.black_box_methods() | changes}


@pytest.mark.parametrize(
    ("difference", "changes"),
    [
        ("model", {"model": scenarios.Saboteur("another")}),
        ("data", {"data": with_two_labels_swapped()}),
        ("number of rows", {"data": scenarios.rows()[1:]}),
        ("background", with_methods(shap={"background": scenarios.rows(3, seed=2)})),
        ("options: methods: permutation: n_repeats", with_methods(permutation={"n_repeats": 3})),
    ],
    ids=["model", "data", "rows", "background", "option"],
)
def test_resume_refuses_another_job(interrupted, difference, changes):
    before = set(interrupted.rglob("*"))
    with pytest.raises(sfi.OptionError, match=f"in its {difference}\\."):
        planned(**{"data": scenarios.rows()} | changes).write_to(resuming(interrupted))
    assert set(interrupted.rglob("*")) == before


def test_resume_of_the_output_folder_names_the_run(interrupted):
    with pytest.raises(sfi.OptionError, match=f"such as {interrupted}"):
        check_resumable(Location.of(interrupted.parent))


def test_resume_draws_the_report_of_a_driver_that_died_after_the_tables(
    spark, main_job, tmp_path, monkeypatch
):
    job = ["run", *map(str, main_job.flags), "--methods=impurity", f"--output={tmp_path}"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as caught:
        patch.setattr(FolderSink, "delete_staging", mock.Mock(side_effect=KeyboardInterrupt))
        cli.main(job)
    (run,) = tmp_path.iterdir()
    assert caught.value.code.endswith(f"--resume {run}")
    resume, record = [*job, f"--resume={run}"], sfi.load_results(run).info

    with pytest.raises(SystemExit, match="differs from the interrupted one in its options"):
        cli.main([*resume, "--random-state=1"])
    assert not (run / "report.html").exists()
    cli.main(resume)
    assert (run / "report.html").exists()
    assert (sfi.load_results(run).info, scenarios.leftovers(tmp_path)) == (record, [])
    with pytest.raises(SystemExit, match="nothing to resume"):
        cli.main(resume)

    monkeypatch.setattr(tracking, "log_run", log_run := mock.Mock())
    cli.main([*resume, "--mlflow-experiment=late"])
    assert log_run.call_args.args[0].record == record
    assert log_run.call_args.kwargs == {"rows": False, "experiment": "late"}


def test_a_forest_has_one_fingerprint_however_often_it_is_loaded():
    rows = scenarios.rows(50)
    forest = RandomForestRegressor(2, random_state=0).fit(rows[scenarios.FEATURES], rows["y"])
    loaded, tree = copy.deepcopy(forest), forest.estimators_[0].tree_
    before = fingerprint_of(forest)
    # A node's last bytes are padding, which holds whatever was in memory when it was loaded.
    tree.__getstate__()["nodes"].view(np.uint8)[-1] ^= 1
    assert joblib.hash(forest) != joblib.hash(loaded)
    assert fingerprint_of(forest) == fingerprint_of(loaded) == before
    tree.threshold[0] += 1
    assert fingerprint_of(forest) != before


ALL_CURVES = {"dependence": {"features": ["a"], "grid_resolution": 2, "ice_rows": "all"}}


@pytest.mark.parametrize(
    "methods",
    [
        {"permutation": {"n_repeats": 1}},
        # The default background comes from an earlier pass; with its own, SHAP would read once.
        pytest.param({"shap": {}}, marks=pytest.mark.slow),
        pytest.param(ALL_CURVES, marks=pytest.mark.slow),
    ],
    ids=["permutation", "shap", "ice"],
)
def test_a_file_that_changes_under_a_run_fails_it(spark, tmp_path, methods):
    file, rows = tmp_path / "data.parquet", scenarios.rows()
    plain = {"compression": None, "use_dictionary": False}  # so that its length stays the same
    rows.to_parquet(file, **plain)
    run = planned(spark.read.parquet(str(file)), methods=methods)
    rows.loc[7, "b"] += 0.5
    rows.to_parquet(file, **plain)
    with pytest.raises(sfi.DataError, match="input changed"):
        run.write(tmp_path / "out")
    with pytest.raises(sfi.DataError, match="no complete run"):
        sfi.load_results(tmp_path / "out")


def unsteady(spark, n_rows):
    """Column b is different each time that it is read."""
    noise = F.expr("double(reflect('java.lang.Math', 'random'))")
    return spark.createDataFrame(scenarios.rows(n_rows)).withColumn("b", noise)


@pytest.mark.slow
@pytest.mark.parametrize("id_col", ["id", None])
def test_input_that_is_not_deterministic_fails_clearly(spark, id_col):
    with scenarios.small_blocks(), pytest.raises(sfi.DataError, match="not deterministic"):
        sfi.partial_dependence(scenarios.Formula(), unsteady(spark, 5_000), ["b"], id_col=id_col)


def test_one_block_is_read_once_so_its_tables_agree(spark):
    methods = {
        "shap": {"background": scenarios.rows(3)},
        "dependence": {"features": ["a"], "custom_values": {"a": [1.0]}},
    }
    result = sfi.explain(scenarios.Formula(), unsteady(spark, 50), methods=methods, id_col="id")
    b = result.shap.values.select("value.b").toPandas()["b"]
    assert result.dependence.table["mean"].item() == pytest.approx(3 + b.mean())
