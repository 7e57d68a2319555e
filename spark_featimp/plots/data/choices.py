"""Resolves what a caller picks from a run: a feature, a segment or an output, with its units."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import OptionError, listing, near_matches
from spark_featimp.plots.style import shorten
from spark_featimp.runs import RunTables
from spark_featimp.tables import RunRecord

_CLASS_UNITS = {"log_odds": "log-odds of", "probability": "probability of"}
_SCORE_UNITS = {
    "anomaly_score": "anomaly score",
    "normality_score": "normality score, lower for anomalies",
    "risk_score": "risk score",
    "survival_time": "predicted survival time",
}


def choose(wanted: Any, known: Iterable[str], what: str) -> str:
    """Return the one of `known` that is `wanted`, or raise an error that calls it `what`.

    Tables hold labels as text, so the number 1 also finds "1" and "1.0".
    """
    names = list(dict.fromkeys(known))
    if str(wanted) in names:
        return str(wanted)
    for name in names:
        with suppress(ValueError):
            if isinstance(wanted, int | float | np.number) and float(name) == wanted:
                return name
    raise OptionError(
        f"This result has no {what} {wanted!r}{near_matches(str(wanted), names)}. It has "
        f"{listing(names) or 'none'}."
    )


def positive(count: int, option: str) -> int:
    """Return the value of `option`, if it is a whole number of at least 1."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise OptionError(f"{option} is {count!r}. It must be a whole number of at least 1.")
    return int(count)


def spread_over(n_rows: int, most: int) -> np.ndarray:
    """Return up to `most` positions, in order. They never vary, so that a plot can be redrawn."""
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:most])


def small_table(run: RunTables, name: str, remedy: str) -> pd.DataFrame:
    """Return one of the run's small tables, or raise an error that ends with `remedy`."""
    table = run.table(name)
    if table is None or not len(table):
        raise OptionError(f"This run has no {name} table to draw. {remedy}")
    return table.to_pandas()


def segments_of(rows: pd.DataFrame) -> list[str]:
    return list(rows["segment"].dropna().unique())


def in_segment(rows: pd.DataFrame, segment: Any) -> pd.DataFrame:
    """Return the rows of one segment. None stands for the results over all of the data."""
    if segment is None:
        return rows[rows["segment"].isna()]
    return rows[rows["segment"] == choose(segment, segments_of(rows), "segment")]


def largest_segments(rows: pd.DataFrame, wanted: Iterable[Any] | None, most: int) -> list[str]:
    """Return the `wanted` segments, or else the `most` largest ones, in the table's order."""
    if not (known := segments_of(rows)):
        raise OptionError("This result has no segments. Run it again with by= a column.")
    if wanted is not None:
        wanted = [wanted] if isinstance(wanted, str) else wanted
        return [choose(segment, known, "segment") for segment in wanted]
    largest = rows.groupby("segment")["n_rows"].max().nlargest(most).index
    return [segment for segment in known if segment in largest]


def model_kind(record: RunRecord) -> str:
    """Return the model's kind. Format 1 told only classifiers from regressors."""
    return record.model_kind or ("regressor" if record.classes is None else "classifier")


@dataclass(frozen=True)
class Output:
    """Stands for a class or target.

    A binary classifier stores one class; the other is its mirror.
    """

    label: str
    stored: str
    model_kind: str

    @staticmethod
    def of(record: RunRecord, wanted: Any) -> Output:
        """Find the `wanted` output. None will do if the model has only one."""
        outputs = record.outputs
        if wanted is None and len(outputs) > 1:
            raise OptionError(f"This model has outputs {listing(outputs)}. Pick one with output=.")
        known = [*outputs, *(record.classes or [])]
        label = outputs[0] if wanted is None else choose(wanted, known, "output")
        return Output(label, label if label in outputs else outputs[0], model_kind(record))

    def rows_in(self, table: pd.DataFrame, segment: Any) -> pd.DataFrame:
        """Return a table's rows for this output and segment, which is None for all of the data."""
        return in_segment(table[table["output"] == self.stored], segment)

    def change(self, values: np.ndarray) -> np.ndarray:
        """Convert stored differences, such as SHAP values, to those for this output."""
        return values if self.label == self.stored else -values

    def level(self, values: np.ndarray, scale: str | None) -> np.ndarray:
        """Convert stored predictions to those for this output."""
        is_complement = self.label != self.stored and scale == "probability"
        return 1 - values if is_complement else self.change(values)

    def unit(self, scale: str | None) -> str:
        """Say what this output's numbers on `scale` are, for the title of an axis."""
        name = shorten(self.label, 30)
        if scale in _SCORE_UNITS:
            return _SCORE_UNITS[scale]
        if self.model_kind in ("classifier", "multilabel", "clusterer"):
            name = f"cluster {name}" if self.model_kind == "clusterer" else name
            return f"{_CLASS_UNITS.get(scale or '', f'{scale} score of')} {name}"
        if self.model_kind == "ranker":
            return "ranking score"
        # Only a regressor predicts its label. A survival model's label is a time, and not its risk.
        is_named = self.model_kind == "regressor" and name != "prediction"
        predicted = f"predicted {name}" if is_named else "prediction"
        return predicted if scale == "prediction" else f"{predicted}, {scale} scale"


def shared_unit(record: RunRecord, scale: str | None) -> str:
    """Say what the numbers on `scale` are, for an axis that all outputs share."""
    if len(record.outputs) == 1:
        return Output.of(record, None).unit(scale)
    return (scale or "prediction").replace("_", "-")
