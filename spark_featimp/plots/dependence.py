"""Plots of partial dependence, ICE and accumulated local effects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from spark_featimp.plots import canvas
from spark_featimp.plots.data import bars, choices
from spark_featimp.plots.data.contributions import jitter
from spark_featimp.plots.data.curves import Curve, Dependence, Histogram, LocalEffects, Surfaces
from spark_featimp.plots.importance import Plots, in_segment
from spark_featimp.plots.style import NEUTRAL, SERIES, shorten
from spark_featimp.tables import RunRecord

_STRIP = 0.14
"""The part of the axes' height that shows the data's distribution."""
_ICE_COLOR = SERIES[4]


class DependencePlots(Plots):
    """Draws partial dependence and ICE curves."""

    @cached_property
    def _curves(self) -> Dependence:
        return Dependence(self._run)

    def curves(
        self,
        feature: str | None = None,
        *,
        output: Any = None,
        centered: bool = False,
        ice_rows: int = 100,
        segment: Any = None,
        max_categories: int = 30,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw ICE curves, with the PDP on top and the data's distribution beneath.

        Without `output`, a model of several outputs gets each one's PDP, and no ICE curves.

        Parameters
        ----------
        feature : str, optional
            The feature to draw. It may be left out if the result has only one.
        output : label, optional
            The class or target to draw, for a model that has several.
        centered : bool, default=False
            Whether to start every curve at zero.
        ice_rows : int, default=100
            How many of the sampled ICE curves to draw.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        max_categories : int, default=30
            How many categories to show, most frequent first.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        outputs = _outputs(self._run.record, output, segment)
        n_ice = ice_rows if len(outputs) == 1 else 0
        options = {"segment": segment, "ice_rows": n_ice, "most_categories": max_categories}
        curves = {name: self._curves.curve(feature, o, **options) for name, o in outputs.items()}
        if len(curves) > 1:
            unit = choices.shared_unit(self._run.record, self._curves.made.scale)
            curves = {name: replace(curve, unit=unit) for name, curve in curves.items()}
        if centered or self._curves.made.definition == "centered":
            curves = {name: curve.centered() for name, curve in curves.items()}
        return _draw(curves, in_segment("Partial dependence", segment), ax)

    def segments(
        self,
        feature: str | None = None,
        segments: Iterable[Any] | None = None,
        *,
        output: Any = None,
        centered: bool = False,
        max_categories: int = 30,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the PDP in each segment of `by`.

        Parameters
        ----------
        feature : str, optional
            The feature to draw. It may be left out if the result has only one.
        segments : list, optional
            The values of the run's `by` column to draw. By default, the six largest segments.
        output : label, optional
            The class or target to draw, for a model that has several.
        centered : bool, default=False
            Whether to start every curve at zero.
        max_categories : int, default=30
            How many categories to show, most frequent first.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        names, n_segments = self._curves.segments(feature, segments)
        curves = {
            name: self._curves.curve(feature, output, segment=name, most_categories=max_categories)
            for name in names
        }
        if centered:
            curves = {name: curve.centered() for name, curve in curves.items()}
        heading = bars.legend_title(self._run.record, len(names), n_segments)
        return _draw(curves, "Partial dependence by segment", ax, heading)

    def heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        output: Any = None,
        segment: Any = None,
        max_categories: int = 30,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a pair's PDP as colours, with crosses on the points that no row lies near.

        Parameters
        ----------
        x : str, optional
            The pair's first feature. It may be left out if the result has only one pair.
        y : str, optional
            The pair's second feature.
        output : label, optional
            The class or target to draw, for a model that has several.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        max_categories : int, default=30
            How many categories to show, most frequent first.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        surface = Surfaces(self._run).surface(x, y, output, segment, max_categories)
        ax = canvas.axes_for(ax, 6)
        image = ax.imshow(surface.mean, origin="lower", aspect="auto", interpolation="nearest")
        image.set_cmap("viridis")
        rows, columns = np.nonzero(~surface.has_rows)
        ax.scatter(columns, rows, s=10, marker="x", color="white", linewidths=0.6, alpha=0.8)
        canvas.set_ticks(ax.xaxis, surface.x)
        canvas.set_ticks(ax.yaxis, surface.y)
        canvas.colorbar(ax, image, surface.unit)
        key = " (x: no rows here)" if len(rows) else ""
        title = in_segment("Partial dependence", segment) + key
        return canvas.finish(ax, title, surface.x.title, surface.y.title)

    def surface(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        output: Any = None,
        segment: Any = None,
        max_categories: int = 12,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a pair's PDP in three dimensions.

        Parameters
        ----------
        x : str, optional
            The pair's first feature. It may be left out if the result has only one pair.
        y : str, optional
            The pair's second feature.
        output : label, optional
            The class or target to draw, for a model that has several.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        max_categories : int, default=12
            How many categories to show, most frequent first.
        ax : matplotlib.axes.Axes, optional
            Axes with `projection="3d"`. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        surface = Surfaces(self._run).surface(x, y, output, segment, max_categories)
        space = canvas.space_for(ax)
        across, up = np.meshgrid(surface.x.ticks or [], surface.y.ticks or [])
        space.plot_surface(across, up, surface.mean, cmap="viridis", rstride=1, cstride=1)
        for side, axis in ((space.xaxis, surface.x), (space.yaxis, surface.y)):
            labels = [shorten(label, 14) for label in axis.labels or []]
            most = len(labels) if len(labels) <= max_categories else 7
            canvas.set_ticks(side, replace(axis, labels=labels), most)
            side.labelpad = 4 + 1.3 * max(map(len, labels))
        space.tick_params(labelsize="small")
        space.zaxis.set_rotate_label(False)  # which would turn it upside down
        space.set_zlabel(canvas.literal(surface.unit), labelpad=8, rotation=90)
        space.view_init(elev=25, azim=-125)
        space.set_box_aspect(None, zoom=0.9)  # or the figure cuts off the labels
        title = in_segment("Partial dependence", segment)
        return canvas.finish(space, title, shorten(surface.x.title), shorten(surface.y.title))


class AlePlots(Plots):
    """Draws accumulated local effects."""

    def curves(
        self,
        feature: str | None = None,
        *,
        output: Any = None,
        segment: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the accumulated effect, centred on zero, with the data's distribution beneath.

        Parameters
        ----------
        feature : str, optional
            The feature to draw. It may be left out if the result has only one.
        output : label, optional
            The class or target to draw, for a model that has several.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        effects, record = LocalEffects(self._run), self._run.record
        outputs = _outputs(record, output, segment)
        curves = {name: effects.curve(feature, wanted, segment) for name, wanted in outputs.items()}
        if len(curves) > 1:
            unit = f"effect on {choices.shared_unit(record, effects.made.scale)}"
            curves = {name: replace(curve, unit=unit) for name, curve in curves.items()}
        return _draw(curves, in_segment("Accumulated local effects", segment), ax)


def _outputs(record: RunRecord, output: Any, segment: Any) -> dict[str, Any]:
    """By legend entry, the output to draw. More outputs than colours need a choice."""
    if output is None and 1 < len(record.outputs) <= len(SERIES):
        return {name: name for name in record.outputs}
    return {"all rows" if segment is None else "the segment's rows": output}


def _draw(
    curves: Mapping[str, Curve], title: str, ax: Axes | None, heading: str | None = None
) -> Axes:
    ax, first = canvas.axes_for(ax, 5, 9), next(iter(curves.values()))
    handles: list[Any] = [
        _draw_mean(ax, curve, canvas.series_color(i)) for i, curve in enumerate(curves.values())
    ]
    names = list(curves)
    if len(first.ice):
        _draw_ice(ax, first)
        handles.append(Line2D([], [], color=_ICE_COLOR, linewidth=1))
        names.append(f"{len(first.ice):,} single rows (ICE)")
    _draw_histogram(ax, first.histogram)
    canvas.set_ticks(ax.xaxis, first.axis)
    handles.append(Patch(color=NEUTRAL, alpha=0.6))
    canvas.legend(ax, handles, [*names, "where the data lies"], heading)
    return canvas.finish(ax, title, first.axis.title, first.unit)


def _draw_mean(ax: Axes, curve: Curve, color: str) -> Line2D:
    x, line, apart = curve.axis.positions, curve.axis.line, curve.axis.apart
    style: dict[str, Any] = {"color": color, "zorder": 3}
    (joined,) = ax.plot(x[line], curve.mean[line], marker="o", markersize=3, linewidth=2.2, **style)
    (dots,) = ax.plot(x[apart], curve.mean[apart], "D", markeredgecolor="white", ms=8, **style)
    return joined if len(line) else dots


def _draw_ice(ax: Axes, curve: Curve) -> None:
    x, line, apart = curve.axis.positions, curve.axis.line, curve.axis.apart
    alpha = float(np.clip(3 / np.sqrt(len(curve.ice)), 0.08, 0.8))
    paths = [np.column_stack([x[line], row[line]]) for row in curve.ice]
    ax.add_collection(LineCollection(paths, colors=_ICE_COLOR, linewidths=0.7, alpha=alpha))
    across = x[apart] + jitter(len(curve.ice), curve.axis.slot)[:, None]
    ax.scatter(across, curve.ice[:, apart], s=7, color=_ICE_COLOR, alpha=1.2 * alpha, linewidths=0)
    ax.autoscale_view()
    if (limits := curve.limits()) is not None:
        ax.set_ylim(limits)


def _draw_histogram(ax: Axes, histogram: Histogram) -> None:
    """In a strip of the same axes, so that a caller's one `ax` holds the whole plot."""
    low, high = ax.get_ylim()
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]
    strip = (high - low) * _STRIP / (1 - _STRIP)
    ax.use_sticky_edges = False
    look: dict[str, Any] = {"color": NEUTRAL, "alpha": 0.6, "linewidth": 0, "zorder": 2.2}
    heights = 0.9 * strip * histogram.heights
    ax.bar(histogram.centers, heights, histogram.widths, low - strip, **look)
    ax.axhspan(low - strip, low, color="white", zorder=2.1)  # over curves that leave the range
    ax.axhline(low, color="0.8", linewidth=0.6, zorder=2.2)
    ax.set_yticks(ticks)
    ax.set_ylim(low - strip, high)
    ax.grid(axis="y", color="0.92")
