"""Types columns that are stored as text, by what the model expects and what their cells hold.

One pass sorts every cell into a *shape*, such as "integer" or "date". Each column's type follows
from its shapes, so the casts that are applied afterwards cannot fail or give a silent null.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_featimp.errors import DataError, OptionError, listing
from spark_featimp.models.model import ColumnSpec
from spark_featimp.spark.inputs.csv_header import ENCODING_REMEDY
from spark_featimp.spark.wire_types import TIME_ZONE

logger = logging.getLogger(__name__)

OWN_OPTIONS = ("decimal", "nullvalue", "dateformat", "timestampformat")
BLANKS = " \t\r\n\u00a0\ufeff"
_MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N")
_GAPS = " \u00a0\u202f'"  # between thousands, with either decimal mark
_LEAD, _POWER = "[+-]?[1-9][0-9]{0,2}", "([eE][+-]?[0-9]+)?"
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = _DAY + "[ T][0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
_OFFSET = "(Z|[+-][0-9]{2}:?[0-9]{2})"
_NUMBER_SHAPES = {  # the first that fits
    "integer": "-?(0|[1-9][0-9]{0,17})",
    "plus": "[+](0|[1-9][0-9]{0,17})",  # an integer too, unless it is a code such as +49
    "point or thousands": _LEAD + "[.][0-9]{3}",
    "point": f"[+-]?([0-9]+[.][0-9]*|[.][0-9]+){_POWER}|{_LEAD}([,{_GAPS}][0-9]{{3}})+[.][0-9]*"
    f"|{_LEAD}(,[0-9]{{3}}){{2,}}",
    "comma or thousands": _LEAD + ",[0-9]{3}",
    "comma": f"[+-]?[0-9]*,[0-9]+{_POWER}|{_LEAD}([.{_GAPS}][0-9]{{3}})+,[0-9]+"
    f"|{_LEAD}([.][0-9]{{3}}){{2,}}",
    "padded": "[+-]?0[0-9]{1,17}",
    "unsigned": "[1-9][0-9]{18,19}",
    "digits": "[+-]?[0-9]+",
    "gapped": f"{_LEAD}([{_GAPS}][0-9]{{3}})+",
    "float": "[+-]?[0-9]+[eE][+-]?[0-9]+",
    "infinite": "(?i)[+-]?inf(inity)?",
}
_FRACTIONS = {"point", "comma", "point or thousands", "comma or thousands"}
_DECIMAL_REMEDY = "the reader option `decimal` (--data-option decimal=, or decimal=.)"
_REMEDIES = {
    "number": "Correct it or, if it stands for a missing value, name it in the reader option "
    "`nullValue`. If the column is text, pass the whole pipeline, or say so in dtypes.",
    "boolean": "Write the whole column as true and false, or as 1 and 0.",
    "date": "Write dates as 2024-01-31, or give their pattern in the reader option `dateFormat`, "
    "such as dd/MM/yyyy.",
    "timestamp": "Write times as 2024-01-31 14:30:00, all with an offset or all without, or give "
    "their pattern in the reader option `timestampFormat`, such as dd/MM/yyyy HH:mm.",
}


@dataclass
class _Text:
    """Describes a text column by an example and a count of each shape in it."""

    name: str
    spec: ColumnSpec
    examples: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def shapes(self) -> set[str]:
        return set(self.examples) - {"empty", "marker"}

    @property
    def offsets(self) -> set[str]:
        return {shape for shape in self.shapes if shape[0] in "+-Z"}

    @property
    def kind(self) -> str:
        shapes, kind = self.shapes, self.spec.kind
        if kind in ("number", "code", "any") and shapes == {"boolean"}:
            return "boolean"
        if kind == "code":  # an integer is the same code as its digits
            return "number" if set(self.examples) == {"integer"} else "text"
        if kind != "any":
            return kind
        numbers = shapes & set(_NUMBER_SHAPES)
        if shapes & _FRACTIONS and self.count(numbers) > self.count(shapes - numbers):
            return "number"  # measurements, among which any other text is a mistake
        if shapes == numbers:
            return "text" if shapes & {"padded", "digits"} else "number"
        if shapes <= {"date", "clock", "dateformat", "timestampformat", *self.offsets}:
            return "date" if shapes <= {"date", "dateformat"} else "timestamp"
        return "text"

    def count(self, shapes: Iterable[str]) -> int:
        return sum(self.counts[shape] for shape in shapes)

    def require(self, allowed: set[str]) -> None:
        """Refuse a column that holds any shape but the `allowed` ones."""
        if bad := sorted(self.shapes - allowed):
            raise DataError(
                f"Column {self.name!r} has {listing((self.examples[s] for s in bad), 3)}, which is "
                f"not a {self.kind} (in {self.count(bad):,} of its rows). {_REMEDIES[self.kind]}"
            )


def with_types(
    frame: DataFrame, specs: Mapping[int, ColumnSpec], options: Mapping[str, str]
) -> DataFrame:
    """Return `frame` with the text columns at the positions in `specs` typed.

    `options` are the reader's, with lower-case keys.
    """
    if not specs:
        return frame
    names = frame.columns
    frame = frame.toDF(*(f"t{i}" for i in range(len(names))))
    texts = {i: _Text(names[i], spec) for i, spec in specs.items()}
    _find_shapes(frame, texts, options)
    mark = _decimal_mark([text for text in texts.values() if text.kind == "number"], options)
    columns = [
        _typed(f"t{i}", texts[i], mark, options) if i in texts else F.col(f"t{i}")
        for i in range(len(names))
    ]
    return frame.select(*columns).toDF(*names)


def _markers(options: Mapping[str, str]) -> tuple[str, ...]:
    return (options["nullvalue"].strip(BLANKS),) if "nullvalue" in options else _MARKERS


def _find_shapes(frame: DataFrame, texts: dict[int, _Text], options: Mapping[str, str]) -> None:
    """Fill in the examples and counts of `texts`, in one pass over the frame."""
    cells = frame.selectExpr(f"posexplode(array({', '.join(f'string(t{i})' for i in texts)}))")
    cells = cells.select("pos", F.btrim("col", F.lit(BLANKS)).alias("cell"))
    by_shape = cells.groupBy("pos", _shape(F.col("cell"), options).alias("shape"))
    found = by_shape.agg(F.min(F.substring("cell", 1, 60)), F.count("*"))
    in_order = list(texts.values())
    for position, shape, example, count in found.collect():
        text = in_order[position]
        if shape == "undecoded":
            raise DataError(
                f"Column {text.name!r} has {example!r}, which is not "
                f"{options.get('encoding', 'utf-8')} text. {ENCODING_REMEDY}"
            )
        text.examples[shape], text.counts[shape] = example, count


def _shape(cell: Column, options: Mapping[str, str]) -> Column:
    """Return the expression that names a cell's shape."""

    def fits(pattern: str) -> Column:
        return cell.rlike(f"^(?:{pattern})$")

    shape = F.when(cell.isNull() | (cell == ""), "empty")
    shape = shape.when(cell.isin(*_markers(options)), "marker")
    for option in ("timestampformat", "dateformat"):
        if option in options:
            shape = shape.when(F.try_to_timestamp(cell, F.lit(options[option])).isNotNull(), option)
    for name, pattern in _NUMBER_SHAPES.items():
        if name == "unsigned":
            is_long = fits("[+-]?[0-9]{19}") & F.expr("try_cast(cell AS BIGINT) IS NOT NULL")
            shape = shape.when(is_long, "integer")
        shape = shape.when(fits(pattern), name)
    is_time = F.expr("try_cast(cell AS TIMESTAMP) IS NOT NULL")
    return (
        shape.when(fits("(?i)true|false"), "boolean")
        .when(fits(_DAY) & is_time, "date")
        .when(fits(_CLOCK) & is_time, "clock")
        .when(fits(_CLOCK + _OFFSET) & is_time, F.regexp_extract(cell, _OFFSET + "$", 1))
        .when(cell.contains("\ufffd") & F.lit(options.get("encoding") != "utf-8"), "undecoded")
        .otherwise("text")
    )


