"""The `ranking` table: the methods side by side, with twins and the features to prune."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp import tables
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.importance import ranks
from spark_featimp.methods.options import sample_size
from spark_featimp.methods.pruning import JUDGES, CheckRows, Pruning
from spark_featimp.methods.twins import find_twins, twin_rows

logger = logging.getLogger(__name__)

_BY_SCORE = ("drop_column", "permutation", "shap", "impurity")
_BY_USE = ("shap", "impurity", "drop_column", "permutation")


def rank_features(
    importance: pd.DataFrame,
    methods: Mapping[str, Any],
    context: PlanContext,
    record: tables.RunRecord,
    rows_for_check: Callable[[int], CheckRows],
) -> pa.Table:
    """Return the `ranking` table, and note in `record` what its advice rests on.

    `rows_for_check` gives up to so many rows on which to check the list to prune.
    """
    by_method = _overall(importance)
    judge = next((method for method in JUDGES if method in by_method), None)
    if judge is None:
        return _side_by_side(by_method, pd.DataFrame(), _BY_USE)

    sample, columns = context.sample_block().features, context.predictor.columns
    n_twin_rows = twin_rows(sample, columns)
    twins = find_twins(sample.iloc[:n_twin_rows], columns)
    max_samples = methods[judge].max_samples if judge == "permutation" else None
    rows = rows_for_check(sample_size(max_samples, context.n_rows))
    pruned, advice = Pruning(judge, methods[judge], by_method, context, rows).advise()

    record.advice = advice
    for what, n_rows in (("twins are found", n_twin_rows), ("pruning is checked", rows.n_rows)):
        if n_rows < context.n_rows:
            note = f"{what} on a seeded sample of {n_rows:,} rows"
            record.sampling.setdefault("ranking", []).append(note)
    if advice.warning:
        logger.warning("%s", advice.warning)
    judged = by_method[judge].index
    flags = pd.DataFrame({"prune": judged.isin(pruned)}, judged, dtype=object)
    # Where drops in score say nothing, features are ranked by how much the model uses them.
    order = _BY_SCORE if advice.doubt in (None, "leak") else _BY_USE
    return _side_by_side(by_method, flags.join(twins, how="outer"), order)


def _overall(importance: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return, by method and feature, the importance over all rows under the first metric."""
    overall = importance[importance["segment"].isna()] if "segment" in importance else importance
    by_method = {}
    for method, rows in overall.groupby("method", sort=False):
        rows = rows[rows["metric"] == rows["metric"].iloc[0]]
        # A multiclass model has a mean absolute SHAP value per class; they add up.
        summed = rows.groupby("feature", sort=False)[["mean", "ci_low", "ci_high"]].sum(min_count=1)
        positive = summed["mean"].clip(lower=0)
        by_method[str(method)] = summed.astype(float).assign(
            share=positive / (positive.sum() or 1.0), metric=rows["metric"].iloc[0]
        )
    return by_method


def _side_by_side(
    by_method: dict[str, pd.DataFrame], advice: pd.DataFrame, methods: tuple[str, ...]
) -> pa.Table:
    """Return one row per feature or group, sorted by the ranks of `methods`."""
    features = np.concatenate([rows.index.to_numpy(object) for rows in by_method.values()])
    ranking = pd.DataFrame(index=pd.unique(features))
    for method, rows in by_method.items():
        ranking[f"{method}_rank"] = pd.Series(ranks(rows["mean"].to_numpy()), rows.index)
        ranking[f"{method}_share"] = rows["share"]
    order = [f"{method}_rank" for method in methods if method in by_method]
    ranking = ranking.join(advice).sort_values(order, kind="stable")
    columns = {name: values.to_numpy() for name, values in ranking.items()}
    return tables.summary("ranking", [{"feature": ranking.index.to_numpy(object), **columns}])
