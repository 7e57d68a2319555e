"""The public functions. docs/methods.md defines what they compute.

`df` is a Spark or pandas DataFrame, or a path. Columns are matched to the model by name. Besides
its own options, each function takes the shared ones of `RunOptions`: `feature_cols`, `classes`,
`positive_class`, `query_col`, `dtypes` and `staging_dir`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from spark_featimp import results
from spark_featimp.execution.without_data import impurity_run
from spark_featimp.methods.registry import method_named
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse
from spark_featimp.storage import Location, PathLike

if TYPE_CHECKING:
    from spark_featimp.execution.planned_run import PlannedRun

Groups = Sequence[str] | Mapping[str, Sequence[str]] | None
Labels = str | Sequence[str]


def _run(model: Any, df: Any, method: str, **arguments: Any) -> PlannedRun:
    """`arguments` are the method's own options and the shared ones."""
    from spark_featimp.execution.planned_run import start  # needs pyspark, unlike impurity

    own = {key: arguments.pop(key) for key in method_named(method).options.__struct_fields__}
    return start(model, df, parse(RunOptions, arguments | {"methods": {method: own}}, "this call"))


def impurity_importance(
    model: Any, *, feature_cols: Sequence[str] | None = None
) -> results.ImportanceResult:
    """What each column's splits gained in training, scaled to sum to 1. Needs no data or Spark."""
    run = impurity_run(model, parse(RunOptions, {"feature_cols": feature_cols}, "this call"))
    return results.ImportanceResult(run, "impurity")


def permutation_importance(
    model: Any,
    df: Any,
    label_col: Labels,
    *,
    features: Groups = None,
    scoring: Any = None,
    n_repeats: int = 5,
    weight_col: str | None = None,
    max_samples: float | None = None,
    within: Sequence[str] | str | None = None,
    within_bins: int = 10,
    by: str | None = None,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.ImportanceResult:
    """The drop in score when a column, or a named group of columns, is shuffled.

    `within` shuffles only among rows that share those columns' values. `by` adds a result for each
    segment.
    """
    run = _run(
        model, df, "permutation", features=features, scoring=scoring, n_repeats=n_repeats,
        weight_col=weight_col, max_samples=max_samples, within=within, within_bins=within_bins,
        label_col=label_col, by=by, id_col=id_col, random_state=random_state, **common,
    )  # fmt: skip
    return results.ImportanceResult(run.compute(), "permutation")


def drop_column_importance(
    model: Any,
    train_df: Any,
    test_df: Any,
    label_col: Labels,
    *,
    features: Groups = None,
    scoring: Any = None,
    n_repeats: int = 1,
    weight_col: str | None = None,
    fit_params: Mapping[str, Any] | None = None,
    max_samples: float | None = None,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.ImportanceResult:
    """The drop in test score when the model is refitted without a column or group.

    `model` may be unfitted, and a Spark ML one must be. `max_samples` samples the training rows.
    """
    run = _run(
        model, test_df, "drop_column", train_data=train_df, features=features, scoring=scoring,
        n_repeats=n_repeats, weight_col=weight_col, fit_params=fit_params, max_samples=max_samples,
        label_col=label_col, id_col=id_col, random_state=random_state, **common,
    )  # fmt: skip
    return results.ImportanceResult(run.compute(), "drop_column")


def partial_dependence(
    model: Any,
    df: Any,
    features: Sequence[str | tuple[str, str]] | str | None = None,
    *,
    grid: Literal["percentile", "uniform"] = "percentile",
    grid_resolution: int = 20,
    custom_values: Mapping[str, Sequence[Any]] | None = None,
    ice_rows: int | Literal["all"] = 1000,
    centered: bool = False,
    by: str | None = None,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.DependenceResult:
    """The mean prediction over all rows with a feature, or a pair, set to each point of a grid.

    With `ice_rows="all"` the work waits for `.table` or `.write`, so that it is done once.
    """
    run = _run(
        model, df, "dependence", features=features, grid=grid, grid_resolution=grid_resolution,
        custom_values=custom_values, ice_rows=ice_rows, centered=centered, by=by, id_col=id_col,
        random_state=random_state, **common,
    )  # fmt: skip
    return results.DependenceResult(
        run if ice_rows == "all" else run.compute(), run.plan.methods[0].name
    )


def accumulated_local_effects(
    model: Any,
    df: Any,
    features: Sequence[str] | str | None = None,
    *,
    grid_resolution: int = 20,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.AleResult:
    """Each numeric feature's effect, from small moves of real rows; right for correlated ones."""
    run = _run(
        model, df, "ale", features=features, grid_resolution=grid_resolution, id_col=id_col,
        random_state=random_state, **common,
    )  # fmt: skip
    return results.AleResult(run.compute(), "ale")


def interaction_strength(
    model: Any,
    df: Any,
    features: Sequence[str | tuple[str, str]] | None = None,
    *,
    grid_resolution: int = 12,
    max_samples: float | None = None,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.InteractionStrengthResult:
    """Pairs of features ranked by Friedman's H: by default, the pairs of the 10 strongest."""
    run = _run(
        model, df, "interaction_strength", features=features, grid_resolution=grid_resolution,
        max_samples=max_samples, id_col=id_col, random_state=random_state, **common,
    )  # fmt: skip
    return results.InteractionStrengthResult(run.compute(), "interaction_strength")


def shap_values(
    model: Any,
    df: Any,
    *,
    background: Any = None,
    model_output: Literal["raw", "probability"] = "raw",
    tolerance: float = 0.01,
    by: str | None = None,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.ShapResult:
    """SHAP values of every row. The work waits for `.table`, `.write` or an action on `.values`."""
    run = _run(
        model, df, "shap", background=background, model_output=model_output, tolerance=tolerance,
        by=by, id_col=id_col, random_state=random_state, **common,
    )  # fmt: skip
    return results.ShapResult(run, "shap")


def shap_interactions(
    model: Any,
    df: Any,
    *,
    background: Any = None,
    per_row: bool = False,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.ShapInteractionResult:
    """Mean SHAP interaction values over all rows. With `per_row`, `.write` stores each row's."""
    run = _run(
        model, df, "shap_interactions", background=background, per_row=per_row, id_col=id_col,
        random_state=random_state, **common,
    )  # fmt: skip
    return results.ShapInteractionResult(run if per_row else run.compute(), "shap_interactions")


def explain(
    model: Any,
    df: Any,
    label_col: Labels | None = None,
    *,
    methods: Sequence[str] | Mapping[str, Mapping[str, Any] | None] | None = None,
    output: PathLike | None = None,
    by: str | None = None,
    prune_share: float = 0.01,
    id_col: str | None = None,
    random_state: int = 0,
    **common: Any,
) -> results.Explanation:
    """Run several methods together, rank the features side by side, and suggest what to prune.

    `methods` is a list of names, or a mapping from names to options. By default it is those of
    impurity, permutation, dependence and shap that apply.
    """
    from spark_featimp.execution.planned_run import start

    common |= {"label_col": label_col, "by": by, "prune_share": prune_share}
    common |= {"id_col": id_col, "random_state": random_state}
    shared = parse(RunOptions, common | {"methods": methods}, "this call")
    if output is not None:
        Location.of(output).check_writable()
    run = start(model, df, shared, output, has_ranking=True)
    if output is not None:
        run.write(output)
    return results.Explanation(run.compute())
