"""The cases of the width benchmark: one thing at a time varied from a base case."""

from dataclasses import dataclass

import pandas as pd
from catboost import CatBoostRegressor
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from benchmarks.workloads import boosted, generated, spark_forest

TRAIN_ROWS = 8_000


@dataclass
class Case:
    name: str
    estimator: object
    n_rows: int = 1_000_000
    n_features: int = 20
    shap_rows: int | None = None
    """Fewer, where SHAP on all rows would take long."""
    suits_woodelf: bool = False
    """It gives one output only, and its SHAP values of deep trees are inexact."""
    is_deep: bool = False

    @property
    def warms_up(self):
        """The JVM compiles its code for each width, and workers import a black box's library."""
        return self.name in ("base", "black box") or self.n_features != 20

    @property
    def is_spark_ml(self):
        return hasattr(self.estimator, "getStages")

    def rows(self, n_rows, seed=0):
        rows = generated(n_rows, self.n_features, seed)
        if isinstance(self.estimator, Pipeline):
            rows["x0"] = pd.qcut(rows["x0"], 30, labels=False).astype(str)
        if not self.is_spark_ml and is_classifier(self.estimator):
            rows["label"] = pd.qcut(rows["label"], 5, labels=False)
        return rows

    def fitted(self, bench, train):
        if self.is_spark_ml:
            return self.estimator.fit(bench.read(bench.save(train, "train")))
        return clone(self.estimator).fit(train.iloc[:, :-2], train["label"])


def cases():
    def xgboost(name, depth=6, **sizes):
        return Case(name, boosted(depth), suits_woodelf=True, **sizes)

    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["x0"]), remainder="passthrough"
    )
    catboost = CatBoostRegressor(100, thread_count=1, verbose=0, allow_writing_files=False)
    return [
        xgboost("base"),
        xgboost("1,000 rows", n_rows=1_000),
        xgboost("10 features", n_features=10),
        xgboost("100 features", n_rows=200_000, n_features=100),
        xgboost("1,000 features", n_rows=20_000, n_features=1_000),
        xgboost("depth 3", 3),
        Case("depth 12, 20 trees", boosted(12, 20), n_rows=200_000, shap_rows=50_000, is_deep=True),
        Case(
            "fully grown forest, 5 trees",
            RandomForestRegressor(5, random_state=0),
            n_rows=500_000,
            shap_rows=50_000,
            is_deep=True,
        ),
        Case("CatBoost", catboost, suits_woodelf=True),
        Case("5 classes, 20 rounds", boosted(6, 20, XGBClassifier), n_rows=200_000),
        Case("one-hot pipeline, 30 levels", make_pipeline(encoder, boosted())),
        Case("Spark ML forest, 20 trees", spark_forest(20, n_trees=20, depth=6)),
        Case("linear", Ridge()),
        Case(
            "black box",
            MLPRegressor(hidden_layer_sizes=(128, 64), max_iter=20),
            n_rows=50_000,
            shap_rows=500,
        ),
    ]
