"""Builds the rows of the `importance` tables, whichever method they come from."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_featimp.methods.metrics.drops import Drop, Yardstick
from spark_featimp.tables import COUNT, NUMBER, TEXT, Summary, Tables

IMPORTANCE = Summary(
    "importance",
    dict.fromkeys(["method", "metric", "output", "feature"], TEXT),
    dict.fromkeys(["mean", "variance", "std", "stderr", "normalized", "share"], NUMBER),
    dict.fromkeys(["rank", "n_repeats", "n_rows"], COUNT),
    dict.fromkeys(["ci_low", "ci_high", "error_bound"], NUMBER),
    {"segment": TEXT},
)
REPEATS = Summary(
    "importance_repeats",
    dict.fromkeys(["method", "metric", "feature"], TEXT),
    {"repeat": COUNT},
    dict.fromkeys(["baseline_score", "score", "importance"], NUMBER),
    {"segment": TEXT},
)


def ranks(values: Any) -> np.ndarray:
    """Rank values from 1, for the largest. Ties share the better rank, and NaN comes last."""
    return pd.Series(values).rank(method="min", ascending=False, na_option="bottom").to_numpy(int)


def shares(values: Any) -> Any:
    """Return each value's fraction of the sum of the positive ones; 0 for a negative one."""
    positive = np.maximum(values, 0)
    return positive / (positive.sum() or 1.0)


def importance_rows(
    features: Sequence[str], mean: np.ndarray, variance: np.ndarray, **columns: Any
) -> dict[str, Any]:
    """Return the rows of one method, metric, output and segment, most important first."""
    spread = mean.max() - mean.min()
    rows = {
        "feature": np.array(features, object),
        "mean": mean,
        "variance": variance,
        "std": np.sqrt(variance),
        "normalized": (mean - mean.min()) / (spread or 1.0),
        "share": shares(mean),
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

    def add(self, yardstick: Yardstick, segment: str | None, drops: Sequence[Drop]) -> None:
        """Add the rows of one metric and segment.

        `drops` has one entry for each feature, with a candidate for each repeat.
        """
        scores = np.array([drop.scores for drop in drops])
        baseline, n_repeats = drops[0].baseline, scores.shape[1]
        repeats = baseline - scores
        shared = {"method": self._method, "metric": yardstick.metric.name, "segment": segment}
        self._summary.append(
            importance_rows(
                self._features,
                repeats.mean(axis=1),
                repeats.var(axis=1),
                stderr=repeats.std(axis=1, ddof=1) / np.sqrt(n_repeats) if n_repeats > 1 else None,
                ci_low=np.array([drop.low for drop in drops]),
                ci_high=np.array([drop.high for drop in drops]),
                error_bound=np.array([drop.error_bound for drop in drops]),
                output=self._output,
                n_repeats=n_repeats,
                n_rows=yardstick.n_rows,
                **shared,
            )
        )
        self._repeats.append(
            {
                "feature": np.array(self._features, object)[:, None],
                "repeat": np.arange(n_repeats),
                "baseline_score": baseline,
                "score": scores,
                "importance": repeats,
                **shared,
            }
        )

    def tables(self) -> Tables:
        """Return both tables, with all rows that were added."""
        return IMPORTANCE.of(self._summary) | REPEATS.of(self._repeats)


def error_notes(importance: pa.Table) -> dict[str, list[str]]:
    """Return, by method, a line for each metric whose binned scores may differ from exact ones."""
    binned = importance.filter(pc.field("error_bound") > 0)
    bounds = binned.group_by(["method", "metric"]).aggregate([("error_bound", "max")]).to_pylist()
    notes: dict[str, list[str]] = {}
    for row in sorted(bounds, key=lambda row: row["metric"]):
        bound = Context(prec=2, rounding=ROUND_CEILING).create_decimal(row["error_bound_max"])
        notes.setdefault(row["method"], []).append(
            f"{row['metric']} is pooled over blocks through bins; on this data its scores and "
            f"importances are within {float(bound):.2g} of the exact ones"
        )
    return notes
