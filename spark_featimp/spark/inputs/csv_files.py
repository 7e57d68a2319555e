"""Reads CSV files: the driver looks at the first lines, and executors split all rows into cells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import and_
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from spark_featimp.spark.failures import raised
from spark_featimp.spark.inputs.csv_header import Header, encoding_of, find_header
from spark_featimp.spark.inputs.folders import file_system_options
from spark_featimp.spark.inputs.text_types import BLANKS, OWN_OPTIONS

_FIRST_LINES = 100
_LONGEST_LINE = 2_000_000
_SYNONYMS = {"delimiter": "sep", "charset": "encoding"}
_FILE_OPTIONS = (
    "basepath",
    "pathglobfilter",
    "recursivefilelookup",
    "modifiedbefore",
    "modifiedafter",
)
_UNEVEN = "_uneven"
_SPARKS_ENCODINGS = {
    "utf-8": "utf-8",
    "utf-16": "utf-16",
    "utf-16-le": "utf-16le",
    "utf-16-be": "utf-16be",
    "utf-32": "utf-32",
}
_WIDE_ENCODINGS = set(_SPARKS_ENCODINGS) - {"utf-8"}


def read_cells(
    spark: SparkSession, path: str, wanted: list[str], given: Mapping[str, str]
) -> tuple[DataFrame, dict[str, str]]:
    """Return the data rows as text under the header's names, and the options with the separator."""
    options = {_SYNONYMS.get(key, key): value for key, value in given.items()}
    if options.get("sep") in ("\\t", "tab"):
        options["sep"] = "\t"
    listing = {key: value for key, value in options.items() if key in _FILE_OPTIONS}
    listing |= file_system_options(options)
    # Split at LF alone, so that joining the lines gives back the file's bytes in any encoding.
    lines = spark.read.options(**listing, lineSep="\n").load(path, "text", "_line STRING")
    bounded = lines.selectExpr(f"substring(binary(_line), 1, {_LONGEST_LINE})")
    first = [row[0] for row in bounded.take(_FIRST_LINES)]
    header = find_header(b"\n".join(first), wanted, options)
    options["sep"] = header.separator

    encoding = encoding_of(options)
    n_open = 0 if encoding in _WIDE_ENCODINGS else _count_open_lines(lines, first, options)
    # Only a file in which no line ends inside quotes can be split among tasks.
    is_whole = n_open > 0 or encoding in _WIDE_ENCODINGS
    options.setdefault("multiline", str(is_whole).lower())
    cells = [f"_c{i}" for i in range(len(header.names))]
    partitions = lines.columns[1:]  # read as text like the cells, so that 00501 keeps its zeros
    schema = StructType([StructField(n, StringType()) for n in [*cells, _UNEVEN, *partitions]])
    frame = spark.read.options(**_for_spark(options, encoding)).load(path, "csv", schema)
    names = [*header.names, *frame.columns[len(cells) + 1 :]]
    if encoding not in _SPARKS_ENCODINGS:
        frame = _decode(frame, [*cells, _UNEVEN], encoding)
    keep = _is_data(cells, header, options, has_open_quote=n_open % 2 == 1)
    return frame.where(keep).drop(_UNEVEN).toDF(*names), options


def _for_spark(options: Mapping[str, str], encoding: str) -> dict[str, str]:
    return {
        "escape": options.get("quote", '"'),  # as in RFC 4180; Spark's default is a backslash
        "unescapedquotehandling": "RAISE_ERROR",
        **{key: value for key, value in options.items() if key not in OWN_OPTIONS},
        "header": "false",
        "mode": "PERMISSIVE",
        "columnnameofcorruptrecord": _UNEVEN,
        # Latin-1 keeps every byte, for Python to decode.
        "encoding": _SPARKS_ENCODINGS.get(encoding, "iso-8859-1"),
    }


def _count_open_lines(lines: DataFrame, first: list[bytes], options: Mapping[str, str]) -> int:
    """Count the lines that have an odd number of quotes."""
    quote = options.get("quote", '"')
    if len(first) < _FIRST_LINES:
        return sum(line.count(quote.encode()) % 2 for line in first if quote)
    unquoted = F.replace(F.col("_line"), F.lit(quote), F.lit(""))
    return lines.where((F.octet_length("_line") - F.octet_length(unquoted)) % 2 == 1).count()


def _decode(frame: DataFrame, columns: list[str], encoding: str) -> DataFrame:
    """Decode cells that were read as Latin-1, for an encoding that Spark does not know."""

    def decode(batches: Iterator[Any]) -> Iterator[Any]:  # nested, so that it travels by value
        def cell(text: str) -> str:
            return text.encode("latin-1").decode(encoding, "replace")

        for batch in batches:
            texts = {c: batch[c].astype(object).map(cell, na_action="ignore") for c in columns}
            yield batch.assign(**texts).astype(object)

    return frame.mapInPandas(decode, frame.schema)


def _is_data(
    cells: list[str], header: Header, options: Mapping[str, str], *, has_open_quote: bool
) -> Column:
    """Return the filter that drops empty rows and each file's heading, and fails on broken rows."""
    joined = F.btrim(F.expr(f"concat_ws('', {', '.join(cells)})"), F.lit(BLANKS))
    heading = {"".join(row[: len(cells)]).strip(BLANKS) for row in header.heading}
    keep = F.when(joined.isin("", *heading), False)
    mode = options.get("mode", "").upper()
    for is_faulty, error in [] if mode == "PERMISSIVE" else _stray_rows(cells, header):
        keep = keep.when(is_faulty, False if mode == "DROPMALFORMED" else error)
    if has_open_quote:  # in the last column, it would swallow the rest of the file unnoticed
        last = F.col(cells[-1])
        start = F.substring_index(F.substring(last, 1, 40), "\n", 1)
        unclosed = raised("A quote is never closed, before ", start, ". Close it.")
        keep = keep.when(last.contains("\n") & last.contains(header.separator), unclosed)
    if header.heading and len(cells) > 1:
        other = raised(
            "The files have different headers: one starts with ",
            F.concat_ws(header.separator, *cells[:3]),
            ". Give all files the same columns in the same order.",
        )
        keep = keep.when(_is_another_header(cells, header), other)
    return keep.otherwise(True)


def _stray_rows(cells: list[str], header: Header) -> Iterator[tuple[Column, Column]]:
    """Yield tests for rows that the option `mode` can keep or drop, each with its error."""
    uneven = raised(
        f"A row does not have the header's {len(cells)} cells: ",
        F.trim(F.substring(_UNEVEN, 1, 100)),
        ". Correct or remove it, and quote values that hold the separator. The reader options "
        "sep, quote and escape describe other dialects.",
    )
    yield F.col(_UNEVEN).isNotNull(), uneven
    if header.totals:
        totals = raised(
            "A row starts with ",
            F.col(cells[0]),
            ", as a row of totals does. Remove it or, if it is data, set the reader option "
            "mode=PERMISSIVE.",
        )
        yield F.lower(F.trim(cells[0])).isin(*header.totals), totals


def _is_another_header(cells: list[str], header: Header) -> Column:
    names = F.lit("".join(f"\x1f{name.lower()}\x1f" for name in header.names if name))
    fence = F.lit("\x1f")
    are_names = [names.contains(F.concat(fence, F.lower(F.trim(c)), fence)) for c in cells[:3]]
    return reduce(and_, are_names) & (F.col(cells[0]) != F.col(cells[1]))
