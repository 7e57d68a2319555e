import re
import sys
from pathlib import Path

import joblib
import mlflow
import pandas as pd
import pytest
import yaml

import spark_featimp as sfi
from spark_featimp import cli
from tests.plots.data import PERSONAL


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A tracking store in a folder, which needs no database."""
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


def test_small_tables_and_the_report_join_the_active_run(houses, store, tmp_path):
    with mlflow.start_run() as active:
        assert houses.result.log_to_mlflow() == active.info.run_id
        assert mlflow.active_run() is not None
    path = f"spark_featimp/{houses.result.info.run_id}"
    folder = Path(store.download_artifacts(active.info.run_id, path, str(tmp_path)))
    assert {file.stem for file in folder.iterdir()} == {*houses.result.tables, "run", "report"}
    pd.testing.assert_frame_equal(
        pd.read_parquet(folder / "pdp.parquet"), houses.result.tables["pdp"]
    )
    assert "holds no id and no row" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize("rows", [False, True])
def test_ids_reach_mlflow_only_when_rows_are_asked_for(patients, store, tmp_path, rows):
    run_id = patients.result.log_to_mlflow(rows=rows)
    folder = Path(store.download_artifacts(run_id, "spark_featimp", str(tmp_path)))
    texts = {file.stem: pd.read_parquet(file).to_csv() for file in folder.glob("*/*.parquet")}
    assert set(texts) == {*patients.result.tables, "run"}
    texts["report"] = next(folder.glob("*/report.html")).read_text("utf-8")
    telling = {name for name, text in texts.items() if re.search(PERSONAL, text)}
    expected = {"importance", "importance_repeats", "pdp", "pdp_2d", "ale", "run", "report"}
    assert telling == (expected if rows else set())


def test_without_an_active_run_a_new_one_is_made_and_ended(houses, store):
    run_id = sfi.impurity_importance(houses.model).log_to_mlflow()
    assert store.get_run(run_id).info.status == "FINISHED"
    assert mlflow.active_run() is None


def test_a_named_experiment_is_made_once_and_gets_a_run_of_its_own(houses, store):
    result = sfi.impurity_importance(houses.model)
    first = result.log_to_mlflow(experiment="reviews")
    with mlflow.start_run() as active:
        second = result.log_to_mlflow(experiment="reviews")
    reviews = store.get_experiment_by_name("reviews").experiment_id
    assert active.info.experiment_id != reviews
    assert {run.info.run_id for run in store.search_runs([reviews])} == {first, second}


def test_without_mlflow_the_error_gives_the_install_line(houses, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(sfi.SetupError, match="pip install mlflow"):
        houses.result.log_to_mlflow()


@pytest.mark.parametrize("switch", [{"log_to_mlflow": True}, {"mlflow_experiment": "reviews"}])
def test_a_job_files_switches_log_a_report_without_rows(houses, store, tmp_path, capsys, switch):
    joblib.dump(houses.model, tmp_path / "model.joblib")
    houses.frame.to_parquet(tmp_path / "houses.parquet")
    job = {
        "model": str(tmp_path / "model.joblib"),
        "data": str(tmp_path / "houses.parquet"),
        "output": str(tmp_path / "out"),
        "methods": ["shap"],
        **switch,
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    cli.main(["run", "--config", str(tmp_path / "job.yaml")])
    run_id = re.search(r"MLflow run: (\w+)", capsys.readouterr().out)[1]
    info = store.get_run(run_id).info
    assert info.status == "FINISHED"
    assert store.get_experiment(info.experiment_id).name == switch.get(
        "mlflow_experiment", "Default"
    )
    written, logged = tmp_path.glob("out/*/report.html"), tmp_path.glob("mlruns/**/report.html")
    for (report,) in (written, logged):
        assert "holds no id and no row" in report.read_text("utf-8")
