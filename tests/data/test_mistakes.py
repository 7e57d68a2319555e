"""What a new user gets wrong. Each message names the cause, then the remedy, in a few lines."""

import re
import shlex

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import spark_featimp as sfi
from spark_featimp.redaction import redact
from tests.data.helpers import NUMBERS

JOB = "--model model.joblib --data cars.parquet --output out --no-report"
SECRET = "hunter2-s3cr3t"

FILES = {
    "key.yaml": "model: model.joblib\nlable_col: price\n",
    "misplaced.yaml": "ice_rows: 3\n",
    "tabs.yaml": "methods:\n\tshap: {}\n",
    "twice.yaml": "model: a\nmodel: b\n",
    "grid.yaml": "methods:\n  dependence: {grid: even}\n",
    "feature.yaml": "methods:\n  dependence: {features: [yaer]}\n",
    "cars.xlsx": "PK",
    "text.parquet": "a,b\n1,2\n3,4\n5,6\n",
}
MISTAKES = {
    "no arguments": ("", "no model and no data and no output", "Give --model"),
    "no model file": (f"{JOB} --model nope.joblib", "no model at", "Check the path"),
    "no data file": (f"{JOB} --data nope.csv", "no data at", "Check the path"),
    "a pattern as path": (f"{JOB} --data *.csv", "no data at", "pathGlobFilter"),
    "an empty folder": (f"{JOB} --data empty", "holds no data files", "Check the path"),
    "no job file": ("--config nope.yaml", "no job file at", "Check the path"),
    "a spreadsheet": (f"{JOB} --data cars.xlsx", "is a spreadsheet", "Save it as CSV"),
    "the wrong format": (f"{JOB} --data text.parquet", "not a Parquet file", "--format"),
    "no such table": ("--model model.joblib --table nope --output out", "`nope`", "Check the tab"),
    "a path and a table": (f"{JOB} --table cars", "either a path or a table", "Give one"),
    "an unfitted model": (f"{JOB} --model unfitted.joblib", "not fitted", "Call fit"),
    "not a model": (f"{JOB} --model dict.joblib", "is a dict", "fitted model"),
    "no input names": (f"{JOB} --model unnamed.joblib", "names of its 2", "--feature-cols"),
    "a missing column": (f"{JOB} --data renamed.parquet", "lacks.*'year'.*'years'", "rename"),
    "text for a number": (f"{JOB} --data texts.parquet", "'year'.*'old'", "Correct"),
    "numbers for text": (f"{JOB} --data zips.parquet", "'zip' holds int", "cast it as text"),
    "a misspelled label": (f"{JOB} --label-col prise", "'prise'.*mean 'price'", "Choose from"),
    "no label": (f"{JOB} --methods permutation", "against a label", "--label-col"),
    "missing labels": (f"{JOB} --label-col owners", "'owners' is missing", "Filter"),
    "repeated ids": (f"{JOB} --id-col year", "repeats values such as", "unique"),
    "empty data": (f"{JOB} --where 'year > 3000'", "no rows", "filter"),
    "a wrong filter": (f"{JOB} --where 'yaer > 1'", "`where` is not valid.*yaer", "Spark SQL"),
    "an unknown method": (f"{JOB} --methods shapp", "'shapp'.*mean 'shap'", "Choose from"),
    "an unknown metric": (
        f"{JOB} --label-col price --scoring rmsle2",
        "'rmsle2'",
        "get_scorer_names",
    ),
    "a classifier's metric": (f"{JOB} --label-col price --scoring roc_auc", "roc_auc", "r2|class"),
    "no repeats": (f"{JOB} --label-col price --n-repeats 0", "n_repeats is 0", ">= 1"),
    "an unknown key": ("--config key.yaml", "no option 'lable_col'", "mean 'label_col'"),
    "a misplaced key": ("--config misplaced.yaml", "no option 'ice_rows'", "under a method"),
    "tabs in a job file": ("--config tabs.yaml", "not valid YAML at line 2", "with spaces"),
    "a repeated key": ("--config twice.yaml", "line 2", "'model' is repeated"),
    "an unknown choice": (f"{JOB} --config grid.yaml", "grid is 'even'", "'percentile' or"),
    "an unknown feature": (f"{JOB} --config feature.yaml", "'yaer'.*mean 'year'", "Choose from"),
    "a bare reader option": (f"{JOB} --data-option cp949", "--data-option", "KEY=VALUE"),
    "a file as output": (f"{JOB} --output cars.parquet", "Cannot write in", "Check the path"),
}


@pytest.fixture(scope="module")
def mistaken_files(car_files, cars):
    for name, text in FILES.items():
        (car_files / name).write_text(text)
    (car_files / "empty").mkdir()
    joblib.dump(LinearRegression(), car_files / "unfitted.joblib")
    joblib.dump({"model": 1}, car_files / "dict.joblib")
    joblib.dump(LinearRegression().fit(np.eye(2), [0, 1]), car_files / "unnamed.joblib")
    cars.rename(columns={"year": "years"}).to_parquet(car_files / "renamed.parquet")
    cars.assign(year="old").to_parquet(car_files / "texts.parquet")
    cars.astype({"zip": int}).to_parquet(car_files / "zips.parquet")
    return car_files


