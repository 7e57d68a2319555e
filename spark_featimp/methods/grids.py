"""Chooses the values that a feature is set to for partial dependence and ALE.

Each has the feature's own type, so that the value reported is the value scored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.errors import OptionError, listing
from spark_featimp.methods.context import PlanContext
from spark_featimp.models.columns import Column, conformed
from spark_featimp.models.rows import Replacement
from spark_featimp.spelling import spelled
from spark_featimp.tables import COUNT, FLAG, NUMBER, TEXT

Kind = Literal["number", "category", "datetime"]
Spacing = Literal["percentile", "uniform", "centroid"]


def point_columns(suffix: str = "") -> dict[str, pa.DataType]:
    """Return the columns that describe a grid point in a table, but for its kind."""
    columns = {"grid_index": COUNT, "value": NUMBER, "category": TEXT, "is_missing": FLAG}
    return {name + suffix: kind for name, kind in columns.items()}


def kind_of(column: Column, dtype: Any) -> Kind:
    """Tell whether a feature of this dtype is treated as a number, a category or a time."""
    if dtype.kind == "M":
        return "datetime"
    return "number" if dtype.kind in "iufm" and column.spec.levels is None else "category"


@dataclass(eq=False)
class Grid:
    """Holds the points that one feature is set to."""

    values: pd.Series
    """The points, in a series that is named after the feature."""
    kind: Kind
    notes: list[str]
    """Lines for the record that name any sample or cut behind the points."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def name(self) -> str:
        return str(self.values.name)

    @cached_property
    def replacement(self) -> Replacement:
        """The replacement that sets the feature to each point in turn."""
        return Replacement((self.name,), self.values.to_frame())

    def numbers(self, values: pd.Series) -> np.ndarray:
        """Return floats: seconds for durations, seconds since 1970 for times, and NaN for text."""
        if values.dtype.kind in "mM":
            return as_seconds(values)
        is_category = isinstance(values.dtype, pd.CategoricalDtype)
        if is_category and values.cat.categories.dtype.kind in "iuf":
            values = values.astype(float)
        if values.dtype.kind in "biuf":
            return values.to_numpy(float, na_value=np.nan)
        return np.full(len(values), np.nan)

    def columns(self, suffix: str = "") -> dict[str, Any]:
        """Return the columns that describe the points in a result table."""
        missing = self.values.isna().to_numpy()
        text = np.full(len(self), None, object)
        if self.kind != "number":
            text[~missing] = [spelled(value) for value in self.values[~missing]]
        columns = {
            "grid_index": np.arange(len(self)),
            "value": self.numbers(self.values),
            "category": text,
            "is_missing": missing,
            "kind": np.full(len(self), self.kind, object),
        }
        return {name + suffix: column for name, column in columns.items()}

    def nearest(self, values: pd.Series) -> np.ndarray:
        """Return the position of the point that stands for each value; -1 if none does."""
        is_missing = np.asarray(pd.isna(self.values.array))
        present = np.flatnonzero(~is_missing)
        if self.kind == "category" or not len(present):
            points = _as_objects(self.values.iloc[present])
            nearest = np.append(present, -1)[points.get_indexer(_as_objects(values))]
        else:
            numbers = self.numbers(self.values)
            present = present[np.argsort(numbers[present])]
            midpoints = (numbers[present][1:] + numbers[present][:-1]) / 2
            nearest = present[np.searchsorted(midpoints, self.numbers(values))]
        missing_point = np.append(np.flatnonzero(is_missing), -1)[0]
        return np.where(pd.isna(values.array), missing_point, nearest)

    def shares_of(self, values: pd.Series) -> np.ndarray:
        """Return the share of these values that each point stands for."""
        if values.dtype == np.float64:  # sorted values are found in a quarter of the time
            values = pd.Series(np.sort(values.to_numpy()), copy=False)
        return np.bincount(self.nearest(values) + 1, minlength=len(self) + 1)[1:] / len(values)


