import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MPLBACKEND", "agg")
# Test workers share the cores; OpenMP's spinning threads would slow each other tenfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Real Spark in local mode, on the loopback address."""
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.memory", "2g")
        .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "4")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .config("spark.executorEnv.PYTHONPATH", str(ROOT))
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("FATAL")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def reference_data():
    """The folder of the published example, which is not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not (folder / "bmw.csv").exists():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture
def spark_writes(monkeypatch):
    """As on storage that Spark reaches and its Python workers do not."""
    monkeypatch.setattr("spark_featimp.spark.preflight._workers_reach", lambda *_: False)


@pytest.fixture(params=["workers", "spark"])
def writer(request):
    """Each of the two writers of per-row tables."""
    if request.param == "spark":
        request.getfixturevalue("spark_writes")
    return request.param


@pytest.fixture
def command():
    """Run `spark-featimp` in a process of its own. `cli.main` on the `spark` fixture is faster."""

    def run(*arguments, **options):
        line = [sys.executable, "-m", "spark_featimp", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=False, **options)

    return run
