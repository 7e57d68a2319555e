"""The rows that drop-column importance refits on: read, sampled and checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.data.dataset import Dataset
from spark_featimp.data.roles import Roles
from spark_featimp.errors import DataError, OptionError, listing
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.refit.arguments import FitArguments, per_row_names
from spark_featimp.options import sample_size

_POSITION = "featimp position"


class Training:
    """Holds the training rows on the driver, and the arguments of `fit` that go with them."""

    def __init__(
        self, read: Callable[[Any, str, Mapping[str, str]], Dataset], options: Any, roles: Roles
    ) -> None:
        """Read `options.train_data` by calling `read`, as `PlanContext.read_table` is called."""
        data, params = options.train_data, dict(options.fit_params or {})
        columns = replace(roles, segment=None).columns()
        is_numbered = isinstance(data, pd.DataFrame) and bool(per_row_names(params, len(data)))
        if is_numbered:  # rows get sorted and sampled, and their values in fit_params must follow
            data = data.assign(**{_POSITION: np.arange(len(data))})
        whole = read(
            data, "train_data", columns | ({_POSITION: "fit_params"} if is_numbered else {})
        )
        per_row = per_row_names(params, whole.n_rows)
        if per_row and not is_numbered:
            raise OptionError(
                f"fit_params has a value for each row in {listing(per_row)}, and only the rows of "
                "a pandas train_data have an order to match them by. For weights, name a column in "
                "weight_col; otherwise give train_data as a pandas DataFrame."
            )
        size = sample_size(options.max_samples, whole.n_rows)
        limits.TRAINING_CELLS.check(size * len(whole.layout.fields))
        self.rows = whole.sample(size).collect()
        self.is_sampled = size < whole.n_rows
        frame = self.rows.head()
        _check_training_rows(frame, columns, roles.weight)
        aligned = {name: np.asarray(params.pop(name))[frame[_POSITION]] for name in per_row}
        self.arguments = FitArguments(roles.weight, roles.query, params, aligned, roles.offset)


def _check_training_rows(rows: pd.DataFrame, columns: dict[str, str], weight: str | None) -> None:
    for name, option in columns.items():
        if rows[name].hasnans:
            raise DataError(
                f"In train_data: the {option.removesuffix('_col')} column has missing values. "
                "Filter them out first."
            )
    if weight is not None:
        weights = as_numbers(rows[weight])
        if weights.min() < 0 or not 0 < weights.max() < np.inf:
            raise DataError(
                f"In train_data: the weights in {weight!r} run from {weights.min()} to "
                f"{weights.max()}. They must be finite, not negative, and not all zero."
            )