def as_seconds(values: pd.Series) -> np.ndarray:
    """Return durations as seconds, and times as seconds since 1970."""
    values = _as_pandas_times(values)
    if values.dtype.kind == "M":
        values = values - pd.Timestamp(0, tz=values.dt.tz)
    return values.dt.total_seconds().to_numpy()


def _as_objects(values: pd.Series) -> pd.Index:
    """Return plain objects to compare. In pandas 1, `astype` would leave a sparse column sparse."""
    return pd.Index(values.to_numpy(object), dtype=object)


def _as_pandas_times(values: pd.Series) -> pd.Series:
    """Convert Arrow-backed dates, times and durations, which lack much of pandas' arithmetic."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return pa.array(values).to_pandas(date_as_object=False)
    return values


class Grids:
    """Builds grids from the profile of the data."""

    def __init__(self, context: PlanContext) -> None:
        self._context = context
        self._columns = {column.name: column for column in context.predictor.columns}
        self.sample = context.predictor.conform(context.profile.sample)
        self._dtypes = dict(self.sample.dtypes.items())

    def kind(self, name: str) -> Kind:
        return kind_of(self._columns[name], self._dtypes[name])

    def of(
        self, name: str, spacing: Spacing, resolution: int, *, most_levels: int | None = None
    ) -> Grid:
        """Build a feature's grid of about `resolution` points, or of its categories.

        A missing point comes last, if the column has missing values.
        """
        profile, kind = self._context.profile.features[name], self.kind(name)
        counts, present = profile.counts, self.sample[name]
        if profile.n_missing:
            present = present.dropna()
        most_values = resolution - 1 if spacing == "uniform" else resolution
        notes: list[str] = []
        if kind == "category":
            points = list(counts or present.value_counts().index)
            if counts is None or len(points) > (most_levels or len(points)):
                frequency = counts or present.value_counts().to_dict()
                points = sorted(points, key=lambda level: (-frequency[level], str(level)))
                points = points[: most_levels or resolution]
                notes = [f"{name}: only its {len(points)} most frequent categories"]
            points = self._in_level_order(name, points)
        elif counts is not None and len(counts) <= most_values:
            points = sorted(counts)
        else:
            points = _spaced(present, profile.ends, spacing, resolution)
            notes = self._context.sample_note("inner grid points")
        if profile.n_missing or not points:
            points = [*points, None]
        return Grid(self._typed(name, points), kind, notes)

    def custom(self, name: str, points: Sequence[Any]) -> Grid:
        """Build a grid of the user's own points, in the feature's type."""
        try:
            return Grid(self._typed(name, list(points)), self.kind(name), [])
        except (TypeError, ValueError):
            raise OptionError(
                f"custom_values for {name!r} has {listing(points)}, and the column holds "
                f"{self.sample[name].dtype} values. Give values of that type."
            ) from None

    def _in_level_order(self, name: str, points: list[Any]) -> list[Any]:
        dtype = self._dtypes[name]
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            return [level for level in dtype.categories if level in set(points)]
        return sorted(points, key=lambda point: (isinstance(point, str), point))

    def _typed(self, name: str, points: list[Any]) -> pd.Series:
        """Return the distinct points in the feature's dtype, widened if it cannot hold them."""
        dtype, spec = self._dtypes[name], self._columns[name].spec
        if dtype == np.float64 and all(isinstance(point, float) for point in points):
            # What follows gives the same, at a cost that a wide table would feel.
            return conformed(pd.Series(pd.unique(np.array(points)), name=name), spec)
        values = pd.Series([np.nan if pd.isna(p) else p for p in points], dtype=object, name=name)
        present = values.dropna()
        if isinstance(dtype, pd.CategoricalDtype) and not present.isin(dtype.categories).all():
            dtype = pd.CategoricalDtype(pd.unique(np.array([*dtype.categories, *present], object)))
        if dtype.kind in "iu" and not _fits(values, dtype):
            dtype = float
        typed = values.astype(dtype)
        typed = typed[~_as_objects(typed).duplicated()].reset_index(drop=True)
        return conformed(typed, spec)


