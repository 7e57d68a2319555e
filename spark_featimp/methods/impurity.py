"""Impurity importance: what the splits on each column gained during training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spark_featimp.errors import ModelError
from spark_featimp.methods.base import Method, Passes
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.importance import IMPORTANCE, importance_rows
from spark_featimp.models.model import Model
from spark_featimp.options import Options
from spark_featimp.tables import MethodRecord, Tables


class Impurity(Method):
    """Impurity importance. It reads the model, and makes no pass over the rows."""

    name = label = "impurity"
    aliases = ("impurity_importance",)
    reading = (
        "What each feature's splits gained in training. It favours features with many values, and "
        "says nothing about new data."
    )
    summaries, ranks_by = (IMPORTANCE,), "use"

    @classmethod
    def is_default(cls, options: Options, context: PlanContext) -> bool:
        try:
            cls.check_model(options, context)
        except ModelError:
            return False
        return True

    @classmethod
    def check_model(cls, options: Options, context: PlanContext) -> None:
        context.predictor.model.impurity()

    @classmethod
    def unit(cls, metric: str, output_unit: str) -> str:
        return f"share of the splits' gain ({metric.replace('_', ' ')})"

    def __init__(self, options: Any, context: PlanContext) -> None:
        predictor = context.predictor
        names = {column.position: column.name for column in predictor.columns}
        self.record, self._tables = impurity_of(predictor.model, names, predictor.outputs)

    def compute(self, passes: Passes) -> Tables:
        return self._tables


def impurity_of(
    model: Model, names: Mapping[int, str], outputs: Sequence[str]
) -> tuple[MethodRecord, Tables]:
    """Scale the gains to sum to 1. `names` are the features, by their position among the inputs."""
    impurity = model.impurity()
    by_tree = impurity.by_tree[:, list(names)]
    by_tree = by_tree / (by_tree.mean(axis=0).sum() or 1.0)
    variance = by_tree.var(axis=0) if len(by_tree) > 1 else np.full(len(names), np.nan)
    rows = importance_rows(list(names.values()), by_tree.mean(axis=0), variance)
    output = outputs[0] if len(outputs) == 1 else None
    rows |= {"method": Impurity.name, "metric": impurity.metric, "output": output}
    return MethodRecord(path="trees", definition=impurity.metric), IMPORTANCE.of([rows])
