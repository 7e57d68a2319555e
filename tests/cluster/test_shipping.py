"""How models and packages reach the workers."""

import sys
import types

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi
from spark_featimp.spark.preflight import modules_of
from tests.cluster import scenarios

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize("platform", ["local_cluster", "serverless"])
def test_200_mb_model_is_unpacked_once_per_process(request, clean_run, tmp_path, platform):
    run = request.getfixturevalue(platform)(explain_heavy, tmp_path)
    scenarios.assert_same_tables(run, clean_run)
    processes = (tmp_path / "unpacked").read_text().split()
    tasks = set((tmp_path / "asked").read_text().split())
    assert 0 < len(processes) == len(set(processes)) < len(tasks)
    assert scenarios.leftovers(tmp_path / "out") == []


def explain_heavy(folder):
    return scenarios.explain(scenarios.Heavy(200_000_000, folder), scenarios.rows(), folder / "out")


def permute_heavy(folder, **options):
    model = scenarios.Heavy(100_000_000, folder)
    return sfi.permutation_importance(model, scenarios.rows(50), "y", **options).table


@slow
def test_large_model_on_connect_needs_a_staging_dir(serverless, tmp_path):
    with pytest.raises(sfi.OptionError, match=r"100 MB.*staging_dir"):
        serverless(permute_heavy, tmp_path)
    table = serverless(permute_heavy, tmp_path, staging_dir=str(tmp_path / "staging"))
    assert table["feature"].iloc[0] == "a"
    assert list((tmp_path / "staging").iterdir()) == []


def permute_a_full_block():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(99_000, 39))).add_prefix("x")
    model = LinearRegression().fit(frame[:100], frame["x7"][:100])
    return sfi.permutation_importance(model, frame.assign(y=frame["x7"]), "y", n_repeats=1).table


@slow
def test_the_largest_block_needs_no_staging_dir_on_connect(serverless):
    best = serverless(permute_a_full_block).iloc[0]
    assert (best["feature"], best["mean"]) == ("x7", pytest.approx(2, abs=0.05))


def explain_a_model_that_only_the_driver_can_import():
    module = sys.modules["in_house"] = types.ModuleType("in_house")
    module.Model = type("Model", (scenarios.Formula,), {"__module__": "in_house"})
    # Reading any row would fail, so the packages must be checked first.
    unreadable = scenarios.session().range(5).where("assert_true(id < 0) IS NULL")
    frame = unreadable.selectExpr(*(f"double(id) AS {name}" for name in "abcy"))
    sfi.permutation_importance(module.Model(), frame, "y")


@slow
@pytest.mark.parametrize("platform", ["local_cluster", "serverless"])
def test_missing_package_is_found_before_any_row_is_read(request, platform):
    with pytest.raises(sfi.SetupError, match=r"cannot import 'in_house'.*--py-files"):
        request.getfixturevalue(platform)(explain_a_model_that_only_the_driver_can_import)


def test_modules_of_a_model_leave_out_what_travels_by_value():
    class Local:
        inner = LinearRegression().fit([[0], [1]], [0, 1])

    modules = modules_of(Local())
    assert LinearRegression.__module__ in modules
    assert {name.partition(".")[0] for name in modules} - {"cloudpickle"} == {"sklearn", "numpy"}


class Constant(scenarios.Formula):
    def __init__(self, value):
        self.value = value

    def predict(self, frame):
        return np.full(len(frame), self.value)


def test_a_worker_never_answers_with_an_earlier_runs_model(spark, monkeypatch):
    # The measured speed is all that tells these models' predictors apart.
    monkeypatch.setattr("spark_featimp.models.building._time_per_row", lambda *_: 1e-6)
    for value in (1.0, 2.0, 3.0, 4.0):  # more runs than there are workers
        result = sfi.partial_dependence(Constant(value), scenarios.rows(20), ["a"])
        assert set(result.table["mean"]) == {value}


class ThreadCounter(scenarios.Formula):
    def __init__(self):
        self.n_jobs = -1

    def predict(self, frame):
        if scenarios.on_worker():
            import lightgbm  # noqa: F401  (another OpenMP runtime, loaded after the task began)
            import pyarrow
            from threadpoolctl import threadpool_info

            counts = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
            counts |= {"n_jobs": self.n_jobs, "arrow": pyarrow.cpu_count()}
            assert set(counts.values()) == {1}, counts
        return super().predict(frame)


def count_threads():
    return sfi.permutation_importance(ThreadCounter(), scenarios.rows(50), "y").table


@slow
def test_workers_use_one_thread_per_task_core(local_cluster):
    assert local_cluster(count_threads)["feature"].iloc[0] == "a"
