"""Reshapes the wide `shap_values` table."""

from __future__ import annotations

from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T


def _entries(values: DataFrame) -> Column:
    """Return an array with a struct per feature.

    Their first two fields sort the strongest first.
    """
    kind: Any = values.schema["value"].dataType
    entries = []
    for position, field in enumerate(kind.fields):
        shap, value = F.col("shap").getField(field.name), F.col("value").getField(field.name)
        is_number = isinstance(field.dataType, T.NumericType)
        entries.append(
            F.struct(
                (-F.abs(shap)).alias("weakness"),
                F.lit(position).alias("position"),
                F.lit(field.name).alias("feature"),
                shap.alias("shap"),
                (value if is_number else F.lit(None)).cast("double").alias("value"),
                (F.lit(None) if is_number else value).cast("string").alias("category"),
            )
        )
    return F.array(*entries)


def _one_row_per_entry(values: DataFrame, entries: Column, *, ranked: bool) -> DataFrame:
    id_name = values.columns[0]
    values = values.toDF("id", *values.columns[1:])
    shared = ["output", "base_value", "prediction"]
    exploded = values.select("id", *shared, F.posexplode(entries).alias("place", "entry"))
    rank = [(F.col("place") + 1).alias("rank")] if ranked else []
    parts = (f"entry.{name}" for name in ("feature", "shap", "value", "category"))
    return exploded.select(F.col("id").alias(id_name), *shared, *rank, *parts)


def long(values: DataFrame) -> DataFrame:
    """Return a row for each explained row, output and feature."""
    return _one_row_per_entry(values, _entries(values), ranked=False)


def top_reasons(values: DataFrame, k: int) -> DataFrame:
    """Return the `k` features of largest absolute SHAP value for each row and output, ranked."""
    return _one_row_per_entry(values, F.slice(F.sort_array(_entries(values)), 1, k), ranked=True)
