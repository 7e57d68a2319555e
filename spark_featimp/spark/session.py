"""Finds or starts the Spark session."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyspark.sql import SparkSession

from spark_featimp.errors import SetupError
from spark_featimp.spark.failures import without_secrets
from spark_featimp.spark.platform import is_local
from spark_featimp.storage import on_databricks

logger = logging.getLogger(__name__)

_LOCAL_SETTINGS = {
    "spark.master": "local[*,2]",  # two attempts per task: plain local[*] fails with a lost worker
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
}
_FLAGS = {
    "--master": "spark.master",
    "--driver-memory": "spark.driver.memory",
    "--driver-java-options": "spark.driver.extraJavaOptions",
}
_ours: list[SparkSession] = []


def get_session() -> SparkSession:
    """Return the active session, or the platform's, or else a new local one."""
    with suppress(Exception):  # the type differs between versions, and between classic and Connect
        return SparkSession.active()  # also finds one that another thread started
    if on_databricks() or "SPARK_REMOTE" in os.environ:
        return SparkSession.builder.getOrCreate()
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # spark-submit has chosen the master
    spark = SparkSession.builder.getOrCreate() if is_submitted else _start_local()
    if is_local(spark):  # a cluster keeps its own interpreter and its own logging
        _share_interpreter(spark)
        if not logger.isEnabledFor(logging.DEBUG):
            spark.sparkContext.setLogLevel("FATAL")  # a failure reaches Python as an exception
    _ours.append(spark)
    return spark


def stop_our_session() -> None:
    """Stop the session if `get_session` started it. Stopping Databricks' own would hang the job."""
    while _ours:
        _ours.pop().stop()


def _share_interpreter(spark: SparkSession) -> None:
    """Give local workers the driver's Python and path, even if the package is not installed."""
    context = spark.sparkContext
    context.pythonExec = sys.executable
    context.environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))


def _start_local() -> SparkSession:
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=f"{java_home}/bin" if java_home else None):
        raise SetupError(
            "Spark needs Java, and none was found. Install Java 17 (such as `apt install "
            "openjdk-17-jre-headless` or `brew install openjdk@17`), or correct JAVA_HOME."
        )
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.appName("spark-featimp")
    chosen = os.environ.get("PYSPARK_SUBMIT_ARGS", "")
    for flag, key in _FLAGS.items():
        chosen = chosen.replace(flag, key)
    for key, value in _LOCAL_SETTINGS.items():
        if key not in chosen:
            builder = builder.config(key, value)
    with _java_output_relayed() if logger.isEnabledFor(logging.DEBUG) else _java_output_aside():
        return builder.getOrCreate()


@contextmanager
def _standard_error(descriptor: int) -> Iterator[None]:
    """Redirect standard error for a while. Java keeps the one that it starts with."""
    terminal = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


@contextmanager
def _java_output_aside() -> Iterator[None]:
    """Send Java's output to a file, which is shown only if Spark fails to start."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log = Path(folder, "java.log")
        try:
            with log.open("wb") as file, _standard_error(file.fileno()):
                yield
        except Exception as error:
            said = " ".join(log.read_text(errors="replace").split())[-400:] or str(error)[:400]
            raise SetupError(
                f"Spark did not start; it needs Java 17 or 21. It said: {said}"
            ) from error


@contextmanager
def _java_output_relayed() -> Iterator[None]:
    """Pass Java's output on to standard error, without the secrets that a failed task quotes."""
    source, sink = os.pipe()
    terminal = os.dup(2)

    def relay() -> None:
        with open(source, errors="replace") as lines, open(terminal, "w", buffering=1) as shown:
            for line in lines:
                shown.write(without_secrets(line))

    threading.Thread(target=relay, daemon=True).start()
    with open(sink, "wb"), _standard_error(sink):
        yield
