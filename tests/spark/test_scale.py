import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import spark_featimp as sfi


@pytest.mark.slow
@pytest.mark.parametrize("id_col", ["key", None])
def test_two_million_rows_sorted_by_the_strongest_feature(spark, tmp_path, id_col):
    random, weights = np.random.default_rng(0), np.array([3.0, 2.0, 1.0])
    X = pd.DataFrame(random.normal(size=(2_000_000, 3)), columns=["a", "b", "c"]).sort_values("a")
    y = X @ weights + 0.1 * random.normal(size=len(X))
    X.assign(y=y, key=range(len(X))).to_parquet(tmp_path / "sorted.parquet", index=False)
    model, rows = LinearRegression().fit(X, y), spark.read.parquet(str(tmp_path / "sorted.parquet"))

    means = [
        sfi.permutation_importance(
            model,
            rows.repartitionByRange(n, "a"),
            "y",
            scoring="neg_mean_squared_error",
            id_col=id_col,
        ).table["mean"]
        for n in (1, 7, 64)
    ]
    assert_allclose(means[0], 2 * weights**2, rtol=0.01)  # twice the variance of each term
    assert_allclose(means[1:], [means[0]] * 2, rtol=1e-10)
