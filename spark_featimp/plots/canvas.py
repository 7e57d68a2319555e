"""Holds the matplotlib steps that plots share. All text from the user passes through `literal`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from spark_featimp.errors import OptionError
from spark_featimp.plots import fonts
from spark_featimp.plots.data.axis import Axis
from spark_featimp.plots.data.bars import Bars
from spark_featimp.plots.style import SERIES, short_labels

_BESIDE_AXES: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
_LEGEND_STYLE: dict[str, Any] = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}


def literal(text: str) -> str:
    """Escape dollar signs, between which matplotlib would read a formula."""
    return text.replace("$", r"\$")


def axes_for(ax: Axes | None, height: float = 4.8, width: float = 8.5) -> Axes:
    """Return `ax`, or else new axes of this size in inches, in the style that all plots share."""
    if ax is None:
        ax = plt.figure(figsize=(width, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def space_for(ax: Axes | None) -> Any:
    """Return `ax`, or else new 3-D axes.

    Those get fixed margins: matplotlib 3.7 cannot lay them out.
    """
    if ax is None:
        return plt.figure(figsize=(8, 6.5)).add_axes((0.02, 0.04, 0.96, 0.9), projection="3d")
    if ax.name != "3d":
        raise OptionError('A surface needs 3-D axes: figure.add_subplot(projection="3d").')
    return ax


def axes_with_rows(ax: Axes | None, names: Iterable[str], inches_each: float = 0.3) -> Axes:
    """Return axes with a named row at each of the heights 0, 1, 2 and so on, from the top."""
    labels = [literal(name) for name in names]
    lines = max((label.count("\n") + 1 for label in labels), default=1)
    ax = axes_for(ax, 1.5 + len(labels) * max(inches_each, 0.18 * lines), 9)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax


def finish(ax: Axes, title: str, x: str | None = None, y: str | None = None) -> Axes:
    """Set the title and the labels of the axes, and find fonts for all their text."""
    ax.set_title(literal(title), loc="left", fontsize="medium", fontweight="bold")
    if x is not None:
        ax.set_xlabel(literal(textwrap.fill(x, 70)))
    if y is not None:
        ax.set_ylabel(literal(textwrap.fill(y, 45)))
    fonts.add_fallbacks(ax)
    return ax


def legend(ax: Axes, handles: Sequence[Any], names: Iterable[str], title: Any = None) -> None:
    """Add a legend beside the axes, where it hides no data."""
    heading = literal(textwrap.fill(title, 24)) if title else None
    made = ax.legend(handles, ["."] * len(handles), title=heading, **_BESIDE_AXES, **_LEGEND_STYLE)
    # Set afterwards, because matplotlib drops labels that start with an underscore.
    for text, name in zip(made.get_texts(), short_labels(names, 24), strict=True):
        text.set_text(literal(name))


def colorbar(ax: Axes, colors: Any, label: str, **options: Any) -> Any:
    """Add a labelled colour bar beside the axes, and return it."""
    bar = ax.figure.colorbar(colors, ax=ax, aspect=35, pad=0.02, **options)
    bar.set_label(literal(textwrap.fill(label, 45)))
    bar.outline.set_visible(False)
    fonts.add_fallbacks(bar.ax)
    return bar


def set_ticks(side: Any, axis: Axis, most: int = 60) -> None:
    """Put up to `most` of the ticks of `axis` on `side`, which is matplotlib's x or y axis."""
    if axis.ticks is None or axis.labels is None:
        return
    kept = np.unique(np.linspace(0, len(axis.ticks) - 1, most).round().astype(int))
    labels = [literal(axis.labels[i]) for i in kept]
    side.set_ticks([axis.ticks[i] for i in kept], labels)
    if len(labels) > 12:
        side.set_tick_params(labelsize="small")
    if side.axis_name == "x" and len(labels) * max(map(len, labels)) > 80:
        plt.setp(side.get_ticklabels(), rotation=45, ha="right", rotation_mode="anchor")


def series_color(number: int) -> str:
    return SERIES[number % len(SERIES)]


def zero_line(ax: Axes) -> None:
    """Draw a vertical line at zero, and a light grid."""
    ax.axvline(0, color="0.35", linewidth=0.8)
    ax.grid(axis="x", color="0.92")


def draw_bars(bars: Bars, title: str, ax: Axes | None, *, label_width: int = 40) -> Axes:
    """Draw horizontal bars, with several series stacked or side by side."""
    n_rows, n_series = bars.values.shape
    abreast = 1 if bars.is_stacked else n_series
    ax = axes_with_rows(ax, short_labels(bars.values.index, label_width), 0.18 + 0.12 * abreast)
    height, left, handles = 0.76 / abreast, np.zeros(n_rows), []
    for i, values in enumerate(bars.values.to_numpy(float).T):
        heights = np.arange(n_rows) + (i % abreast - (abreast - 1) / 2) * height
        style: dict[str, Any] = {"color": series_color(i), "error_kw": {"lw": 1, "capsize": 2}}
        handles.append(ax.barh(heights, values, height, left, xerr=bars.whiskers, **style))
        if bars.is_stacked:
            left = left + values
    zero_line(ax)
    if bars.is_share:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    if n_series > 1 or bars.values.columns.name:
        legend(ax, handles, bars.values.columns, bars.values.columns.name)
    return finish(ax, title + bars.cut_note, bars.unit)
