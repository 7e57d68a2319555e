"""What a Python call takes and shows: real keywords, progress, and no surprise work."""

import inspect
import os
import subprocess
import sys
import time

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from spark_featimp.options import RunOptions
from spark_featimp.spark import progress, worker

ROWS = pd.DataFrame({"x": range(50), "y": range(50)})
TREE = DecisionTreeRegressor().fit(ROWS[["x"]], ROWS["y"])
FUNCTIONS = [getattr(sfi, name) for name in sfi.__all__ if name.islower()]
READING_DATA = [one for one in FUNCTIONS if "id_col" in inspect.signature(one).parameters]


@pytest.mark.parametrize("function", READING_DATA)
def test_every_keyword_reaches_the_run(function, monkeypatch):
    class Started(Exception):
        pass

    def start_call(model, data, run, output=None, **how):
        raise Started(model, data, run, output)

    parameters = inspect.signature(function).parameters
    assert {"weight_col", "offset_col", "by", "max_samples", "positive_class"} <= set(parameters)
    monkeypatch.setitem(function.__globals__, "start_call", start_call)
    with pytest.raises(Started) as started:
        function(**{name: f"<{name}>" for name in parameters})
    assert [name for name in parameters if f"<{name}>" not in repr(started.value.args)] == []


def test_explain_takes_every_option_of_a_job():
    assert set(RunOptions.__struct_fields__) <= set(inspect.signature(sfi.explain).parameters)


def test_showing_a_lazy_result_starts_no_job(spark):
    lazy = [sfi.shap_values(TREE, ROWS), sfi.partial_dependence(TREE, ROWS, ice_rows="all")]
    jobs = spark.sparkContext.statusTracker().getJobIdsForGroup
    before = set(jobs())
    for result in lazy:
        assert "Nothing is computed yet" in repr(result)
        assert "Nothing is computed yet" in result._repr_html_()
    assert set(jobs()) <= before
    assert len(lazy[0].table) == 1
    assert set(jobs()) - before
    assert "mean_abs_shap" in repr(lazy[0])


@pytest.mark.parametrize("is_notebook", [True, False])
def test_long_work_shows_its_progress_and_the_time_left(spark, monkeypatch, capsys, is_notebook):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 0)
    if is_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    shown, deadline = "", time.monotonic() + 60
    with progress.progress(spark, "permutation", estimate=600):
        while "left" not in shown and time.monotonic() < deadline:
            time.sleep(0.1)
            shown += capsys.readouterr().err
    assert "permutation" in shown
    assert "about 10 minutes left" in shown
    assert ("%|" in shown) == is_notebook


def test_finished_tasks_correct_the_estimate():
    assert progress._state(1, 4, elapsed=100, estimate=200) == (
        0.25,
        "1 of 4 tasks, about 5 minutes left",
    )
    assert progress._state(0, 0, elapsed=100, estimate=50) == (0, "running")


def test_a_workers_thread_limits_end_with_its_task(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    with worker.limited_threads():
        assert os.environ["OMP_NUM_THREADS"] == os.environ["MKL_NUM_THREADS"] == "1"
    assert (os.environ["OMP_NUM_THREADS"], os.getenv("MKL_NUM_THREADS")) == ("7", None)


@pytest.mark.slow
def test_pysparks_warning_about_pandas_shows_at_most_once():
    program = (
        "import spark_featimp as sfi; from tests.spark.test_calls import ROWS, TREE\n"
        "for _ in range(2): print(sfi.explain(TREE, ROWS, 'y').shap.values.count())"
    )
    ran = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert ran.stdout.split() == ["50", "50"]
    assert ran.stderr.count("does not yet fully support pandas") <= 1