def _decimal_mark(numbers: list[_Text], options: Mapping[str, str]) -> str:
    """Return "point" or "comma": as the option says, or as the values prove."""
    if "decimal" in options:
        if options["decimal"] not in (".", ","):
            raise OptionError(f"decimal is {options['decimal']!r}. It must be '.' or ','.")
        return "point" if options["decimal"] == "." else "comma"
    seen = {s: f"{t.examples[s]!r} in column {t.name!r}" for t in numbers for s in t.shapes}
    if "point" in seen and "comma" in seen:
        raise DataError(
            f"The data has both decimal points ({seen['point']}) and decimal commas "
            f"({seen['comma']}). Correct it to use one of them."
        )
    if "comma" in seen:
        # Programs leave decimal points in such files, so other columns prove nothing about 1.234.
        doubts = [
            f"{text.examples['point or thousands']!r} in column {text.name!r}"
            for text in numbers
            if "point or thousands" in text.shapes and "comma" not in text.shapes
        ]
    elif "point" in seen:
        doubts = []
    else:
        unsure = ["comma or thousands"]
        if options.get("sep") == ";":
            unsure.append("point or thousands")
        doubts = [seen[shape] for shape in unsure if shape in seen]
    if doubts:
        raise DataError(
            f"The value {doubts[0]} may have decimals or a thousands separator. Name the file's "
            f"decimal mark in {_DECIMAL_REMEDY}."
        )
    return "comma" if "comma" in seen else "point"


