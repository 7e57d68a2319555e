"""Computes the normalised discounted cumulative gain, which scores a ranker within each query."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spark_featimp.methods.metrics.base import MeanLoss, Measured, Truth, weighted_sums


@dataclass(kw_only=True)
class Ndcg(MeanLoss):
    """Scores by the mean over queries of scikit-learn's `ndcg_score`.

    A row's gain is its label, tied rows share their places, and a query without any gain scores 0.
    A query weighs the mean of its rows' weights. All rows of a query are in one block.
    """

    k: int | None = None
    """How many of a query's first places count; None for all."""

    def measure(self, truth: Truth, answers: np.ndarray) -> Measured:
        gains, queries = truth.y.ravel().astype(float), pd.factorize(truth.queries)[0]
        sizes = np.bincount(queries)
        weights = np.bincount(queries, truth.row_weights) / sizes
        places = np.arange(len(queries)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        discounts = (places < (self.k or np.inf)) / np.log2(places + 2)
        ideal = _dcg(gains, gains, queries, discounts)
        found = np.array([_dcg(scores[:, 0], gains, queries, discounts) for scores in answers])
        ndcg = found / np.where(ideal > 0, ideal, 1.0)
        # Each query's influence is spread evenly over its rows.
        total = weights.sum() or 1.0
        influence = (ndcg - ndcg @ weights[:, None] / total) / sizes * (weights @ sizes / total)
        return Measured(weighted_sums(ndcg[..., None], weights), influence[:, queries, None])


def _dcg(
    scores: np.ndarray, gains: np.ndarray, queries: np.ndarray, discounts: np.ndarray
) -> np.ndarray:
    """Return each query's discounted gain. `discounts` are by query, and then by place."""
    order = np.lexsort([-scores, queries])
    scores, queries = scores[order], queries[order]
    is_new = np.append(True, (scores[1:] != scores[:-1]) | (queries[1:] != queries[:-1]))
    ties = np.cumsum(is_new) - 1
    shared_gains = np.bincount(ties, gains[order]) / np.bincount(ties)
    return np.bincount(queries, shared_gains[ties] * discounts)
