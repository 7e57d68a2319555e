"""The rows that drop-column importance refits on: read, sampled and checked."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_featimp import limits
from spark_featimp.api.parsing import parse_data
from spark_featimp.api.study import other_columns
from spark_featimp.errors import DataError, OptionError, listing
from spark_featimp.methods.job import block_rows
from spark_featimp.methods.options import CommonOptions, DropColumnOptions, sample_size
from spark_featimp.models.columns import NameFinder, as_numbers
from spark_featimp.models.readers.spark_ml.stages import quoted
from spark_featimp.models.refit.arguments import FitArguments, per_row_names
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.inputs.sources import Request, SparkSource, open_source

_POSITION = "featimp position"


def training_roles(options: DropColumnOptions, common: CommonOptions) -> dict[str, str]:
    """The training columns besides the features, with the option that names each."""
    return other_columns(structs.replace(common, by=None), {"drop_column": options})


class Training:
    """The training rows on the driver, checked, and the arguments of `fit` that go with them."""

    def __init__(
        self,
        read_rows: Callable[[Any, dict[str, str]], Dataset],
        options: DropColumnOptions,
        common: CommonOptions,
    ) -> None:
        """`read_rows` takes the data, and any further columns with the option that needs each."""
        data, params = options.train_data, dict(options.fit_params or {})
        is_numbered = isinstance(data, pd.DataFrame) and bool(per_row_names(params, len(data)))
        if is_numbered:  # rows get sorted and sampled, and their values in fit_params must follow
            data = data.assign(**{_POSITION: np.arange(len(data))})
        whole = read_rows(data, {_POSITION: "fit_params"} if is_numbered else {})
        per_row = per_row_names(params, whole.n_rows)
        if per_row and not is_numbered:
            raise OptionError(
                f"fit_params has a value for each row in {listing(per_row)}, and only the rows of "
                "a pandas train_data have an order to match them by. For weights, name a column in "
                "weight_col; otherwise give train_data as a pandas DataFrame."
            )
        size = sample_size(options.max_samples, whole.n_rows)
        limits.TRAINING_CELLS.check(size * len(whole.layout.fields))
        self.rows = whole.sample(size).hold()
        self.is_sampled = size < whole.n_rows
        frame = self.rows.head()
        _check_training_rows(frame, options, common)
        aligned = {name: np.asarray(params.pop(name))[frame[_POSITION]] for name in per_row}
        self.arguments = FitArguments(options.weight_col, common.query_col, params, aligned)


def _check_training_rows(
    rows: pd.DataFrame, options: DropColumnOptions, common: CommonOptions
) -> None:
    for name, option in training_roles(options, common).items():
        if rows[name].hasnans:
            raise DataError(
                f"In train_data: the {option.removesuffix('_col')} column has missing values. "
                "Filter them out first."
            )
    if options.weight_col is not None:
        weights = as_numbers(rows[options.weight_col])
        if weights.min() < 0 or not 0 < weights.max() < np.inf:
            raise DataError(
                f"In train_data: the weights in {options.weight_col!r} run from {weights.min()} to "
                f"{weights.max()}. They must be finite, not negative, and not all zero."
            )


def spark_training_rows(
    options: DropColumnOptions, common: CommonOptions
) -> tuple[DataFrame, list[str]]:
    """The user's own frame, since a fit depends on its partitions and metadata, and any notes."""
    source = open_source(parse_data(options.train_data, "train_data"), {})
    if isinstance(source, SparkSource):
        train = source.frame
    else:
        columns = {name: name for name in source.names}
        request = Request(columns, None, block_rows(len(columns)), common.random_state)
        train = source.dataset(request).named()
    if options.max_samples is None:
        return train, []
    with spark_errors(DataError, "Cannot read train_data"):
        n_rows = train.count()
    if (size := sample_size(options.max_samples, n_rows)) >= n_rows:
        return train, []
    id_col = NameFinder(train.columns).find(common.id_col) if common.id_col else None
    key = F.xxhash64(quoted(id_col) if id_col else row_hash(train), F.lit(common.random_state))
    note = f"refitted on a seeded sample of about {size:,} training rows (max_samples)"
    return train.where(F.pmod(key, F.lit(n_rows)) < size), [note]


def row_hash(rows: DataFrame) -> Column:
    hashable = (name for name, kind in rows.dtypes if not re.search(r"map<|\bvariant\b(?!:)", kind))
    return F.xxhash64(*map(quoted, hashable))
