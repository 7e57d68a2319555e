"""Reads what the folders around data files say: partition values, and if they are Delta tables."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from spark_featimp.errors import SetupError
from spark_featimp.models.model import ColumnSpec
from spark_featimp.spark.failures import spark_errors
from spark_featimp.storage import Location

_DELTA_LOG = "_delta_log"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[1-9]\d{0,17}|0")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+([eE][-+]?\d+)?|e[-+]\d+)?|NaN|-?Infinity")


def first_file(location: Location) -> Location | None:
    """Return the first data file at or under a local path."""
    if not location.is_local:
        return None
    if not location.is_folder():
        return location
    names = (n for n in location.children() if "=" in n or not n.startswith(("_", ".")))
    return next(filter(None, (first_file(location / name) for name in names)), None)


def local_delta_table(location: Location) -> Location | None:
    """Return the Delta table that a local path's files belong to, if the driver sees one."""
    if not location.is_local:
        return None
    folders = _upwards(first_file(location) or location)
    return next((one for one in folders if os.path.isdir((one / _DELTA_LOG).uri)), None)


def remote_delta_table(
    spark: SparkSession, location: Location, options: Mapping[str, Any]
) -> Location | None:
    """Return the Delta table at or around a path by asking Spark, which has the credentials."""
    reader = spark.read.options(**file_system_options(options)).format("binaryFile")
    for folder in _upwards(location):
        try:
            with spark_errors():
                # Named twice, since Spark logs a stack trace if a lone path is absent.
                reader.load([(folder / _DELTA_LOG).for_spark_reading] * 2).schema  # noqa: B018
        except SetupError:  # any cause but its absence shows when the data is read
            continue
        return folder
    return None


def file_system_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the reader options that are Hadoop's settings, such as fs.s3a.endpoint."""
    return {key: value for key, value in options.items() if "." in key}


def _upwards(location: Location) -> Iterator[Location]:
    yield location
    while location.name:
        location = location.parent
        yield location


def partition_values(
    frame: DataFrame, location: Location, options: Mapping[str, str]
) -> dict[str, set[str]]:
    """Return each partition column's values as the folders spell them, without a Spark job."""
    n_above = len(_assignments(options.get("basepath", location.for_spark)))
    first = first_file(location) if location.is_on_driver_disk else None
    if first is not None and len(_assignments(first.parent.uri)) <= n_above:
        return {}
    values: dict[str, set[str]] = defaultdict(set)
    for folder in {file.rpartition("/")[0] for file in frame.inputFiles()}:
        # A name is escaped once in the URI, and once more by whoever wrote the folder.
        for name, value in _assignments(unquote(folder))[n_above:]:
            values[unquote(name)] |= {unquote(value)} - {_NULL_PARTITION}
    return dict(values)


def _assignments(path: str) -> list[list[str]]:
    return [part.split("=", 1) for part in path.split("/") if "=" in part]


def loses_text(spellings: set[str], inferred: T.DataType, spec: ColumnSpec) -> bool:
    """Tell whether the type that Spark inferred for a partition column would harm the model."""
    if spec.kind == "code":
        return not all(map(_INTEGER.fullmatch, spellings))
    if spec.kind == "any" and isinstance(inferred, T.NumericType):
        return not all(map(_NUMBER.fullmatch, spellings))  # such as 00501, or 12d
    return spec.kind == "text"
