"""Prepares partial dependence, ICE and ALE curves, and two-feature surfaces."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from spark_featimp.errors import OptionError, listing
from spark_featimp.plots.data import axis as axes
from spark_featimp.plots.data import choices
from spark_featimp.plots.data.axis import Axis
from spark_featimp.plots.data.choices import Output
from spark_featimp.runs import RunTables


@dataclass(frozen=True)
class Histogram:
    """Describes the data's distribution along an axis. Heights run from 0 to 1."""

    centers: np.ndarray
    widths: np.ndarray
    heights: np.ndarray


@dataclass(frozen=True)
class Curve:
    """Holds one feature's mean curve for one output, with any curves of single rows."""

    axis: Axis
    mean: np.ndarray
    ice: np.ndarray
    """The curves of single rows, of shape (rows, points); there may be no rows."""
    unit: str
    histogram: Histogram

    def centered(self) -> Curve:
        """Return each curve as its change from the first point that is shown."""
        first = self.axis.drawn[0]
        unit = self.unit if self.unit.startswith("change in") else f"change in {self.unit}"
        return replace(
            self, mean=self.mean - self.mean[first], ice=self.ice - self.ice[:, [first]], unit=unit
        )

    def limits(self) -> tuple[float, float] | None:
        """Return the range to show, if a few outlying ICE curves would flatten all the others."""
        if len(self.ice) < 20:
            return None
        shown = self.axis.drawn
        usual = np.vstack([np.quantile(self.ice, [0.05, 0.95], axis=0), self.mean])[:, shown]
        low, high = usual.min(), usual.max()
        if not 0 < 2 * (high - low) < np.ptp(self.ice[:, shown]):
            return None
        return low - 0.2 * (high - low), high + 0.2 * (high - low)


def _nearest_histogram(axis: Axis, shares: np.ndarray) -> Histogram:
    """Build a histogram from the share of rows nearest each point.

    Between uneven points, area stands for share.
    """
    centers, widths = axis.positions.copy(), np.full(len(shares), 0.8 * axis.slot)
    joined = axis.line
    points = centers[joined]
    # A few points, or even steps, are usually the values themselves, and not ranges.
    if len(points) > 10 and np.ptp(np.diff(points)) > 1e-6 * np.ptp(points):
        edges = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
        centers[joined], widths[joined] = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    elif len(points) > 1:
        widths[:] = np.clip(0.8 * np.diff(points).min(), axis.slot / 10, axis.slot)
    return _histogram(centers, widths, shares)


def _histogram(centers: np.ndarray, widths: np.ndarray, shares: np.ndarray) -> Histogram:
    shown = np.isfinite(centers) & (widths > 0)
    density = np.nan_to_num(shares[shown]) / widths[shown]
    return Histogram(centers[shown], widths[shown], density / (density.max(initial=0) or 1.0))


class _ByFeature:
    """Splits a table by feature once, so that drawing each of many features stays cheap."""

    def __init__(self, run: RunTables, name: str, method: str, remedy: str) -> None:
        self._table = choices.small_table(run, name, remedy)
        self.run, self.made = run, run.record.methods[method]
        self._rows = self._table.groupby("feature", sort=False).indices
        self.features = list(self._table["feature"].unique())

    def __contains__(self, feature: str) -> bool:
        return feature in self._rows

    def rows(self, feature: str | None) -> pd.DataFrame:
        """Return a feature's rows. None will do if the table has only one feature."""
        if feature is None and len(self.features) > 1:
            raise OptionError(f"This result has features {listing(self.features)}. Name one.")
        if feature not in self._rows:
            wanted = self.features[0] if feature is None else feature
            feature = choices.choose(wanted, self.features, "feature")
        return self._table.iloc[self._rows[feature]]


class Dependence(_ByFeature):
    """Reads partial dependence and ICE curves from a run."""

    def __init__(self, run: RunTables) -> None:
        super().__init__(run, "pdp", "dependence", "Name single features for partial dependence.")

    def curve(
        self,
        feature: str | None,
        output: Any,
        *,
        segment: Any = None,
        ice_rows: int = 0,
        most_categories: int,
    ) -> Curve:
        """Return a feature's partial dependence, with up to `ice_rows` curves of single rows."""
        chosen, rows = Output.of(self.run.record, output), self.rows(feature)
        overall, points = chosen.rows_in(rows, None), chosen.rows_in(rows, segment)
        most_categories = choices.positive(most_categories, "max_categories")
        axis = axes.grid_axis(rows["feature"].iloc[0], overall, most_categories)
        mean, ice = points["mean"].to_numpy(), self._ice(points, ice_rows)
        unit = chosen.unit(self.made.scale)
        if self.made.definition == "centered":
            mean, ice, unit = chosen.change(mean), chosen.change(ice), f"change in {unit}"
        else:
            mean, ice = chosen.level(mean, self.made.scale), chosen.level(ice, self.made.scale)
        histogram = _nearest_histogram(axis, overall["data_share"].to_numpy())
        return Curve(axis, mean, ice, unit, histogram)

    @cached_property
    def _ice_rows(self) -> dict[tuple[str, str], np.ndarray]:
        if (sample := self.run.table("ice_sample")) is None:
            return {}
        labels = sample.select(["feature", "output"]).to_pandas()
        return labels.groupby(["feature", "output"]).indices

    def _ice(self, points: pd.DataFrame, most: int) -> np.ndarray:
        first, sample = points.iloc[0], self.run.table("ice_sample")
        if not most or sample is None:
            return np.empty((0, len(points)))
        rows = self._ice_rows[first["feature"], first["output"]]
        curves = sample.slice(rows[0], rows[-1] + 1 - rows[0]).take(rows - rows[0])
        if isinstance(first["segment"], str):
            curves = curves.filter(pc.field("segment") == first["segment"])
        values = pc.list_flatten(curves["predictions"]).to_numpy().reshape(-1, len(points))
        return values[choices.spread_over(len(values), choices.positive(most, "ice_rows"))]

    def segments(self, feature: str | None, wanted: Iterable[Any] | None) -> tuple[list[str], int]:
        """Return the segments to show, and how many there are."""
        rows = self.rows(feature)
        return choices.largest_segments(rows, wanted, 6), rows["segment"].nunique()


