"""Redo Spark ML's feature stages in NumPy, so that a Python worker can apply them.

Each does its arithmetic in Spark's own order, so that a value lands on the same side of a split.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import DataError, listing
from spark_featimp.models.columns import as_numbers


@dataclass(frozen=True)
class Values:
    """Holds the values of one Spark column, which is a scalar or a vector."""

    held: Any
    """A source column as it came, or an array of shape (elements, rows)."""
    sources: np.ndarray
    """For each element, the position of the model's input that it comes from."""
    may_hold_nan: bool = False
    """An assembler refuses a null or NaN column, but not a NaN inside a vector."""

    @property
    def numbers(self) -> np.ndarray:
        """The values as floats, of shape (elements, rows)."""
        is_source = isinstance(self.held, pd.Series)
        return as_numbers(self.held).to_numpy()[None] if is_source else self.held


Refuse = Callable[[np.ndarray, np.ndarray, str], None]
"""A callback for invalid cells: it takes the elements' sources, a mask, and the stage's name."""


Step = Callable[[Sequence[Values], Refuse], Values]
"""A stage, as a function from its input columns to one output column."""


@dataclass
class Index:
    """Redoes StringIndexer and VectorIndexer: a value becomes its place among the known ones."""

    positions: Mapping[int, Mapping[Any, float]]
    """Each indexed element's map from value to place, in which None stands for missing."""
    sizes: Mapping[int, int]
    keeps_invalid: bool
    name: str

    def __call__(self, columns: Sequence[Values], refuse: Refuse) -> Values:
        (column,) = columns
        is_source = isinstance(column.held, pd.Series)
        given = [column.held] if is_source else column.held
        indexed = np.empty((1, len(column.held))) if is_source else column.held.copy()
        is_invalid = np.zeros(indexed.shape, bool)
        for element, positions in self.positions.items():
            codes, distinct = pd.factorize(given[element])
            extra = self.sizes[element]
            found = [positions.get(value, extra) for value in [*distinct.tolist(), None]]
            indexed[element] = np.array(found)[codes]
            is_invalid[element] = indexed[element] == extra
        if not self.keeps_invalid:
            refuse(column.sources, is_invalid, self.name)
        return replace(column, held=indexed)


@dataclass
class OneHot:
    """Redoes OneHotEncoder for one column."""

    n_levels: int
    keeps_invalid: bool
    drops_last: bool

    def __call__(self, columns: Sequence[Values], refuse: Refuse) -> Values:
        (column,) = columns
        codes = column.numbers
        is_null, is_valid = np.isnan(codes), (codes >= 0) & (codes < self.n_levels)
        if not self.keeps_invalid:
            refuse(column.sources, ~is_valid & ~is_null, "OneHotEncoder")
        width = self.n_levels + int(self.keeps_invalid) - int(self.drops_last)
        levels = np.where(is_valid, codes, self.n_levels).astype(int)
        encoded = (np.arange(width)[:, None] == levels).astype(float)
        encoded[:, is_null[0]] = np.nan  # a null gives a null vector
        return Values(encoded, column.sources.repeat(width))


@dataclass
class Impute:
    """Redoes Imputer for one column: NaN and `marker` become `surrogate`."""

    marker: float
    surrogate: float

    def __call__(self, columns: Sequence[Values], refuse: Refuse) -> Values:
        numbers = columns[0].numbers
        is_missing = np.isnan(numbers) | (numbers == self.marker)
        return replace(columns[0], held=np.where(is_missing, self.surrogate, numbers))


@dataclass
class Bucketize:
    """Redoes Bucketizer for one column. If kept, NaN gets a bucket after the others."""

    splits: np.ndarray
    keeps_invalid: bool

    def __call__(self, columns: Sequence[Values], refuse: Refuse) -> Values:
        numbers, splits = columns[0].numbers, self.splits
        is_refused = (numbers < splits[0]) | (numbers > splits[-1])
        is_refused |= np.isnan(numbers) & (not self.keeps_invalid)
        refuse(columns[0].sources, is_refused, "Bucketizer")
        buckets = np.minimum(np.searchsorted(splits, numbers, side="right"), len(splits) - 1) - 1.0
        return replace(columns[0], held=np.where(np.isnan(numbers), len(splits) - 1, buckets))


