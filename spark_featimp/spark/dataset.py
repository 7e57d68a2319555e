"""Rows that stay in Spark."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.identity import changed_input
from spark_featimp.data.wire import ID
from spark_featimp.methods.partials import with_margin
from spark_featimp.spark.failures import Guard
from spark_featimp.spark.identity import hashable
from spark_featimp.spark.platform import collect_arrow, from_pandas
from spark_featimp.spark.progress import progress
from spark_featimp.spark.wire_types import from_wire_sql, spark_schema

HEAD_ROWS = 200


@dataclass(frozen=True)
class Uncounted:
    """Holds what the first pass needs of rows whose layout is known only from the first ones."""

    guard: Guard
    collect: Callable[[], MemoryDataset]
    """Brings the rows to the driver, should they turn out to fit a block."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SparkDataset(Dataset):
    """Rows in Spark, which each pass reads again."""

    rows: DataFrame
    """Under their wire names, and in their stored types."""
    first_rows: Mapping[str, pa.ChunkedArray]
    """By column, in the same types."""
    unidentified: DataFrame | None = None
    """`rows` before ids from content cost them a shuffle."""
    largest_partition: int | None = None
    """Of `rows`, where that is known."""
    uncounted: Uncounted | None = None

    @staticmethod
    def of(spark: SparkSession, data: MemoryDataset) -> SparkDataset:
        """Hand rows in memory to Spark."""
        layout = data.layout
        fields = dict(zip(layout.schema.names, [*layout.fields, layout.id], strict=True))
        stored = [f"{from_wire_sql(field, name)} AS {name}" for name, field in fields.items()]
        rows = from_pandas(spark, data.wire, spark_schema(layout.schema)).selectExpr(*stored)
        first = pa.Table.from_pandas(data.wire[:HEAD_ROWS], layout.schema, preserve_index=False)
        columns = zip(layout.fields, first.columns, strict=False)
        first_rows = {field.name: field.arrow_from_wire(values) for field, values in columns}
        sizes = data.n_rows, data.block_rows
        return SparkDataset(
            layout, *sizes, data.seed, data.frame_ids, rows=rows, first_rows=first_rows
        )

    @property
    def spark(self) -> SparkSession:
        return self.rows.sparkSession

    def head(self) -> pd.DataFrame:
        return self.layout.restore_columns(self.layout.to_wire(self.first_rows))

    def without_ids(self) -> DataFrame:
        """Return the rows for a pass that draws no sample, and so need not pay for their ids."""
        if self.unidentified is None:
            return self.rows
        return self.unidentified.withColumn(ID, F.lit(0).cast("long"))

    def sample(self, size: int) -> Dataset:
        if size >= self.n_rows:
            return self
        key = f"xxhash64({self.id_for_hashing}, {self.seed}L, 'sample')"
        rows = self.rows.where(f"{key} <= {self._smallest(key, size)}L")
        sample = replace(self, rows=rows, n_rows=size, unidentified=None, largest_partition=None)
        return sample.collect() if size <= self.block_rows else sample

    @property
    def id_for_hashing(self) -> str:
        """The id as SQL, in the form that decides samples and blocks."""
        return hashable(ID, self.layout.id)

    def _smallest(self, key: str, rank: int) -> int:
        """Find the `rank`-th smallest key. Keys are uniform, so a narrow band is enough."""
        margin = with_margin(rank) - rank
        low, high = (
            int(np.clip((rank + side) / self.n_rows, 0, 1) * (2**64 - 4096)) - 2**63 + 1
            for side in (-margin, margin)
        )
        with progress(self.spark, "drawing the sample"):
            ((n_below, band),) = (
                self.rows.selectExpr(f"{key} AS k")
                .selectExpr(
                    f"count_if(k < {low}L)",
                    f"collect_list(IF(k BETWEEN {low}L AND {high}L, k, NULL))",
                )
                .collect()
            )
        if not 0 < rank - n_below <= len(band):
            raise changed_input()
        return int(sorted(band)[rank - n_below - 1])

    def collect(self) -> MemoryDataset:
        with progress(self.spark, "reading the data"):
            wire = self._wire_of(self.rows)
        if not wire[ID].is_unique:  # as they were when they were checked
            raise changed_input()
        return self.subset(wire)

    def find(self, row_id: Any) -> pd.DataFrame:
        field, wanted = self.layout.id, F.lit(row_id)
        if field.stored == pa.timestamp("us"):  # a literal would be in this machine's time zone
            wanted = F.lit(str(row_id)).cast("timestamp_ntz")
        with progress(self.spark, "finding the row"):
            return self._wire_of(self.rows.where(F.col(ID) == wanted))

    def _wire_of(self, rows: DataFrame) -> pd.DataFrame:
        table = collect_arrow(rows)
        columns = {name: table[wire_name] for name, wire_name in self.layout.wire_names.items()}
        return self.layout.to_wire(columns, table[ID])

    def named(self) -> DataFrame:
        """Return the rows under their own names."""
        names = self.layout.wire_names
        return self.rows.select(*names.values()).toDF(*names)
