"""The public functions. docs/methods.md defines what they compute.

`df` is a Spark or pandas DataFrame, or a path. Columns are matched to the model by name. Besides
its own options, each function takes the shared ones of `CommonOptions`: `feature_cols`, `classes`,
`positive_class`, `query_col`, `dtypes` and `staging_dir`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from spark_featimp import results
from spark_featimp.api.finished import FinishedRun, base_record, impurity_result
from spark_featimp.api.parsing import parse, parse_methods
from spark_featimp.methods.options import METHOD_OPTIONS, CommonOptions
from spark_featimp.models.columns import input_names
from spark_featimp.models.readers import read
from spark_featimp.storage import Location, PathLike

if TYPE_CHECKING:
    from spark_featimp.api.live import LiveRun

Groups = Sequence[str] | Mapping[str, Sequence[str]] | None
Labels = str | Sequence[str]


def _run(model: Any, df: Any, method: str, **arguments: Any) -> LiveRun:
    """`arguments` are the method's own options and the shared ones."""
    from spark_featimp.api.live import LiveRun  # needs pyspark, unlike impurity importance

    own = {key: arguments.pop(key) for key in METHOD_OPTIONS[method].__struct_fields__}
    common = parse(CommonOptions, arguments, "this call")
    return LiveRun(model, df, common, parse_methods({method: own}))


def impurity_importance(
    model: Any, *, feature_cols: Sequence[str] | None = None
) -> results.ImportanceResult:
    """What each column's splits gained in training, scaled to sum to 1. Needs no data or Spark."""
    reader = read(model)
    reader.bind_schema(None, None)
    reader.impurity()
    names = input_names(reader, None if feature_cols is None else list(feature_cols))
    specs = reader.column_specs(None)
    used = {i: name for i, name in enumerate(names) if i not in specs or not specs[i].unused}
    outputs = [str(reader.classes[1])] if len(reader.classes or []) == 2 else []  # type: ignore[index]
    record = base_record(
        reader, list(used.values()), outputs, {"methods": {"impurity": {}}}, datetime.now(UTC)
    )
    run = FinishedRun(record, reader.fingerprint)
    run.finished["impurity"], made = impurity_result(reader, used, outputs)
    run.note("impurity", made)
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
        run if ice_rows == "all" else run.compute(), run.planned[0].name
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
    from spark_featimp.api.live import LiveRun

    common |= {"label_col": label_col, "by": by, "prune_share": prune_share}
    common |= {"id_col": id_col, "random_state": random_state}
    shared = parse(CommonOptions, common, "this call")
    chosen = None if methods is None else parse_methods(methods)
    if output is not None:
        Location.of(output).check_writable()
    run = LiveRun(model, df, shared, chosen, with_ranking=True, output=output)
    if output is not None:
        run.write(output)
    return results.Explanation(run.compute())
