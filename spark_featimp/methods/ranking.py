"""The `ranking` table: the methods side by side, with twins and the features to prune."""

from __future__ import annotations

import numpy as np
import pandas as pd

from spark_featimp.methods.importance import ranks, shares
from spark_featimp.methods.registry import METHODS
from spark_featimp.tables import COUNT, FLAG, NUMBER, TEXT, Advice, Summary, Tables


def ranking_summary() -> Summary:
    """Declare the table, which has two columns for each method that gives importances."""
    names = [method.name for method in METHODS if method.ranks_by]
    return Summary(
        "ranking",
        {"feature": TEXT},
        {f"{name}_rank": COUNT for name in names},
        {f"{name}_share": NUMBER for name in names},
        {"prune": FLAG, "twin": TEXT, "twin_correlation": NUMBER},
    )


def by_trust(advice: Advice | None) -> list[str]:
    """List the methods that give importances, with the one that should order the features first.

    That is a drop in score, unless `advice` has found those to be noise.
    """
    is_noise = advice is not None and advice.doubt not in (None, "leak")
    kinds = ("use", "score") if is_noise else ("score", "use")
    return [method.name for kind in kinds for method in METHODS[::-1] if method.ranks_by == kind]


def overall(importance: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return, by method and feature, the importance over all rows under the first metric."""
    scored = [method.name for method in METHODS if method.ranks_by == "score"]
    by_method = {}
    for method, rows in importance[importance["segment"].isna()].groupby("method", sort=False):
        metric = rows["metric"].iloc[0]
        # A multiclass model has a mean absolute SHAP value per class; they add up.
        by_feature = rows[rows["metric"] == metric].groupby("feature", sort=False)
        summed = by_feature[["mean", "ci_low", "ci_high"]].sum(min_count=1).astype(float)
        by_method[str(method)] = summed.assign(
            rank=ranks(summed["mean"]),
            share=shares(summed["mean"]),
            metric=metric,
            is_scored=method in scored,
        )
    return by_method


def side_by_side(
    by_method: dict[str, pd.DataFrame], advice: Advice | None, flags: pd.DataFrame
) -> Tables:
    """Build the table, best feature first. `flags` has its further columns, by feature."""
    features = np.concatenate([rows.index.to_numpy(object) for rows in by_method.values()])
    ranking = pd.DataFrame(index=pd.unique(features))
    for method, rows in by_method.items():
        ranking[f"{method}_rank"], ranking[f"{method}_share"] = rows["rank"], rows["share"]
    order = [f"{method}_rank" for method in by_trust(advice) if method in by_method]
    ranking = ranking.join(flags).sort_values(order, kind="stable")
    columns = {name: values.to_numpy() for name, values in ranking.items()}
    return ranking_summary().of([{"feature": ranking.index.to_numpy(object), **columns}])
