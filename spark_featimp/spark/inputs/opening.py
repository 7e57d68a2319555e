"""Opens a run's data, whatever form it is given in."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.sources import PandasSource, Request, Source
from spark_featimp.errors import DataError
from spark_featimp.models.model import ColumnSpec
from spark_featimp.options import DataSpec
from spark_featimp.spark.dataset import SparkDataset
from spark_featimp.spark.failures import Guard, spark_errors
from spark_featimp.spark.inputs.reading import read_data, reading_errors
from spark_featimp.spark.inputs.sent_files import shared_with_executors
from spark_featimp.spark.inputs.sources import SparkSource
from spark_featimp.spark.session import get_session
from spark_featimp.storage import Location


def open_source(
    data: Any, expected: Mapping[str, ColumnSpec], wants_vectors: bool, staging: Location | None
) -> Source:
    """Open a `DataSpec`, or a pandas or Spark frame, whose `expected` columns the run will use.

    With `wants_vectors`, each element of a vector or array column is a column too.
    """
    if isinstance(data, pd.DataFrame):
        return _PandasOnSpark(data)
    guard: Guard = partial(spark_errors, DataError, "Cannot read the data")
    if isinstance(data, DataSpec):
        spec = shared_with_executors(data, staging)
        data, guard = read_data(get_session(), spec, expected), partial(reading_errors, spec)
    elif hasattr(type(data), "to_spark"):  # pandas API on Spark
        data = data.to_spark()
    if not hasattr(type(data), "mapInPandas"):
        raise DataError(
            f"The data is a {type(data).__name__}. Pass a Spark, pandas or Polars DataFrame, an "
            "Arrow table, a 2-D array or a path."
        )
    with guard():
        if data.isStreaming:
            raise DataError("The data is a stream. Pass a table or a batch DataFrame.")
        return SparkSource(data, expected, wants_vectors, guard)


class _PandasOnSpark(PandasSource):
    """Serves a pandas frame, and hands it to Spark if it is more than a block."""

    def dataset(self, request: Request) -> Dataset:
        rows = super().dataset(request)
        if not isinstance(rows, MemoryDataset) or rows.n_rows <= request.block_rows:
            return rows
        with spark_errors(DataError, "Cannot hand the frame to Spark"):
            return SparkDataset.of(get_session(), rows)
