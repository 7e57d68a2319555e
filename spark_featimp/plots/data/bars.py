"""Everything that is drawn as ranked bars: importance, and interactions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import OptionError
from spark_featimp.plots.data import choices
from spark_featimp.plots.data.choices import Output
from spark_featimp.plots.style import SERIES, method_name, short_labels, shorten
from spark_featimp.results.runs import RunTables
from spark_featimp.tables import RunRecord

METHOD_ORDER = ("drop_column", "permutation", "shap", "impurity")
"""The first of these that a run has orders its features, unless it has a `ranking` table."""

_METRIC_WORDS = {
    "auc": "AUC",
    "brier": "Brier",
    "d2": "D²",
    "f1": "F1",
    "ndcg": "NDCG",
    "ovo": "one-vs-one",
    "ovr": "one-vs-rest",
    "poisson": "Poisson",
    "r2": "R²",
    "roc": "ROC",
    "tweedie": "Tweedie",
}
_MOST_SEGMENTS = 6
_RUN_AGAIN = "Add an importance method, or shap, to its methods."


@dataclass(frozen=True)
class Bars:
    values: pd.DataFrame
    """A row per feature or pair, best first, and a column per series."""
    unit: str
    n_ranked: int
    """How many rows there were before the cut."""
    whiskers: np.ndarray | None = None
    """Shape (2, rows): how far each bar's whisker reaches below its end, and above."""
    is_stacked: bool = False
    is_share: bool = False

    @property
    def cut_note(self) -> str:
        is_cut = len(self.values) < self.n_ranked
        return f" (top {len(self.values)} of {self.n_ranked:,})" if is_cut else ""


def _top(values: pd.DataFrame, by: pd.Series, most: int) -> pd.DataFrame:
    best = by.sort_values(ascending=False, kind="stable").index
    return values.reindex(best[: choices.positive(most, "max_display")])


def measured(record: RunRecord, method: str, metric: str, output: Any = None) -> str:
    """What a method's importance is measured in."""
    if method == "impurity":
        return f"share of the splits' gain ({metric.replace('_', ' ')})"
    if method == "shap":
        scale = record.methods[method].scale
        if output is not None:
            return f"mean |SHAP value| ({Output.of(record, output).unit(scale)})"
        summed = ", summed over outputs" if len(record.outputs) > 1 else ""
        return f"mean |SHAP value| ({choices.shared_unit(record, scale)}{summed})"
    change = "rise" if metric.startswith("neg_") else "drop"
    cause = "when shuffled" if method == "permutation" else "when refitted without it"
    return f"{change} in {metric_name(metric)} {cause}"


def metric_name(metric: str) -> str:
    words = metric.removeprefix("neg_").split("_")
    return " ".join(_METRIC_WORDS.get(word, word) for word in words)


def method_rows(
    run: RunTables, method: str, metric: str | None, output: Any = None, table: str = "importance"
) -> pd.DataFrame:
    """One method and metric, by default its first, in every segment."""
    rows = choices.small_table(run, table, _RUN_AGAIN)
    rows = rows[rows["method"] == method]
    metrics = rows["metric"].unique()
    rows = rows[rows["metric"] == choices.choose(metric or metrics[0], metrics, "metric")]
    if output is None:
        return rows
    if rows["output"].isna().all():
        raise OptionError(f"{method} importance covers all outputs at once. Leave output= out.")
    return rows[rows["output"] == Output.of(run.record, output).stored]


def _totals(rows: pd.DataFrame) -> pd.Series:
    """Only SHAP has a value per output, and those add up."""
    return rows.groupby("feature", sort=False)["mean"].sum(min_count=1)


def importance(
    run: RunTables, method: str, *, metric: str | None, output: Any, segment: Any, most: int
) -> Bars:
    rows = choices.in_segment(method_rows(run, method, metric, output), segment)
    unit, totals = measured(run.record, method, rows["metric"].iloc[0], output), _totals(rows)
    if 1 < rows["output"].nunique() <= len(SERIES):
        by_output = rows.pivot(index="feature", columns="output", values="mean")
        top = _top(by_output[run.record.outputs], totals, most)
        return Bars(top, unit, len(totals), is_stacked=True)
    top = _top(totals.to_frame(method_name(method)), totals, most)
    # SHAP's spread is that of the rows, and says nothing about how sure the mean is.
    if method == "shap":
        return Bars(top, unit, len(totals))
    shown = rows.set_index("feature").loc[top.index]
    if shown["ci_low"].notna().any():
        whiskers = np.array([shown["mean"] - shown["ci_low"], shown["ci_high"] - shown["mean"]])
        return Bars(top, f"{unit} (95% interval)", len(totals), whiskers.clip(min=0))
    if not (rows["std"] > 0).any():
        return Bars(top, unit, len(totals))
    over = "trees" if method == "impurity" else f"{rows['n_repeats'].iloc[0]:.0f} repeats"
    whiskers = np.array([shown["std"], shown["std"]])
    return Bars(top, f"{unit} (±1 std over {over})", len(totals), whiskers)


