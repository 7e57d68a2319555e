"""Builds the charts that cover the whole model, as the plain data that charts.js draws."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.methods.metrics.names import metric_name
from spark_featimp.methods.registry import method_named
from spark_featimp.plots import force
from spark_featimp.plots.data import bars
from spark_featimp.plots.data.axis import Axis
from spark_featimp.plots.data.contributions import Contributions
from spark_featimp.plots.data.curves import Surfaces
from spark_featimp.plots.embedding import rounded
from spark_featimp.plots.style import short_labels, signed, spell
from spark_featimp.runs import RunTables

Chart = dict[str, Any]

_MOST_BARS = 15
_MOST_SURFACES = 8
_STACKED_ROWS = 300


def axis_chart(axis: Axis) -> Chart:
    return {"title": axis.title, "ticks": axis.ticks, "labels": axis.labels}


def bar_chart(data: bars.Bars, title: str, reading: str, label_width: int = 32) -> Chart:
    """Return a bar chart. `reading` is the sentence that tells how to read it."""
    names = short_labels(data.values.columns, 24)
    return {
        "kind": "bars",
        "title": title + data.cut_note,
        "reading": reading,
        "labels": short_labels(data.values.index, label_width),
        "names": list(data.values.index),
        "series": list(zip(names, data.values.to_numpy(float).T, strict=True)),
        "legend": data.values.columns.name,
        "whiskers": data.whiskers,
        "unit": data.unit,
        "isStacked": data.is_stacked,
        "isShare": data.is_share,
    }


def overview(run: RunTables) -> Chart:
    """Return the chart of the best features, by each method's share of importance."""
    reading = (
        "A longer bar means that the model depends more on the feature. Each method's bars add up "
        "to 100% over all features."
    )
    return bar_chart(bars.methods(run, 10), "The features that matter most", reading)


def importance_charts(run: RunTables) -> list[Chart]:
    """Return a chart for each method and metric in its own units, and then those by segment."""
    table = run.table("importance")
    if table is None:
        return []
    rows, charts = table.select(["method", "metric", "segment"]).to_pandas(), []
    for method, metric in rows[["method", "metric"]].drop_duplicates().itertuples(index=False):
        data = bars.importance(
            run, method, metric=metric, output=None, segment=None, most=_MOST_BARS
        )
        title = f"{method_named(method).label} importance"
        if rows["metric"][rows["method"] == method].nunique() > 1:
            title += f", {metric_name(metric)}"
        charts.append(bar_chart(data, title, method_named(method).reading))
    for method in pd.unique(rows.dropna()["method"]):
        title = f"{method_named(method).label} importance by segment"
        reading = "Where a feature's bars differ, it matters more in some segments than in others."
        charts.append(bar_chart(bars.segments(run, method, most=8), title, reading))
    return charts


def interaction_charts(run: RunTables, output: str, surfaces: Surfaces | None) -> list[Chart]:
    """Return one output's charts of the strongest pairs, and of two-feature dependence."""
    charts = [
        bar_chart(bars.interactions(run, one.name, output, 10), one.label, one.reading, 120)
        for one in map(method_named, ("interaction_strength", "shap_interactions"))
        if one.name in run.record.methods
    ]
    if surfaces is not None:
        charts += [_heatmap(surfaces, pair, output) for pair in surfaces.pairs[:_MOST_SURFACES]]
    return charts


def _heatmap(surfaces: Surfaces, pair: tuple[str, str], output: str) -> Chart:
    surface = surfaces.surface(*pair, output, None, 30)
    return {
        "kind": "heatmap",
        "title": "Partial dependence on " + " and ".join(short_labels(pair, 24)),
        "reading": "The mean prediction with both features set to these values. Few or no rows lie "
        "near a cell with a cross, so trust it less.",
        "x": axis_chart(surface.x),
        "y": axis_chart(surface.y),
        "mean": rounded(surface.mean),
        "empty": np.nonzero(~surface.has_rows),
        "unit": surface.unit,
    }


def _link(rows: Contributions) -> str:
    return "logit" if rows.is_binary_log_odds else "identity"


def explained_rows(rows: Contributions) -> list[list[Chart]]:
    """Return a waterfall and a force plot each for the highest, middle and lowest prediction."""
    order, link = np.argsort(rows.predictions, kind="stable"), _link(rows)
    picks = {order[0]: "Lowest", order[len(order) // 2]: "Middle", order[-1]: "Highest"}
    explained: list[list[Chart]] = []
    for row, place in reversed(picks.items()):
        steps = rows.steps(int(row), 10)
        waterfall: Chart = {
            "kind": "waterfall",
            "choice": f"{place} prediction: {steps.title}",
            "title": f"{steps.title}: {spell(steps.prediction)}",
            "reading": f"Read upwards from the base value, {spell(steps.base)}, which is the "
            "model's average. Each bar is one feature's push, and the top bar ends at this row's "
            "prediction.",
            "labels": steps.labels,
            "effects": steps.effects,
            "starts": steps.starts,
            "texts": [signed(effect) for effect in steps.effects],
            "marks": [steps.base, steps.prediction],
            "unit": steps.unit,
        }
        pushes: Chart = {
            "kind": "force",
            "title": "The same row, as forces",
            "reading": "Orange features push the prediction up and blue ones push it down. They "
            "meet at the prediction.",
            "data": force.single_row(steps, link, rows.unit_under(link)),
        }
        explained.append([waterfall, pushes])
    return explained


def stacked_force(run: RunTables, rows: Contributions) -> Chart:
    """Return the force plot of many sampled rows side by side."""
    sample = run.table("shap_sample")
    rows = Contributions(run, sample, rows.output.label, min(len(rows), _STACKED_ROWS))
    return {
        "kind": "force",
        "title": f"{len(rows):,} rows side by side",
        "reading": "Each column is one row's forces, turned upright; the prediction is where the "
        "colours meet. The menus on the axes reorder the rows, or show one feature alone.",
        "data": force.stacked_rows(rows, _link(rows), 15),
    }
