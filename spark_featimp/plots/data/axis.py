"""Places a feature's values along an axis, be they numbers, times, categories or missing."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from spark_featimp.methods.grids import as_seconds
from spark_featimp.plots.style import MISSING, short_labels, shorten, spell

_TICK_WIDTH = 24


@dataclass(frozen=True)
class Axis:
    """Tells where each of some values lies along an axis, and how that axis is labelled."""

    title: str
    positions: np.ndarray
    """The place of each value; NaN for a value that is left out."""
    is_joined: np.ndarray
    """Whether a line may pass through the value: true of numbers and times."""
    ticks: list[float] | None = None
    """The places of the ticks; None leaves them to the charting library."""
    labels: list[str] | None = None
    slot: float = 1.0
    """The room that a category or the missing point has."""

    @property
    def line(self) -> np.ndarray:
        """The values that a line joins, from left to right."""
        joined = np.flatnonzero(self.is_joined)
        return joined[np.argsort(self.positions[joined])]

    @property
    def apart(self) -> np.ndarray:
        """The values that stand alone: categories, and the missing point."""
        return np.flatnonzero(~self.is_joined & np.isfinite(self.positions))

    @property
    def drawn(self) -> np.ndarray:
        """The values that are shown: first those on the line, and then those apart."""
        return np.concatenate([self.line, self.apart])


def as_numbers(values: pd.Series) -> np.ndarray | None:
    """Return the values as floats, with times as seconds since 1970; None for categories."""
    if values.dtype.kind == "M":
        return as_seconds(values)
    is_decimal = any(isinstance(value, Decimal) for value in values.dropna().iloc[:1])
    if values.dtype.kind in "iuf" or is_decimal:
        return values.astype(float).to_numpy()
    return None


def number_axis(name: str, numbers: np.ndarray, *, is_time: bool = False) -> Axis:
    """Place numbers on an axis. Missing values get a place of their own, right of the largest."""
    is_finite, is_missing = np.isfinite(numbers), np.isnan(numbers)
    low, high = (numbers[is_finite].min(), numbers[is_finite].max()) if is_finite.any() else (0, 0)
    slot = (high - low or abs(high) or 1.0) / 14
    positions = np.where(is_finite, numbers, np.where(is_missing, high + 2 * slot, np.nan))
    if not (is_time or is_missing.any()):
        return Axis(shorten(name, 70), positions, is_finite, slot=slot)
    ticks, labels = _time_ticks(low, high) if is_time else _round_ticks(low, high)
    if not is_finite.any():
        ticks, labels = [], []
    if is_missing.any():
        ticks, labels = [*ticks, high + 2 * slot], [*labels, MISSING]
    return Axis(shorten(name, 70), positions, is_finite, ticks, labels, slot)


def _round_ticks(low: float, high: float) -> tuple[list[float], list[str]]:
    if low == high:
        return [low], [spell(low)]
    steps = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
    ticks = [tick for tick in map(float, steps) if low <= tick <= high]
    return ticks, [spell(tick, 10) for tick in ticks]


def _time_ticks(low: float, high: float) -> tuple[list[float], list[str]]:
    ticks = list(np.unique(np.linspace(low, high, 4)))
    pattern = "%Y-%m-%d" if high - low > 4 * 86_400 else "%Y-%m-%d\n%H:%M:%S"
    return ticks, [pd.Timestamp(round(tick), unit="s").strftime(pattern) for tick in ticks]


def category_axis(name: str, labels: list[str], weights: np.ndarray, most: int) -> Axis:
    """Place distinct categories in the order given. Of too many, keep those of most weight."""
    kept = np.sort(np.argsort(-np.nan_to_num(weights), kind="stable")[:most])
    positions = np.full(len(labels), np.nan)
    positions[kept] = np.arange(len(kept))
    note = f" ({most} most frequent of {len(labels):,})" if len(labels) > most else ""
    shown = short_labels([labels[i] for i in kept], _TICK_WIDTH)
    ticks = [float(i) for i in range(len(kept))]
    return Axis(shorten(name, 50) + note, positions, np.zeros(len(labels), bool), ticks, shown)


def value_axis(name: str, values: pd.Series, most_categories: int) -> Axis:
    """Place the values of sampled rows on an axis of numbers or of categories."""
    if (numbers := as_numbers(values)) is not None:
        return number_axis(name, numbers, is_time=values.dtype.kind == "M")
    codes, levels = category_codes(values)
    axis = category_axis(name, levels, np.bincount(codes), most_categories)
    return Axis(axis.title, axis.positions[codes], axis.is_joined[codes], axis.ticks, axis.labels)


def category_codes(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each value's code, and the levels as text. They are sorted, with missing last."""
    codes, levels = pd.factorize(values.astype(object).map(spell).where(values.notna()), sort=True)
    labels = [*levels, MISSING] if (codes < 0).any() else list(levels)
    return np.where(codes < 0, len(levels), codes), labels


def grid_labels(points: pd.DataFrame) -> list[str]:
    """Return the text for each grid point: its category, or else its number."""
    pairs = zip(points["value"], points["category"], strict=True)
    return [text if isinstance(text, str) else spell(number) for number, text in pairs]


def grid_axis(name: str, points: pd.DataFrame, most_categories: int) -> Axis:
    """Place a feature's rows of the `pdp` table on an axis."""
    kind, weights = points["kind"].iloc[0], points["data_share"].to_numpy(float)
    if kind == "category":
        weights = np.where(points["is_missing"], np.inf, weights)  # always shown
        return category_axis(name, grid_labels(points), weights, most_categories)
    return number_axis(name, points["value"].to_numpy(float), is_time=kind == "datetime")
