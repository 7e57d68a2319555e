"""The wheel, the Databricks bundle and notebook, and the supported stacks."""

import json
import os
import re
import runpy
import shutil
import sys
import tomllib
from unittest import mock

import pytest
import yaml
from packaging.requirements import Requirement

import spark_featimp as sfi
from tests.cluster import installs, scenarios
from tests.conftest import ROOT

slow = pytest.mark.slow

BUNDLE = yaml.safe_load((ROOT / "databricks.yml").read_text())
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def bundle_job(name, **variables):
    values = {key: variable["default"] for key, variable in BUNDLE["variables"].items()} | variables
    text = json.dumps(BUNDLE["resources"]["jobs"][name])
    return json.loads(re.sub(r"\$\{var\.(\w+)}", lambda match: str(values[match[1]]), text))


@pytest.mark.parametrize("name", BUNDLE["resources"]["jobs"])
def test_the_bundle_is_valid(name):
    from databricks.bundles.jobs import Job

    job = bundle_job(name)
    assert Job.from_dict(job).as_dict() == job
    (task,) = job["tasks"]
    # Job.from_dict does not check that a task's compute is defined.
    (key,) = {"environment_key", "job_cluster_key"} & task.keys()
    assert [one[key] for one in job.get("environments") or job["job_clusters"]] == [task[key]]
    assert task["python_wheel_task"]["entry_point"] in PROJECT["scripts"]


def test_each_deployment_gives_the_wheel_a_new_version():
    assert BUNDLE["artifacts"]["wheel"]["dynamic_version"] is True


@pytest.mark.parametrize("stack", ["dbr15.4", "dbr17.3"])
def test_requirements_admit_each_runtimes_own_versions(stack):
    lines = (ROOT / f"conf/constraints-{stack}.txt").read_text()
    pinned = dict(re.findall(r"^([\w-]+)==(\S+)", lines, re.MULTILINE))
    for requirement in map(Requirement, PROJECT["dependencies"]):
        if requirement.name != "msgspec":  # which no runtime has
            assert pinned[requirement.name] in requirement.specifier, requirement
        assert requirement.name != "pyspark"


def test_the_notebook_runs(spark, main_job, tmp_path):
    spark.read.parquet(str(main_job.data)).createOrReplaceTempView("notebook_rows")
    widgets = {"model": str(main_job.model), "table": "notebook_rows", "output": str(tmp_path)}
    dbutils, shown = mock.Mock(), []
    dbutils.widgets.get = (widgets | {"label_col": "y", "id_col": "id"}).get
    given = {"spark": spark, "dbutils": dbutils, "display": shown.append}
    runpy.run_path(ROOT / "examples/databricks_notebook.py", given)
    ranking, joined = shown
    assert ranking["feature"].iloc[0] == "a"
    assert joined.where("shap.a * a > 0").count() > 150
    assert any(tmp_path.glob("*/report.html"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that a commit of this checkout would hold, in a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    listed = installs.run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        installs.run(*git, *step)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    """Built by the bundle's own command."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    build = BUNDLE["artifacts"]["wheel"]["build"]
    installs.run("sh", "-c", build, cwd=repository, env=os.environ | {"PATH": path})
    (built,) = repository.glob(bundle_job("explain_on_cluster")["tasks"][0]["libraries"][0]["whl"])
    return built


def install(source, folder):
    python = installs.python_without_the_package(folder / "venv")
    installs.run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", source)
    return python


# As Databricks runs a wheel task: with a session that it owns, and the arguments in sys.argv.
WHEEL_TASK = """
import json, sys
from importlib import metadata
from pyspark.sql import SparkSession

task, data = json.loads(sys.argv[1]), sys.argv[2]
spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
spark.read.parquet(data).write.saveAsTable("default.test_rows")
sys.argv[1:] = [f"--{key}={value}" for key, value in task["named_parameters"].items()]
entry = metadata.distribution(task["package_name"]).entry_points[task["entry_point"]]
entry.load()()
assert sys.modules["spark_featimp"].__file__.startswith(sys.prefix)
print("the session still counts", spark.range(7).count())
"""


@slow
def test_the_bundles_task_runs_from_the_wheel(wheel, main_job, tmp_path):
    python, output = install(wheel, tmp_path), tmp_path / "out"
    variables = {"model": main_job.model, "label_col": "y", "output": output}
    variables["table"] = "spark_catalog.default.test_rows"
    on_cluster, serverless = (
        bundle_job(name, **variables)["tasks"][0]["python_wheel_task"]
        for name in BUNDLE["resources"]["jobs"]
    )
    assert on_cluster == serverless
    environment = os.environ | {"PYSPARK_PYTHON": str(python), "DATABRICKS_RUNTIME_VERSION": "17.3"}
    arguments = [WHEEL_TASK, json.dumps(on_cluster), main_job.data]
    printed = installs.run(python, "-c", *arguments, cwd=tmp_path, env=environment)
    assert "the session still counts 7" in printed
    (run,) = output.iterdir()
    scenarios.assert_same_tables(run, main_job.expected)
    assert (run / "report.html").exists()


@slow
def test_the_command_runs_when_installed_from_git(repository, main_job, tmp_path):
    command = install(f"git+{repository.as_uri()}", tmp_path).with_name("spark-featimp")
    installs.run(command, "run", *main_job.flags, "--output", "out", cwd=tmp_path)
    (run,) = (tmp_path / "out").iterdir()
    scenarios.assert_same_tables(run, main_job.expected)
    assert sfi.load_results(run).ranking["feature"].iloc[0] == "a"
    assert (run / "report.html").exists()


@slow
@pytest.mark.parametrize("stack", ["dbr15.4", "dbr17.3"])
def test_installing_on_a_runtimes_stack_upgrades_nothing(wheel, tmp_path, stack):
    python = ROOT / f".venv-{stack}/bin/python"
    if not python.exists():
        pytest.skip(f"`make test STACK={stack}` creates this environment")
    report = tmp_path / "report.json"
    installs.run(python, "-m", "pip", "install", "--dry-run", "--report", report, wheel)
    changed = {one["metadata"]["name"] for one in json.loads(report.read_text())["install"]}
    assert changed <= {"spark-featimp"}
