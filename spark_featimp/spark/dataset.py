"""The rows of a run: the columns that it uses, each row with an id."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_featimp.errors import DataError
from spark_featimp.methods.job import row_keys
from spark_featimp.spark.platform import arrow_schema, collect_arrow, from_pandas
from spark_featimp.spark.progress import progress
from spark_featimp.spark.wire import ID, Layout

_HEAD_ROWS = 200


@dataclass(eq=False, kw_only=True)
class Dataset:
    """Data of up to one block is *held*: read once, kept on the driver in row order, and shipped
    whole to every task. Larger data stays in Spark. Both are in wire form."""

    spark: SparkSession
    layout: Layout
    n_rows: int
    block_rows: int
    seed: int
    held: pd.DataFrame | None = None
    rows: DataFrame | None = None
    unidentified: DataFrame | None = None
    """`rows` before ids from content cost them a shuffle."""
    largest_partition: int | None = None
    """Of `rows`, where that is known."""
    id_digest: int | None = None
    """Of the ids that Spark found distinct, until a digest of whole rows takes over from it."""
    frame_ids: pd.Index | None = None
    """All ids in row order, for a pandas frame whose index they are. Other rows go by id."""

    @property
    def distributed(self) -> DataFrame:
        assert self.rows is not None
        return self.rows

    def head(self) -> pd.DataFrame:
        """Some rows to try the model on."""
        if self.held is not None:
            return self.layout.restore(self.held)[0]
        rows = self.without_ids().distributed
        with progress(self.spark, "reading the first rows"):
            found = rows.take(_HEAD_ROWS)  # unlike an Arrow collect, it stops at the first files
        schema = arrow_schema(rows.schema)
        columns = [
            pa.array(values, f.type)
            for values, f in zip(zip(*found, strict=True), schema, strict=True)
        ]
        return self.layout.restore(pa.table(columns, schema.names).to_pandas())[0]

    def without_ids(self) -> Dataset:
        """For a pass that draws no sample, so that it need not pay for ids from content."""
        if self.unidentified is None:
            return self
        return replace(self, rows=self.unidentified.withColumn(ID, F.lit(0).cast("long")))

    def only(self, names: list[str]) -> Dataset:
        if self.held is not None:
            return self
        wanted = dict.fromkeys(self.layout.wire_names[name] for name in names)
        return replace(self, rows=self.distributed.select(*wanted, ID), unidentified=None)

    def sample(self, size: int) -> Dataset:
        """Exactly `size` rows, chosen by their ids and the seed."""
        if size >= self.n_rows:
            return self
        if self.held is not None:
            keys = row_keys(self.layout.id.restore(self.held[ID]), self.seed)
            chosen = self.held.iloc[np.sort(np.argsort(keys)[:size])]
            return replace(self, held=chosen.reset_index(drop=True), n_rows=size)
        key = f"xxhash64({self.id_for_hashing}, {self.seed}L, 'sample')"
        rows = self.distributed.where(f"{key} <= {self._smallest(key, size)}L")
        sample = replace(
            self, rows=rows, n_rows=size, unidentified=None, largest_partition=None, id_digest=None
        )
        return sample.hold() if size <= self.block_rows else sample

    @property
    def id_for_hashing(self) -> str:
        """SQL. Spark hashes 5 differently as an int and as a long."""
        return f"CAST({ID} AS BIGINT)" if pa.types.is_integer(self.layout.id.wire) else ID

    def _smallest(self, key: str, rank: int) -> int:
        """The `rank`-th smallest key. Keys are uniform, so only a narrow band is collected."""
        margin = 8 * rank**0.5 + 36
        low, high = (
            int(np.clip((rank + side) / self.n_rows, 0, 1) * (2**64 - 4096)) - 2**63 + 1
            for side in (-margin, margin)
        )
        with progress(self.spark, "drawing the sample"):
            ((n_below, band),) = (
                self.distributed.selectExpr(f"{key} AS k")
                .selectExpr(
                    f"count_if(k < {low}L)",
                    f"collect_list(IF(k BETWEEN {low}L AND {high}L, k, NULL))",
                )
                .collect()
            )
        if not 0 < rank - n_below <= len(band):
            raise changed_input()
        return int(sorted(band)[rank - n_below - 1])

    def hold(self) -> Dataset:
        """Bring the rows to the driver. The caller has bounded their number."""
        if self.held is not None:
            return self
        with progress(self.spark, "reading the data"):
            wire = collect_arrow(self.distributed).to_pandas()
        if not wire[ID].is_unique:  # as they were when they were checked
            raise changed_input()
        return self.holding(wire)

    def holding(self, wire: pd.DataFrame) -> Dataset:
        """Some of its rows, which are on the driver already."""
        order = self.row_order(self.layout.id.restore(wire[ID]))
        held = wire.take(order).reset_index(drop=True)
        return replace(self, held=held, rows=None, unidentified=None, n_rows=len(wire))

    def row_order(self, ids: pd.Series) -> np.ndarray:
        """Return the positions that put these ids in row order."""
        if self.frame_ids is not None:
            return np.argsort(self.frame_ids.get_indexer(ids))
        return ids.argsort(kind="stable").to_numpy()

    def find(self, row_id: Any) -> pd.DataFrame:
        """The row with this id, or no row, in wire form."""
        field = self.layout.id
        if self.held is not None:
            ids = field.to_arrow(field.restore(self.held[ID])).to_pandas()
            return self.held[(ids == row_id).to_numpy()]
        wanted = F.lit(row_id)
        if field.stored == pa.timestamp("us"):  # a literal would be in this machine's time zone
            wanted = F.lit(str(row_id)).cast("timestamp_ntz")
        match = self.distributed.where(F.expr(field.sql_from_wire(ID)) == wanted)
        with progress(self.spark, "finding the row"):
            return collect_arrow(match).to_pandas()

    def named(self) -> DataFrame:
        """The rows in Spark, under their own names and in their own types."""
        layout = self.layout
        rows = (
            self.distributed
            if self.held is None
            else from_pandas(self.spark, self.held, layout.schema)
        )
        restored = (
            layout.by_name[name].sql_from_wire(wire) for name, wire in layout.wire_names.items()
        )
        return rows.selectExpr(*restored).toDF(*layout.wire_names)


def changed_input() -> DataError:
    return DataError(
        "The input changed while it was being read, or it is not deterministic (it may use rand(), "
        "limit or the current time). Write it to a table or to Parquet, and explain that."
    )
