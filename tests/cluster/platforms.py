"""Real Spark deployments on the loopback address, and drivers that tests can send work to."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path

import psutil
import pyspark

from tests.conftest import ROOT

SPARK_HOME = Path(pyspark.__file__).parent
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.executorEnv.PYTHONPATH": str(ROOT),
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "3",
    "spark.locality.wait": "0",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
}


def conf_flags(settings):
    return [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]


def wait_until(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(pid):
    """SIGKILL a process that a test started, and everything that it started."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)


@contextmanager
def running(command, log, *, ready=None, **environment):
    """A process, from when its log says `ready` until the block ends."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=file,
            stderr=subprocess.STDOUT,
            cwd=log.parent,
            env=os.environ | environment,
        )
    try:
        if ready:
            wait_until(lambda: process.poll() is not None or ready in log.read_text(), ready)
            assert process.poll() is None, log.read_text()
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
        process.wait()


@contextmanager
def standalone(folder):
    """Run a master and two workers of one core each, and yield the master's URL.

    The workers give the loopback address two names. So Spark takes them for two hosts, which it
    needs for a speculative task.
    """
    port = free_port()
    url = f"spark://127.0.0.1:{port}"
    options = f"{QUICK_JVM} -Dspark.master.rest.enabled=false"

    def daemon(name, role, arguments, ready, host="127.0.0.1"):
        command = [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{role}"]
        command += ["--host", host, "--webui-port", free_port(), *arguments]
        environment = {"SPARK_DAEMON_JAVA_OPTS": options, "SPARK_LOCAL_DIRS": str(folder)}
        return running(command, folder / f"{name}.log", ready=ready, **environment)

    with ExitStack() as stack:
        stack.enter_context(daemon("master", "master.Master", ["--port", port], "ALIVE"))
        for name, host in {"first": "127.0.0.1", "second": "localhost"}.items():
            size = ["--cores", 1, "--memory", "1g", "--work-dir", folder / name, url]
            stack.enter_context(
                daemon(name, "worker.Worker", size, "Successfully registered", host)
            )
        yield url


@contextmanager
def connect_server(folder):
    """A Connect server in a process of its own, so that the client has no JVM. Yields its URL."""
    port = free_port()
    settings = SETTINGS | {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.sql.ansi.enabled": "true",
        "spark.driver.memory": "2g",
        "spark.local.dir": folder,
    }
    command = [SPARK_HOME / "bin/spark-submit", "--master", "local[2]", *conf_flags(settings)]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command.append("spark-internal")
    # Connect's workers take their environment from the server, not from spark.executorEnv.
    with running(command, folder / "server.log", ready="server started", PYTHONPATH=str(ROOT)):
        yield f"sc://127.0.0.1:{port}"


@contextmanager
def driver(start, folder, *arguments):
    """A Python process with a session. Yields `call(function, *args)`, which runs there."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:

        def call(function, *args, **kwargs):
            return pool.submit(function, *args, **kwargs).result(timeout=900)

        pid = call(os.getpid)
        try:
            call(os.chdir, folder)
            call(start, folder, *arguments)
            yield call
        finally:
            kill_tree(pid)


def start_classic(folder, master, settings=None):
    from pyspark.sql import SparkSession

    # local-cluster keeps its executors' folders under SPARK_HOME, so it gets a home of links.
    home = folder / "home"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(SPARK_HOME / name)
    os.environ |= {"SPARK_HOME": str(home), "SPARK_LOCAL_DIRS": str(folder)}
    builder = SparkSession.builder.master(master).config(map=SETTINGS | (settings or {}))
    builder.getOrCreate().sparkContext.setLogLevel("FATAL")


def start_serverless(_folder, url):
    """Connect, with what Databricks serverless refuses made to raise."""
    from pyspark.sql.connect.catalog import Catalog
    from pyspark.sql.connect.conf import RuntimeConf
    from pyspark.sql.connect.dataframe import DataFrame
    from pyspark.sql.connect.session import SparkSession

    from spark_featimp.spark.session import get_session

    def refuse(*_args, **_kwargs):
        raise SystemError("not supported on serverless")

    def get(conf, key, *args, allowed=RuntimeConf.get):
        is_ours = sys._getframe(1).f_globals["__name__"].startswith("spark_featimp")
        if is_ours and key not in ("spark.sql.session.timeZone", "spark.sql.ansi.enabled"):
            refuse()
        return allowed(conf, key, *args)

    os.environ["SPARK_REMOTE"] = url
    assert get_session().conf.get("spark.sql.ansi.enabled") == "true"
    RuntimeConf.get = get
    for owner, names in {
        DataFrame: "cache persist unpersist checkpoint localCheckpoint createGlobalTempView",
        RuntimeConf: "set unset",
        Catalog: "cacheTable uncacheTable clearCache refreshTable refreshByPath",
        SparkSession: "addArtifact addArtifacts stop",
    }.items():
        for name in names.split():
            setattr(owner, name, refuse)
