"""Files and catalog tables, opened as Spark DataFrames whose columns are typed as in training."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import PurePosixPath
from urllib.parse import unquote

import msgspec
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import types as T

from spark_featimp.errors import DataError, OptionError, SetupError, is_public_option
from spark_featimp.methods.options import DataSpec
from spark_featimp.models.columns import folded
from spark_featimp.models.model import Hint
from spark_featimp.spark.csv_files import read_cells
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.parquet_files import Footer
from spark_featimp.spark.text_types import with_types
from spark_featimp.storage import Location

_TEXT = T.StringType()
_FORMATS = {
    ".csv": "csv", ".tsv": "csv", ".tab": "csv", ".txt": "csv", ".json": "json", ".jsonl": "json",
    ".ndjson": "json", ".orc": "orc", ".avro": "avro",
}  # fmt: skip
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
    "json": "JSON Lines has an object per line; for other JSON set the reader option multiLine.",
    "parquet": "Check the path, and set `format` (--format) if the files are not Parquet.",
    "delta": "A folder with a _delta_log is a Delta table, for which Spark needs Delta's jars.",
}


def check_exists(spec: DataSpec) -> None:
    """Fail on a local path that Spark cannot read. Other paths are left to its own credentials."""
    location = None if spec.path is None else Location.of(spec.path)
    if location is None or not location.for_spark.startswith("file:"):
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


def first_file(location: Location) -> Location | None:
    """The first data file at or under a local path."""
    if not location.is_local:
        return None
    if not location.is_folder():
        return location
    names = (n for n in location.children() if "=" in n or not n.startswith(("_", ".")))
    return next(filter(None, (first_file(location / name) for name in names)), None)


def format_of(spec: DataSpec) -> str:
    if spec.format is not None or spec.path is None:
        name = (spec.format or "").lower()
        return _FORMATS.get(f".{name}", "parquet" if name == "parquet" else spec.format or "")
    location = Location.of(spec.path)
    if location.is_local and location.is_folder() and (location / "_delta_log").exists():
        return "delta"  # read as Parquet, it would include the rows that were deleted
    file = PurePosixPath((first_file(location) or location).for_spark.lower())
    suffix = file.with_suffix("").suffix if file.suffix in _COMPRESSED else file.suffix
    if suffix in _UNREADABLE:
        raise DataError(f"{location} is {_UNREADABLE[suffix]}.")
    return _FORMATS.get(suffix, "parquet")


def read_data(spark: SparkSession, spec: DataSpec, expected: Mapping[str, Hint]) -> DataFrame:
    """`expected` holds the columns that the run needs, and what the model knows about each."""
    check_exists(spec)
    if spec.format is None and _is_remote_delta(spark, spec):
        spec = msgspec.structs.replace(spec, format="delta")
    with reading_errors(spec):
        frame = _open(spark, spec, expected)
    if spec.where is None:
        return frame
    remedy = "Write a Spark SQL condition, with text in single quotes and odd names in backticks."
    with spark_errors(OptionError, "The data's `where` is not valid", remedy):
        return _analysed(frame.where(spec.where))


def reading_errors(spec: DataSpec) -> AbstractContextManager[None]:
    """Around any step that may be the first to touch the data's bytes."""
    secrets = [str(value) for key, value in spec.options.items() if not is_public_option(key)]
    remedy = "Check the table's name, and your access to it."
    if spec.table is None:
        remedy = _REMEDIES.get(format_of(spec), "Check `format`, its options and Spark's packages.")
    return spark_errors(DataError, f"Cannot read {spec}", remedy, secrets)


def _open(spark: SparkSession, spec: DataSpec, expected: Mapping[str, Hint]) -> DataFrame:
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
    frame, options = read_cells(
        spark, location.for_spark_reading, _partitions(location), list(expected), options
    )
    # `where` compares typed values too. A name that merely occurs in it costs only time.
    filtered = [name for name in frame.columns if name.lower() in (spec.where or "").lower()]
    needed = {name: Hint() for name in filtered if name and not _is_among(name, expected)}
    return with_types(frame, _hints(frame, needed | dict(expected)), options)


def _is_remote_delta(spark: SparkSession, spec: DataSpec) -> bool:
    """Asks Spark, since the driver may have no credentials for a remote folder."""
    if spec.path is None or (location := Location.of(spec.path)).is_local:
        return False
    reader = spark.read.options(**spec.options).format("binaryFile")
    try:
        with spark_errors():
            _analysed(reader.load((location / "_delta_log").for_spark_reading))
    except SetupError:  # any cause but its absence shows when the data is read
        return False
    return True


def _open_typed(
    reader: DataFrameReader,
    location: Location,
    kind: str,
    expected: Mapping[str, Hint],
    options: Mapping[str, str],
) -> DataFrame:
    """A format with types of its own. JSON has no dates, and a folder's name has no type at all."""
    path, partitions = location.for_spark_reading, _partitions(location)
    if kind == "json":
        reader = reader.option("mode", options.get("mode", "FAILFAST"))  # not rows of nulls
    footer = Footer(first_file(location) if kind == "parquet" else None, expected)
    frame = reader.format(kind).load(path, schema=footer.schema)
    fields, hints = frame.schema.fields, _hints(frame, expected)
    lost_zeros = [
        fields[i].name
        for i, hint in hints.items()
        if hint.kind == "text" and fields[i].name in partitions and kind != "delta"
    ]
    if lost_zeros:
        fields = [T.StructField(f.name, _TEXT) if f.name in lost_zeros else f for f in fields]
        frame = reader.load(path, schema=T.StructType(fields))
    untyped = {
        i: hint
        for i, hint in hints.items()
        if fields[i].dataType == _TEXT
        and hint.kind not in ("text", "any")
        and (kind == "json" or fields[i].name in partitions)
    }
    return with_types(footer.restore(frame), untyped, options)


def _partitions(location: Location) -> list[str]:
    """The columns that the folders under a local path stand for."""
    below = (first_file(location) or location).uri.removeprefix(location.uri)
    return [unquote(part.partition("=")[0]) for part in below.split("/")[:-1] if "=" in part]


def _is_among(name: str, names: Iterable[str]) -> bool:
    return folded(name) in map(folded, names)


def _analysed(frame: DataFrame) -> DataFrame:
    """Connect finds a query's faults only when asked, and a filter keeps the known schema."""
    frame.selectExpr("*").schema  # noqa: B018
    return frame


def _hints(frame: DataFrame, expected: Mapping[str, Hint]) -> dict[int, Hint]:
    """By position, for the columns that the run may use."""
    alike = {folded(name): hint for name, hint in expected.items()}
    found = (expected.get(name, alike.get(folded(name))) for name in frame.columns)
    return {i: hint for i, hint in enumerate(found) if hint is not None}
