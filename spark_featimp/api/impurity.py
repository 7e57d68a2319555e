"""Impurity importance, which needs neither data nor Spark."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spark_featimp import results
from spark_featimp.execution.without_data import impurity_run
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse


def impurity_importance(
    model: Any, *, feature_cols: Sequence[str] | None = None
) -> results.ImportanceResult:
    """Return what each column's splits gained in training, scaled to sum to 1.

    It needs neither data nor Spark. It describes the training rows and favours columns with many
    values, so use it as a first look and not to prune.

    Parameters
    ----------
    model : fitted model
        A tree, a forest or a boosted model, perhaps at the end of a pipeline.
    feature_cols : list of str, optional
        The inputs, in training order, of a model that was fitted without names.

    Returns
    -------
    ImportanceResult
        Its `table` has a row for each feature, with the share of the gain in `mean`.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, y)
    >>> sfi.impurity_importance(model).table[["feature", "mean"]].head(2).round(2)
      feature  mean
    0      s5  0.67
    1     bmi  0.33
    """
    run = parse(RunOptions, {"feature_cols": feature_cols}, "this call")
    return results.ImportanceResult(impurity_run(model, run), "impurity")
