"""What intervals add to the time of permutation importance: python -m benchmarks.intervals

They cannot be turned off on the workers. So their own functions are timed on one core, below
Spark, and that time is set against the whole method's, both there and through the public API.
"""

import os
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier, XGBRegressor

import spark_featimp as sfi
from benchmarks.measure import Effort
from benchmarks.recipes import CORES, Bench
from spark_featimp.methods.engine import aggregate
from spark_featimp.methods.metrics import curves, drops, jackknife
from spark_featimp.spark.session import get_session
from tests import local

N_ROWS, N_FEATURES, N_BLOCKS = 500_000, 20, 4
FOR_INTERVALS_ONLY = [
    (jackknife, "sums_of_influence"),
    (curves.RocAuc, "slopes"),
    (curves, "_add_slopes"),
    (drops.Yardstick, "drop_by_shuffling"),
]


def cases():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(N_ROWS, N_FEATURES))).add_prefix("x")
    amount = X @ random.normal(size=N_FEATURES) + X["x0"] * X["x1"] + random.normal(size=N_ROWS)
    flag = (amount > amount.quantile(0.9)).astype(int)
    for name, regressor, classifier in [
        ("XGBoost, 100 trees", XGBRegressor(), XGBClassifier()),
        ("linear", Ridge(), LogisticRegression()),
    ]:
        yield name, "rmse", regressor.fit(X[:50_000], amount[:50_000]), X.assign(y=amount)
        classifier.fit(X[:50_000], flag[:50_000])
        for scoring in ("log_loss", "auc"):
            yield name, scoring, classifier, X.assign(y=flag)


def seconds_below_spark(model, frame, scoring):
    """Return the seconds of the method's work on one core, and those spent on intervals."""
    spent = []

    def timed(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return call

    first = local.run(model, frame[:5_000], "permutation", {"scoring": scoring}, label_col="y")
    method, predictor = first.method, first.block.predictor
    blocks = [
        local.Block(
            frame[number::N_BLOCKS], frame.index[number::N_BLOCKS].to_series(), predictor, 0, number
        )
        for number in range(N_BLOCKS)
    ]
    with ExitStack() as patches, threadpool_limits(1):
        for owner, name in FOR_INTERVALS_ONLY:
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        start = time.perf_counter()
        method.tables(aggregate(method, blocks))
        return time.perf_counter() - start, sum(spent)


def main():
    warnings.simplefilter("ignore")
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"--master local[{CORES}] --driver-memory 4g pyspark-shell"
    print("| model | score | API seconds | intervals add | on one core below Spark |")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(get_session(), Path(folder))
        for name, scoring, model, frame in cases():
            rows = bench.read(bench.save(frame.assign(id=frame.index)))

            def through_api(model=model, rows=rows, scoring=scoring):
                sfi.permutation_importance(model, rows, "y", scoring=scoring, id_col="id")

            seconds = Effort().time(through_api, through_api).seconds
            whole, intervals = seconds_below_spark(model, frame, scoring)
            added = intervals / CORES / (seconds - intervals / CORES)
            added_below = intervals / (whole - intervals)
            print(f"| {name} | {scoring} | {seconds:.1f} | {added:.0%} | {added_below:.0%} |")


main()
