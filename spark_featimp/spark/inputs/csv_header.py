"""Finds a CSV file's separator and header in its first lines, by the names that the run needs."""

from __future__ import annotations

import codecs
import csv
import io
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from spark_featimp.errors import DataError, OptionError
from spark_featimp.models.columns import folded

_SEPARATORS = ",;\t|"
_TOTALS = ("total", "totals", "grand total", "subtotal")
ENCODING_REMEDY = (
    "Name its encoding in the reader option `encoding`, such as cp1252, cp949 or utf-16 "
    "(--data-option encoding=cp1252), or save it as UTF-8."
)


@dataclass
class Header:
    """Describes what the first lines of a CSV file tell about its rows."""

    separator: str
    names: list[str]
    """A name for each cell of a data row."""
    heading: list[list[str]]
    """The rows that are not data: any title, and then the header."""
    totals: list[str]
    """The words that would mark a row of totals: those that the first column does not repeat."""


def encoding_of(options: Mapping[str, str]) -> str:
    """Return Python's name for the encoding that the options give."""
    name = options.get("encoding", "utf-8")
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError:
        raise OptionError(f"The data's encoding {name!r} is unknown. {ENCODING_REMEDY}") from None


def find_header(start: bytes, wanted: Collection[str], options: Mapping[str, str]) -> Header:
    """Find the header: the row, under any separator, that holds the most of the `wanted` names."""
    text, names = _decoded(start, encoding_of(options)), set(map(folded, wanted))
    tables = {
        separator: _rows(text, separator, options)
        for separator in ([options["sep"]] if "sep" in options else _SEPARATORS)
    }
    candidates = [
        (len(names.intersection(map(folded, row))), -number, len(row), separator)
        for separator, rows in tables.items()
        for number, row in enumerate(rows)
    ]
    if not candidates:
        raise DataError("The data has no rows. Check its path and any filter on it.")
    _, from_top, width, separator = max(candidates, key=lambda candidate: candidate[:3])
    if options.get("header", "").lower() == "false":
        return Header(separator, [f"_c{i}" for i in range(width)], [], [])
    rows, end = tables[separator], 1 - from_top
    first_cells = Counter(row[0].strip().lower() for row in rows[end:])
    totals = [word for word in _TOTALS if first_cells[word] < 2]
    return Header(separator, _names(rows[end - 1], rows[end:]), rows[:end], totals)


def _decoded(start: bytes, encoding: str) -> str:
    try:  # incremental, because `start` may end inside a character
        text = codecs.getincrementaldecoder(encoding)().decode(start)
    except UnicodeError:
        text = None
    if text is None or "\0" in text[:20]:  # UTF-16 without its mark decodes as UTF-8
        raise DataError(f"The data is not {encoding} text. {ENCODING_REMEDY}")
    return text.removeprefix("\ufeff")


def _rows(text: str, separator: str, options: Mapping[str, str]) -> list[list[str]]:
    quote, escape = options.get("quote", '"'), options.get("escape")
    dialect: dict[str, Any] = {
        "delimiter": separator if len(separator) == 1 else "\x1f",  # csv takes one character
        "quotechar": quote or None,
        "quoting": csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        "escapechar": None if escape == quote else escape or None,
    }
    lines = io.StringIO(text.replace(separator, dialect["delimiter"]), newline=None)
    rows = []
    try:
        for row in csv.reader(lines, **dialect):
            if "".join(row).strip():
                rows.append(row)
    except csv.Error:  # a cell without end, as a wrong separator can give; the rows so far will do
        pass
    except (TypeError, ValueError) as error:
        raise OptionError(f"Correct the data's options sep, quote and escape: {error}.") from None
    return rows


def _names(header: list[str], body: list[list[str]]) -> list[str]:
    """Return a name for each cell of a data row.

    Some programs end only the header, or only the other rows, with a separator.
    """
    names = [name.strip() for name in header]
    width = Counter(map(len, body)).most_common(1)[0][0] if body else len(names)
    shorter = min(width, len(names))
    if any(cell.strip() for row in [names, *body] for cell in row[shorter:]):
        return names
    return (names + [""] * width)[:width]
