"""Databricks' paths and MLflow's storage there, with variables and folders standing in for it."""

import os
from pathlib import Path

import joblib
import mlflow
import numpy as np
import pytest
from mlflow.utils import databricks_utils
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi
from spark_featimp import storage
from spark_featimp.models import loading
from spark_featimp.storage import Location

MODEL = LinearRegression().fit(np.eye(2), [0, 1])


@pytest.fixture
def databricks(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")


@pytest.mark.parametrize(
    ("given", "on_driver", "in_spark"),
    [
        ("/mnt/lake/x", "/dbfs/mnt/lake/x", "dbfs:/mnt/lake/x"),
        (Path("/FileStore/x"), "/dbfs/FileStore/x", "dbfs:/FileStore/x"),
        ("/databricks-datasets/x", "/dbfs/databricks-datasets/x", "dbfs:/databricks-datasets/x"),
        ("/dbfs/mnt/x", "/dbfs/mnt/x", "dbfs:/mnt/x"),
        ("dbfs:///mnt/x", "/dbfs/mnt/x", "dbfs:/mnt/x"),
        ("dbfs:///Volumes/c/s/v", "/Volumes/c/s/v", "/Volumes/c/s/v"),
        ("file:/mnt/x", "/mnt/x", "file:/mnt/x"),
        ("/mnt2/x", "/mnt2/x", "file:/mnt2/x"),
        ("/Workspace/x", "/Workspace/x", "file:/Workspace/x"),
    ],
)
def test_a_path_means_one_place_to_the_driver_and_to_spark(databricks, given, on_driver, in_spark):
    location = Location.of(given)
    assert (location.uri, location.for_spark) == (on_driver, in_spark)


def test_the_same_folders_are_ordinary_elsewhere():
    assert Location.of("/mnt/lake/x").for_spark == "file:/mnt/lake/x"
    Location.of("/Workspace/out").refuse_workspace_files()


def test_dbfs_is_written_through_its_mount_or_not_at_all(databricks, tmp_path, monkeypatch):
    mount = tmp_path / "dbfs"
    monkeypatch.setattr(storage, "_DBFS_MOUNT", str(mount))
    with pytest.raises(sfi.SetupError, match=r"dbfs:/mnt/runs.*no /dbfs mount.*Volume"):
        Location.of("/mnt/runs").check_writable()
    assert not mount.exists()
    mount.mkdir()
    Location.of("/mnt/runs/x").write_bytes(b"1")
    assert (mount / "mnt/runs/x").read_bytes() == b"1"


def test_executors_are_not_sent_to_a_notebooks_folder(databricks, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getcwd", lambda: "/Workspace/Users/me")
        output = Location.of("out")
    with pytest.raises(sfi.SetupError, match=r"/Workspace/Users/me/out.*on a Volume"):
        output.refuse_workspace_files()
    Location.of("/Volumes/c/s/v/out").refuse_workspace_files()


@pytest.mark.parametrize(
    "uri",
    [
        "dbfs:/databricks/mlflow-tracking/1/2/artifacts/model.joblib",
        "dbfs:///databricks/mlflow-registry/1/models/model.joblib",
    ],
)
def test_mlflows_own_storage_is_read_through_mlflow(uri, tmp_path, monkeypatch):
    joblib.dump(MODEL, file := tmp_path / "model.joblib")
    monkeypatch.setattr(mlflow.artifacts, "download_artifacts", lambda at, **_: {uri: file}[at])
    np.testing.assert_array_equal(sfi.load_model(uri).coef_, MODEL.coef_)
    with pytest.raises(sfi.OptionError, match=r"Only MLflow.*Volume"):
        Location.of(uri)


@pytest.mark.parametrize(
    ("runtime", "is_connect", "staging", "chosen", "lent"),
    [
        ("client.4.0", True, "dbfs:/Volumes/c/s/v", None, True),
        ("17.3", True, "/Volumes/c/s/v", None, True),
        ("17.3", False, "/Volumes/c/s/v", None, False),
        ("17.3", True, "runs", None, False),
        ("17.3", True, "/Volumes/c/s/v", "/Volumes/chosen", False),
    ],
    ids=["serverless", "standard", "dedicated", "no volume", "the user's own"],
)
def test_mlflow_is_lent_a_volume_only_where_it_uses_one(
    monkeypatch, runtime, is_connect, staging, chosen, lent
):
    lent &= hasattr(databricks_utils, "is_in_databricks_shared_cluster_runtime")
    environment = os.environ | {"DATABRICKS_RUNTIME_VERSION": runtime}
    if is_connect:
        environment["SPARK_CONNECT_MODE_ENABLED"] = "1"
    if chosen:
        environment["MLFLOW_DFS_TMP"] = chosen
    monkeypatch.setattr(os, "environ", environment)
    with loading._volume_for_mlflow(staging):
        during = os.environ.get("MLFLOW_DFS_TMP")
    assert during.startswith("/Volumes/c/s/v/_staging-") if lent else during == chosen
    assert os.environ.get("MLFLOW_DFS_TMP") == chosen
