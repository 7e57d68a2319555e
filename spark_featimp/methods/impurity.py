"""Impurity importance: what the splits on each column gained during training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from spark_featimp import tables
from spark_featimp.methods.importance import importance_rows
from spark_featimp.models.structure import Impurity


def impurity_table(
    impurity: Impurity, names: Mapping[int, str], outputs: Sequence[str]
) -> pa.Table:
    """Scaled to sum to 1. `names` are the features, by position among the model's inputs."""
    by_tree = impurity.by_tree[:, list(names)]
    by_tree = by_tree / (by_tree.mean(axis=0).sum() or 1.0)
    variance = by_tree.var(axis=0) if len(by_tree) > 1 else np.full(len(names), np.nan)
    rows = importance_rows(
        list(names.values()), by_tree.mean(axis=0), variance, method="impurity",
        metric=impurity.metric, output=outputs[0] if len(outputs) == 1 else None,
    )  # fmt: skip
    return tables.summary("importance", [rows])
