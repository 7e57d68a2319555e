"""The importances that are drops in the model's score."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spark_featimp import results
from spark_featimp.execution.planned_run import start_call
from spark_featimp.methods.drop_column import DropColumnOptions
from spark_featimp.methods.permutation import PermutationOptions
from spark_featimp.options import RunOptions
from spark_featimp.storage import PathLike

_RUN, _PERMUTATION, _DROP_COLUMN = RunOptions(), PermutationOptions(), DropColumnOptions()


def permutation_importance(
    model: Any,
    df: Any,
    label_col: Any,
    *,
    features: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    scoring: Any = None,
    n_repeats: int = _PERMUTATION.n_repeats,
    within: Sequence[str] | str | None = None,
    within_bins: int = _PERMUTATION.within_bins,
    weight_col: str | None = None,
    offset_col: str | None = None,
    by: str | None = None,
    max_samples: float | None = None,
    positive_class: Any = None,
    query_col: str | None = None,
    id_col: str | None = None,
    feature_cols: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    random_state: int = _RUN.random_state,
    staging_dir: PathLike | None = None,
) -> results.ImportanceResult:
    """Measure the drop in score when a column, or a named group of columns, is shuffled.

    On up to 131,072 rows and 4 million cells, the numbers equal scikit-learn's for the same scorer
    and seed. Larger data is shuffled within random blocks of rows.

    Parameters
    ----------
    model : fitted model
        As in `explain`.
    df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to score, in any form that `explain` takes.
    label_col : str, list of str, or array-like of shape (n_rows,) or (n_rows, n_targets)
        The label's column or, for data in memory, the labels themselves.
    features : list of str, or dict of str to list of str, optional
        The columns to shuffle, or named groups of columns to shuffle together. By default, each
        of the model's columns.
    scoring : str, callable, list or dict, optional
        One or several scikit-learn scorers, or their names. The default depends on the model: R²
        for most regressors, and ROC AUC for a binary classifier.
    n_repeats : int, default=5
        How often each feature is shuffled.
    within : str or list of str, optional
        Shuffle only among rows that share these columns' values. This measures what a feature adds
        to those columns.
    within_bins : int, default=10
        The number of quantile bins for a numeric `within` column that has more values than this.
    weight_col : str, optional
        A column of row weights for the score. The shuffles ignore the weights.
    offset_col : str, optional
        A column that is added to the margin. Each row keeps its own offset while features move.
    by : str, optional
        A column whose values divide the rows into segments, each shuffled and scored by itself.
    max_samples : int or float, optional
        Score a seeded sample of this many rows, or of this fraction. By default, all rows.
        The baseline is scored on the same sample. It cannot be combined with `query_col`.
    positive_class, query_col, id_col, feature_cols, classes, dtypes, random_state, staging_dir
        As in `explain`.

    Returns
    -------
    ImportanceResult
        Its `table` has a row for each metric, feature and segment, with the `mean` drop in score
        and a 95% interval from `ci_low` to `ci_high`.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.permutation_importance(model, X, y)
    >>> result.table[["feature", "metric", "mean", "ci_low", "ci_high"]].head(3).round(2)
      feature metric  mean  ci_low  ci_high
    0     bmi     r2  0.20    0.16     0.25
    1      s5     r2  0.15    0.11     0.19
    2      bp     r2  0.07    0.05     0.10
    """
    options = PermutationOptions(
        features=features,
        scoring=scoring,
        n_repeats=n_repeats,
        within=within,
        within_bins=within_bins,
        weight_col=weight_col,
        max_samples=max_samples,
    )
    run = RunOptions(
        methods={"permutation": options},
        label_col=label_col,
        offset_col=offset_col,
        by=by,
        positive_class=positive_class,
        query_col=query_col,
        id_col=id_col,
        feature_cols=feature_cols,
        classes=classes,
        dtypes=dtypes,
        random_state=random_state,
        staging_dir=staging_dir,
    )
    return results.ImportanceResult(start_call(model, df, run).compute(), "permutation")


def drop_column_importance(
    model: Any,
    train_df: Any,
    test_df: Any,
    label_col: Any,
    *,
    features: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    scoring: Any = None,
    n_repeats: int = _DROP_COLUMN.n_repeats,
    fit_params: Mapping[str, Any] | None = None,
    weight_col: str | None = None,
    offset_col: str | None = None,
    by: str | None = None,
    max_samples: float | None = None,
    positive_class: Any = None,
    query_col: str | None = None,
    id_col: str | None = None,
    feature_cols: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    random_state: int = _RUN.random_state,
    staging_dir: PathLike | None = None,
) -> results.ImportanceResult:
    """Measure the drop in test score when the model is refitted without a column or group.

    Each refit is a Spark task. The baseline is refitted too, and must agree with the given model.

    Parameters
    ----------
    model : estimator
        A fitted or unfitted estimator. A Spark ML one must be unfitted.
    train_df : DataFrame, path or pair (X, y) of shape (n_train_rows, n_columns)
        The rows to refit on, with their labels. For a fitted model, the rows that it was fitted on.
    test_df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to score, in any form that `explain` takes.
    label_col : str, list of str, or array-like of shape (n_rows,) or (n_rows, n_targets)
        The label's column in both tables, or the test labels themselves. In that case, give
        `train_df` as a pair (X, y).
    features : list of str, or dict of str to list of str, optional
        The columns to drop, or named groups of columns to drop together. By default, each
        of the model's columns.
    scoring : str, callable, list or dict, optional
        One or several scikit-learn scorers, or their names. The default depends on the model: R²
        for most regressors, and ROC AUC for a binary classifier.
    n_repeats : int, default=1
        How often each refit is made. The first keeps the estimator's seed; the others reseed it.
    fit_params : dict, optional
        Further arguments for the estimator's `fit`.
    weight_col : str, optional
        A column of both tables, which weights the refits and the score.
    offset_col : str, optional
        A column of both tables, which is added to the margin in the refits and in the score. The
        estimator's `fit` must take an offset, as those of XGBoost, LightGBM and CatBoost do.
    by : str, optional
        A column of `test_df`. The same refitted models are also scored on each of its segments.
    max_samples : int or float, optional
        Refit on a seeded sample of this many training rows, or of this fraction. All test rows are
        still scored.
    positive_class, query_col, id_col, feature_cols, classes, dtypes, random_state, staging_dir
        As in `explain`.

    Returns
    -------
    ImportanceResult
        Its `table` has a row for each metric, feature and segment, with the `mean` drop in score
        and a 95% interval from `ci_low` to `ci_high`.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> train = X[:300], y[:300]
    >>> model = Ridge(alpha=0.1).fit(*train)
    >>> result = sfi.drop_column_importance(model, train, X[300:], y[300:], features=["bmi", "bp"])
    >>> result.table[["feature", "metric", "mean"]].round(2)
      feature metric  mean
    0     bmi     r2  0.07
    1      bp     r2  0.04
    """
    options = DropColumnOptions(
        train_data=train_df,
        features=features,
        scoring=scoring,
        n_repeats=n_repeats,
        fit_params=fit_params,
        weight_col=weight_col,
        max_samples=max_samples,
    )
    run = RunOptions(
        methods={"drop_column": options},
        label_col=label_col,
        offset_col=offset_col,
        by=by,
        positive_class=positive_class,
        query_col=query_col,
        id_col=id_col,
        feature_cols=feature_cols,
        classes=classes,
        dtypes=dtypes,
        random_state=random_state,
        staging_dir=staging_dir,
    )
    return results.ImportanceResult(start_call(model, test_df, run).compute(), "drop_column")
