"""Times, flags, constants and empty columns, in runs of one row and of many."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import spark_featimp as sfi
from tests.plots.drawn import column_names, row_names


def odd_frame():
    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=31),
            "flag": np.arange(31) % 2 == 0,
            "constant": 7.0,
            "empty": np.nan,
            "code": pd.Series(["007", "1e3", None] * 11, dtype=object)[:31],
        }
    )


def numbers(frame):
    return np.column_stack([frame["day"].dt.day, frame["flag"], frame["code"].isna()]).astype(float)


@pytest.mark.filterwarnings("error::RuntimeWarning:spark_featimp.plots")
@pytest.mark.parametrize("n_rows", [31, pytest.param(1, marks=pytest.mark.slow)])
def test_odd_columns_draw(spark, tmp_path, n_rows):
    frame = odd_frame()
    model = make_pipeline(FunctionTransformer(numbers), LinearRegression())
    model.fit(frame, numbers(frame).sum(axis=1))
    dependence = {"features": [*frame, ("day", "constant")], "centered": True}
    methods = {"dependence": dependence, "shap": {"background": frame}}
    result = sfi.explain(model, frame[:n_rows], methods=methods)

    curves = {name: result.dependence.plot.curves(name) for name in frame}
    dots = {name: result.shap.plot.scatter(name, color=name) for name in frame}
    result.shap.plot.beeswarm(), result.shap.plot.heatmap(), result.dependence.plot.surface()
    result.report(tmp_path), result.report(tmp_path, rows=True)

    assert curves["day"].lines[0].get_ydata()[[0, -1]] == pytest.approx([0, n_rows - 1])
    for plots in (curves, dots):
        assert column_names(plots["day"])[0].startswith("2024-01-01")
        assert column_names(plots["empty"]) == ["missing"]
        assert column_names(plots["flag"])[-1] == "True"
        assert column_names(plots["code"]) == ["007", "1e3", "missing"][:n_rows]
    labels = set(row_names(result.shap.plot.waterfall(0)))
    assert {"day = 2024-01-01", "code = 007", "empty = missing", "constant = 7"} <= labels
