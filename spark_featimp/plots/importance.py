"""Plots of importance and of ranked interactions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from spark_featimp.methods.registry import method_named
from spark_featimp.plots import canvas
from spark_featimp.plots.data import bars
from spark_featimp.plots.style import SERIES, short_labels
from spark_featimp.runs import Run

_PAIR_WIDTH = 1_000  # each of a pair's names is already cut


class Plots:
    """A result's `.plot`. Each static plot takes `ax=`, and returns the axes that it drew on."""

    def __init__(self, run: Run, method: str) -> None:
        self._run, self._method = run, method

    def __repr__(self) -> str:
        names = [f".{name}()" for name in dir(self) if not name.startswith("_")]
        return f"Plots: {', '.join(names)}"


def in_segment(title: str, segment: Any) -> str:
    return title if segment is None else f"{title} in {segment}"


class RankedPlots(Plots):
    """Draws what all methods that rank features have in common."""

    @property
    def _title(self) -> str:
        name = method_named(self._method).label
        return f"{name[0].upper()}{name[1:]} importance"

    def segments(
        self,
        segments: Iterable[Any] | None = None,
        *,
        metric: str | None = None,
        output: Any = None,
        max_display: int = 12,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the importances in the segments of `by` side by side.

        Parameters
        ----------
        segments : list, optional
            The values of the run's `by` column to draw. By default, the six largest segments.
        metric : str, optional
            One of the run's scorers. By default, the first.
        output : label, optional
            The class or target to draw, for a model that has several.
        max_display : int, default=12
            How many features to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        data = bars.segments(
            self._run, self._method, metric=metric, output=output, wanted=segments, most=max_display
        )
        return canvas.draw_bars(data, f"{self._title} by segment", ax)

    def _bar(
        self, metric: str | None, output: Any, segment: Any, most: int, ax: Axes | None
    ) -> Axes:
        data = bars.importance(
            self._run, self._method, metric=metric, output=output, segment=segment, most=most
        )
        return canvas.draw_bars(data, in_segment(self._title, segment), ax)


class ImportancePlots(RankedPlots):
    """Draws impurity, permutation or drop-column importance."""

    def bar(
        self,
        *,
        metric: str | None = None,
        segment: Any = None,
        max_display: int = 20,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw sorted bars, with 95% intervals or else a standard deviation either side.

        Parameters
        ----------
        metric : str, optional
            One of the run's scorers. By default, the first.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        max_display : int, default=20
            How many features to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        return self._bar(metric, None, segment, max_display, ax)

    def repeats(
        self,
        *,
        metric: str | None = None,
        segment: Any = None,
        max_display: int = 20,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a dot for each repeat, over a band from the first quartile to the third.

        Parameters
        ----------
        metric : str, optional
            One of the run's scorers. By default, the first.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        max_display : int, default=20
            How many features to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        data = bars.repeats(
            self._run, self._method, metric=metric, segment=segment, most=max_display
        )
        ax = canvas.axes_with_rows(ax, short_labels(data.values.index))
        drops, rows = data.values.to_numpy(), np.arange(len(data.values))
        low, middle, high = np.quantile(drops, [0.25, 0.5, 0.75], axis=1)
        ax.use_sticky_edges = False
        ax.barh(rows, high - low, 0.7, low, color=SERIES[0], alpha=0.2)
        heights = rows[:, None] + np.linspace(-0.3, 0.3, drops.shape[1] + 2)[1:-1]
        ax.scatter(drops.ravel(), heights.ravel(), s=12, color=SERIES[0], alpha=0.7, linewidths=0)
        ax.vlines(middle, rows - 0.35, rows + 0.35, color="0.1", linewidth=1)
        canvas.zero_line(ax)
        title = in_segment(f"{self._title} in each repeat", segment)
        return canvas.finish(ax, title + data.cut_note, data.unit)


class ExplanationPlots(Plots):
    """Draws the methods of one run together."""

    def methods(self, *, max_display: int = 15, ax: Axes | None = None) -> Axes:
        """Draw each method's share of importance, side by side.

        Parameters
        ----------
        max_display : int, default=15
            How many features to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        return canvas.draw_bars(bars.methods(self._run, max_display), "Importance by method", ax)


class InteractionStrengthPlots(Plots):
    """Draws Friedman's H."""

    def bar(
        self,
        *,
        measure: Literal["h", "strength"] = "h",
        output: Any = None,
        segment: Any = None,
        max_display: int = 15,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the pairs, ranked by the strength of their interaction.

        Parameters
        ----------
        measure : {"h", "strength"}, default="h"
            H is relative to the pair's own effect, and `strength` is in the output's units.
        output : label, optional
            The class or target to draw, for a model that has several.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        max_display : int, default=15
            How many pairs to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        data = bars.interactions(self._run, self._method, output, max_display, measure, segment)
        return canvas.draw_bars(
            data, in_segment("Interaction strength", segment), ax, label_width=_PAIR_WIDTH
        )


class ShapInteractionPlots(Plots):
    """Draws SHAP interaction values."""

    def bar(
        self,
        *,
        output: Any = None,
        segment: Any = None,
        max_display: int = 15,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the pairs, ranked by their mean absolute SHAP interaction value.

        Parameters
        ----------
        output : label, optional
            The class or target to draw, for a model that has several.
        segment : scalar, optional
            One value of the run's `by` column. By default, all rows.
        max_display : int, default=15
            How many pairs to show.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.
        """
        data = bars.interactions(self._run, self._method, output, max_display, segment=segment)
        return canvas.draw_bars(
            data, in_segment("SHAP interactions", segment), ax, label_width=_PAIR_WIDTH
        )
