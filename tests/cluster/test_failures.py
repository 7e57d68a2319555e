"""Killed processes and competing runs, each compared with a clean run."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
import yaml

import spark_featimp as sfi
from spark_featimp.storage import Location
from tests.cluster import platforms, scenarios
from tests.cluster.test_resume import planned, resuming
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

WHILE_PERMUTING = "fault"
WHILE_WRITING_SHAP = "out/*/_staging/drafts/shap_values/*"  # a worker has begun a file


def assert_as_clean(run, clean_run):
    """Require plain pyarrow to read a clean run's tables, and no file to be left over."""
    scenarios.assert_same_tables(run, clean_run)
    scenarios.assert_only_published_files(run / "shap_values")
    assert scenarios.leftovers(run.parent) == []


@pytest.mark.parametrize(
    ("fault", "when"),
    [
        ("kill_worker", WHILE_PERMUTING),
        ("kill_worker", WHILE_WRITING_SHAP),
        ("kill_executor", WHILE_PERMUTING),
        ("kill_executor", WHILE_WRITING_SHAP),
    ],
    ids=["worker-permuting", "worker-writing", "executor-permuting", "executor-writing"],
)
def test_a_lost_process_changes_no_number(local_cluster, clean_run, tmp_path, fault, when):
    model = scenarios.Saboteur(tmp_path)
    model.arm(fault, when)
    run = local_cluster(scenarios.explain, model, scenarios.rows(), tmp_path / "out")
    assert model.has_struck
    assert_as_clean(run, clean_run)


SPECULATION = {
    "spark.speculation": "true",
    "spark.speculation.quantile": "0.5",
    "spark.speculation.multiplier": "1.5",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
}


def won_by_speculation(event_log):
    """Return the stage and the partition of each task whose speculative attempt succeeded."""
    events = map(json.loads, event_log.read_text().splitlines())
    return {
        (event["Stage ID"], event["Task Info"]["Partition ID"])
        for event in events
        if event["Event"] == "SparkListenerTaskEnd"
        and event["Task Info"]["Speculative"]
        and event["Task End Reason"]["Reason"] == "Success"
    }


def stop_session():
    scenarios.session().stop()


def test_a_speculative_task_changes_no_number(master, clean_run, tmp_path):
    model = scenarios.Saboteur(tmp_path)
    model.arm("hang", WHILE_WRITING_SHAP)
    (events := tmp_path / "events").mkdir()
    settings = SPECULATION | {"spark.eventLog.dir": events.as_uri()}
    with platforms.driver(platforms.start_classic, tmp_path, master, settings) as call:
        run = call(scenarios.explain, model, scenarios.rows(), tmp_path / "out")
        call(stop_session)  # which completes the event log
    (event_log,) = events.glob("app-*")
    assert model.victim in won_by_speculation(event_log)
    assert_as_clean(run, clean_run)


def command_line(folder, model):
    """`spark-featimp run` on the clean run's job, with small blocks."""
    joblib.dump(model, folder / "model.joblib")
    scenarios.rows().to_parquet(folder / "data.parquet")
    methods = scenarios.black_box_methods()
    methods["shap"]["background"].to_parquet(folder / "background.parquet")
    methods["shap"]["background"] = "background.parquet"
    job = {"model": "model.joblib", "data": "data.parquet", "label_col": "y", "id_col": "id"}
    job |= {"output": "out", "methods": methods, "report": False}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from spark_featimp.cli import main\n"
        "from tests.cluster.scenarios import small_blocks\n"
        "with small_blocks(): main()"
    )
    return [sys.executable, "-c", program, "run", "--config", "job.yaml"]


def test_a_killed_driver_leaves_a_run_to_resume(clean_run, tmp_path):
    model = scenarios.Saboteur(tmp_path)
    command, log = command_line(tmp_path, model), tmp_path / "log"
    model.arm("hang", WHILE_WRITING_SHAP)
    with platforms.running(command, log, SPARK_LOCAL_DIRS=str(tmp_path)) as driver:
        platforms.wait_until(lambda: model.has_struck or driver.poll() is not None, "SHAP")
        assert driver.poll() is None, log.read_text()
    with pytest.raises(sfi.DataError, match="no complete run"):
        sfi.load_results(tmp_path / "out")

    (run,) = (tmp_path / "out").iterdir()
    assert any(tmp_path.glob(WHILE_WRITING_SHAP))
    assert not any(run.glob("shap_values/*"))
    (tmp_path / "struck").unlink()
    model.arm("kill_worker")  # which the local session that we start must survive too
    with platforms.running([*command, "--resume", run], log) as driver:
        assert driver.wait(600) == 0, log.read_text()
    assert model.has_struck
    assert "shap ..." in log.read_text()
    assert "permutation ..." not in log.read_text()
    assert_as_clean(run, clean_run)


def test_a_half_published_table_is_replaced_on_resume(clean_run, tmp_path, monkeypatch):
    def move_all_but_the_first(draft, target, move=Location.move_to):
        if str(target).endswith("part-00000.parquet"):
            raise KeyboardInterrupt
        move(draft, target)

    def in_partitions(n_partitions):
        return planned(
            scenarios.session().createDataFrame(scenarios.rows()).repartition(n_partitions)
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "move_to", move_all_but_the_first)
        in_partitions(8).write(tmp_path)
    (run,) = tmp_path.iterdir()
    n_files = len(list(run.glob("shap_values/*.parquet")))

    in_partitions(2).write_to(resuming(run))
    assert_as_clean(run, clean_run)
    # There are fewer files now, so overwriting alone would have left some of the old ones.
    assert len(list(run.glob("shap_values/*.parquet"))) < n_files


class Rendezvous(scenarios.Formula):
    """Holds its run until the other run has a folder in the same output."""

    def __init__(self, output):
        self.output = output

    def predict(self, frame):
        if scenarios.on_worker():
            platforms.wait_until(lambda: len(list(self.output.glob("2*"))) == 2, "the other run")
        return super().predict(frame)


def test_two_drivers_share_one_output(spark, local_cluster, clean_run, tmp_path):
    arguments = Rendezvous(tmp_path), scenarios.rows(), tmp_path
    with ThreadPoolExecutor() as pool:
        other = pool.submit(local_cluster, scenarios.explain, *arguments)
        scenarios.explain(*arguments)
        other.result()
    first, second = tmp_path.iterdir()
    for run in (first, second):
        assert sfi.load_results(run).info.run_id == run.name
        scenarios.assert_same_tables(run, clean_run)
    assert scenarios.leftovers(tmp_path) == []


class OtherOnWorkers(scenarios.Formula):
    def predict(self, frame):
        return super().predict(frame) + scenarios.on_worker()


def require_a_lazy_table_to_fail():
    result = sfi.shap_values(OtherOnWorkers(), scenarios.rows(50), background=scenarios.rows(3))
    with pytest.raises(Exception, match="worker's predictions differ"):
        result.values.collect()


def test_a_worker_that_predicts_otherwise_is_caught_on_connect(serverless, tmp_path):
    with pytest.raises(sfi.SetupError, match="worker's predictions differ"):
        serverless(scenarios.explain, OtherOnWorkers(), scenarios.rows(), tmp_path)
    serverless(require_a_lazy_table_to_fail)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_that_each_process_has_to_itself_is_refused(local_cluster):
    own_folder = "/proc/self/cwd/unshared"
    with pytest.raises(sfi.SetupError, match=r"the driver finds 0.*all executors share"):
        local_cluster(scenarios.explain, scenarios.Formula(), scenarios.rows(), own_folder)
