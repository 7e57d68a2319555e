"""Opens files and catalog tables as Spark DataFrames whose columns are typed as in training."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import PurePosixPath

import msgspec
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import types as T

from spark_featimp.errors import DataError, OptionError
from spark_featimp.models.columns import folded
from spark_featimp.models.model import ColumnSpec
from spark_featimp.options import DataSpec
from spark_featimp.redaction import reader_secrets
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.inputs import folders
from spark_featimp.spark.inputs.csv_files import read_cells
from spark_featimp.spark.inputs.folders import first_file
from spark_featimp.spark.inputs.parquet_files import Footer
from spark_featimp.spark.inputs.text_types import with_types
from spark_featimp.storage import Location

_TEXT = T.StringType()
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    ".orc": "orc",
    ".avro": "avro",
}
_IN_FOLDERS = ("parquet", "json", "orc", "avro")
"""The typed formats whose partition values are kept only in the names of folders."""
_COMPRESSED = (".gz", ".bz2", ".deflate", ".lz4", ".snappy", ".zst")
_UNREADABLE = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "a spreadsheet. Save it as CSV"),
    **dict.fromkeys((".zip", ".xz", ".7z", ".tar", ".tgz"), "an archive. Unpack it, or use gzip"),
    **dict.fromkeys(
        (".pkl", ".pickle", ".joblib", ".feather"), "not for Spark. Save it as Parquet"
    ),
}
_REMEDIES = {
    "csv": 'Check its quotes. If it writes a quote as \\", set the reader option escape=\\.',
    "json": "JSON Lines is UTF-8 with an object per line; for other JSON set the reader option "
    "multiLine.",
    "parquet": "Check the path, and set `format` (--format) if the files are not Parquet.",
    "delta": "A folder with a _delta_log is a Delta table, for which Spark needs Delta's jars.",
}


def check_exists(spec: DataSpec) -> None:
    """Fail on a local path that Spark cannot read. Other paths are left to its own credentials."""
    location = None if spec.path is None else Location.of(spec.path)
    if location is None or not location.is_on_driver_disk:
        return
    if not location.exists():
        remedy = "Check the path."
        if "*" in location.uri:
            remedy = "Name the folder, and put the pattern in the reader option pathGlobFilter."
        raise DataError(f"There is no data at {location}. {remedy}")
    if location.name.startswith(("_", ".")) and not location.is_folder():
        raise DataError(f"Spark skips {location}, as its name starts with _ or a dot. Rename it.")
    if first_file(location) is None and spec.format is None:
        raise DataError(f"The folder {location} holds no data files. Check the path.")
    format_of(spec)


def format_of(spec: DataSpec) -> str:
    """Return the format that `spec` names, or else the one that its path shows to the driver."""
    if spec.path is None:
        return _named_format(spec)
    location = Location.of(spec.path)
    table = folders.local_delta_table(location)
    is_table = table == location  # whose first file may be of any kind
    kind = _named_format(spec) or ("parquet" if is_table else _format_by_suffix(location))
    return kind if table is None or kind != "parquet" else _as_delta(spec, location, table)


def _named_format(spec: DataSpec) -> str:
    name = (spec.format or "").lower()
    return _FORMATS.get(f".{name}", "parquet" if name == "parquet" else spec.format or "")


def _format_by_suffix(location: Location) -> str:
    file = PurePosixPath((first_file(location) or location).for_spark.lower())
    suffix = file.with_suffix("").suffix if file.suffix in _COMPRESSED else file.suffix
    if suffix in _UNREADABLE:
        raise DataError(f"{location} is {_UNREADABLE[suffix]}.")
    return _FORMATS.get(suffix, "parquet")


def _as_delta(spec: DataSpec, location: Location, table: Location) -> str:
    """Return "delta" for a whole table, and refuse any other way to read its files."""
    if table == location and spec.format is None:
        return "delta"
    raise DataError(
        f"The files at {location} belong to the Delta table {table}, and read as Parquet they "
        "would include rows that were deleted or replaced. Give the table's own folder and no "
        "format, and choose partitions with `where`, such as year = 2024."
    )


def read_data(spark: SparkSession, spec: DataSpec, expected: Mapping[str, ColumnSpec]) -> DataFrame:
    """Open the data that `spec` describes, and apply its condition.

    `expected` holds the columns that the run needs, and what the model knows about each.
    """
    check_exists(spec)
    spec = _with_remote_format(spark, spec)
    with reading_errors(spec):
        frame = _open(spark, spec, expected)
    if spec.where is None:
        return frame
    remedy = "Write a Spark SQL condition, with text in single quotes and odd names in backticks."
    with spark_errors(OptionError, "The data's `where` is not valid", remedy):
        return _analysed(frame.where(spec.where))


def reading_errors(spec: DataSpec) -> AbstractContextManager[None]:
    """Explain the errors of any step that may be the first to touch the data's bytes."""
    secrets = reader_secrets(spec.options, spec.where)
    remedy = "Check the table's name, and your access to it."
    if spec.table is None:
        remedy = _REMEDIES.get(format_of(spec), "Check `format`, its options and Spark's packages.")
    return spark_errors(DataError, f"Cannot read {spec}", remedy, secrets)