class LocalEffects(_ByFeature):
    """Reads accumulated local effects from a run."""

    def __init__(self, run: RunTables) -> None:
        super().__init__(run, "ale", "ale", "Add ale to its methods.")

    def curve(self, feature: str | None, output: Any, segment: Any = None) -> Curve:
        """Return a feature's accumulated local effects."""
        chosen, rows = Output.of(self.run.record, output), self.rows(feature)
        rows = chosen.rows_in(rows, segment)
        edges, counts = rows["value"].to_numpy(), rows["n_rows"].to_numpy(float)
        return Curve(
            axes.number_axis(rows["feature"].iloc[0], edges),
            chosen.change(rows["effect"].to_numpy()),
            np.empty((0, len(rows))),
            f"effect on {chosen.unit(self.made.scale)}",
            _histogram((edges[1:] + edges[:-1]) / 2, np.diff(edges), counts[1:]),
        )


@dataclass(frozen=True)
class Surface:
    """Holds the partial dependence on two features.

    Points lie at equal steps, whatever their values.
    """

    x: Axis
    y: Axis
    mean: np.ndarray
    """The mean prediction, of shape (y, x)."""
    has_rows: np.ndarray
    """Whether any row lies nearest the point; elsewhere the model extrapolates."""
    unit: str


class Surfaces:
    """Reads the partial dependence on pairs of features from a run."""

    def __init__(self, run: RunTables) -> None:
        self._record = run.record
        table = choices.small_table(run, "pdp_2d", 'Name pairs, as in features=[("a", "b")].')
        self._rows = dict(iter(table.groupby(["feature_x", "feature_y"], sort=False)))
        self.pairs = list(self._rows)

    def _of_pair(self, x: str | None, y: str | None) -> tuple[pd.DataFrame, str, str]:
        """Return the pair's rows, and the suffixes of the columns that are drawn across and up."""
        names = [name for pair in self.pairs for name in pair]
        x, y = (None if f is None else choices.choose(f, names, "feature") for f in (x, y))
        matches = [pair for pair in self.pairs if {x, y} - {None} <= set(pair)]
        if (x, y) in self._rows:
            matches = [(x, y)]
        if len(matches) != 1:
            raise OptionError(f"This result has the pairs {listing(self.pairs)}. Name one of them.")
        is_swapped = x == matches[0][1] or y == matches[0][0]
        return self._rows[matches[0]], *(("_y", "_x") if is_swapped else ("_x", "_y"))

    def surface(
        self, x: str | None, y: str | None, output: Any, segment: Any, most_categories: int
    ) -> Surface:
        """Return the surface with `x` across and `y` up. Either may be None if one pair fits."""
        chosen, (rows, across, up) = Output.of(self._record, output), self._of_pair(x, y)
        rows = chosen.rows_in(rows, segment)
        most_categories = choices.positive(most_categories, "max_categories")
        x_axis, y_axis = (_cell_axis(rows, suffix, most_categories) for suffix in (across, up))
        cells = rows.pivot(
            index="grid_index" + up, columns="grid_index" + across, values=["mean", "data_share"]
        )
        shown = np.ix_(np.isfinite(y_axis.positions), np.isfinite(x_axis.positions))
        scale = self._record.methods["dependence_2d"].scale
        mean = chosen.level(cells["mean"].to_numpy()[shown], scale)
        has_rows = cells["data_share"].to_numpy()[shown] > 0
        return Surface(x_axis, y_axis, mean, has_rows, chosen.unit(scale))


def _cell_axis(rows: pd.DataFrame, suffix: str, most_categories: int) -> Axis:
    index = "grid_index" + suffix
    points = rows.drop_duplicates(index).sort_values(index)
    points = points.rename(columns=lambda name: name.removesuffix(suffix))
    shares = rows.groupby(index)["data_share"].sum().to_numpy()
    most = most_categories if points["kind"].iloc[0] == "category" else len(points)
    return axes.category_axis(points["feature"].iloc[0], axes.grid_labels(points), shares, most)
