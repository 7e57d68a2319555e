"""Reading the background that the user gave to a SHAP method."""

from __future__ import annotations

from typing import Any

import msgspec
import pandas as pd

from spark_featimp import limits
from spark_featimp.api.study import Study


def with_background(options: Any, study: Study) -> Any:
    """Return the options, with their background read into a pandas frame."""
    if options.background is None:
        return options
    given = options.background
    if isinstance(given, pd.DataFrame):
        limits.BACKGROUND_ROWS.check(len(given))
    dataset = study.companion(given, "background", {})
    limits.BACKGROUND_ROWS.check(dataset.n_rows)
    limits.BACKGROUND_CELLS.check(dataset.n_rows * len(study.columns))
    return msgspec.structs.replace(options, background=dataset.hold().head())
