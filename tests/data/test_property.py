"""Whatever the names, types, nulls and partitions, Spark gives what pandas alone gives."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.inspection import permutation_importance
from sklearn.metrics import r2_score

import spark_featimp as sfi
from spark_featimp.data import dataset
from tests.data.helpers import means

PIECES = ["a", "B", ".", " x", "`", "'", '"', "값", "%", "c0", "id_", "*", "-", "\\", "(", "${v}"]
START = pd.Timestamp("2024-03-09")
KINDS = {
    "float": lambda i: i / 7,
    "float32": lambda i: (i / 7).astype("float32"),
    "integer": lambda i: i - 4,
    "huge": lambda i: (i + 2**62).astype("Int64"),
    "boolean": lambda i: i > 4,
    "text": lambda i: i.map(" 0{}".format),
    "category": lambda i: i.map("level {}".format).astype("category"),
    "date": lambda i: (START + pd.to_timedelta(i, "D")).dt.date,
    "timestamp": lambda i: START + pd.to_timedelta(i * 5, "h"),
}


class Digest(RegressorMixin, BaseEstimator):
    """Gives each value a number that changes if the value is altered in any way."""

    def __init__(self, kinds):
        self.kinds, self.feature_names_in_ = kinds, list(kinds)

    def fit(self, X, y):
        return self

    def terms(self, X):
        return np.column_stack(
            [
                [-3.0 if pd.isna(value) else SCORES[kind](value) for value in X[name].tolist()]
                for name, kind in self.kinds.items()
            ]
        ).astype(float)

    def predict(self, X):
        return self.terms(X).sum(axis=1)


SCORES = {
    **dict.fromkeys(["float", "float32", "integer", "boolean"], float),
    **dict.fromkeys(["text", "category"], lambda text: len(text) + int(text[-1])),
    **dict.fromkeys(
        ["date", "timestamp"], lambda t: (pd.Timestamp(t) - START) / pd.Timedelta("1D")
    ),
    "huge": lambda value: int(value) - 2**62,
}


def draw(rng):
    n_rows, columns, kinds = rng.integers(20, 70), {}, {}
    for number, kind in enumerate(rng.choice(list(KINDS), 4, replace=False)):
        name = "".join(rng.choice(PIECES, 3)) + str(number)
        values = KINDS[kind](pd.Series(rng.integers(10, size=n_rows)))
        columns[name] = values.mask(rng.random(n_rows) < rng.choice([0, 0.05, 0.5]))
        kinds[name] = kind
    return Digest(kinds), pd.DataFrame(columns)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
)
def test_spark_equals_pandas(spark, tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    model, X = draw(rng)
    y = model.predict(X) + rng.normal(size=len(X))
    data = X.assign(y=y, key=[f"{i:03}" for i in range(len(X))])
    is_one_block = seed % 2 == 0
    if not is_one_block:
        monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 16)
    schema = pa.Schema.from_pandas(data.iloc[:, ::-1], preserve_index=False)
    for part, rows in data.groupby(rng.integers(rng.integers(1, 9), size=len(data))):
        rows.iloc[::-1].to_parquet(tmp_path / f"{part}.parquet", index=False, schema=schema)

    methods = {
        "permutation": {"scoring": "r2", "n_repeats": 2},
        "dependence": {},
        "shap": {"background": X},
    }
    result = sfi.explain(model, tmp_path, "y", methods=methods, id_col="key", random_state=seed)

    terms = model.terms(X)  # the model is additive, and its background is all rows
    np.testing.assert_allclose(result.shap.to_shap().values, terms - terms.mean(0), atol=1e-9)
    np.testing.assert_allclose(
        result.permutation.repeats["baseline_score"], r2_score(y, terms.sum(1))
    )
    for name, own in zip(X, terms.T, strict=True):
        curve = result.dependence.table.set_index("feature")["mean"][[name]]
        others = terms.sum(axis=1).mean() - own.mean()
        np.testing.assert_allclose(np.unique(curve.round(9)), np.unique(own) + others, atol=1e-8)
    if is_one_block:
        direct = permutation_importance(model, X, y, scoring="r2", n_repeats=2, random_state=seed)
        found = means(result.permutation)[list(X)]
        np.testing.assert_allclose(found, direct.importances_mean, atol=1e-9)
