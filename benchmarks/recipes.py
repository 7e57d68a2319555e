"""What people run today, and the floor under any job that passes rows through Python."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.inspection import partial_dependence, permutation_importance

CORES = 2


@dataclass
class Bench:
    """A session and a scratch folder."""

    spark: object
    folder: Path

    def save(self, frame, name="rows"):
        path = self.folder / f"{name}.parquet"
        frame.to_parquet(path, index=False, row_group_size=max(1_000, 1_000_000 // frame.shape[1]))
        return str(path)

    def read(self, path):
        return self.spark.read.parquet(str(path))

    def output(self):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return str(self.folder / "out")

    def floor(self, path):
        rows = self.read(path)
        rows.mapInPandas(lambda batches: batches, rows.schema).write.parquet(self.output())

    def evaluate_in_loop(self, model, path, n_steps):
        """Cache a file's rows, then transform and evaluate them `n_steps` times with Spark ML."""
        from pyspark.ml.evaluation import RegressionEvaluator

        evaluator = RegressionEvaluator(metricName="r2")
        rows = self.read(path).repartition(CORES).cache()
        scores = [evaluator.evaluate(model.transform(rows)) for _ in range(n_steps)]
        rows.unpersist(blocking=True)
        return scores[-1]

    def shap_in_udf(self, path, explain, features):
        """A peer inside `mapInPandas`, on a whole partition at a time, which suits all of them."""
        shipped = self.spark.sparkContext.broadcast(joblib.wrap_non_picklable_objects(explain))

        def on_partition(batches):
            rows = pd.concat(batches, ignore_index=True)
            values = pd.DataFrame(shipped.value(rows[features]), dtype=float).add_prefix("shap")
            yield rows.join(values)

        rows = self.read(path).repartition(CORES)
        added = "".join(f", shap{i} double" for i in range(len(features)))
        schema = ", ".join(f"`{name}` {kind}" for name, kind in rows.dtypes) + added
        rows.mapInPandas(on_partition, schema).write.parquet(output := self.output())
        return output


def first_shuffle(n_rows):
    """The donor rows of scikit-learn's first repeat, for `random_state=0`."""
    stream = np.random.RandomState(np.random.RandomState(0).randint(2**31))
    stream.shuffle(donors := np.arange(n_rows))
    return donors


def scoring_for(model):
    """Name the scorer that we and the peer are both given, since the two defaults differ."""
    return "neg_log_loss" if hasattr(model, "predict_proba") else "r2"


def on_all_cores(work, items):
    return joblib.Parallel(CORES)(joblib.delayed(work)(item) for item in items)


def scikit_learn_permutation(model, X, y, n_repeats=10):
    return permutation_importance(
        model, X, y, scoring=scoring_for(model), n_repeats=n_repeats, n_jobs=CORES, random_state=0
    ).importances_mean


def scikit_learn_pdp(model, X):
    def one(position):
        is_text = isinstance(X, pd.DataFrame) and X.dtypes.iloc[position].kind == "O"
        options = {
            "method": "brute",
            "grid_resolution": 20,
            "categorical_features": [position] if is_text else None,
        }
        try:
            result = partial_dependence(model, X, [position], **options)
        except ValueError:  # the column is nearly all one value, where we too take its true ends
            result = partial_dependence(model, X, [position], percentiles=(0, 1), **options)
        return result["average"][0]

    return on_all_cores(one, range(X.shape[1]))
