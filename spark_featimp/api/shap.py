"""SHAP values and their interactions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from spark_featimp import results
from spark_featimp.execution.planned_run import start_call
from spark_featimp.methods.shap import ShapOptions
from spark_featimp.methods.shap_interactions import ShapInteractionOptions
from spark_featimp.options import RunOptions
from spark_featimp.storage import PathLike

_RUN, _SHAP, _INTERACTIONS = RunOptions(), ShapOptions(), ShapInteractionOptions()


def shap_values(
    model: Any,
    df: Any,
    *,
    background: Any = None,
    model_output: Literal["raw", "probability"] = _SHAP.model_output,
    tolerance: float = _SHAP.tolerance,
    weight_col: str | None = None,
    offset_col: str | None = None,
    by: str | None = None,
    max_samples: float | None = None,
    positive_class: Any = None,
    id_col: str | None = None,
    feature_cols: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    random_state: int = _RUN.random_state,
    staging_dir: PathLike | None = None,
) -> results.ShapResult:
    """Split the output of every row among its features.

    A row's `base_value` plus its SHAP values is the model's output. The call checks and plans the
    run; the work waits for `table`, `write`, a plot, or a Spark action on `values`.

    Parameters
    ----------
    model : fitted model
        As in `explain`.
    df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to explain, in any form that `explain` takes.
    background : data like `df`, an earlier result, or the path of a stored run, optional
        The rows that stand in for absent features, such as a sample of the training data. By
        default, trees use none and give path-dependent values. Other models then use a seeded
        sample of 100 rows of `df`, which must have that many.
    model_output : {"raw", "probability"}, default="raw"
        The scale on which the values add up: the margin, such as log-odds, or the probability.
    tolerance : float, default=0.01
        For a black box of over 10 features, whose values are sampled: the standard error to reach,
        as a share of the standard deviation of the output over the background.
    weight_col : str, optional
        A column of row weights for the means in `table`. A background that is drawn from `df` is
        drawn by weight.
    offset_col : str, optional
        A column that is added to the margin. It becomes part of each row's `base_value`, and needs
        `model_output="raw"`.
    by : str, optional
        A column whose values divide the rows into segments, each with means of its own.
    max_samples : int or float, optional
        Explain a seeded sample of this many rows, or of this fraction. By default, all rows.
    positive_class, id_col, feature_cols, classes, dtypes, random_state, staging_dir
        As in `explain`.

    Returns
    -------
    ShapResult
        Its `values` is a Spark table with a row for each row and output, and its `table` has each
        feature's mean absolute value.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.shap_values(model, X, background=X)
    >>> result.table[["feature", "mean"]].head(3).round(1)
      feature  mean
    0     bmi  18.8
    1      s5  17.2
    2      bp  11.9
    """
    options = ShapOptions(
        background=background,
        model_output=model_output,
        tolerance=tolerance,
        weight_col=weight_col,
        max_samples=max_samples,
    )
    run = RunOptions(
        methods={"shap": options},
        offset_col=offset_col,
        by=by,
        positive_class=positive_class,
        id_col=id_col,
        feature_cols=feature_cols,
        classes=classes,
        dtypes=dtypes,
        random_state=random_state,
        staging_dir=staging_dir,
    )
    return results.ShapResult(start_call(model, df, run), "shap")


def shap_interactions(
    model: Any,
    df: Any,
    *,
    background: Any = None,
    per_row: bool = _INTERACTIONS.per_row,
    weight_col: str | None = None,
    offset_col: str | None = None,
    by: str | None = None,
    max_samples: float | None = None,
    positive_class: Any = None,
    id_col: str | None = None,
    feature_cols: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    random_state: int = _RUN.random_state,
    staging_dir: PathLike | None = None,
) -> results.ShapInteractionResult:
    """Average the SHAP interaction values of all rows.

    These split a row's SHAP values into main effects and pairs. As in shap, a pair's value is half
    of its joint effect. A model that is neither trees nor linear may have up to 10 features.

    Parameters
    ----------
    model : fitted model
        As in `explain`.
    df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to explain, in any form that `explain` takes.
    background : data like `df`, an earlier result, or the path of a stored run, optional
        The rows that stand in for absent features, such as a sample of the training data. By
        default, trees use none and give path-dependent values. Other models then use a seeded
        sample of 100 rows of `df`, which must have that many.
    per_row : bool, default=False
        Whether `write` also stores each row's matrix. If so, the work waits for `table` or `write`.
    weight_col : str, optional
        A column of row weights for the means in `table`. A background that is drawn from `df` is
        drawn by weight.
    offset_col : str, optional
        A column that is added to the margin. It is no feature, so it changes no interaction value.
    by : str, optional
        A column whose values divide the rows into segments, each with means of its own.
    max_samples : int or float, optional
        Explain a seeded sample of this many rows, or of this fraction. By default, all rows.
    positive_class, id_col, feature_cols, classes, dtypes, random_state, staging_dir
        As in `explain`.

    Returns
    -------
    ShapInteractionResult
        Its `table` has `mean_abs` and `mean` for each pair, output and segment. A feature paired
        with itself is a main effect.

    Examples
    --------
    >>> import pandas as pd
    >>> import spark_featimp as sfi
    >>> plots = pd.DataFrame({"width": [1.0, 1, 3, 3], "depth": [2.0, 4, 2, 4]})
    >>> def area(rows):
    ...     return rows["width"] * rows["depth"]
    >>> result = sfi.shap_interactions(area, plots, background=plots, feature_cols=list(plots))
    >>> result.table[["feature_x", "feature_y", "mean_abs"]].round(2)
      feature_x feature_y  mean_abs
    0     width     depth       0.5
    1     width     width       3.0
    2     depth     depth       2.0
    """
    options = ShapInteractionOptions(
        background=background,
        per_row=per_row,
        weight_col=weight_col,
        max_samples=max_samples,
    )
    run = RunOptions(
        methods={"shap_interactions": options},
        offset_col=offset_col,
        by=by,
        positive_class=positive_class,
        id_col=id_col,
        feature_cols=feature_cols,
        classes=classes,
        dtypes=dtypes,
        random_state=random_state,
        staging_dir=staging_dir,
    )
    planned = start_call(model, df, run)
    return results.ShapInteractionResult(
        planned if per_row else planned.compute(), "shap_interactions"
    )
