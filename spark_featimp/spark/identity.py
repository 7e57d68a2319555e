"""Making and checking the ids of rows in Spark, as `data/identity.py` does in memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_featimp.data.identity import bad_ids, changed_input
from spark_featimp.data.wire import ID, Field, Layout
from spark_featimp.spark.wire_types import to_wire_sql

_RUN = 65_536  # identical rows are expanded in runs, so that no array gets long


def with_content_ids(wire: DataFrame, layout: Layout, weights: Collection[str] = ()) -> DataFrame:
    """Give rows ids made from their content, at the price of one shuffle."""
    named = list(zip(layout.wire_names.values(), layout.fields, strict=True))
    cleaned = [f"{comparable(name, field)} AS {name}" for name, field in named]
    names = [name for name, _ in named]
    content = hash_of(
        [_in_any_format(name, field) for name, field in named if field.name not in weights],
        [f"nullif(try_cast({n} AS DOUBLE), 1)" for n, field in named if field.name in weights],
    )
    return (
        wire.selectExpr(*cleaned)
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
    return f"IF(isnan({name}), NULL, {name})" if pa.types.is_floating(field.wire) else name


def hash_of(expressions: Sequence[str], unless_null: Sequence[str] = ()) -> str:
    # xxhash64 skips nulls, so without the flags (null, 1) and (1, null) would be one row.
    flagged = [f"{one}, {one} IS NULL" for one in expressions]
    return f"xxhash64({', '.join([*flagged, *unless_null])})"


def _in_any_format(name: str, field: Field) -> str:
    """SQL that hashes alike whichever of two equal types a file's format chose."""
    if pa.types.is_date(field.wire):
        return f"CAST({name} AS TIMESTAMP_NTZ)"
    is_number = pa.types.is_integer(field.wire) or pa.types.is_floating(field.wire)
    return f"CAST({name} AS DOUBLE)" if is_number and not field.is_huge else name


def check_spark_ids(plain: DataFrame, field: Field) -> int:
    """Refuse ids that repeat or are null, and return a digest of the ids that were checked.

    The digest is the sum of Spark's `hash` of each id in wire form. A later pass sums it again.
    """
    digest = F.expr(f"sum(hash({to_wire_sql(field, ID)})) AS digest")
    by_id = plain.groupBy(F.expr(f"{comparable(ID, field)} AS {ID}")).agg(
        F.expr(f"count(*) - least(count({comparable(ID, field)}), 1) AS lost"), digest
    )
    groups = by_id
    if pa.types.is_integer(field.stored):
        # Each id sets one bit of a 64-bit word, so consecutive ids shuffle 64 times fewer rows.
        bits = f"coalesce(bit_count(bit_or(shiftleft(1L, int({ID} & 63)))), 0)"
        words = plain.groupBy(F.expr(f"shiftright({ID}, 6)"))
        groups = words.agg(F.expr(f"count(*) - {bits} AS lost"), digest)
    ((n_lost, total),) = groups.agg(F.sum("lost"), F.sum("digest")).collect()
    if n_lost == 0:
        return int(total)
    # Sorting makes this one job, where a bare limit would scan in several growing rounds.
    bad = by_id.where("lost > 0").orderBy(ID).limit(6).collect()
    if not bad:
        raise changed_input()
    raise bad_ids(field.name, bad[0][0] is None, [row[0] for row in bad if row[0] is not None])
