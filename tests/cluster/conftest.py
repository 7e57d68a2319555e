from types import SimpleNamespace

import joblib
import pyspark
import pytest
from sklearn.ensemble import RandomForestRegressor

import spark_featimp as sfi
from tests.cluster import platforms, scenarios


@pytest.fixture(scope="package")
def local_cluster(tmp_path_factory):
    """Two executor processes, whose environment asks for more threads than a task has cores."""
    folder = tmp_path_factory.mktemp("local-cluster")
    settings = {"spark.executorEnv.OMP_NUM_THREADS": "8"}
    master = "local-cluster[2,1,1024]"
    with platforms.driver(platforms.start_classic, folder, master, settings) as call:
        yield call


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    with platforms.standalone(tmp_path_factory.mktemp("standalone")) as url:
        yield url


@pytest.fixture(scope="package")
def connect_url(tmp_path_factory):
    if pyspark.__version__ < "4":
        pytest.skip("pyspark 3.5 comes without a Connect server")
    with platforms.connect_server(tmp_path_factory.mktemp("connect")) as url:
        yield url


@pytest.fixture(scope="package")
def serverless(tmp_path_factory, connect_url):
    folder = tmp_path_factory.mktemp("serverless")
    with platforms.driver(platforms.start_serverless, folder, connect_url) as call:
        yield call


@pytest.fixture(scope="package")
def clean_run(spark, tmp_path_factory):
    """What every disturbed run of the black box must equal."""
    output = tmp_path_factory.mktemp("clean")
    return scenarios.explain(scenarios.Formula(), scenarios.rows(), output)


@pytest.fixture(scope="package")
def main_job(spark, tmp_path_factory):
    """A saved forest, its data, the flags that name them, and the run that they must give."""
    folder, rows = tmp_path_factory.mktemp("main-job"), scenarios.rows(200)
    forest = RandomForestRegressor(3, max_depth=3, random_state=0)
    joblib.dump(forest.fit(rows[scenarios.FEATURES], rows["y"]), model := folder / "model.joblib")
    rows.to_parquet(data := folder / "data.parquet")
    sfi.explain(forest, data, "y", output=folder / "out")
    flags = ["--model", model, "--data", data, "--label-col", "y"]
    expected = next((folder / "out").iterdir())
    return SimpleNamespace(model=model, data=data, flags=flags, expected=expected)
