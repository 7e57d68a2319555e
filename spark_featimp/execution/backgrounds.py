"""Reading the background that the user gave: rows, an earlier result, or a stored run."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from spark_featimp import limits
from spark_featimp.data.typed_tables import from_table
from spark_featimp.errors import DataError, OptionError, SetupError
from spark_featimp.methods.context import PlanContext
from spark_featimp.options import DataSpec
from spark_featimp.parsing import parse_data
from spark_featimp.runs import StoredRun, View, find_run
from spark_featimp.tables import background_table_name


def read_background(given: Any, context: PlanContext) -> pd.DataFrame:
    """Return the rows that the `background` option stands for."""
    spec = parse_data(given, "background")
    if isinstance(spec, DataSpec) and spec.path and spec == DataSpec(path=spec.path):
        with suppress(DataError, SetupError):  # no run is there, or only Spark reaches the path
            given = View(StoredRun(find_run(spec.path)), "")
    if isinstance(given, View):
        given = from_table(_background_of(given), context.dataset.layout)
    if isinstance(given, pd.DataFrame):
        limits.BACKGROUND_ROWS.check(len(given))
    dataset = context.read_table(given, "background", {})
    limits.BACKGROUND_ROWS.check(dataset.n_rows)
    limits.BACKGROUND_CELLS.check(dataset.n_rows * len(context.predictor.columns))
    return dataset.collect().head()


def _background_of(earlier: View) -> pa.Table:
    """Return a SHAP result's own background, or that of an explanation's first SHAP method."""
    methods = earlier.run.record.methods
    for method in [earlier.method] if earlier.method else methods:
        if methods[method].background is not None:
            return earlier.run.table(background_table_name(method, methods))
    raise OptionError(
        "background is an earlier result that holds no background: it has no SHAP values, or "
        "path-dependent ones, or it was stored in format 1. Give the background's rows instead."
    )