def _open(spark: SparkSession, spec: DataSpec, expected: Mapping[str, ColumnSpec]) -> DataFrame:
    reader, kind = spark.read.options(**spec.options), format_of(spec)
    if spec.table is not None:
        return _analysed(reader.table(spec.table))
    if spec.path is None:
        return _analysed(reader.format(kind).load())
    location = Location.of(spec.path)
    options = {
        key.lower(): str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in spec.options.items()
    }
    if kind != "csv":
        return _open_typed(reader, location, kind, expected, options)
    frame, options = read_cells(spark, location.for_spark_reading, list(expected), options)
    # `where` compares typed values too. A name that merely occurs in it costs only time.
    filtered = [name for name in frame.columns if name.lower() in (spec.where or "").lower()]
    known = set(map(folded, expected))
    needed = {name: ColumnSpec() for name in filtered if name and folded(name) not in known}
    return with_types(frame, _specs(frame, needed | dict(expected)), options)


def _with_remote_format(spark: SparkSession, spec: DataSpec) -> DataSpec:
    """Set the format of a Delta table that only Spark can see."""
    location = None if spec.path is None else Location.of(spec.path)
    if location is None or location.is_on_driver_disk or format_of(spec) != "parquet":
        return spec
    table = folders.remote_delta_table(spark, location, spec.options)
    if table is None:
        return spec
    return msgspec.structs.replace(spec, format=_as_delta(spec, location, table))


def _open_typed(
    reader: DataFrameReader,
    location: Location,
    kind: str,
    expected: Mapping[str, ColumnSpec],
    options: Mapping[str, str],
) -> DataFrame:
    """Open a format that has types of its own, and type the columns that it leaves as text.

    JSON has no dates, and a folder's name has no type at all.
    """
    path = location.for_spark_reading
    if kind == "json":
        reader = reader.option("mode", options.get("mode", "FAILFAST"))  # not rows of nulls
    footer = Footer(first_file(location) if kind == "parquet" else None, expected)
    frame = reader.format(kind).load(path, schema=footer.schema)
    fields, specs = frame.schema.fields, _specs(frame, expected)
    partitions = folders.partition_values(frame, location, options) if kind in _IN_FOLDERS else {}
    as_text = {
        name
        for i, wanted in specs.items()
        if (name := fields[i].name) in partitions
        and folders.loses_text(partitions[name], fields[i].dataType, wanted)
    }
    if as_text:
        fields = [T.StructField(f.name, _TEXT) if f.name in as_text else f for f in fields]
        frame = reader.load(path, schema=T.StructType(fields))
    untyped = {
        i: wanted
        for i, wanted in specs.items()
        if fields[i].dataType == _TEXT
        and wanted.kind not in ("text", "code", "any")
        and (kind == "json" or fields[i].name in partitions)
    }
    return with_types(footer.restore(frame), untyped, options)


def _analysed(frame: DataFrame) -> DataFrame:
    """Return `frame`, once Spark has looked for faults in its query.

    Connect does so only when asked, and a filter keeps the known schema.
    """
    frame.selectExpr("*").schema  # noqa: B018
    return frame


def _specs(frame: DataFrame, expected: Mapping[str, ColumnSpec]) -> dict[int, ColumnSpec]:
    """Return the column specs of the columns that the run may use, by position."""
    alike = {folded(name): wanted for name, wanted in expected.items()}
    found = (expected.get(name, alike.get(folded(name))) for name in frame.columns)
    return {i: wanted for i, wanted in enumerate(found) if wanted is not None}
