"""Prepares everything that is drawn as ranked bars: importance, and interactions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from spark_featimp.errors import OptionError
from spark_featimp.methods import ranking
from spark_featimp.methods.importance import REPEATS
from spark_featimp.methods.registry import method_named
from spark_featimp.plots.data import choices
from spark_featimp.plots.data.choices import Output
from spark_featimp.plots.style import SERIES, short_labels, shorten
from spark_featimp.runs import RunTables
from spark_featimp.tables import RunRecord

_MOST_SEGMENTS = 6
_RUN_AGAIN = "Add an importance method, or shap, to its methods."


@dataclass(frozen=True)
class Bars:
    """Holds the numbers of one bar chart."""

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
        """The words that a title needs if not all rows are shown."""
        is_cut = len(self.values) < self.n_ranked
        return f" (top {len(self.values)} of {self.n_ranked:,})" if is_cut else ""


def _top(values: pd.DataFrame, by: pd.Series, most: int) -> pd.DataFrame:
    best = by.sort_values(ascending=False, kind="stable").index
    return values.reindex(best[: choices.positive(most, "max_display")])


def measured(record: RunRecord, method: str, metric: str, output: Any = None) -> str:
    """Say what a method's importance is measured in."""
    scale = record.methods[method].scale
    if output is not None:
        return method_named(method).unit(metric, Output.of(record, output).unit(scale))
    summed = ", summed over outputs" if len(record.outputs) > 1 else ""
    return method_named(method).unit(metric, choices.shared_unit(record, scale) + summed)


def method_rows(
    run: RunTables, method: str, metric: str | None, output: Any = None, table: str = "importance"
) -> pd.DataFrame:
    """Return the rows of one method and metric, by default its first, in every segment."""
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
    """Sum each feature's importance over the outputs. Only SHAP has a value for each."""
    return rows.groupby("feature", sort=False)["mean"].sum(min_count=1)


def importance(
    run: RunTables, method: str, *, metric: str | None, output: Any, segment: Any, most: int
) -> Bars:
    """Return a method's `most` important features, with whiskers if it tells how sure it is."""
    rows = choices.in_segment(method_rows(run, method, metric, output), segment)
    unit, totals = measured(run.record, method, rows["metric"].iloc[0], output), _totals(rows)
    if 1 < rows["output"].nunique() <= len(SERIES):
        by_output = rows.pivot(index="feature", columns="output", values="mean")
        top = _top(by_output[run.record.outputs], totals, most)
        return Bars(top, unit, len(totals), is_stacked=True)
    top = _top(totals.to_frame(method_named(method).label), totals, most)
    # A spread over the rows, such as SHAP's, says nothing about how sure the mean is.
    if rows["n_repeats"].isna().all() and rows["n_rows"].notna().all():
        return Bars(top, unit, len(totals))
    shown = rows.set_index("feature").loc[top.index]
    if shown["ci_low"].notna().any():
        whiskers = np.array([shown["mean"] - shown["ci_low"], shown["ci_high"] - shown["mean"]])
        return Bars(top, f"{unit} (95% interval)", len(totals), whiskers.clip(min=0))
    if not (rows["std"] > 0).any():
        return Bars(top, unit, len(totals))
    n_repeats = rows["n_repeats"].iloc[0]
    over = "trees" if pd.isna(n_repeats) else f"{n_repeats:.0f} repeats"
    whiskers = np.array([shown["std"], shown["std"]])
    return Bars(top, f"{unit} (±1 std over {over})", len(totals), whiskers)


def repeats(run: RunTables, method: str, *, metric: str | None, segment: Any, most: int) -> Bars:
    """Return the importances of the `most` important features, with a column for each repeat."""
    if REPEATS not in method_named(method).summaries:
        raise OptionError(f"Method {method} has no repeats; permutation and drop_column do.")
    rows = method_rows(run, method, metric, table="importance_repeats")
    in_segment = choices.in_segment(rows, segment)
    drops = in_segment.pivot(index="feature", columns="repeat", values="importance")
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
    """Return the importances with a column for each `wanted` segment, by default the largest."""
    rows = method_rows(run, method, metric, output)
    names = choices.largest_segments(rows, wanted, _MOST_SEGMENTS)
    values = pd.DataFrame({name: _totals(rows[rows["segment"] == name]) for name in names})
    values.columns.name = legend_title(run.record, len(names), rows["segment"].nunique())
    unit = measured(run.record, method, rows["metric"].iloc[0], output)
    return Bars(_top(values, _totals(choices.in_segment(rows, None)), most), unit, len(values))


def legend_title(record: RunRecord, n_shown: int, n_segments: int) -> str:
    """Name the column that segments come from, and say if only some of them are shown."""
    note = f" ({n_shown} of {n_segments:,})" if n_shown < n_segments else ""
    return shorten(str(record.options.get("by")), 30) + note


def standings(run: RunTables, measure: Literal["rank", "share"]) -> pd.DataFrame:
    """Return the ranking's ranks or shares: a column per method, the most trusted first."""
    table, advice = run.table("ranking"), run.record.advice
    if table is None:  # only `explain` stores one
        by_method = ranking.overall(choices.small_table(run, "importance", _RUN_AGAIN))
        table = ranking.side_by_side(by_method, advice, pd.DataFrame())["ranking"]
    rows = table.to_pandas().set_index("feature").rename_axis(None)
    present = [name for name in ranking.by_trust(advice) if name in run.record.methods]
    return pd.DataFrame({method_named(name).label: rows[f"{name}_{measure}"] for name in present})


def methods(run: RunTables, most: int) -> Bars:
    """Return the best features' shares of importance, with a column for each method."""
    shares = standings(run, "share")
    top = shares.head(choices.positive(most, "max_display"))
    return Bars(top, "share of the method's total importance", len(shares), is_share=True)


def interactions(
    run: RunTables, method: str, output: Any, most: int, measure: str = "h", segment: Any = None
) -> Bars:
    """Return the `most` strongly interacting pairs of features.

    `method` is interaction_strength, whose `measure` is h or strength, or shap_interactions.
    """
    chosen = Output.of(run.record, output)
    table = choices.small_table(run, method, f"Add {method} to its methods.")
    rows = chosen.rows_in(table, segment)
    rows = rows[rows["feature_x"] != rows["feature_y"]]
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
