"""Flags, job files, `check`, and the reference that describes them."""

import re
import runpy

import joblib
import pytest
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi
from spark_featimp.api.parsing import parse_methods
from spark_featimp.cli.job import job_of
from spark_featimp.cli.parser import build_parser, parse_flags
from spark_featimp.config import JobFile
from spark_featimp.methods.options import METHOD_OPTIONS, DataSpec
from tests.conftest import ROOT

REFERENCE = ROOT / "docs" / "reference.md"


@pytest.fixture
def job(tmp_path):
    def read(text, *flags):
        (tmp_path / "job.yaml").write_bytes(text.encode())
        return job_of(parse_flags(["check", "--config", str(tmp_path / "job.yaml"), *flags]))

    return read


def test_flags_override_only_what_they_name(job):
    found = job(
        "model: a\nid_col: key\ndata: {table: t, where: x > 1, options: {sep: ';'}}\n"
        "methods: {pdp: {ice_rows: 3}, shap: {}}",
        *["--model=b", "--data=d.csv", "--data-option=decimal=,", "--methods=dependence, ale"],
    )
    assert (found.model, found.id_col) == ("b", "key")
    assert found.data == {
        "path": "d.csv",
        "where": "x > 1",
        "options": {"sep": ";", "decimal": ","},
    }
    assert found.methods == {"dependence": {"ice_rows": 3}, "ale": None}


def test_yaml_keeps_codes_as_text_and_reads_numbers_however_they_are_written(job):
    found = job(
        "\ufeffmodel: m\r\ndata: d\r\nlabel_col: 2024\r\nreport: no\r\nprune_share: 1e-2\r\n"
        "random_state: '7'\r\nclasses: [no, yes]\r\ndtypes: {c: [NO, 010, 12:30, 5]}\r\n"
        "methods: {permutation: {max_samples: 1.0}, dependence: {ice_rows: all, centered: on}}"
    )
    assert (found.label_col, found.report, found.prune_share) == ("2024", False, 0.01)
    assert (found.random_state, found.classes) == (7, ["no", "yes"])
    assert found.dtypes == {"c": ["NO", "010", "12:30", 5]}
    methods = parse_methods(found.methods)
    assert isinstance(methods["permutation"].max_samples, float)  # all rows, not one
    assert (methods["dependence"].ice_rows, methods["dependence"].centered) == ("all", True)


def test_every_wrong_key_is_reported(job):
    with pytest.raises(sfi.OptionError, match=r"(?s)3 problems.*modle.*random_state.*shap"):
        job("modle: m\nrandom_state: -1\nshap: {}")


def test_check_gives_each_methods_path_and_time_and_writes_nothing(featimp, car_files, tmp_path):
    files = "--model", car_files / "model.joblib", "--data", car_files / "cars.parquet"
    printed = featimp("check", *files, "--label-col", "price", "--output", tmp_path)
    assert "7 features, 120 rows" in printed
    for method in ("permutation", "dependence", "shap"):
        assert re.search(rf"{method} +path: trees +about \d+ s", printed)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_failed_run_neither_harms_an_earlier_one_nor_passes_for_complete(
    featimp, car_files, tmp_path, cars
):
    data = "--data", car_files / "cars.parquet", "--output", tmp_path / "out", "--no-report"
    featimp("run", "--model", car_files / "model.joblib", *data, "--methods", "shap")
    before = sfi.load_results(tmp_path / "out")
    joblib.dump(FailsOnWorkers().fit(cars[["year"]], cars["price"]), tmp_path / "model.joblib")
    with pytest.raises(SystemExit, match=r"^error: The model raised KeyError: 'lookup'$"):
        featimp("run", "--model", tmp_path / "model.joblib", *data)
    after = sfi.load_results(tmp_path / "out")
    assert after.path == before.path
    assert after.table.equals(before.table)


class FailsOnWorkers(LinearRegression):
    def predict(self, X):
        from pyspark import TaskContext

        return super().predict(X) if TaskContext.get() is None else {}["lookup"]


@pytest.mark.slow
def test_an_error_in_a_process_of_its_own_is_one_line(command, car_files):
    files = "--model", car_files / "model.joblib", "--data", car_files / "cars.parquet"
    done = command("check", *files, "--where", "yaer > 1")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"error: The data's `where` is not valid.*\n", done.stderr)


def test_a_misspelled_flag_gets_its_near_match(capsys):
    with pytest.raises(SystemExit) as caught:
        parse_flags(["run", "--lable-col=y"])
    assert caught.value.code == 2
    assert "'--lable-col' (did you mean '--label-col'" in capsys.readouterr().err


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert REFERENCE.read_text() == script["reference"](), "run python docs/make_reference.py"


def test_help_and_reference_cover_every_flag_and_key():
    text = REFERENCE.read_text()
    for command in build_parser()[1].values():
        for action in command._actions[1:]:
            assert action.help
            assert all(f"`{flag}" in text for flag in action.option_strings)
    for kind in (JobFile, DataSpec, *METHOD_OPTIONS.values()):
        for key in kind.__struct_fields__:
            assert re.search(rf"^\| `{key}` \|.*\| \S.*\. \|$", text, re.MULTILINE), key
