"""Several methods in one run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spark_featimp import results
from spark_featimp.execution.planned_run import start_call
from spark_featimp.options import RunOptions
from spark_featimp.storage import PathLike

_RUN = RunOptions()


def explain(
    model: Any,
    df: Any,
    label_col: Any = None,
    *,
    methods: Sequence[str] | Mapping[str, Mapping[str, Any] | None] | None = None,
    output: PathLike | None = None,
    scoring: Any = None,
    n_repeats: int | None = None,
    background: Any = None,
    prune_share: float = _RUN.prune_share,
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
) -> results.Explanation:
    """Run several methods together, rank the features side by side, and say what to prune.

    The methods share their passes over the data. If one of them cannot honour `weight_col`,
    `offset_col`, `by` or `max_samples`, it runs without, and the result says so. An option that
    no method of the run can honour is refused.

    Parameters
    ----------
    model : fitted model
        A scikit-learn estimator or pipeline, an XGBoost, LightGBM, CatBoost, Spark ML or MLflow
        model, or a function from a pandas frame to predictions.
    df : DataFrame, array or path of shape (n_rows, n_columns)
        The rows to explain, ideally ones that the model was not fitted on: a Spark, pandas or
        Polars frame, an Arrow table, a 2-D array, a path, or a mapping such as `{"table": name}`.
        Columns are matched to the model by name, and those of an array by position.
    label_col : str, list of str or array-like, optional
        The label's column, or one for each of several targets. For data in memory, it may be the
        labels themselves, of shape (n_rows,) or (n_rows, n_targets). Leave it out to run only the
        methods that need no label.
    methods : list of str, or dict of str to dict, optional
        The methods to run, perhaps each with its own options: "impurity", "permutation",
        "drop_column", "dependence", "ale", "interaction_strength", "shap" and "shap_interactions".
        By default, those of impurity, permutation, dependence and SHAP that apply.
    output : str or path, optional
        A folder in which the run gets a new folder of Parquet tables. By default, the small tables
        stay in memory until you call `write`.
    scoring : str, callable, list or dict, optional
        One or several scikit-learn scorers, or their names. The default depends on the model: R²
        for most regressors, and ROC AUC for a binary classifier.
    n_repeats : int, optional
        How often each feature is shuffled (by default 5 times) or refitted without (once).
    background : data like `df`, an earlier result, or the path of a stored run, optional
        The rows that SHAP values are measured against. By default, trees use none, and other
        models use a seeded sample of 100 rows of `df`.
    prune_share : float, default=0.01
        What the features in `prune` may cost together, as a share of the score that the model
        gains over a constant prediction.
    weight_col : str, optional
        A column of non-negative row weights, for every score and every mean over rows.
    offset_col : str, optional
        A column that is added to the model's margin, as `base_margin` or `init_score` was in
        training. It is on the margin's scale: for a Poisson model, the logarithm of the exposure.
    by : str, optional
        A column whose values divide the rows into segments, each with results of its own.
    max_samples : int or float, optional
        Use a seeded sample of this many rows, or of this fraction. By default, all rows.
        An integer is a count, and a float a fraction. Drop-column samples its training rows.
    positive_class : label, optional
        The class of a binary classifier to explain and to score. By default, its second class is
        explained.
    query_col : str, optional
        The column that tells a ranker's queries apart, for NDCG.
    id_col : str, optional
        A unique column that identifies the rows in per-row tables. By default, the id is a pandas
        frame's unique index or else its position, and a hash of the row for data in Spark.
    feature_cols : list of str, optional
        The inputs, in training order, of a function or of a model that was fitted without names.
    classes : list, optional
        The labels, in the model's order, of a classifier that does not list its own.
    dtypes : dict of str to dtype or list, optional
        By column, the pandas dtype or the list of levels that the model was trained with.
    random_state : int, default=0
        The seed of every shuffle and sample.
    staging_dir : str or path, optional
        Storage that the driver and the executors share, for a model too large to send with the
        job. By default, a folder under `output`.

    Returns
    -------
    Explanation
        The ranking, the features to prune, and each method's own result.

    Raises
    ------
    FeatimpError
        If the model, the data or an option cannot be used. The message names the remedy.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.explain(model, X, y)
    >>> result.methods
    ['permutation', 'dependence', 'shap']
    >>> result.ranking[["feature", "permutation_share", "shap_share"]].head(3).round(2)
      feature  permutation_share  shap_share
    0     bmi               0.39        0.25
    1      s5               0.30        0.22
    2      bp               0.14        0.15
    """
    run = RunOptions(
        label_col=label_col,
        methods=methods,
        scoring=scoring,
        n_repeats=n_repeats,
        background=background,
        prune_share=prune_share,
        weight_col=weight_col,
        offset_col=offset_col,
        by=by,
        max_samples=max_samples,
        positive_class=positive_class,
        query_col=query_col,
        id_col=id_col,
        feature_cols=feature_cols,
        classes=classes,
        dtypes=dtypes,
        random_state=random_state,
        staging_dir=staging_dir,
    )
    planned = start_call(model, df, run, output, has_ranking=True)
    if output is not None:
        planned.write(output)
    return results.Explanation(planned.compute())