@dataclass
class Scale:
    """Redoes the scalers: each element becomes `(x - shift) * factor + offset`."""

    shift: np.ndarray
    factor: np.ndarray
    offset: float = 0.0
    constant: float | None = None
    """What an element becomes where its factor is 0, if not the formula's value."""

    def __call__(self, columns: Sequence[Values], refuse: Refuse) -> Values:
        numbers, factor = columns[0].numbers, self.factor[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = (numbers - self.shift[:, None]) * factor + self.offset
        if self.constant is not None:
            scaled[(factor == 0) & ~np.isnan(numbers)] = self.constant
        return replace(columns[0], held=scaled)


@dataclass
class Select:
    """Redoes VectorSlicer and the feature selectors, which keep some elements of a vector."""

    elements: list[int] | slice

    def __call__(self, columns: Sequence[Values], refuse: Refuse) -> Values:
        (column,) = columns
        held, sources = column.numbers[self.elements], column.sources[self.elements]
        return replace(column, held=held, sources=sources)


@dataclass
class Assemble:
    """Redoes VectorAssembler, which joins its columns into one vector."""

    keeps_invalid: bool

    def __call__(self, columns: Sequence[Values], refuse: Refuse) -> Values:
        parts = [column.numbers for column in columns]
        for column, numbers in zip(columns, parts, strict=True):
            if not (self.keeps_invalid or column.may_hold_nan):
                refuse(column.sources, np.isnan(numbers), "VectorAssembler")
        sources = np.concatenate([column.sources for column in columns])
        return Values(np.concatenate(parts), sources, may_hold_nan=True)


@dataclass
class Steps:
    """Turns a frame of the model's inputs into the matrix that its estimator gets."""

    places: Mapping[str, int | range]
    """Each source column's position in the frame, or a vector's elements' positions."""
    steps: Sequence[tuple[Step, list[str], str]]
    """Each step, with the columns that it reads and writes. The last gives the matrix."""

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        def refuse(sources: np.ndarray, cells: np.ndarray, stage: str) -> None:
            if cells.any():
                element = cells.any(axis=1).argmax()
                raise _refusal(frame.iloc[cells[element], sources[element]], stage)

        return self._run(frame, refuse).numbers.T

    def _run(self, frame: pd.DataFrame, refuse: Refuse) -> Values:
        columns = {name: _source(frame, place) for name, place in self.places.items()}
        for step, inputs, output in self.steps:
            columns[output] = step([columns[name] for name in inputs], refuse)
        return columns[self.steps[-1][2]]

    def _row_of(self, value: float) -> pd.DataFrame:
        return pd.DataFrame(np.full((1, sum(map(np.size, self.places.values()))), value))

    def sources(self) -> np.ndarray:
        """Return the position of the input behind each column of the matrix."""
        return self._run(self._row_of(0.0), lambda *_: None).sources

    def refusing(self, value: float) -> set[int]:
        """Return the positions of the inputs in which some stage does not accept this value."""
        found: set[int] = set()
        self._run(self._row_of(value), lambda sources, cells, _: found.update(sources[cells[:, 0]]))
        return found


def _source(frame: pd.DataFrame, place: int | range) -> Values:
    if isinstance(place, int):
        return Values(frame.iloc[:, place], np.array([place]))
    elements = frame.iloc[:, place.start : place.stop].to_numpy(float, na_value=np.nan)
    return Values(elements.T, np.array(place), may_hold_nan=True)


def _refusal(values: pd.Series, stage: str) -> DataError:
    present = values.dropna().unique()
    what = f"the values {listing(present, 3)}" if len(present) else "missing values"
    return DataError(
        f"Column {values.name!r} has {what}, which the model's {stage} rejects or skips. Filter "
        "those rows out, or fit the stage with handleInvalid='keep'."
    )
