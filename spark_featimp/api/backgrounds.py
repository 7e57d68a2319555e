"""Reading the background that the user gave to a SHAP method, and keeping each one for the run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from spark_featimp import limits
from spark_featimp.api.parsing import parse_data
from spark_featimp.api.study import Study
from spark_featimp.errors import DataError, OptionError, SetupError
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.options import DataSpec
from spark_featimp.methods.shap import background_rows
from spark_featimp.results import Explanation, Result
from spark_featimp.results.runs import StoredRun, find_run
from spark_featimp.results.views import ShapleyResult, background_table_name
from spark_featimp.spark.typed_tables import from_table, to_table


def with_background(options: Any, study: Study) -> Any:
    """Return the options, with their background read into a pandas frame."""
    if options.background is None:
        return options
    given = _run_in_folder(options.background) or options.background
    if isinstance(given, Result):
        given = from_table(_background_of(given), study.dataset.layout)
    if isinstance(given, pd.DataFrame):
        limits.BACKGROUND_ROWS.check(len(given))
    dataset = study.companion(given, "background", {})
    limits.BACKGROUND_ROWS.check(dataset.n_rows)
    limits.BACKGROUND_CELLS.check(dataset.n_rows * len(study.columns))
    return msgspec.structs.replace(options, background=dataset.hold().head())


def background_tables(methods: Mapping[str, Any], context: PlanContext) -> dict[str, pa.Table]:
    """Return the rows of each SHAP method's background, by the name of the table to store."""
    chosen = {
        background_table_name(name, methods): background_rows(options.background, context)
        for name, options in methods.items()
        if hasattr(options, "background")
    }
    return {name: to_table(rows) for name, rows in chosen.items() if rows is not None}


def _run_in_folder(given: Any) -> Result | None:
    """Open the stored run that a bare path leads to. Anything else is data, for Spark to read."""
    spec = parse_data(given, "background")
    if isinstance(spec, DataSpec) and spec.path and spec == DataSpec(path=spec.path):
        with suppress(DataError, SetupError):  # no run is there, or only Spark reaches the path
            return Explanation(StoredRun(find_run(spec.path)))
    return None


def _background_of(earlier: Result) -> pa.Table:
    """Return a SHAP result's own background, or that of an explanation's first SHAP method."""
    methods = earlier.info.methods
    for method in [earlier.method] if earlier.method else methods:
        if methods[method].background is not None:
            return ShapleyResult(earlier.run, method).background_rows
    raise OptionError(
        "background is an earlier result that holds no background: it has no SHAP values, or "
        "path-dependent ones, or it was stored in format 1. Give the background's rows instead."
    )
