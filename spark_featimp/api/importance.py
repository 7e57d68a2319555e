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
    """Measure the drop in score when a column, or a named group of columns, is shuffled."""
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
    """Measure the drop in test score when the model is refitted without a column or group."""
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
