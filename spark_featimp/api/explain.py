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
    """Run several methods together, rank the features side by side, and say what to prune."""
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
