"""How the prediction moves with one feature, or with two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from spark_featimp import results
from spark_featimp.execution.planned_run import start_call
from spark_featimp.methods.ale import AleOptions
from spark_featimp.methods.dependence import DependenceOptions
from spark_featimp.methods.interaction_strength import InteractionStrengthOptions
from spark_featimp.options import RunOptions
from spark_featimp.storage import PathLike

_RUN, _DEPENDENCE = RunOptions(), DependenceOptions()
_ALE, _STRENGTH = AleOptions(), InteractionStrengthOptions()


def partial_dependence(
    model: Any,
    df: Any,
    features: Sequence[str | tuple[str, str]] | str | None = None,
    *,
    grid: Literal["percentile", "uniform"] = _DEPENDENCE.grid,
    grid_resolution: int = _DEPENDENCE.grid_resolution,
    custom_values: Mapping[str, Sequence[Any]] | None = None,
    ice_rows: int | Literal["all"] = _DEPENDENCE.ice_rows,
    centered: bool = _DEPENDENCE.centered,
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
) -> results.DependenceResult:
    """Average the prediction over all rows, with a feature or a pair set to each grid point.

    One row's predictions along the grid are its ICE curve, and partial dependence is the mean of
    those curves. A classifier gives probabilities, or decision values if it has none.

    Parameters
    ----------
    model : fitted model
        As in `explain`.
    df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to average over, in any form that `explain` takes.
    features : str, or list of str and pairs of str, optional
        Columns for curves, and pairs of columns for surfaces. By default, each column.
    grid : {"percentile", "uniform"}, default="percentile"
        Evenly spaced percentiles from 0 to 100, or equal steps from the 5th to the 95th.
    grid_resolution : int, default=20
        The most grid points for a numeric feature.
    custom_values : dict of str to list, optional
        By feature, the grid to use instead. `None` stands for a missing value.
    ice_rows : int or "all", default=1000
        How many rows' ICE curves to keep. With "all", the work waits for `table` or `write`.
    centered : bool, default=False
        Whether to shift each curve so that it starts at zero.
    weight_col : str, optional
        A column of row weights for `mean` and `variance`. The grid and `data_share` are unweighted.
    offset_col : str, optional
        A column that is added to the margin. Each row keeps its own offset while features move.
    by : str, optional
        A column whose values divide the rows into segments, each with curves of its own.
    max_samples : int or float, optional
        Average a seeded sample of this many rows, or of this fraction. By default, all rows.
    positive_class, id_col, feature_cols, classes, dtypes, random_state, staging_dir
        As in `explain`.

    Returns
    -------
    DependenceResult
        Its `table` has a row for each feature, output, grid point and segment.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.partial_dependence(model, X, "bmi", custom_values={"bmi": [-0.05, 0, 0.05]})
    >>> result.table[["feature", "value", "mean"]].round(2)
      feature  value    mean
    0     bmi  -0.05  127.65
    1     bmi   0.00  152.13
    2     bmi   0.05  176.62
    """
    options = DependenceOptions(
        features=features,
        grid=grid,
        grid_resolution=grid_resolution,
        custom_values=custom_values,
        ice_rows=ice_rows,
        centered=centered,
        weight_col=weight_col,
        max_samples=max_samples,
    )
    run = RunOptions(
        methods={"dependence": options},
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
    if ice_rows != "all":  # all curves wait for `.table` or `.write`, so that they are made once
        planned.compute()
    return results.DependenceResult(planned, planned.plan.methods[0].name)


def accumulated_local_effects(
    model: Any,
    df: Any,
    features: Sequence[str] | str | None = None,
    *,
    grid_resolution: int = _ALE.grid_resolution,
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
) -> results.AleResult:
    """Find each numeric feature's effect from small moves of real rows.

    Each row moves only to the two ends of its own interval of the grid. Unlike partial dependence,
    this makes no impossible rows when features are correlated.

    Parameters
    ----------
    model : fitted model
        As in `explain`.
    df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to move, in any form that `explain` takes.
    features : str or list of str, optional
        Numeric columns. By default, all of them.
    grid_resolution : int, default=20
        The most grid points, which are percentiles of the feature.
    weight_col : str, optional
        A column of row weights, for each interval's mean and for the centring. The grid is
        unweighted.
    offset_col : str, optional
        A column that is added to the margin. Each row keeps its own offset while features move.
    by : str, optional
        A column whose values divide the rows into segments, each with curves of its own.
    max_samples : int or float, optional
        Move a seeded sample of this many rows, or of this fraction. By default, all rows.
    positive_class, id_col, feature_cols, classes, dtypes, random_state, staging_dir
        As in `explain`.

    Returns
    -------
    AleResult
        Its `table` has the `effect` for each feature, output, grid point and segment. The average
        row's effect is zero.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.accumulated_local_effects(model, X, "bmi", grid_resolution=3)
    >>> result.table[["value", "effect", "n_rows"]].round(2)
       value  effect  n_rows
    0  -0.09  -51.96       0
    1  -0.01  -11.32     223
    2   0.17   75.76     219
    """
    options = AleOptions(
        features=features,
        grid_resolution=grid_resolution,
        weight_col=weight_col,
        max_samples=max_samples,
    )
    run = RunOptions(
        methods={"ale": options},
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
    return results.AleResult(start_call(model, df, run).compute(), "ale")


def interaction_strength(
    model: Any,
    df: Any,
    features: Sequence[str | tuple[str, str]] | None = None,
    *,
    grid_resolution: int = _STRENGTH.grid_resolution,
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
) -> results.InteractionStrengthResult:
    """Rank pairs of features by Friedman's H.

    H² is the share of the variance of a pair's joint partial dependence that the two separate
    curves do not explain. It is 0 when the two effects simply add up.

    Parameters
    ----------
    model : fitted model
        As in `explain`.
    df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to average over, in any form that `explain` takes.
    features : list of str, or list of pairs of str, optional
        Columns, of which every pair is measured, or the pairs themselves. By default, the 10
        features whose ICE curves vary most.
    grid_resolution : int, default=12
        The most grid points for a numeric feature.
    weight_col : str, optional
        A column of row weights for the means and variances. The grid is unweighted.
    offset_col : str, optional
        A column that is added to the margin. Each row keeps its own offset while features move.
    by : str, optional
        A column whose values divide the rows into segments, each with a ranking of its own.
    max_samples : int or float, optional
        Average a seeded sample of this many rows, or of this fraction. By default, all rows.
    positive_class, id_col, feature_cols, classes, dtypes, random_state, staging_dir
        As in `explain`.

    Returns
    -------
    InteractionStrengthResult
        Its `table` has `h`, `h_squared` and `strength` for each pair, output and segment.

    Examples
    --------
    >>> import pandas as pd
    >>> import spark_featimp as sfi
    >>> plots = pd.DataFrame({"width": [1.0, 1, 3, 3], "depth": [2.0, 4, 2, 4]})
    >>> def area(rows):
    ...     return rows["width"] * rows["depth"]
    >>> result = sfi.interaction_strength(area, plots, feature_cols=["width", "depth"])
    >>> result.table[["feature_x", "feature_y", "h", "strength"]].round(2)
      feature_x feature_y     h  strength
    0     width     depth  0.27       1.0
    """
    options = InteractionStrengthOptions(
        features=features,
        grid_resolution=grid_resolution,
        weight_col=weight_col,
        max_samples=max_samples,
    )
    run = RunOptions(
        methods={"interaction_strength": options},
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
    planned = start_call(model, df, run).compute()
    return results.InteractionStrengthResult(planned, "interaction_strength")
