"""Find the columns that a LightGBM model got as pandas categories.

LightGBM keeps one list of levels for each such column, in column order, but not whose they are.
Its own categorical features are not the answer: an ordered category is split on as a number, and
`categorical_feature=` can name plain integers. What it does keep is each column's range in
training, which for a pandas category is a range of codes.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import DataError, listing
from spark_featimp.models.model import ColumnSpec
from spark_featimp.models.structure import Matrix

_REMEDY = "Mark exactly those columns, as in dtypes={'city': 'category'}."


class StoredLevels:
    """Matches a booster's lists of levels with its columns."""

    def __init__(self, booster: Any, feature_infos: list[str]) -> None:
        self._lists: list[list[Any]] = booster.pandas_categorical or []
        self._names = booster.feature_name()
        self._low, self._high = np.array([_training_range(info) for info in feature_infos]).T
        self._is_categorical = np.array([info[0] not in "[n" for info in feature_infos])
        # These arrays have a row for each list, and a column for each of the model's.
        last_code = np.array([len(levels) - 1 for levels in self._lists])[:, None]
        holds_codes = (self._low >= 0) & (self._low % 1 == 0) & (self._high % 1 == 0)
        self._is_possible = np.isnan(self._low) | (holds_codes & (self._high <= last_code))
        self._has_every_code = (self._low == 0) & (self._high == last_code)

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        """Describe the category columns, as far as they can be told without a frame."""
        if not self._lists:
            return {}
        if isinstance(sample, pd.DataFrame):
            levels = self.by_column(sample)
            return {i: ColumnSpec.of_levels(own, as_category=True) for i, own in levels.items()}
        # The data may yet show that any of these holds text levels, so it is not read as numbers.
        may_be_text = self._is_possible[[_is_text(own) for own in self._lists]].any(axis=0)
        specs = dict.fromkeys(np.flatnonzero(may_be_text).tolist(), ColumnSpec())
        likeliest = self._best_columns(2 * self._is_categorical + self._has_every_code)
        for column, own in zip(likeliest, self._lists, strict=False):
            if self._is_categorical[column]:
                specs[column] = ColumnSpec.of_levels(own, as_category=True)
        return specs

    def by_column(self, sample: Matrix) -> dict[int, pd.Index]:
        """Return the levels of each category column of the estimator's own input."""
        if not self._lists or not isinstance(sample, pd.DataFrame):
            return {}
        return dict(zip(self._columns_in(sample), map(pd.Index, self._lists), strict=True))

    def _columns_in(self, sample: pd.DataFrame) -> list[int]:
        """Return the column of each list, or raise if the model and the rows leave it open."""
        evidence = self._evidence(sample)
        marked = [i for i, own in enumerate(sample.dtypes) if isinstance(own, pd.CategoricalDtype)]
        if len(marked) == len(self._lists) and (evidence[:, marked].diagonal() >= 0).all():
            return marked  # as LightGBM itself would

        # Levels 0, 1, 2, ... are their own codes, so they do no harm in the wrong column.
        is_harmless = np.array([own == list(range(len(own))) for own in self._lists])
        # The values count most. The other terms settle what they leave open.
        scores = 4 * evidence + 2 * self._has_every_code
        scores += 3 * (is_harmless[:, None] & self._is_categorical)
        scores[:, marked] += 7
        first, last = self._best_columns(scores), self._best_columns(scores, prefer_last=True)
        problem = (
            f"The model was fitted on {len(self._lists)} pandas category columns, whose levels "
            f"start with {listing(own[0] for own in self._lists if own)}, and LightGBM does not "
            "keep their names."
        )
        if not first:
            raise DataError(f"{problem} {_REMEDY}")
        if plain := [self._names[column] for column in marked if column not in first]:
            raise DataError(f"{problem} The values of {listing(plain)} fit none of them. {_REMEDY}")
        for one, other, harmless in zip(first, last, is_harmless, strict=True):
            if one != other and not harmless:
                candidates = f"{self._names[one]!r} and {self._names[other]!r}"
                raise DataError(f"{problem} Both {candidates} could be one. {_REMEDY}")
        return first

    def _evidence(self, sample: pd.DataFrame) -> np.ndarray:
        """Count each column's distinct values that are levels, less those that fit as numbers."""
        evidence = np.zeros(self._is_possible.shape)
        level_sets = [set(levels) for levels in self._lists]
        for column in np.flatnonzero(self._is_possible.any(axis=0)):
            values = sample.iloc[:, column].dropna().astype(object).unique()
            numbers = pd.to_numeric(values, errors="coerce").astype(float)
            is_outside = (numbers < self._low[column]) | (numbers > self._high[column])
            n_plain = np.sum(~np.isnan(numbers) & ~is_outside)
            evidence[:, column] = [len(own.intersection(values)) - n_plain for own in level_sets]
        return evidence

    def _best_columns(self, scores: np.ndarray, *, prefer_last: bool = False) -> list[int]:
        """Give the lists ascending columns with the highest total score; none if impossible."""
        scores = np.where(self._is_possible, scores, -np.inf)
        n_columns = scores.shape[1]
        # totals[i][j] is the best score of the lists up to i, with list i in column j.
        totals, best_before = [], np.zeros(n_columns)
        for row in scores:
            totals.append(row + best_before)
            best_before = np.append(-np.inf, np.maximum.accumulate(totals[-1])[:-1])
        if not totals or np.isneginf(totals[-1]).all():
            return []
        columns, end = [], n_columns
        for total in reversed(totals):
            best = np.flatnonzero(total[:end] == total[:end].max())
            end = int(best[-1] if prefer_last else best[0])
            columns.append(end)
        return columns[::-1]


def _training_range(info: str) -> tuple[float, float]:
    """Read "[low:high]", a categorical feature's codes "-1:2:0:1", or "none" for a constant."""
    if info == "none":
        return np.nan, np.nan
    numbers = [float(number) for number in info.strip("[]").split(":")]
    return (numbers[0] if info[0] == "[" else 0.0), max(numbers)


def _is_text(levels: list[Any]) -> bool:
    return any(isinstance(level, str) for level in levels)
