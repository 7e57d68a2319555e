"""Splitting work into tasks. Spark sizes partitions by bytes; here they are sized by the work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_featimp.data.dataset import BLOCK_CELLS
from spark_featimp.data.wire import ID
from spark_featimp.methods.strata import Strata
from spark_featimp.spark.dataset import SparkDataset
from spark_featimp.spark.identity import comparable, hash_of
from spark_featimp.spark.packing import Packing
from spark_featimp.spark.platform import from_pandas, limits_batch_bytes, n_cores
from spark_featimp.spark.progress import progress

UNIT = "unit"
_TASK_SECONDS = 15.0  # short enough for progress to move and for a retry to be cheap
_LEAST_TASK_SECONDS = 0.05
_LEAST_SPLIT_SECONDS = 1.0  # of a block
_MOST_LAST_PARTS = 4
_LEAST_JOINED = 3  # partitions in each task, so that the tasks come out even
_WIDE, _WIDE_IN_LIMITED_BATCHES = 800, 1_100


def is_wide(spark: SparkSession, width: int) -> bool:
    """Say whether one Arrow batch of so many columns would crowd a worker."""
    return width > _WIDE and (width > _WIDE_IN_LIMITED_BATCHES or not limits_batch_bytes(spark))


def n_tasks(seconds: float, cores: int) -> int:
    """Choose a number of tasks that fills whole waves of the cores, if there is enough work."""
    if seconds < cores * _LEAST_TASK_SECONDS:
        return max(1, int(seconds / _LEAST_TASK_SECONDS))
    return cores * math.ceil(seconds / cores / _TASK_SECONDS)


@dataclass(frozen=True)
class Units:
    """A unit of work is one part of the tasks on one block of one scope."""

    n_blocks: tuple[int, ...]
    n_parts: int
    n_whole: int = 0
    """So many first blocks are not split into parts."""

    def __len__(self) -> int:
        return self.n_whole + (sum(self.n_blocks) - self.n_whole) * self.n_parts

    def describe(self, unit: int) -> dict[str, int]:
        """Return the `Block` attributes of a unit."""
        number, part, n_parts = unit, 0, 1
        if unit >= self.n_whole:
            later, part = divmod(unit - self.n_whole, self.n_parts)
            number, n_parts = self.n_whole + later, self.n_parts
        scope = int(np.searchsorted(np.cumsum(self.n_blocks), number, side="right"))
        return {"number": number, "scope": scope, "part": part, "n_parts": n_parts}

    @property
    def block_numbers(self) -> np.ndarray:
        """The block of each unit."""
        blocks = np.arange(sum(self.n_blocks))
        return np.repeat(blocks, np.where(blocks < self.n_whole, 1, self.n_parts))

    @staticmethod
    def filling(cores: int, n_blocks: tuple[int, ...], seconds: float, most_parts: int) -> Units:
        """Split blocks only to fill idle cores, since each part is a copy in the shuffle."""
        total = sum(n_blocks)
        if total < cores:
            n_parts = math.ceil(cores / total)
            is_lopsided = total * n_parts % cores and seconds > _LEAST_SPLIT_SECONDS * total
            return Units(n_blocks, min(most_parts, n_parts + bool(is_lopsided)))
        n_last = total % cores  # the blocks of the last wave, if it is not full
        if not n_last or seconds < _LEAST_SPLIT_SECONDS * total:
            return Units(n_blocks, 1)
        n_parts = min(most_parts, math.ceil(cores / n_last), _MOST_LAST_PARTS)
        return Units(n_blocks, n_parts, n_whole=total - n_last)


def over_one_block(
    spark: SparkSession, n_scopes: int, seconds: float, most_parts: int
) -> tuple[DataFrame, Units]:
    """Make one row, in a partition of its own, for each unit of work on rows in memory."""
    n_parts = min(most_parts, n_tasks(seconds / n_scopes, n_cores(spark)))
    units = Units((1,) * n_scopes, n_parts)
    return spark.range(0, len(units), 1, len(units)).toDF(UNIT), units


def spread(
    rows: DataFrame,
    n_rows: int,
    width: int,
    seconds: float,
    largest_partition: int | None,
    keys: Sequence[str] = (ID,),
) -> DataFrame:
    """Repartition rows if they would leave cores idle or fill a worker. Join tiny partitions."""
    cores = n_cores(rows.sparkSession)
    wanted = n_tasks(seconds, cores)
    # An Arrow batch ends with its partition.
    most_rows = BLOCK_CELLS // width if is_wide(rows.sparkSession, width) else n_rows
    if largest_partition is not None and largest_partition <= most_rows:
        n_joined = max(wanted, 2 * cores)
        if largest_partition * _LEAST_JOINED * n_joined <= n_rows and most_rows == n_rows:
            return rows.coalesce(n_joined)  # each Python task has a fixed cost
        longest = seconds * largest_partition / n_rows
        if longest <= min(1.3 * seconds / cores + 0.5, 20 * _TASK_SECONDS):
            return rows
    return rows.repartition(max(wanted, math.ceil(n_rows / most_rows)), *keys)


def shuffle_into_blocks(
    dataset: SparkDataset, shuffle_scopes: Sequence[Strata | None], seconds: float, most_parts: int
) -> tuple[DataFrame, Units]:
    """Give rows their `UNIT`, and put each unit in a partition of its own, in one shuffle.

    Which rows share a block depends on their ids and the seed, never on the cluster.
    """
    rows, numbers = dataset.rows, []
    counts: list[int] = []
    draw = f"xxhash64({dataset.id_for_hashing}, {dataset.seed}L, 'block')"
    for i, strata in enumerate(shuffle_scopes):
        if strata is None:
            count = math.ceil(dataset.n_rows / dataset.block_rows)
            number = f"pmod({draw}, {count})"
        else:
            rows, count, number = _by_stratum(dataset, rows, strata, draw, f"_{i}")
        numbers.append(f"{sum(counts)} + {number}")
        counts.append(count)

    units = Units.filling(n_cores(dataset.spark), tuple(counts), seconds, most_parts)
    table = pd.DataFrame(
        {"block": units.block_numbers, UNIT: np.arange(len(units)), "token": _tokens(len(units))}
    )
    places = from_pandas(dataset.spark, table, f"block long, {UNIT} long, token int")
    packed = Packing.of(dataset.layout).sql
    placed = rows.selectExpr(*packed, ID, f"array({', '.join(numbers)}) AS blocks")
    placed = placed.withColumn("block", F.explode("blocks")).drop("blocks")
    placed = placed.join(F.broadcast(places), "block").repartition(len(units), "token")
    return placed.drop("block", "token"), units


def _tokens(n_partitions: int) -> np.ndarray:
    """Find, for each partition, an integer that Spark's hash sends there.

    Hashing the unit itself would leave a third of the partitions empty and pile up others.
    Should Spark's hash ever change, only the balance suffers.
    """
    from sklearn.utils import murmurhash3_32

    tries = np.arange(40 * n_partitions, dtype=np.int32)
    tokens = np.zeros(n_partitions, np.int32)
    tokens[murmurhash3_32(tries, seed=42) % n_partitions] = tries
    return tokens


def _by_stratum(
    dataset: SparkDataset, rows: DataFrame, strata: Strata, draw: str, suffix: str
) -> tuple[DataFrame, int, str]:
    """Number the rows' blocks by stratum. Only large strata are split; small ones share blocks."""
    layout, parts = dataset.layout, []
    for name, edges in strata.edges.items():
        column = comparable(layout.wire_names[name], layout.by_name[name])
        if edges is not None:
            listed = ", ".join(f"double('{float(edge)!r}')" for edge in edges)
            below = f"size(filter(array({listed}), edge -> edge < CAST({column} AS DOUBLE)))"
            column = f"IF({column} IS NULL, -1, {below})"
        parts.append(column)
    stratum, first, n_own = (name + suffix for name in ("stratum", "first", "n_own"))
    marked = f"{hash_of(parts)} AS {stratum}"
    with progress(dataset.spark, "sizing the strata"):
        sizes = dataset.without_ids().selectExpr(marked).groupBy(stratum).count()
        large = sorted(map(tuple, sizes.where(f"count > {dataset.block_rows // 8}").collect()))

    n_small_rows = dataset.n_rows - sum(size for _, size in large)
    n_shared = math.ceil(n_small_rows / (0.6 * dataset.block_rows))
    shared = f"pmod(xxhash64({stratum}, {dataset.seed}L), {max(n_shared, 1)})"
    rows = rows.selectExpr("*", marked)
    if not large:
        return rows, n_shared, shared
    own = np.array([math.ceil(size / dataset.block_rows) for _, size in large])
    table = pd.DataFrame(
        {stratum: [key for key, _ in large], first: n_shared + own.cumsum() - own, n_own: own}
    )
    known = from_pandas(dataset.spark, table, f"{stratum} long, {first} long, {n_own} long")
    number = f"coalesce({first} + pmod({draw}, {n_own}), {shared})"
    return rows.join(F.broadcast(known), stratum, "left"), n_shared + int(own.sum()), number
