"""Carry rows into a Spark ML model, and its answers back out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.errors import DataError, ModelError
from spark_featimp.jvm import arrow_transfers, first_cause
from spark_featimp.models.model import Response
from spark_featimp.models.readers.spark_ml.stages import quoted

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

POSITION = "featimp_position"
"""The column that numbers the rows, since a stage may drop or reorder them."""


@dataclass(frozen=True)
class Feed:
    """Carries the model's inputs to Spark, under positional names and in its stages' types."""

    places: Mapping[str, int | range]
    """Each source column's position among the inputs, or a vector's elements' positions."""
    types: Sequence[pa.DataType]
    missing_is_nan: Collection[str]
    """The columns whose stage has a place for NaN but none for null."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema((f"input_{i}", kind) for i, kind in enumerate(self.types))

    def table(self, frame: pd.DataFrame) -> pa.Table:
        """Convert a frame of the inputs to Arrow. Both NaN and None become null."""
        columns = [_typed(frame.iloc[:, i], kind) for i, kind in enumerate(self.types)]
        return pa.table(columns, schema=self.schema).combine_chunks()  # Spark takes no chunks

    def source_columns(self) -> list[Any]:
        """Return expressions that turn the positional columns into those that the model reads."""
        from pyspark.sql import functions as F

        def with_nan(position: int) -> str:
            return f"coalesce(input_{position}, float('NaN'))"

        def column(name: str, place: int | range) -> Column:
            if isinstance(place, range):
                array = F.expr(f"array({', '.join(map(with_nan, place))})")
                return as_vector(array, name, len(place))
            sql = with_nan(place) if name in self.missing_is_nan else f"input_{place}"
            return F.expr(f"{sql} AS {quoted(name)}")

        return [column(name, place) for name, place in self.places.items()]


def _typed(values: pd.Series, kind: pa.DataType) -> pa.Array:
    if values.isna().all():
        return pa.nulls(len(values), kind)
    try:
        return pa.array(values, from_pandas=True).cast(kind, safe=pa.types.is_integer(kind))
    except pa.ArrowException as error:
        raise DataError(
            f"Column {values.name!r} is {kind} to this Spark ML model, and a value does not fit: "
            f"{error}. Use values of that type."
        ) from None


def as_vector(array: Column, name: str, size: int) -> Column:
    """Turn an array column into a vector column with its size as metadata.

    An assembler would otherwise run a job to find the size.
    """
    from pyspark.ml.functions import array_to_vector

    return array_to_vector(array).alias(name, metadata={"ml_attr": {"num_attrs": size}})


def transform_on_driver(table: pa.Table, answers: Callable[[DataFrame], DataFrame]) -> pd.DataFrame:
    """Pass a few rows through `answers`, and collect the result.

    Spark's optimizer evaluates so small a table without running a job.
    """
    table = table.append_column(POSITION, pa.array(np.arange(len(table))))
    try:
        answered = answers(_local_frame(table))
        found = pd.DataFrame(answered.collect(), columns=answered.columns)
    except Exception as error:
        raise ModelError(f"The model's transform failed: {first_cause(error)}.") from error
    require_in_order(found[POSITION], 0, len(table))
    return found


def _local_frame(table: pa.Table) -> DataFrame:
    from pyspark.sql import SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema

    spark: Any = SparkSession.active()  # the model itself lives in that session
    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    if not spark.version.startswith("3."):
        return spark.createDataFrame(table, schema)
    with arrow_transfers(spark):  # Spark 3.5 takes Arrow only from pandas
        longs = {pa.int64(): pd.Int64Dtype()}  # with nulls, they would become floats
        return spark.createDataFrame(table.to_pandas(types_mapper=longs.get), schema)


def require_in_order(positions: pd.Series, first: int, n_rows: int) -> None:
    """Raise unless the model returned all `n_rows` rows, numbered from `first`, in order."""
    if not np.array_equal(positions, np.arange(first, first + n_rows)):
        raise ModelError(
            "The model's transform dropped or reordered rows. Filter out the rows that it skips, "
            "or fit its stages with handleInvalid='keep'."
        )


def response_in(answers: pd.DataFrame, response: Response) -> np.ndarray:
    """Take one response, of shape (rows, outputs), out of a model's collected answers.

    They have a column for each response and output: prediction_0, prediction_1, and so on.
    """
    columns = answers[[name for name in answers if name.startswith(f"{response}_")]]
    return columns.to_numpy(np.intp if response == "label" else float)