@pytest.fixture
def refusal(featimp, mistaken_files, monkeypatch):
    monkeypatch.chdir(mistaken_files)

    def run(line):
        with pytest.raises(SystemExit) as caught:
            featimp(*shlex.split(line))
        assert not list(mistaken_files.glob("out/*"))
        return caught.value.code  # as text, it is printed and the exit status is 1

    return run


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_its_cause_and_remedy(refusal, mistake):
    line, cause, remedy = MISTAKES[mistake]
    message = refusal(f"run {line}")
    assert re.search(f"^error: .*(?:{cause}).*(?:{remedy})", message), message
    assert len(message) < 700
    assert "--verbose" not in message  # the mark of an error that nobody foresaw


def test_check_reports_all_problems_at_once(refusal):
    wrong = "--data renamed.parquet --label-col prise --id-col key --scoring nope --output key.yaml"
    first, *problems = refusal(f"check {JOB} {wrong}").splitlines()
    assert first == "error: 5 problems:"
    for line, word in zip(problems, ["nope", "key.yaml", "prise", "'key'", "years"], strict=True):
        assert word in line


def test_the_stack_trace_is_behind_verbose(refusal):
    assert refusal(f"run {JOB} --data nope --verbose").startswith("Traceback")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda m, df: sfi.explain(m, df.to_numpy()), sfi.DataError, r"shape \(120, 9\).*7 col"),
        (lambda m, df: sfi.explain(m, df[:0]), sfi.DataError, "no rows"),
        (lambda m, df: sfi.explain(m, [1, 2]), sfi.DataError, "is a list. Pass a Spark"),
        (lambda m, df: sfi.explain(m, df, df["price"][1:]), sfi.DataError, "120 rows.*119"),
        (lambda m, df: sfi.explain(df, m), sfi.ModelError, "is a DataFrame"),
        (lambda m, df: sfi.explain(m, df, dtypes={"yaer": int}), sfi.OptionError, "mean 'year'"),
    ],
)
def test_mistakes_in_python_raise_one_base_exception(spark, cars, car_model, call, kind, message):
    with pytest.raises(sfi.FeatimpError, match=message) as caught:
        call(car_model, cars)
    assert type(caught.value) is kind
    assert len(str(caught.value)) < 700


def test_a_label_of_other_classes_is_refused(spark, cars):
    model = LogisticRegression().fit(cars[["engine size"]], cars["price"] > 18_000)
    with pytest.raises(sfi.DataError, match=r"'model' holds ' 5 Series'.*classes are False, True"):
        sfi.permutation_importance(model, cars, "model")


def test_a_models_error_on_an_executor_arrives_as_its_own_message(spark, cars):
    def model(X):
        from pyspark import TaskContext

        if TaskContext.get() is not None:
            raise ValueError("the 연식 table is gone")
        return X["year"]

    with pytest.raises(sfi.ModelError) as caught:
        sfi.permutation_importance(model, cars, "price", feature_cols=NUMBERS)
    assert str(caught.value) == "The model raised ValueError: the 연식 table is gone"


@pytest.mark.parametrize(
    "text",
    [
        f"s3://AKIA:{SECRET}/x+y@bucket/data",
        f"postgresql://me:p@{SECRET}@host/db",
        f"https://{SECRET}@host/data",
        f"wasbs://box@account/data?sv=1&sig={SECRET}",
        f"s3://bucket/data?X-Amz-Signature={SECRET}&x=1",
        f"jdbc:sqlserver://host;user=me;Password={{a;{SECRET}}};encrypt=true",
        f"jdbc:oracle:thin:me/{SECRET}@host",
    ],
)
def test_credentials_are_blanked(text):
    assert SECRET not in redact(f"Cannot read {text}: denied")
    assert redact(f"Cannot read {text}: denied").endswith("denied")


@pytest.mark.parametrize(
    "wrong",
    [
        f"--data nowhere://me:{SECRET}@bucket/data.parquet",
        f"--data-option datetimeRebaseMode={SECRET} --data-option mergeSchema=maybe",
        f"--data-option {SECRET}",
    ],
)
@pytest.mark.parametrize("verbose", ["", "--verbose"])
def test_credentials_stay_out_of_errors(refusal, capfd, wrong, verbose):
    assert SECRET not in refusal(f"run {JOB} {wrong} {verbose}") + "".join(capfd.readouterr())


def test_credentials_stay_out_of_the_run_table(spark, car_files, car_model):
    options = {"Authorization": SECRET, "fs.azure.account.key.a": SECRET, "mergeSchema": False}
    data = {"path": car_files / "cars.parquet", "options": options}
    recorded = sfi.explain(car_model, data, methods=["impurity"]).info.options["data"]
    assert recorded["options"] == dict.fromkeys(options, "***") | {"mergeSchema": False}


def test_two_columns_of_one_name_are_refused(spark, cars, car_model):
    with pytest.raises(sfi.DataError, match="2 columns for 'year'"):
        sfi.explain(car_model, pd.concat([cars, cars[["year"]]], axis=1))
