"""Permutation importance on UK used-car listings (Kaggle, CC0), against the published table."""

import os
import subprocess
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

import spark_featimp as sfi
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def example(reference_data):
    """The model, the test rows in their split order, and the published table."""
    cars = pd.read_csv(reference_data / "bmw.csv")
    cars = cars[cars["model"].str.strip() == "3 Series"].drop(columns="model")
    cars = pd.get_dummies(cars, columns=["transmission", "fuelType"], dtype="int")
    train, test = train_test_split(cars, train_size=0.7, random_state=123)
    model = LinearRegression().fit(train.drop(columns="price"), train["price"])
    lines = (reference_data / "README.md").read_text().splitlines()
    cells = [line.strip("| ").split(" | ") for line in lines if line.startswith("|")]
    published = pd.DataFrame(cells[2:], columns=cells[0]).set_index("feature").astype(float)
    assert published.shape == (12, 2)
    return model, test, published


def assert_reproduces(table, published):
    ours = table.set_index("feature").loc[published.index, published.columns]
    assert_allclose(ours, published, rtol=0, atol=5.1e-7)


def test_through_spark_submit(example, tmp_path):
    model, test, published = example
    joblib.dump(model, tmp_path / "model.joblib")
    test.assign(position=range(len(test))).to_parquet(tmp_path / "test.parquet", index=False)
    job = {
        "model": "model.joblib",
        "data": "test.parquet",
        "label_col": "price",
        "id_col": "position",
        "output": "out",
        "random_state": 123,
        "methods": {"permutation": {"scoring": "neg_root_mean_squared_error", "n_repeats": 100}},
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    programs = Path(sys.executable).parent
    submit = [programs / "spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false"]
    done = subprocess.run(
        [*submit, ROOT / "jobs/explain.py", "run", "--config", "job.yaml"],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fuelType_Petrol" in done.stdout
    assert_reproduces(sfi.load_results(tmp_path / "out").table, published)


def test_with_a_make_scorer_object(spark, example):
    pytest.importorskip("sklearn", minversion="1.4")
    model, test, published = example
    scorer = metrics.make_scorer(metrics.root_mean_squared_error, greater_is_better=False)
    result = sfi.permutation_importance(
        model, test, "price", scoring=scorer, n_repeats=100, random_state=123
    )
    assert_reproduces(result.table, published)
