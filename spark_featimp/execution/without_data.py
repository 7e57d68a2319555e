"""The one run that needs neither data nor Spark: impurity importance by itself."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from spark_featimp.execution.model import open_model
from spark_featimp.execution.records import new_record
from spark_featimp.methods.impurity import Impurity, impurity_of
from spark_featimp.models.columns import input_names
from spark_featimp.options import RunOptions, as_list
from spark_featimp.runs import FinishedRun


def impurity_run(given: Any, run: RunOptions) -> FinishedRun:
    """Read the impurity importance off a model."""
    model = open_model(given, run).bind_schema(None, None)
    model.impurity()  # a model without one is refused for that, before it is asked for names
    names, specs = input_names(model, as_list(run.feature_cols) or None), model.column_specs(None)
    used = {i: name for i, name in enumerate(names) if i not in specs or not specs[i].unused}
    outputs = [str(model.classes[1])] if model.classes and len(model.classes) == 2 else []
    made, tables = impurity_of(model, used, outputs)
    record = new_record(
        model,
        started_at=datetime.now(UTC),
        model_fingerprint=model.fingerprint(),
        features=list(used.values()),
        outputs=outputs,
        options={"methods": {Impurity.name: {}}},
    )
    return FinishedRun(record.with_methods({Impurity.name: made}), tables)
