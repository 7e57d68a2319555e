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
    """Average the prediction over all rows, with a feature or a pair set to each grid point."""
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
    """Find each numeric feature's effect from small moves of real rows."""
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
    """Rank pairs of features by Friedman's H."""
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
