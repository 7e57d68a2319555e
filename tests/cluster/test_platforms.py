"""The same numbers wherever Spark runs, however the rows are partitioned."""

import pandas as pd
import pytest

import spark_featimp as sfi
from spark_featimp.methods.registry import METHODS
from tests.cluster import platforms, scenarios
from tests.cluster.every_method import run_every_method

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def local_runs(spark, tmp_path_factory):
    runs = run_every_method(tmp_path_factory.mktemp("local"), partitions=1)
    assert set(sfi.load_results(runs[0]).info.methods) >= {method.name for method in METHODS}
    return runs


@pytest.fixture
def standalone(master, tmp_path):
    with platforms.driver(platforms.start_classic, tmp_path, master) as call:
        yield call


@pytest.mark.parametrize(
    ("platform", "partitions"), [("local_cluster", 2), ("standalone", 3), ("serverless", 5)]
)
def test_every_method_equals_local_mode(request, local_runs, tmp_path, platform, partitions):
    runs = request.getfixturevalue(platform)(run_every_method, tmp_path / "out", partitions)
    for run, expected in zip(runs, local_runs, strict=True):
        scenarios.assert_same_tables(run, expected)
    assert scenarios.leftovers(tmp_path / "out") == []


def lazy_tables():
    shap = sfi.shap_values(
        scenarios.Formula(), scenarios.rows(50), background=scenarios.rows(3), id_col="id"
    )
    curves = sfi.partial_dependence(scenarios.Formula(), scenarios.rows(50), ["a"], id_col="id")
    long = shap.long().toPandas().sort_values(["id", "feature"], ignore_index=True)
    return long, curves.ice.toPandas().sort_values("id", ignore_index=True), shap.table


def test_lazy_tables_of_a_pandas_frame_on_connect(spark, serverless):
    for found, expected in zip(serverless(lazy_tables), lazy_tables(), strict=True):
        pd.testing.assert_frame_equal(found, expected)


def test_the_forbidden_calls_do_raise(serverless):
    with pytest.raises(SystemError, match="not supported on serverless"):
        serverless(cache_something)


def cache_something():
    scenarios.session().range(1).cache()
