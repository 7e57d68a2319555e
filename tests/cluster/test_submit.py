"""spark-submit, to executors on which the package is not installed."""

import os
import shutil
import subprocess
import sys

import pytest

import spark_featimp as sfi
from tests.cluster import installs, platforms, scenarios
from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def submit(master, main_job, tmp_path):
    bare = installs.python_without_the_package(tmp_path / "bare")
    settings = platforms.SETTINGS | {
        "spark.executor.cores": 1,
        "spark.executor.memory": "1g",
        "spark.executorEnv.PYTHONPATH": "",
    }
    log4j = f"-Dlog4j2.configurationFile={ROOT / 'conf/log4j2.properties'}"

    def run(*flags, driver, job=main_job.flags):
        command = [platforms.SPARK_HOME / "bin/spark-submit", "--master", master]
        command += ["--properties-file", ROOT / "conf/spark-defaults.conf"]
        command += [*platforms.conf_flags(settings), *flags]
        command += ["--driver-java-options", f"{platforms.QUICK_JVM} {log4j}"]
        command += [ROOT / "jobs/explain.py", *job, "--output", "out", "--no-report"]
        pythons = {"PYSPARK_PYTHON": str(bare), "PYSPARK_DRIVER_PYTHON": str(driver or bare)}
        return subprocess.run(
            command,
            env=os.environ | pythons,
            cwd=tmp_path,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    return run


def test_the_package_travels_as_a_zip(submit, main_job, tmp_path):
    done = submit("--py-files", installs.zip_package(tmp_path), driver=None)
    assert done.returncode == 0, done.stdout
    assert " INFO " not in done.stdout
    assert sfi.load_results(tmp_path / "out").info.paths["shap"] == "trees"
    scenarios.assert_same_tables(next((tmp_path / "out").iterdir()), main_job.expected)


def test_data_sent_with_files_is_read_from_the_output(submit, main_job, tmp_path):
    shutil.copy(main_job.data, tmp_path / "sent.parquet")
    # All processes share this disk, so only a condition can tell which file the executors read.
    job = [*main_job.flags, "--data=sent.parquet", "--methods=impurity"]
    job += ["--where", "contains(input_file_name(), '/out/_staging-')"]
    package = installs.zip_package(tmp_path)
    done = submit("--py-files", package, "--files", "sent.parquet", driver=None, job=job)
    assert done.returncode == 0, done.stdout
    (run,) = (tmp_path / "out").iterdir()
    assert sfi.load_results(run).info.n_rows == 200


def test_a_package_that_only_the_driver_has_is_reported(submit, tmp_path):
    done = submit(driver=sys.executable)
    assert done.returncode == 1
    assert "error: The Spark workers cannot import 'spark_featimp'" in done.stdout
    assert f"they run {tmp_path}/bare/bin/python" in done.stdout
    assert "reading the data" not in done.stdout
