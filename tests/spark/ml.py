"""Data, pipelines and the `transform` oracle that the Spark ML tests share."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.ml import Pipeline, feature
from pyspark.ml.functions import vector_to_array
from pyspark.sql.pandas.types import from_arrow_schema

from spark_featimp.spark.platform import from_pandas

FEATURES = ["city", "rooms", "area"]


def houses(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "city": rng.choice(["Oslo", "Rome", "Lima", "Baku", "Pune"], n_rows),
            "rooms": rng.integers(1, 7, n_rows),
            "area": rng.normal(size=n_rows),
        }
    )
    effect = frame.city.map({"Oslo": 2, "Rome": -1, "Lima": 1, "Baku": 0, "Pune": 1.5})
    price = effect + frame.area * frame.rooms / 2 + rng.normal(size=n_rows) / 2
    return frame.assign(
        price=price,
        visits=rng.poisson(np.exp(price.clip(-3, 3) / 2)).astype(float),
        sold=np.where(price > 1.2, "yes", "no"),
        grade=pd.cut(price, [-np.inf, 0, 1, np.inf], labels=["low", "mid", "top"]).astype(str),
        weight=rng.uniform(0.2, 3, n_rows),
    )


def to_spark(spark, frame):
    schema = pa.Schema.from_pandas(frame, preserve_index=False)
    return from_pandas(spark, frame, from_arrow_schema(schema)).coalesce(1)


def pipeline(estimator, label, columns=FEATURES, *, one_hot=False, invalid="error"):
    stages = []
    if label in ("sold", "grade"):
        order = "alphabetAsc"
        stages += [feature.StringIndexer(inputCol=label, outputCol="y", stringOrderType=order)]
    estimator.set(estimator.labelCol, "y" if stages else label)
    stages += [feature.StringIndexer(inputCol="city", outputCol="code", handleInvalid=invalid)]
    stages += [feature.OneHotEncoder(inputCol="code", outputCol="hot")] * one_hot
    inputs = [{"city": "hot" if one_hot else "code"}.get(name, name) for name in columns]
    stages += [
        feature.VectorAssembler(inputCols=inputs, outputCol="features", handleInvalid=invalid)
    ]
    return Pipeline(stages=[*stages, estimator])


def transformed(spark, model, frame, column="prediction"):
    """One of the model's own output columns, in the frame's row order."""
    rows = model.transform(to_spark(spark, frame))
    is_vector = dict(rows.dtypes)[column] == "vector"
    found = rows.select(vector_to_array(column) if is_vector else column).collect()
    return np.array([row[0] for row in found])


def permutation_loop(spark, model, frame, columns, score, n_repeats=1, output="prediction"):
    """scikit-learn's permutation importance, with one `transform` for all shuffled copies."""
    seed = np.random.RandomState(0).randint(np.iinfo(np.int32).max + 1)
    copies = [frame]
    for name in columns:
        rng, order, copy = np.random.RandomState(seed), np.arange(len(frame)), frame
        for _ in range(n_repeats):
            rng.shuffle(order)
            copies.append(copy := copy.assign(**{name: copy[name].array.take(order)}))
    answers = transformed(spark, model, pd.concat(copies, ignore_index=True), output)
    baseline, *scores = map(score, np.split(answers, len(copies)))
    return dict(zip(columns, baseline - np.reshape(scores, (-1, n_repeats)).mean(1), strict=True))


def means(result, metric=None):
    table = result.table if metric is None else result.table[result.table.metric == metric]
    return dict(zip(table.feature, table["mean"], strict=True))
