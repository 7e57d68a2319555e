"""The rows that a Spark ML estimator is refitted on."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_featimp.data.dataset import MemoryDataset, block_rows
from spark_featimp.data.sources import Request, Source
from spark_featimp.errors import DataError, ModelError
from spark_featimp.models.columns import NameFinder
from spark_featimp.models.readers.spark_ml.stages import quoted
from spark_featimp.options import RunOptions, sample_size
from spark_featimp.spark.dataset import SparkDataset
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.inputs.sources import SparkSource
from spark_featimp.spark.progress import progress
from spark_featimp.spark.session import get_session


class SparkTraining:
    """Holds the user's own frame, since a fit depends on its partitions and metadata."""

    def __init__(self, source: Source, max_samples: float | None, run: RunOptions) -> None:
        self.frame, self.notes = _frame_of(source), []
        if max_samples is None:
            return
        with spark_errors(DataError, "Cannot read train_data"):
            n_rows = self.frame.count()
        if (size := sample_size(max_samples, n_rows)) < n_rows:
            id_col = NameFinder(self.frame.columns).find(run.id_col) if run.id_col else None
            key = F.xxhash64(quoted(id_col) if id_col else self._hash(), F.lit(run.random_state))
            self.frame = self.frame.where(F.pmod(key, F.lit(n_rows)) < size)
            self.notes = [
                f"refitted on a seeded sample of about {size:,} training rows (max_samples)"
            ]

    def _hash(self) -> Column:
        unhashable = re.compile(r"map<|\bvariant\b(?!:)")
        return F.xxhash64(
            *(quoted(n) for n, kind in self.frame.dtypes if not unhashable.search(kind))
        )

    def digest(self) -> str:
        """Return a digest that tells these rows from others."""
        with spark_errors(DataError, "Cannot read train_data"):
            return str(self.frame.select(F.sum(self._hash().cast("decimal(38)"))).collect()[0][0])

    def fit(self, title: str, fit: Callable[[DataFrame], Any]) -> Any:
        """Call `fit` with the rows, showing its progress."""
        with progress(self.frame.sparkSession, title), spark_errors(ModelError, f"{title} failed"):
            return fit(self.frame)


def _frame_of(source: Source) -> DataFrame:
    if isinstance(source, SparkSource):
        return source.frame
    columns = {name: name for name in source.names}
    rows = source.dataset(Request(columns, None, block_rows(len(columns)), seed=0))
    if isinstance(rows, MemoryDataset):
        rows = SparkDataset.of(get_session(), rows)
    assert isinstance(rows, SparkDataset)
    return rows.named()