def _typed(column: str, text: _Text, mark: str, options: Mapping[str, str]) -> Column:
    if text.kind == "text":
        return _as_text(F.col(column).cast("string"), text, options)
    cell = F.btrim(F.col(column).cast("string"), F.lit(BLANKS))
    if text.shapes != set(text.examples):
        cell = F.when(~cell.isin("", *_markers(options)), cell)
    if text.kind == "number":
        return _as_number(cell, text, mark)
    if text.kind == "boolean":
        if text.shapes == {"integer"}:
            return cell.cast("bigint")
        text.require({"boolean"})
        return cell.cast("boolean")
    return _as_time(cell, text, options)


def _as_text(cell: Column, text: _Text, options: Mapping[str, str]) -> Column:
    if text.spec.kind == "code" and "nullvalue" not in options:
        return F.coalesce(cell, F.lit(""))  # such a model takes no missing code, so NA is a code
    known = [] if text.spec.levels is None else [str(level) for level in text.spec.levels]
    missing = [marker for marker in ("", *_markers(options)) if marker not in known]
    if not known and "marker" in text.examples and "nullvalue" not in options:
        logger.warning(
            "Column %r has values such as %r, which are read as missing. To keep them as text, "
            "set the reader option nullValue to an empty string.",
            text.name,
            text.examples["marker"],
        )
    trimmed = F.btrim(cell, F.lit(BLANKS))
    # Spaces around a value are stray only if the model is known to have seen none.
    is_tidy = known and all(level == level.strip(BLANKS) for level in known)
    value = F.coalesce(trimmed if is_tidy else cell, F.lit("" if "" in known else None))
    return F.when(~F.coalesce(trimmed, F.lit("")).isin(*missing), value) if missing else value


def _as_number(cell: Column, text: _Text, mark: str) -> Column:
    other, thousands = ("comma", ",") if mark == "point" else ("point", ".")
    text.require(set(_NUMBER_SHAPES) - {other})
    shapes = text.shapes
    if shapes - {"integer", "padded"}:
        cell = F.regexp_replace(cell, f"[{thousands}{_GAPS}]", "")
        cell = F.replace(cell, F.lit(","), F.lit(".")) if mark == "comma" else cell
    if shapes and shapes <= {"integer", "plus", "padded", "gapped", f"{other} or thousands"}:
        return cell.cast("bigint")
    is_unsigned = "unsigned" in shapes and shapes <= {"integer", "unsigned"}
    return cell.cast("decimal(20,0)" if is_unsigned else "double")


def _as_time(cell: Column, text: _Text, options: Mapping[str, str]) -> Column:
    if offsets := text.offsets:
        text.require(offsets)
        zone = "" if len(offsets) > 1 else min(offsets).replace("Z", "UTC")
        return cell.cast("timestamp").alias("instant", metadata={TIME_ZONE: zone})
    text.require({"date", "clock", "dateformat", "timestampformat"})
    time = cell.cast("timestamp_ntz")
    for option in text.shapes & {"dateformat", "timestampformat"}:
        pattern = F.lit(options[option])
        fits = F.try_to_timestamp(cell, pattern).isNotNull()
        time = F.when(fits, F.to_timestamp_ntz(cell, pattern)).otherwise(time)
    return time.cast("date") if text.shapes <= {"date", "dateformat"} else time
