"""Making and checking the ids of rows in Spark, as `data/identity.py` does in memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_featimp.data.identity import bad_ids, changed_input
from spark_featimp.data.wire import EXACT_IN_DOUBLE, ID, INSTANT, Field, Layout
from spark_featimp.errors import DataError
from spark_featimp.spark.failures import raised
from spark_featimp.spark.merging import PACKET, PACKETS

BAD_IDS = "The id column has a null or a repeated value."
_RUN = 65_536  # identical rows are expanded in runs, so that no array gets long


def with_content_ids(rows: DataFrame, layout: Layout, weights: Collection[str] = ()) -> DataFrame:
    """Give rows ids made from their content, at the price of one shuffle."""
    named = list(zip(layout.wire_names.values(), layout.fields, strict=True))
    cleaned = [f"{comparable(name, field)} AS {name}" for name, field in named]
    names = [name for name, _ in named]
    content = hash_of(
        [_in_any_format(name, field) for name, field in named if field.name not in weights],
        [f"nullif(try_cast({n} AS DOUBLE), 1)" for n, field in named if field.name in weights]
        + [_if_huge(name) for name, field in named if field.stored == pa.int64()],
    )
    return (
        rows.selectExpr(*cleaned)
        .groupBy(*names)
        .count()
        .selectExpr(
            "*", f"{content} AS content", f"explode(sequence(0L, count - 1, {_RUN})) AS run"
        )
        .selectExpr("*", f"explode(sequence(run, least(run + {_RUN}, count) - 1)) AS occurrence")
        .selectExpr(*names, f"xxhash64(content, occurrence) AS {ID}")
    )


def comparable(name: str, field: Field) -> str:
    """SQL for a column in which NaN and null are one value, as they are in pandas."""
    return f"IF(isnan({name}), NULL, {name})" if pa.types.is_floating(field.stored) else name


def hash_of(expressions: Sequence[str], unless_null: Sequence[str] = ()) -> str:
    # xxhash64 skips nulls, so without the flags (null, 1) and (1, null) would be one row.
    flagged = [f"{one}, {one} IS NULL" for one in expressions]
    return f"xxhash64({', '.join([*flagged, *unless_null])})"


def hashable(name: str, field: Field) -> str:
    """SQL for a column in the type that is hashed: Spark hashes an int and a long differently."""
    if field.stored == INSTANT:
        return f"CAST(unix_micros({name}) AS STRING)"
    return f"CAST({name} AS BIGINT)" if pa.types.is_integer(field.stored) else name


def _in_any_format(name: str, field: Field) -> str:
    """SQL that hashes alike whichever of two equal types a file's format chose."""
    if pa.types.is_date(field.stored):
        return f"CAST({name} AS TIMESTAMP_NTZ)"
    is_number = pa.types.is_integer(field.stored) or pa.types.is_floating(field.stored)
    return f"CAST({name} AS DOUBLE)" if is_number else hashable(name, field)


def _if_huge(name: str) -> str:
    """SQL for the integers that a double cannot tell apart, and null for all others."""
    return f"IF({name} BETWEEN -{EXACT_IN_DOUBLE} AND {EXACT_IN_DOUBLE}, NULL, {name})"


def output_schema(id_type: T.DataType) -> T.StructType:
    """Return the columns of a UDF's output in which some rows are packets, and the others ids.

    Such a row stands for `n_ids` ids of one `id_group`, each of which sets one of its `id_bits`.
    """
    group_type = T.LongType() if isinstance(id_type, T.IntegralType) else id_type
    own = {"id_group": group_type, "id_bits": T.LongType(), "n_ids": T.LongType()}
    return T.StructType([*PACKETS, *(T.StructField(name, kind) for name, kind in own.items())])


def beside_packets(ids: pa.ChunkedArray) -> pa.RecordBatch:
    """Return ids as rows of that output. A null sets no bit."""
    groups = ids.combine_chunks()
    bits = pc.invert(groups.is_null(nan_is_null=True)).cast(pa.int64())
    counts = np.ones(len(ids), np.int64)
    if pa.types.is_integer(ids.type):
        # 64 neighbours share a group, so that consecutive ids make 64 times fewer rows.
        numbers = np.asarray(groups.fill_null(0), np.int64)
        order = np.argsort(numbers, kind="stable")
        words, own_bits = numbers[order] >> 6, (np.asarray(bits) << (numbers & 63))[order]
        groups, starts, counts = np.unique(words, return_index=True, return_counts=True)
        bits = np.bitwise_or.reduceat(own_bits, starts)
    empty = [pa.nulls(len(counts), field.type) for field in PACKET]
    names = [*PACKET.names, "id_group", "id_bits", "n_ids"]
    return pa.record_batch([*empty, groups, bits, counts], names)


def beside_ids(packets: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return packets as rows of the same output, which has this schema."""
    empty = [pa.nulls(len(packets), kind) for kind in schema.types[len(PACKET) :]]
    return pa.record_batch([*packets.columns, *empty], schema=schema)


def packets_if_ids_are_good(output: DataFrame) -> DataFrame:
    """Return the packets of such an output with their source. Bad ids raise `BAD_IDS`.

    Ids and packets share one aggregation, since a second use of the output would run it again.
    """
    marked = output.selectExpr("*", "IF(content IS NULL, NULL, spark_partition_id()) AS source")
    groups = marked.groupBy("id_group", *PACKET.names, "source")
    counted = groups.agg(F.expr("sum(n_ids) - bit_count(bit_or(id_bits)) AS lost"))
    is_packet = F.col("content").isNotNull()
    is_kept = F.when(is_packet, True).when(F.col("lost") > 0, raised(BAD_IDS)).otherwise(False)
    return counted.where(is_kept).select(*PACKET.names, "source")


def bad_ids_in(rows: DataFrame, field: Field) -> DataError:
    """Return the error that names some ids that repeat or are null."""
    plain = comparable(ID, field)
    by_id = rows.groupBy(F.expr(f"{plain} AS {ID}"))
    counted = by_id.agg(F.expr(f"count(*) - least(count({plain}), 1) AS lost"))
    # Sorting makes this one job, where a bare limit would scan in several growing rounds.
    bad = [row[0] for row in counted.where("lost > 0").orderBy(ID).limit(6).collect()]
    if not bad:
        return changed_input()
    return bad_ids(field.name, bad[0] is None, [value for value in bad if value is not None])
