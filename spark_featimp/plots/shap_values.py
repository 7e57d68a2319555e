"""Plots of SHAP values.

shap's static plots take no `ax=` in its older releases, and read `$` in names as formulas, so
these are drawn here. `to_shap()` feeds shap's own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D
from scipy.special import expit

from spark_featimp.errors import OptionError
from spark_featimp.plots import canvas
from spark_featimp.plots.data.contributions import Contributions, Steps
from spark_featimp.plots.force import ForcePlot, single_row, stacked_rows
from spark_featimp.plots.importance import RankedPlots
from spark_featimp.plots.style import (
    LOW_TO_HIGH,
    LOWERS,
    NEUTRAL,
    RAISES,
    SERIES,
    short_labels,
    shorten,
    signed,
    spell,
)
from spark_featimp.runs import Run

Link = Literal["identity", "logit"]

_SHADES = LinearSegmentedColormap.from_list("value", LOW_TO_HIGH).with_extremes(bad=NEUTRAL)
_EFFECTS = LinearSegmentedColormap.from_list("effect", [LOWERS, "white", RAISES])
_DOTS: dict[str, Any] = {"s": 11, "linewidths": 0, "alpha": 0.8, "rasterized": True}


class ShapPlots(RankedPlots):
    """Draws SHAP values.

    Plots of many rows use the run's seeded sample. A `row_id` may be that of any row of the run.
    """

    def __init__(self, run: Run, row: Callable[[Any], pa.Table]) -> None:
        """`row` finds one row of the data by its id."""
        super().__init__(run, "shap")
        self._find_row = row

    def _sample(self, output: Any, most_rows: int) -> Contributions:
        return Contributions(self._run, self._run.table("shap_sample"), output, most_rows)

    def _row(self, row_id: Any, output: Any) -> Contributions:
        """Find a row's values: for a classifier, of the predicted class unless another is named."""
        rows: pa.Table = self._find_row(row_id)
        if output is None and self._run.record.classes:
            output = rows["output"][int(np.argmax(rows["prediction"].to_numpy()))].as_py()
        return Contributions(self._run, rows, output)

    def bar(
        self,
        row_id: Any = None,
        *,
        output: Any = None,
        segment: Any = None,
        link: Link = "identity",
        max_display: int = 20,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the mean absolute value over all rows or, with `row_id`, that row's values.

        Parameters
        ----------
        row_id : scalar or tuple, optional
            The id of the row to explain.
        output : label, optional
            The class or target to draw, for a model that has several.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        link : {"identity", "logit"}, default="identity"
            With "logit", a binary classifier's log-odds are labelled as probabilities.
        max_display : int, default=20
            How many features to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        if row_id is None:
            if link != "identity":
                raise OptionError("link applies to one row's prediction. Give a row_id as well.")
            return self._bar(None, output, segment, max_display, ax)
        if segment is not None:
            raise OptionError("segment applies to the mean over rows. Leave it or row_id out.")
        row = self._row(row_id, output)
        unit, steps = row.unit_under(link), row.steps(0, max_display)
        ax = _draw_steps(steps, np.zeros(len(steps.effects)), ax)
        canvas.zero_line(ax)
        shown = _shown(link)
        title = f"{steps.title}\n{unit}: {shown(steps.prediction)} (base {shown(steps.base)})"
        return canvas.finish(ax, title, f"SHAP value ({steps.unit})")

    def waterfall(
        self,
        row_id: Any,
        *,
        output: Any = None,
        link: Link = "identity",
        max_display: int = 12,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the steps from the base value, at the bottom, to one row's prediction at the top.

        Parameters
        ----------
        row_id : scalar or tuple
            The id of the row to explain.
        output : label, optional
            The class or target to draw, for a model that has several.
        link : {"identity", "logit"}, default="identity"
            With "logit", a binary classifier's log-odds are labelled as probabilities.
        max_display : int, default=12
            How many features to show. The rest are summed into one entry.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        row = self._row(row_id, output)
        unit, steps = row.unit_under(link), row.steps(0, max_display)
        starts = steps.starts
        ax, shown, n_steps = _draw_steps(steps, starts, ax), _shown(link), len(starts)
        heights = np.arange(n_steps)
        ax.vlines(starts, heights + 0.35, heights + 0.65, color="0.4", linewidth=0.7)
        for name, x, y in (("prediction", steps.prediction, -0.9), ("base", steps.base, n_steps)):
            ax.axvline(x, color="0.75", linewidth=0.8, linestyle="--", zorder=0)
            box = {"color": "white", "pad": 1}
            ax.text(x, y, f"{name} {shown(x)}", ha="center", va="center", bbox=box)
        ax.set_ylim(n_steps + 0.5, -1.4)
        if link == "logit":
            ax.xaxis.set_major_formatter(lambda x, _position: shown(x))
            unit += " (steps are in log-odds)"
        return canvas.finish(ax, steps.title, unit)

    def force(
        self,
        row_id: Any = None,
        *,
        output: Any = None,
        link: Link = "identity",
        max_display: int = 30,
        max_rows: int = 500,
    ) -> ForcePlot:
        """Draw one row's interactive force plot or, without `row_id`, many rows' stacked one.

        Parameters
        ----------
        row_id : scalar or tuple, optional
            The id of the row to explain.
        output : label, optional
            The class or target to draw, for a model that has several.
        link : {"identity", "logit"}, default="identity"
            With "logit", a binary classifier's log-odds are labelled as probabilities.
        max_display : int, default=30
            How many features to show. The rest are summed into one entry.
        max_rows : int, default=500
            How many rows of the sample to draw.

        Returns
        -------
        ForcePlot
            It shows itself in a notebook, and its `save(path)` writes one HTML file.
        """
        if row_id is None:
            rows = self._sample(output, max_rows)
            return ForcePlot(stacked_rows(rows, link, max_display))
        row = self._row(row_id, output)
        unit = row.unit_under(link)
        return ForcePlot(single_row(row.steps(0, max_display), link, unit))

    def beeswarm(
        self,
        *,
        output: Any = None,
        max_display: int = 15,
        max_rows: int = 2_000,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a dot for each row and feature, coloured by the feature's value.

        Parameters
        ----------
        output : label, optional
            The class or target to draw, for a model that has several.
        max_display : int, default=15
            How many features to show.
        max_rows : int, default=2000
            How many rows of the sample to draw.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        rows = self._sample(output, max_rows)
        swarms = rows.swarms(max_display)
        ax = canvas.axes_with_rows(ax, short_labels(swarm.name for swarm in swarms), 0.38)
        canvas.zero_line(ax)
        for i, swarm in enumerate(swarms):
            ax.scatter(swarm.effects, i + swarm.offsets, color=_SHADES(swarm.shades), **_DOTS)
        shades = ScalarMappable(Normalize(0, 1), _SHADES)
        bar = canvas.colorbar(ax, shades, "feature value (grey: category or missing)")
        bar.set_ticks([0, 1], labels=["low", "high"])
        return canvas.finish(ax, f"SHAP values of {len(rows):,} rows", f"SHAP value ({rows.unit})")

    def heatmap(
        self,
        *,
        output: Any = None,
        max_display: int = 12,
        max_rows: int = 1_000,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a column per row, with like explanations side by side and the predictions above.

        Parameters
        ----------
        output : label, optional
            The class or target to draw, for a model that has several.
        max_display : int, default=12
            How many features to show. The rest are summed into one entry.
        max_rows : int, default=1000
            How many rows of the sample to draw.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        rows = self._sample(output, max_rows)
        names, effects = rows.largest(max_display)
        order = rows.similar_order(effects)
        ax = canvas.axes_with_rows(ax, short_labels(names), 0.38)
        limit = np.nanquantile(np.abs(effects), 0.99) or np.abs(effects).max() or 1.0
        scale = Normalize(-limit, limit)
        image = ax.imshow(effects[order].T, _EFFECTS, scale, aspect="auto", interpolation="nearest")
        changes = rows.predictions[order] - rows.base
        ax.plot(-1.6 - changes / (np.abs(changes).max() or 1.0), color="0.15", linewidth=0.7)
        ax.axhline(-1.6, color="0.7", linewidth=0.6, linestyle="--", zorder=0)
        labels = [label.get_text() for label in ax.get_yticklabels()]
        ax.set_yticks([-1.6, *range(len(names))], ["prediction", *labels])
        ax.set_ylim(len(names) - 0.5, -2.7)
        canvas.colorbar(ax, image, f"SHAP value ({rows.unit})", extend="both")
        title = f"SHAP values of {len(rows):,} rows"
        return canvas.finish(ax, title, "rows, with like explanations side by side")

    def scatter(
        self,
        feature: str,
        *,
        color: str | None = "auto",
        output: Any = None,
        max_rows: int = 2_000,
        max_categories: int = 30,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a feature's SHAP values against its own values.

        Parameters
        ----------
        feature : str
            The feature to draw.
        color : str or None, default="auto"
            The feature that colours the dots. "auto" picks the one that interacts most.
        output : label, optional
            The class or target to draw, for a model that has several.
        max_rows : int, default=2000
            How many rows of the sample to draw.
        max_categories : int, default=30
            How many categories to show, most frequent first.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        rows = self._sample(output, max_rows)
        own = rows.position(feature)
        if color == "auto":
            partner = rows.partner(own)
        else:
            partner = None if color is None else rows.position(color)
        axis, x = rows.scattered(own, max_categories)
        ax = canvas.axes_for(ax, 5)
        ax.axhline(0, color="0.75", linewidth=0.8, zorder=0)
        colors = SERIES[0] if partner is None else _color_key(ax, rows, partner)
        ax.scatter(x, rows.effects[:, own], color=colors, **_DOTS)
        canvas.set_ticks(ax.xaxis, axis)
        title = f"SHAP values of {np.isfinite(x).sum():,} rows"
        return canvas.finish(ax, title, axis.title, f"SHAP value ({rows.unit})")


def _shown(link: str) -> Callable[[float], str]:
    return lambda value: spell(expit(value), 3) if link == "logit" else spell(value)


def _draw_steps(steps: Steps, starts: np.ndarray, ax: Axes | None) -> Axes:
    ax = canvas.axes_with_rows(ax, steps.labels, 0.33)
    colors = np.where(steps.effects > 0, RAISES, LOWERS)
    ax.use_sticky_edges = False
    bars = ax.barh(np.arange(len(starts)), steps.effects, 0.7, starts, color=colors)
    ax.bar_label(bars, [signed(effect) for effect in steps.effects], padding=3, fontsize="small")
    ax.margins(x=0.18)
    return ax


def _color_key(ax: Axes, rows: Contributions, feature: int) -> Any:
    """Draw a legend or colour bar for a feature, and return each row's colour."""
    key, name = rows.color_key(feature), shorten(rows.features[feature])
    if key.is_category:
        palette = [*SERIES[: key.n_named], NEUTRAL]
        dots = [Line2D([], [], color=c, marker="o", linestyle="") for c in palette]
        canvas.legend(ax, dots[: len(key.labels)], key.labels, name)
        return np.array(palette)[key.shades.astype(int)]
    missing = " (grey: missing)" if np.isnan(key.shades).any() else ""
    bar = canvas.colorbar(ax, ScalarMappable(Normalize(0, 1), _SHADES), name + missing)
    bar.set_ticks(key.ticks, labels=key.labels)
    return _SHADES(key.shades)
