"""One look at all rows before the work: ranges, levels, labels, and a seeded sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from spark_featimp.methods.blocks import Aggregation, Block, Partials, Results, segment_names
from spark_featimp.methods.partials import Reduced, Sample, key_bound, rows_of
from spark_featimp.models.columns import Column, conform, count_unseen
from spark_featimp.options import as_list

MOST_LEVELS = 1_000
SAMPLE_ROWS = 100_000


@dataclass
class ColumnProfile:
    """Describes one column over all rows."""

    n_missing: int
    n_infinite: int
    ends: list[Any]
    """The least and greatest finite value of an ordered column; otherwise empty."""
    counts: Counter[Any] | None
    """Of each finite value; None once there are more than `most_levels`."""
    most_levels: int

    @staticmethod
    def of(values: pd.Series, most_levels: int) -> ColumnProfile:
        # A wide table has many short columns, on which pandas' own costs would dominate.
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufO"
        cells: Any = values.to_numpy() if is_plain else values.array
        is_missing = np.asarray(pd.isna(cells))
        is_finite = ~is_missing
        if values.dtype.kind == "f":
            is_finite = np.isfinite(cells if is_plain else cells.to_numpy(float, na_value=np.nan))
        finite, n_missing = cells if is_finite.all() else cells[is_finite], int(is_missing.sum())
        is_ordered = values.dtype.kind in "iufmM" and len(finite) > 0
        counts = None
        # A glance at the first rows spares counting a continuous column.
        if not _has_more_values(finite[: most_levels + most_levels // 4 + 1], most_levels):
            found = pd.Series(finite, dtype=values.dtype).value_counts()
            counts = (
                Counter(found[found > 0].to_dict()) if (found > 0).sum() <= most_levels else None
            )
        ordered = finite if is_plain else pd.Series(finite)  # pandas 2's Arrow arrays have no `min`
        ends = [ordered.min(), ordered.max()] if is_ordered else []
        return ColumnProfile(
            n_missing, len(values) - n_missing - len(finite), ends, counts, most_levels
        )

    def merge(self, other: Self) -> ColumnProfile:
        counts = None if self.counts is None or other.counts is None else self.counts + other.counts
        ends = self.ends + other.ends
        return ColumnProfile(
            self.n_missing + other.n_missing,
            self.n_infinite + other.n_infinite,
            [min(ends), max(ends)] if ends else [],
            counts if counts is not None and len(counts) <= self.most_levels else None,
            self.most_levels,
        )


def _has_more_values(cells: Any, most: int) -> bool:
    """Tell whether these cells, none of them missing, hold more than `most` distinct values."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "f":  # sorting beats hashing
        ordered = np.sort(cells)
        return bool(np.count_nonzero(ordered[1:] != ordered[:-1]) >= most)
    return len(pd.unique(cells)) > most


@dataclass
class DataProfile:
    """Holds what the methods asked to know about all rows."""

    features: dict[str, ColumnProfile] = field(default_factory=dict)
    """Of the values as the model gets them."""
    others: dict[str, ColumnProfile] = field(default_factory=dict)
    """Of labels, weights and `within` columns."""
    segments: ColumnProfile | None = None
    unseen: dict[str, int] = field(default_factory=dict)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    """In key order, so that its first rows are a seeded sample too."""


@dataclass(eq=False)
class Profiling:
    """Profiles some columns, and counts the values that the model never saw. By default, none."""

    columns: Sequence[Column] = ()
    """The model's."""
    features: dict[str, int] = field(default_factory=dict)
    """The features to profile, and how many distinct values to keep count of."""
    others: Sequence[str] = ()
    by: str | None = None
    sample_rows: int = 0

    @cached_property
    def columns_read(self) -> set[str] | None:
        """The columns that it needs, or None for whole rows, which a sample is made of."""
        if self.sample_rows:
            return None
        with_levels = [column.name for column in self.columns if column.spec.levels is not None]
        return {*self.features, *self.others, *as_list(self.by), *with_levels}

    @property
    def state_bytes(self) -> int:
        """The rough size of one task's partial results."""
        return 12 * sum(self.features.values())

    def partials(self, frame: pd.DataFrame) -> Partials:
        """Yield what some rows add to the profile."""
        for name in self.others:
            yield ("others", name), ColumnProfile.of(frame[name], 2 * MOST_LEVELS)
        if self.by is not None:
            names = pd.Series(segment_names(frame[self.by]))
            yield "segments", ColumnProfile.of(names, 2 * MOST_LEVELS)
        for column in self.columns:
            if column.spec.levels is not None:
                unseen = count_unseen(frame[column.name], column.spec)
                yield ("unseen", column.name), Reduced(unseen)
        features = conform(frame, [one for one in self.columns if one.name in self.features])
        for feature, values in features.items():
            yield ("features", feature), ColumnProfile.of(values, self.features[str(feature)])

    def profile(self, results: Results, sample: pd.DataFrame) -> DataProfile:
        """Put the finished results together with a seeded sample."""
        return DataProfile(
            features={name: results["features", name] for name in self.features},
            others={name: results["others", name] for name in self.others},
            segments=results.get("segments"),
            unseen={key[1]: int(n.value) for key, n in results.items() if key[0] == "unseen"},
            sample=sample,
        )


@dataclass(eq=False)
class SeededRows(Aggregation):
    """Draws the `size` rows of smallest key among `n_rows`, as one `Sample` under "rows"."""

    size: int
    n_rows: int
    form: Literal["frame", "wire"] | None = "frame"
    """In which form the rows come back. None brings only their keys."""

    def run(self, block: Block) -> Partials:
        if self.size and block.scope == block.part == 0:  # other tasks have these rows too
            rows = np.flatnonzero(block.keys <= key_bound(self.size, self.n_rows))
            whole = block.frame if self.form == "frame" else block.wire
            parts = {"rows": rows_of(whole, rows)} if self.form else {}
            if len(rows):
                yield "rows", Sample(self.size, block.keys[rows], [parts])

    def finish(self, key: Any, partial: Any) -> Any:
        return partial.smallest()
