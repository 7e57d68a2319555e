"""Impurity importance, which needs neither data nor Spark."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spark_featimp import results
from spark_featimp.execution.without_data import impurity_run
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse


def impurity_importance(
    model: Any, *, feature_cols: Sequence[str] | None = None
) -> results.ImportanceResult:
    """Return what each column's splits gained in training, scaled to sum to 1."""
    run = parse(RunOptions, {"feature_cols": feature_cols}, "this call")
    return results.ImportanceResult(impurity_run(model, run), "impurity")
