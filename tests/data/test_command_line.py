"""Flags, job files, `check`, and the reference that describes them."""

import re
import runpy
from unittest import mock

import joblib
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import spark_featimp as sfi
from spark_featimp import cli
from spark_featimp.cli import publishing
from spark_featimp.cli.job import job_of
from spark_featimp.cli.job_file import JobFile
from spark_featimp.cli.parser import build_parser, parse_flags
from spark_featimp.execution.model import open_model
from spark_featimp.methods.registry import METHODS, chosen_methods
from spark_featimp.options import DataSpec
from spark_featimp.tables import Advice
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
    methods = {method.name: options for method, options in chosen_methods(found).items()}
    assert isinstance(methods["permutation"].max_samples, float)  # all rows, not one
    assert (methods["dependence"].ice_rows, methods["dependence"].centered) == ("all", True)


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        ("no", ["no", "yes"]),
        ("Off", ["Off", "On"]),
        ("0", [0, 1]),
        ("0", ["0", "1"]),
        ("-1", [-1, 1]),
        ("01", ["01", "1"]),
        ("false", [False, True]),
        ("False", ["False", "True"]),
    ],
)
def test_a_positive_class_finds_the_models_own(job, written, classes):
    model = LogisticRegression().fit([[0], [1]], classes)
    in_file = job(f"model: m\ndata: d\npositive_class: {written}\nquery_col: no")
    in_flags = job("model: m\ndata: d", "--positive-class", written, "--query-col", "no")
    for found in (in_file, in_flags):
        assert open_model(model, found).classes == classes[::-1]
        assert found.query_col == "no"


@pytest.mark.parametrize(
    ("in_file", "flags", "has_rows"),
    [
        ("", [], False),
        ("", ["--report-rows"], True),
        ("report_rows: yes", [], True),
        ("report_rows: true", ["--no-report-rows"], False),
    ],
)
def test_a_report_holds_rows_only_on_request(job, monkeypatch, in_file, flags, has_rows):
    assert job(f"model: m\ndata: d\n{in_file}", *flags).report_rows is has_rows
    monkeypatch.setattr("spark_featimp.cli.publishing.load_results", load := mock.Mock())
    cli.main(["report", "out", *flags])
    load().report.assert_called_once_with(None, rows="--report-rows" in flags)


def test_an_abbreviation_does_not_put_rows_in_the_report(capsys):
    with pytest.raises(SystemExit):
        parse_flags(["run", "--report"])
    assert "Unknown argument '--report'" in capsys.readouterr().err


def published(capsys, **advice):
    """What the command line prints for a result that offers b and c for pruning."""
    ranking = pd.DataFrame({"feature": list("abc"), "shap_share": [1.0, 0, 0], "prune": [0, 1, 1]})
    result = mock.Mock(ranking=ranking, prune=["b", "c"])
    result.info.caveats = []
    result.info.advice = Advice(
        method="permutation", metric="roc_auc", score=0.8, constant_score=0.5, n_rows=9, **advice
    )
    publishing.publish(result, JobFile(report=False))
    return capsys.readouterr().out


def test_the_prune_list_comes_with_its_joint_cost(capsys):
    printed = published(capsys, prune_cost=0.0012, prune_cost_high=0.0025)
    assert re.search(r"prune: b, c\n.*as a set.*0\.0012 of roc_auc.*0\.0025", printed)
    assert "Warning" not in printed


def test_a_warning_comes_before_the_ranking(capsys):
    printed = published(capsys, doubt="leak", warning="Check a for a leak.")
    assert printed.index("Warning: Check a for a leak.") < printed.index("Features of")
    assert "never uses them" in printed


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
    for kind in (JobFile, DataSpec, *(method.options for method in METHODS)):
        for key in kind.__struct_fields__:
            assert re.search(rf"^\| `{key}` \|.*\| \S.*\. \|$", text, re.MULTILINE), key
