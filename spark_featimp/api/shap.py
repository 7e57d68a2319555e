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
    """Split the output of every row among its features."""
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
    """Average the SHAP interaction values of all rows."""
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
