"""Rows that stay in Spark."""

from __future__ import annotations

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
from spark_featimp.spark.platform import arrow_schema, collect_arrow, from_pandas
from spark_featimp.spark.progress import progress
from spark_featimp.spark.wire_types import from_wire_sql, spark_schema

_HEAD_ROWS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class SparkDataset(Dataset):
    """Rows in Spark, which each pass reads again."""

    rows: DataFrame
    unidentified: DataFrame | None = None
    """`rows` before ids from content cost them a shuffle."""
    largest_partition: int | None = None
    """Of `rows`, where that is known."""

    @staticmethod
    def of(spark: SparkSession, data: MemoryDataset) -> SparkDataset:
        """Hand rows in memory to Spark."""
        rows = from_pandas(spark, data.wire, spark_schema(data.layout.schema))
        sizes = data.n_rows, data.block_rows
        return SparkDataset(data.layout, *sizes, data.seed, data.frame_ids, rows=rows)

    @property
    def spark(self) -> SparkSession:
        return self.rows.sparkSession

    def head(self) -> pd.DataFrame:
        rows = self.without_ids()
        with progress(self.spark, "reading the first rows"):
            found = rows.take(_HEAD_ROWS)  # unlike an Arrow collect, it stops at the first files
        schema = arrow_schema(rows.schema)
        columns = [
            pa.array(values, f.type)
            for values, f in zip(zip(*found, strict=True), schema, strict=True)
        ]
        return self.layout.restore(pa.table(columns, schema.names).to_pandas())[0]

    def without_ids(self) -> DataFrame:
        """Return the rows for a pass that draws no sample, and so need not pay for their ids."""
        if self.unidentified is None:
            return self.rows
        return self.unidentified.withColumn(ID, F.lit(0).cast("long"))

    def narrowed(self, names: list[str]) -> Dataset:
        wanted = dict.fromkeys(self.layout.wire_names[name] for name in names)
        return replace(self, rows=self.without_ids().select(*wanted, ID), unidentified=None)

    def sample(self, size: int) -> Dataset:
        if size >= self.n_rows:
            return self
        key = f"xxhash64({self.id_for_hashing}, {self.seed}L, 'sample')"
        rows = self.rows.where(f"{key} <= {self._smallest(key, size)}L")
        sample = replace(
            self, rows=rows, n_rows=size, unidentified=None, largest_partition=None, id_digest=None
        )
        return sample.collect() if size <= self.block_rows else sample

    @property
    def id_for_hashing(self) -> str:
        """Return the id as SQL, in one type: Spark hashes an int and a long differently."""
        return f"CAST({ID} AS BIGINT)" if pa.types.is_integer(self.layout.id.wire) else ID

    def _smallest(self, key: str, rank: int) -> int:
        """Find the `rank`-th smallest key. Keys are uniform, so a narrow band is enough."""
        margin = 8 * rank**0.5 + 36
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
            wire = collect_arrow(self.rows).to_pandas()
        if not wire[ID].is_unique:  # as they were when they were checked
            raise changed_input()
        return self.subset(wire)

    def find(self, row_id: Any) -> pd.DataFrame:
        field, wanted = self.layout.id, F.lit(row_id)
        if field.stored == pa.timestamp("us"):  # a literal would be in this machine's time zone
            wanted = F.lit(str(row_id)).cast("timestamp_ntz")
        match = self.rows.where(F.expr(from_wire_sql(field, ID)) == wanted)
        with progress(self.spark, "finding the row"):
            return collect_arrow(match).to_pandas()

    def named(self) -> DataFrame:
        """Return the rows under their own names and in their own types."""
        names = self.layout.wire_names
        restored = (from_wire_sql(self.layout.by_name[name], wire) for name, wire in names.items())
        return self.rows.selectExpr(*restored).toDF(*names)
