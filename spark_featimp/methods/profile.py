"""One look at all rows before the work: ranges, levels, labels, and a seeded sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from spark_featimp.methods.job import Aggregation, Block, Partials, Results, segment_names
from spark_featimp.methods.partials import Reduced, Sample, key_bound, rows_of
from spark_featimp.models.columns import count_unseen
from spark_featimp.models.hashing import hash_column, mix

MOST_LEVELS = 1_000
SAMPLE_ROWS = 100_000
ID_HASH = "id_hash"
"""A column beside the rows that Spark sends, while its check of their ids awaits confirmation."""


@dataclass
class Profile:
    """A column over all rows."""

    n_missing: int
    n_infinite: int
    ends: list[Any]
    """The least and greatest finite value of an ordered column; otherwise empty."""
    counts: Counter[Any] | None
    """Of each finite value; None once there are more than `most_levels`."""
    most_levels: int

    @staticmethod
    def of(values: pd.Series, most_levels: int) -> Profile:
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
        if len(pd.unique(finite[: 2 * most_levels])) <= most_levels:
            found = pd.Series(finite, dtype=values.dtype).value_counts()
            counts = (
                Counter(found[found > 0].to_dict()) if (found > 0).sum() <= most_levels else None
            )
        ends = [finite.min(), finite.max()] if is_ordered else []
        return Profile(n_missing, len(values) - n_missing - len(finite), ends, counts, most_levels)

    def merge(self, other: Self) -> Profile:
        counts = None if self.counts is None or other.counts is None else self.counts + other.counts
        ends = self.ends + other.ends
        return Profile(
            self.n_missing + other.n_missing,
            self.n_infinite + other.n_infinite,
            [min(ends), max(ends)] if ends else [],
            counts if counts is not None and len(counts) <= self.most_levels else None,
            self.most_levels,
        )


@dataclass
class Survey:
    features: dict[str, Profile] = field(default_factory=dict)
    """Of the values as the model gets them."""
    others: dict[str, Profile] = field(default_factory=dict)
    """Of labels, weights and `within` columns."""
    segments: Profile | None = None
    unseen: dict[str, int] = field(default_factory=dict)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    """In key order, so that its first rows are a seeded sample too."""
    lowest: Sample | None = None
    """The `n_keys` smallest row keys and, if the job kept them, their rows as Spark sent them."""


@dataclass(eq=False, kw_only=True)
class SurveyJob(Aggregation):
    n_rows: int
    features: dict[str, int] = field(default_factory=dict)
    """The features to profile, and how many distinct values to keep count of."""
    others: Sequence[str] = ()
    by: str | None = None
    sample_rows: int = 0
    n_keys: int = 0
    keeps_lowest_rows: bool = False

    def run(self, block: Block) -> Partials:
        for name in self.others:
            yield ("others", name), Profile.of(block.frame[name], 2 * MOST_LEVELS)
        if self.by is not None:
            names = pd.Series(segment_names(block.frame[self.by]))
            yield ("segments", ""), Profile.of(names, 2 * MOST_LEVELS)
        for column in block.predictor.columns:
            if column.spec.levels is not None and column.name in block.frame:
                unseen = count_unseen(block.frame[column.name], column.spec)
                yield ("unseen", column.name), Reduced(unseen)
        for name, most_levels in self.features.items():
            yield ("features", name), Profile.of(block.features[name], most_levels)
        for name, size, frames in (
            ("sample", self.sample_rows, {"frame": block.frame}),
            ("lowest", self.n_keys, {"wire": block.wire} if self.keeps_lowest_rows else {}),
        ):
            if size and len(rows := np.flatnonzero(block.keys <= key_bound(size, self.n_rows))):
                parts = {part: rows_of(frame, rows) for part, frame in frames.items()}
                yield (name, ""), Sample(size, block.keys[rows], parts)

    def finish(self, key: Any, partial: Any) -> Any:
        if key[0] == "lowest":
            return partial.smallest()
        if key[0] == "sample":
            return partial.smallest().parts["frame"]
        return int(partial.value) if key[0] == "unseen" else partial

    @staticmethod
    def survey(results: Results) -> Survey:
        survey = Survey()
        for (kind, name), result in results.items():
            if isinstance(known := getattr(survey, kind), dict):
                known[name] = result
            else:
                setattr(survey, kind, result)
        return survey


@dataclass(eq=False)
class SeededRows(Aggregation):
    """Brings a seeded sample of `size` of the `n_rows` rows back from a pass that runs anyway."""

    size: int
    n_rows: int

    def run(self, block: Block) -> Partials:
        if self.size and block.dealing == block.part == 0:  # other tasks have these rows too
            rows = np.flatnonzero(block.keys <= key_bound(self.size, self.n_rows))
            if len(rows):
                parts = {"frame": rows_of(block.frame, rows)}
                yield "rows", Sample(self.size, block.keys[rows], parts)

    def finish(self, key: Any, partial: Any) -> Any:
        return partial.smallest().parts["frame"]


@dataclass(eq=False)
class Checksums(Aggregation):
    """Counts and digests the rows that a pass saw, to prove that all passes saw the same."""

    has_whole_rows: bool
    """Whether the pass has every column and the ids, so that their pairing can be digested too."""

    @staticmethod
    def of_ids(block: Block) -> Partials:
        """Digest a whole block's ids as Spark did when it found them distinct."""
        if block.wire is not None and ID_HASH in block.wire and block.dealing == block.part == 0:
            yield from Checksums.of_id_hashes(block.wire[ID_HASH])

    @staticmethod
    def of_id_hashes(hashes: Any) -> Partials:
        yield "ids", Reduced(np.asarray(hashes).sum(dtype=np.int64))

    def run(self, block: Block) -> Partials:
        yield from self.of_ids(block)
        for step in block.steps(len(block)):
            yield "rows", Reduced(len(step))
            whole = np.zeros(len(step), np.uint64)
            for name, values in step.frame.items():
                hashes = hash_column(values)
                whole += hashes
                yield f"column {name}", Reduced(hashes.sum(keepdims=True))
            if self.has_whole_rows:
                yield "pairing", Reduced(mix(whole + step.keys).sum(keepdims=True))

    def finish(self, key: Any, partial: Any) -> Any:
        return int(np.ravel(partial.value)[0])
