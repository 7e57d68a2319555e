"""Rows of the `importance` tables, whichever method they come from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spark_featimp import tables


def ranks(values: np.ndarray) -> np.ndarray:
    """1 for the largest. Ties share the better rank, and NaN comes last."""
    order = -np.nan_to_num(values, nan=-np.inf)
    return np.searchsorted(np.sort(order), order) + 1


def importance_rows(
    features: Sequence[str], mean: np.ndarray, variance: np.ndarray, **columns: Any
) -> dict[str, Any]:
    """The features of one method, metric, output and segment, most important first."""
    spread, positive = mean.max() - mean.min(), np.maximum(mean, 0)
    rows = {
        "feature": np.array(features, object),
        "mean": mean,
        "variance": variance,
        "std": np.sqrt(variance),
        "normalized": (mean - mean.min()) / (spread or 1.0),
        "share": positive / (positive.sum() or 1.0),
        "rank": ranks(mean),
        **columns,
    }
    order = np.argsort(rows["rank"], kind="stable")
    return {name: value[order] if np.ndim(value) else value for name, value in rows.items()}


class ScoreDrops:
    """Collects baseline and perturbed scores into `importance` and `importance_repeats`."""

    def __init__(self, method: str, features: Sequence[str], outputs: Sequence[str]) -> None:
        self._method, self._features = method, list(features)
        self._output = outputs[0] if len(outputs) == 1 else None  # a score covers all outputs
        self._summary: list[dict[str, Any]] = []
        self._repeats: list[dict[str, Any]] = []

    def add(
        self,
        metric: str,
        segment: str | None,
        baseline: np.ndarray,
        scores: np.ndarray,
        n_rows: int,
    ) -> None:
        """`scores` has shape (features, repeats); `baseline` is one score, or one per repeat."""
        drops, n_repeats = baseline - scores, scores.shape[1]
        shared = {"method": self._method, "metric": metric, "segment": segment}
        stderr = drops.std(axis=1, ddof=1) / np.sqrt(n_repeats) if n_repeats > 1 else None
        self._summary.append(
            importance_rows(
                self._features, drops.mean(axis=1), drops.var(axis=1), stderr=stderr,
                output=self._output, n_repeats=n_repeats, n_rows=n_rows, **shared,
            )
        )  # fmt: skip
        self._repeats.append(
            {
                "feature": np.array(self._features, object)[:, None],
                "repeat": np.arange(n_repeats),
                "baseline_score": baseline,
                "score": scores,
                "importance": drops,
                **shared,
            }
        )

    def tables(self) -> dict[str, pa.Table]:
        return {
            "importance": tables.summary("importance", self._summary),
            "importance_repeats": tables.summary("importance_repeats", self._repeats),
        }
