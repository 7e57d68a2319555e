"""The methods side by side, and the candidates to prune."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp import tables
from spark_featimp.methods.importance import ranks

TWIN_ROWS = 10_000
_TWIN_CORRELATION = 0.8


def ranking_table(importance: pd.DataFrame, sample: pd.DataFrame, prune_share: float) -> pa.Table:
    """One row per feature or group, best first. `sample` holds the model's columns."""
    overall = importance[importance["segment"].isna()] if "segment" in importance else importance
    ranking = pd.DataFrame(index=pd.unique(overall["feature"]))
    scores = {}
    for method, rows in overall.groupby("method", sort=False):
        rows = rows[rows["metric"] == rows["metric"].iloc[0]]
        # A multiclass model has a mean absolute SHAP value per class; they add up.
        scores[method] = summed = rows.groupby("feature", sort=False)[["mean", "stderr"]].sum()
        positive = summed["mean"].clip(lower=0)
        ranking[f"{method}_rank"] = pd.Series(ranks(summed["mean"].to_numpy()), summed.index)
        ranking[f"{method}_share"] = positive / (positive.sum() or 1.0)

    # Impurity and SHAP do not vote: they credit a model's use of pure noise.
    if (judge := scores.get("drop_column", scores.get("permutation"))) is not None:
        bar = prune_share * judge["mean"].clip(lower=0).sum()
        ranking["prune"] = (judge["mean"] + 2 * judge["stderr"] < bar).astype(object)
        candidates = ranking.index[ranking["prune"].eq(True)]
        ranking = ranking.join(_twins(sample.iloc[:TWIN_ROWS], candidates))
    order = [f"{method}_rank" for method in ("drop_column", "permutation", "shap", "impurity")]
    ranking = ranking.sort_values([name for name in order if name in ranking], kind="stable")
    columns = {name: values.to_numpy() for name, values in ranking.items()}
    return tables.summary("ranking", [{"feature": ranking.index.to_numpy(object), **columns}])


def _twins(sample: pd.DataFrame, candidates: pd.Index) -> pd.DataFrame:
    """For each candidate, the column most strongly associated with it, if that is strong.

    Numbers are compared by Spearman's correlation, and categories by Cramér's V.
    """
    numeric = sample.select_dtypes(["number", "bool"]).astype(float).rank()
    centred = (numeric - numeric.mean()).fillna(0.0)
    unit = (centred / np.sqrt((centred**2).sum()).replace(0, 1)).to_numpy()
    others = sample.drop(columns=numeric.columns).select_dtypes(exclude=["datetime", "datetimetz"])
    twins = {}
    for name in candidates.intersection([*numeric, *others]):
        if name in numeric:
            strengths = pd.Series(unit[:, numeric.columns.get_loc(name)] @ unit, numeric.columns)
        else:
            strengths = pd.Series(
                {other: _cramers_v(others[name], others[other]) for other in others}
            )
        strengths = strengths.drop(name)
        if (strengths.abs() >= _TWIN_CORRELATION).any():
            twins[name] = (twin := strengths.abs().idxmax()), strengths[twin]
    return pd.DataFrame.from_dict(twins, "index", columns=["twin", "twin_correlation"])


def _cramers_v(first: pd.Series, second: pd.Series) -> float:
    from scipy.stats.contingency import association

    # With few rows per level, any two columns look associated.
    if max(first.nunique(), second.nunique()) ** 2 > 10 * len(first):
        return 0.0
    counts = pd.crosstab(first.astype(object), second.astype(object)).to_numpy()
    return float(association(counts)) if min(counts.shape) > 1 else 0.0