def _fits(values: pd.Series, dtype: Any) -> bool:
    """Tell whether an integer dtype, plain, nullable or sparse, can hold these points."""
    is_nullable = hasattr(dtype, "numpy_dtype")
    bounds = np.iinfo(dtype.numpy_dtype if is_nullable else dtype.type)
    numbers = values.dropna().astype(float)
    is_whole = (numbers % 1 == 0).all() and numbers.between(bounds.min, bounds.max).all()
    return bool(is_whole and (is_nullable or not values.hasnans))


def _spaced(present: pd.Series, ends: list[Any], spacing: Spacing, resolution: int) -> list[Any]:
    """Return sorted points for a column of many values, from a sample and its true ends."""
    # pandas sorts positions, ten times as slowly.
    is_plain = isinstance(present.dtype, np.dtype | pd.SparseDtype)
    ordered = pd.Series(np.sort(present), copy=False) if is_plain else present.sort_values()
    cells = ordered.to_numpy() if is_plain and ordered.dtype.kind in "iuf" else ordered.array
    first, stop = cells.searchsorted(ends[0]), cells.searchsorted(ends[1], "right")
    if first >= stop:
        return ends
    if spacing == "percentile":
        positions = np.rint(np.linspace(0, stop - first - 1, resolution)).astype(int)
        return [ends[0], *cells[first + positions[1:-1]].tolist(), ends[1]]

    ordered = ordered.iloc[first:stop]
    is_time = ordered.dtype.kind in "mM"
    if is_time:
        ordered = _as_pandas_times(ordered)
        start = ordered.iloc[0]
    numbers = ((ordered - start).dt.total_seconds() if is_time else ordered).to_numpy(float)
    if spacing == "uniform":
        low, high = _scikit_learns_ends(numbers)
        points = np.linspace(low, high, resolution)
    else:
        points = _centroids(numbers, resolution)
    if is_time:
        step = "s" if ordered.dtype.kind == "M" else "us"
        return list(start + pd.to_timedelta(points, "s").round(step))
    return list(np.rint(points) if ordered.dtype.kind in "iu" else points)


def _scikit_learns_ends(ordered: np.ndarray) -> np.ndarray:
    """Return the 5th and 95th percentile, or the true ends if nearly all values are equal."""
    ends = np.interp(_scikit_learns_positions(len(ordered)), np.arange(len(ordered)), ordered)
    return ordered[[0, -1]] if np.allclose(*ends) else ends


@lru_cache(maxsize=1)
def _scikit_learns_positions(n_values: int) -> np.ndarray:
    """Return where scikit-learn puts those percentiles among sorted values.

    It is asked, because the answer differs between its versions.
    """
    from sklearn.dummy import DummyRegressor
    from sklearn.inspection import partial_dependence

    constant, positions = DummyRegressor().fit([[0.0]], [0.0]), np.arange(n_values, dtype=float)
    found = partial_dependence(constant, positions[:, None], [0], grid_resolution=2)
    return found.grid_values[0][[0, -1]]


def _centroids(ordered: np.ndarray, resolution: int) -> np.ndarray:
    """Return points that each stand at the mean of the values nearest to them.

    This is Lloyd's algorithm. Such points keep nearly all of the column's variance.
    """
    sums = np.append(0.0, np.cumsum(ordered - ordered[0]))
    cuts = np.linspace(0, len(ordered), resolution + 1).astype(int)
    for _ in range(100):
        cuts = np.unique(cuts)
        points = ordered[0] + np.diff(sums[cuts]) / np.diff(cuts)
        inner = np.searchsorted(ordered, (points[1:] + points[:-1]) / 2, side="right")
        cuts = np.concatenate([[0], inner, [len(ordered)]])
    return points
