import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from spark_featimp.execution.inputs import DataReader
from spark_featimp.execution.model import open_model
from spark_featimp.methods.base import Method
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse
from spark_featimp.spark.engine import SparkEngine

TEXT = ["model", "zip", "country", "note"]
NUMBERS = ["year", "engine size", "owners"]
FEATURES = [*TEXT, *NUMBERS]


def make_cars(n_rows=120, seed=0):
    """With what a careless reader damages: leading spaces and zeros, "NA", quotes, 64-bit ids."""
    rng = np.random.default_rng(seed)
    cars = pd.DataFrame(
        {
            "id": 2**62 + np.arange(n_rows),
            "model": rng.choice([" 5 Series", " X1", "i3"], n_rows),
            "zip": rng.choice(["00501", "02134", "90210"], n_rows),
            "country": rng.choice(["NA", "NO", "Côte d'Ivoire"], n_rows),
            "note": rng.choice(["a, b; c", '17" rims', "two\nlines"], n_rows),
            "year": rng.integers(2010, 2020, n_rows),
            "engine size": rng.uniform(1, 4, n_rows).round(2),
            "owners": rng.choice([1.5, 2, np.nan], n_rows),
        }
    )
    price = 900 * (cars["year"] - 2000) + 2000 * cars["engine size"]
    return cars.assign(price=(price + 3000 * (cars["zip"] == "00501")).round(1) + 0.25)


def fit_cars(cars):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = ColumnTransformer([("text", encoder, TEXT)], remainder="passthrough")
    tree = DecisionTreeRegressor(max_depth=5, random_state=0)
    return make_pipeline(steps, tree).fit(cars[FEATURES], cars["price"])


def opened(model, data, **common):
    """The predictor and the dataset of a run on Spark."""
    run = parse(RunOptions, common, "the test")
    engine, others = SparkEngine(data, None), Method.roles(None, run).columns()
    predictor_for, rows = DataReader(run, engine).read_data(open_model(model, run), data, others)
    rows = engine.counted(rows)
    return predictor_for(rows), rows


def as_read(model, data, **common):
    """The rows that a run would work on, in its order and indexed by their ids."""
    dataset = opened(model, data, **common)[1].collect()
    frame, ids = dataset.layout.restore(dataset.wire)
    return frame.set_index(ids.rename(common.get("id_col")))


def read_columns(data, *names, **common):
    """For a model that says nothing about its inputs."""
    return as_read(lambda X: np.zeros(len(X)), data, feature_cols=list(names), **common)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_like=True, check_exact=True)


def predictions(result):
    """Of each row in id order, from a SHAP result."""
    return result.sample["prediction"].to_numpy()


def means(result):
    return result.table.set_index("feature")["mean"]
