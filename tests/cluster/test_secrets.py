"""No secret is stored or printed, wherever in a job it stands and however wrong the job is."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import fbeta_score, make_scorer

import spark_featimp as sfi
from spark_featimp import cli
from spark_featimp.execution.records import described
from spark_featimp.methods.drop_column import DropColumnOptions
from spark_featimp.methods.shap import ShapOptions
from spark_featimp.options import DataSpec
from spark_featimp.parsing import parse_dtypes
from spark_featimp.redaction import reader_secrets, redact, redact_sql
from spark_featimp.runs import FinishedRun
from spark_featimp.spark import failures
from spark_featimp.storage import Location

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def no_secret_is_known_yet(monkeypatch):
    monkeypatch.setattr(failures, "_secrets", set())


@pytest.mark.parametrize(
    ("condition", "stored"),
    [
        ("key = 'hunter2' AND year > 2020", "key = *** AND year > 2020"),
        ("key IN (\"hunter2\", X'1F') OR x < 0.123456", "key IN (***, X***) OR x < 0.123456"),
        (r"key = 'it\'s hunter2' AND `it's` > 1", "key = *** AND `it's` > 1"),
        (r"a = r'\' AND key = 'hunter2' AND b = r'\'", "a = *** AND key = *** AND b = ***"),
        ("x > 1 -- hunter2\nAND y /* a /* b */ hunter2 */", "x > 1 ***\nAND y ***"),
        ("key = 'it's hunter2' AND x", "key = ***"),
        ("pin = 483920 AND c123456 > 1", "pin = *** AND c123456 > 1"),
    ],
)
def test_a_condition_keeps_its_shape_and_loses_its_literals(condition, stored):
    assert redact_sql(condition) == stored


@pytest.mark.parametrize(
    "options",
    [
        {"query": "SELECT decrypt(x, 'a\\nhunter2') FROM t"},
        {"QUERY": "SELECT * FROM dblink($x$password hunter2$x$)"},
        {"dbtable": "(SELECT * FROM t WHERE key = 'it''s hunter2') AS q"},
        {"sessionInitStatement": "SET key = 'hunter2'"},
    ],
)
def test_a_query_is_neither_stored_nor_quoted_in_part(options):
    stored = described(DataSpec(format="jdbc", options=options | {"fetchsize": 5}))["options"]
    assert stored == dict.fromkeys(options, "***") | {"fetchsize": 5}
    assert redact("Bad value HUNTER2", reader_secrets(options, None)) == "Bad value ***"


def test_a_plain_table_name_is_stored():
    assert described({"options": {"dbtable": "sales.rows"}})["options"]["dbtable"] == "sales.rows"


class NoRepr:
    def __repr__(self):
        raise AssertionError("this may print rows, or start a long computation")

    def __call__(self):
        pass


def test_fit_params_are_stored_without_rows_or_text():
    frame = pd.DataFrame({"x": [123.25, 7.0]})
    given = {
        "eval_set": [(frame, frame["x"])],
        "X_val": frame,
        "sample_weight": np.array([123.25, 1.0]),
        "init_score": [123.25, 1.0],
        "callbacks": [NoRepr()],
        "monitor": NoRepr(),
        "log": partial(print, SECRET),
        "auth": SECRET,
        "headers": {"Authorization": SECRET},
        "api_key": 123456,
        "verbose": np.int64(2),
        "model__eval_metric": "auc",
    }
    assert described(DropColumnOptions(fit_params=given))["fit_params"] == {
        "eval_set": "a list of length 1",
        "X_val": "a DataFrame",
        "sample_weight": "an array of shape (2,)",
        "init_score": "a list of length 2",
        "callbacks": "a list of length 1",
        "monitor": "a NoRepr",
        "log": "a partial",
        "auth": "***",
        "headers": "a dict of length 1",
        "api_key": "***",
        "verbose": 2,
        "model__eval_metric": "auc",
    }


def test_a_scorer_is_stored_with_its_settings_only():
    scorer = make_scorer(fbeta_score, beta=2, average="macro", auth=SECRET)
    assert described(scorer) == "make_scorer(fbeta_score, beta=2, average=macro, auth=***)"


def test_an_earlier_result_is_named_without_asking_it_anything():
    earlier = sfi.results.ShapResult(None, "shap")  # any use of its run would raise
    assert described(ShapOptions(background=earlier))["background"] == "an earlier result"


def test_a_key_that_slipped_under_dtypes_is_named_without_its_value():
    with pytest.raises(sfi.OptionError, match="no valid type for 'auth'") as caught:
        parse_dtypes({"auth": SECRET})
    assert SECRET not in str(caught.value)


def test_a_location_shows_no_password():
    assert SECRET not in repr(Location.of(f"s3://me:{SECRET}@bucket/x"))


@pytest.fixture
def printed(capfd):
    """Run a command that must fail, and return all that it printed."""

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            cli.main([*map(str, arguments), "--verbose"])
        return f"{caught.value.code}{''.join(capfd.readouterr())}"

    return run


JOB = "model: m\noutput: out\n"
READER = f"{JOB}data:\n  format: jdbc\n  options:\n    password: "
WRONG_JOB_FILES = {
    f"{JOB}data:\n- format: jdbc\n- options: {{auth: hunter2}}": "data is a list",
    f"{JOB}data: {{path: [hunter2]}}": "path is a list",
    f"{JOB}data: {{path: d, where: [key = 'hunter2']}}": "where is a list",
    f"{JOB}data: {{format: jdbc, options: auth=hunter2}}": "options is text",
    f"{JOB}data: {{format: jdbc, options: [auth: hunter2]}}": "options is a list",
    f"{JOB}data: {{format: jdbc, auth: ab,hunter2}}": "a key has no value",
    f"{JOB}data: {{format: jdbc, auth:hunter2}}": "a key has no value",
    f"{JOB}data: {{table: (select 'hunter2')}}": "table is a query",
    f"{JOB}data: d\nmethods: {{shap: [background: {{options: {{auth: hunter2}}}}]}}": "is a list",
    f"{JOB}data: d\nby: {{auth: hunter2}}": "by is a mapping",
    f"{JOB}data: d\nrandom_state: hunter2": "random_state is text",
    f"{JOB}data: d\npassword=hunter2: x": "no option",
    f"{READER}*hunter2": "line 6: found undefined alias",
    f"{READER}!hunter2": "line 6: could not determine a constructor",
    f"{READER}!hunter2!x y": "line 6: found undefined tag handle",
    f"{READER}!!int hunter2": "line 6: a value is not the number",
    f"{READER}!!timestamp hunter2": "line 6: a value is not the number or date",
    f"{READER}@hunter2": "line 6: found character",
    f"{READER}{{hunter2}}": "options is a mapping",
    f"{READER}[hunter2": "not valid YAML",
}


@pytest.mark.parametrize("text", WRONG_JOB_FILES)
def test_a_wrong_job_file_is_not_quoted(printed, tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(text)
    message = printed("check", "--config", "job.yaml")
    assert WRONG_JOB_FILES[text] in message
    assert SECRET not in message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data-option", "password", SECRET], "follows no flag"),
        ([f"--password={SECRET}"], "'--password'"),
        ([f"--dat=auth={SECRET}"], "did you mean '--data'"),
        (["--n-repeats", f"it's \"{SECRET}"], "invalid int value"),
        ([f"--no-report={SECRET}"], "ignored explicit argument"),
        (["--config", f'{{"password": "{SECRET}"}}'], "no job file"),
        (["--data", f"jdbc:postgresql://me:{SECRET}@db/x"], "no data at"),
        (["--data", f"nowhere://me:{SECRET}/more@bucket/x"], "%2F"),
    ],
)
def test_a_wrong_flag_is_not_quoted(printed, flags, cause):
    message = printed("check", "--model=m", "--data=d", *flags)
    assert cause in message
    assert SECRET not in message


@pytest.mark.parametrize(
    "where", ["yaer = 'hunter2'", "a > 1 'hunter2'", "raise_error('hunter2') IS NULL"]
)
def test_sparks_errors_do_not_quote_the_condition(printed, main_job, where):
    message = printed("check", *main_job.flags, "--where", where)
    assert "`where` is not valid" in message or "Cannot read" in message
    assert SECRET not in message


def test_a_later_pass_does_not_quote_it_either(spark):
    with failures.spark_errors(secrets=[SECRET]):
        pass
    with pytest.raises(sfi.SetupError, match=r"\*\*\*") as caught, failures.spark_errors():
        spark.sql(f"SELECT `{SECRET}`")
    assert SECRET not in str(caught.value)
    assert caught.value.__cause__ is None


def test_no_file_of_a_run_holds_a_secret(capfd, main_job, tmp_path, monkeypatch):
    data = {"path": str(main_job.data), "where": f"group != '{SECRET}'"}
    data["options"] = {"query": f"SELECT '{SECRET}'"}
    job = {"model": str(main_job.model), "data": data, "output": str(tmp_path / "out")}
    job["methods"] = {"shap": {"background": data}}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    checkpoints, write = [], FinishedRun.complete

    def read_checkpoints_then_write(run, folder, stored):
        checkpoints.extend(file.read_text() for file in tmp_path.glob("out/*/_staging/*.json"))
        write(run, folder, stored)

    monkeypatch.setattr(FinishedRun, "complete", read_checkpoints_then_write)
    cli.main(["run", "--config", str(tmp_path / "job.yaml"), "--report-rows"])
    shown = "".join(capfd.readouterr())
    (report,) = tmp_path.glob("out/*/report.html")
    record = sfi.load_results(report.parent).info
    assert record.options["data"]["where"] == "group != ***"
    assert "group != ***" in "".join(checkpoints)
    assert SECRET not in "".join([*checkpoints, report.read_text(), str(record), shown])


@pytest.mark.slow
def test_sparks_own_log_is_shown_without_them(command, main_job):
    where = f"raise_error('{SECRET}') IS NULL"
    done = command("check", *main_job.flags, "--where", where, "--verbose")
    assert "ERROR Executor" in done.stderr
    assert SECRET not in done.stdout + done.stderr