def repeats(run: RunTables, method: str, *, metric: str | None, segment: Any, most: int) -> Bars:
    """A column per repeat."""
    if method not in ("permutation", "drop_column"):
        raise OptionError(f"Method {method} has no repeats; permutation and drop_column do.")
    rows = method_rows(run, method, metric, table="importance_repeats")
    drops = choices.in_segment(rows, segment).pivot(
        index="feature", columns="repeat", values="importance"
    )
    unit = measured(run.record, method, rows["metric"].iloc[0])
    return Bars(_top(drops, drops.mean(axis=1), most), unit, len(drops))


def segments(
    run: RunTables,
    method: str,
    *,
    metric: str | None = None,
    output: Any = None,
    wanted: Iterable[Any] | None = None,
    most: int,
) -> Bars:
    rows = method_rows(run, method, metric, output)
    names = choices.largest_segments(rows, wanted, _MOST_SEGMENTS)
    values = pd.DataFrame({name: _totals(rows[rows["segment"] == name]) for name in names})
    values.columns.name = legend_title(run.record, len(names), rows["segment"].nunique())
    unit = measured(run.record, method, rows["metric"].iloc[0], output)
    return Bars(_top(values, _totals(choices.in_segment(rows, None)), most), unit, len(values))


def legend_title(record: RunRecord, n_shown: int, n_segments: int) -> str:
    note = f" ({n_shown} of {n_segments:,})" if n_shown < n_segments else ""
    return shorten(str(record.options.get("by")), 30) + note


def method_means(run: RunTables) -> pd.DataFrame:
    """A column per method, and a row per feature or group, best first."""
    present = set(choices.small_table(run, "importance", _RUN_AGAIN)["method"])
    means = {
        method: _totals(choices.in_segment(method_rows(run, method, None), None))
        for method in METHOD_ORDER
        if method in present
    }
    table = pd.concat(means, axis=1)
    if (ranking := run.table("ranking")) is not None:
        return table.loc[ranking["feature"].to_pylist()]
    return table.sort_values(list(means), ascending=False, kind="stable")


def shares_of(means: pd.DataFrame) -> pd.DataFrame:
    useful = means.clip(lower=0)
    return useful / useful.sum().replace(0, 1)


def methods(run: RunTables, most: int) -> Bars:
    shares = shares_of(method_means(run)).rename(columns=method_name)
    top = shares.head(choices.positive(most, "max_display"))
    return Bars(top, "share of the method's total importance", len(shares), is_share=True)


def interactions(run: RunTables, method: str, output: Any, most: int, measure: str = "h") -> Bars:
    """`method` is interaction_strength, whose `measure` is h or strength, or shap_interactions."""
    chosen = Output.of(run.record, output)
    rows = choices.small_table(run, method, f"Add {method} to its methods.")
    rows = rows[(rows["output"] == chosen.stored) & (rows["feature_x"] != rows["feature_y"])]
    unit = chosen.unit(run.record.methods[method].scale)
    if method == "shap_interactions":
        measure, unit = "mean_abs", f"mean |SHAP interaction value| ({unit})"
    elif choices.choose(measure, ["h", "strength"], "measure") == "h":
        unit = f"Friedman's H, 0 when the effects add up ({unit})"
    else:
        unit = f"standard deviation of the pair's joint part ({unit})"
    top = _top(rows, rows[measure], most)
    names = short_labels([*top["feature_x"], *top["feature_y"]], 24)
    joint = " &\n" if max(map(len, names), default=0) > 15 else " & "
    pairs = [x + joint + y for x, y in zip(names[: len(top)], names[len(top) :], strict=True)]
    return Bars(pd.DataFrame({measure: top[measure].to_numpy()}, pairs), unit, len(rows))
