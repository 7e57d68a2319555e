"""Finds twins: pairs of columns that carry nearly the same information."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from spark_featimp.methods.grids import kind_of
from spark_featimp.models.columns import Column
from spark_featimp.models.hashing import hash_column

_MOST_ROWS = 10_000
_LEAST_ROWS = 200
_MOST_CATEGORY_COMPARISONS = 200_000_000  # rows x pairs of category columns
_STRONG = 0.8
_COLUMNS_AT_ONCE = 500


def twin_rows(sample: pd.DataFrame, columns: Sequence[Column]) -> int:
    """Return how many rows of the sample to compare."""
    n_categories = len(_categories(sample, columns))
    affordable = max(_MOST_CATEGORY_COMPARISONS // max(n_categories**2, 1), _LEAST_ROWS)
    return min(len(sample), _MOST_ROWS, affordable)


def find_twins(sample: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """Return, by feature, the `twin` most strongly associated with it and the `twin_correlation`.

    Numbers are compared by Spearman's correlation, categories by Cramér's V, and a number with a
    category by the correlation ratio of its ranks. Features without a strong twin are left out.
    """
    categories = _categories(sample, columns)
    numbers = [column.name for column in columns if column.name not in categories]
    ranks = _unit_ranks(sample[numbers])
    codes = np.array([pd.factorize(hash_column(sample[name]))[0] for name in categories])
    names = [*numbers, *categories]
    best, twins = np.zeros(len(names)), np.zeros(len(names), int)

    def compare(first_row: int, first_column: int, strengths: np.ndarray) -> None:
        for row, own in enumerate(strengths if strengths.size else [], first_row):
            sizes = np.abs(own) * (np.arange(len(own)) + first_column != row)  # not itself
            if sizes.max() > abs(best[row]):
                best[row], twins[row] = own[sizes.argmax()], first_column + sizes.argmax()

    for start in range(0, len(numbers), _COLUMNS_AT_ONCE):
        compare(start, 0, ranks[:, start : start + _COLUMNS_AT_ONCE].T @ ranks)
    for place, own in enumerate(codes, len(numbers)):
        ratios = _correlation_ratios(own, ranks)
        compare(place, 0, ratios[None])
        compare(0, place, ratios[:, None])
        compare(place, len(numbers), _cramers_v(own, codes)[None])
    found = pd.DataFrame({"twin": np.array(names, object)[twins], "twin_correlation": best}, names)
    return found[np.abs(best) >= _STRONG]


def are_twins(sample: pd.DataFrame, first: Column, second: Column) -> bool:
    """Return whether two columns are twins, even if either has a closer one."""
    return not find_twins(sample.iloc[:_MOST_ROWS], [first, second]).empty


def _categories(sample: pd.DataFrame, columns: Sequence[Column]) -> list[str]:
    dtypes = dict(sample.dtypes.items())
    return [
        column.name
        for column in columns
        if (dtype := dtypes[column.name]).kind not in "bm" and kind_of(column, dtype) == "category"
    ]


def _unit_ranks(numbers: pd.DataFrame) -> np.ndarray:
    """Return centred ranks of length 1 in each column. A missing value stands at the centre."""
    ranks = numbers.rank().to_numpy(float, na_value=np.nan)
    centres = (np.isfinite(ranks).sum(axis=0) + 1) / 2
    centred = np.nan_to_num(ranks - centres)
    lengths = np.sqrt((centred**2).sum(axis=0))
    return centred / np.where(lengths > 0, lengths, 1.0)


def _correlation_ratios(codes: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the root of the share of each column's variance that lies between the levels."""
    n_rows, counts = len(codes), np.bincount(codes)
    if 2 * len(counts) > n_rows:  # levels of one row explain anything
        return np.zeros(ranks.shape[1])
    members = sparse.csr_array((np.ones(n_rows), (codes, np.arange(n_rows))))
    between = ((members @ ranks) ** 2 / counts[:, None]).sum(axis=0)
    # Adjusted as R² is, since each level explains a little by chance.
    adjusted = 1 - (1 - between) * (n_rows - 1) / (n_rows - len(counts))
    return np.sqrt(adjusted.clip(0, 1))


def _cramers_v(own: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return Cramér's V of one category column with each line of `codes`."""
    n_rows, n_own, n_levels = len(own), own.max() + 1, codes.max(axis=1) + 1
    # With few rows per cell, any two columns look associated.
    is_comparable = (n_own * n_levels <= 10 * n_rows) & (np.minimum(n_own, n_levels) > 1)
    is_comparable &= 2 * np.maximum(n_own, n_levels) <= n_rows
    strengths = np.zeros(len(codes))
    if is_comparable.any():
        n_levels = n_levels[is_comparable]
        starts = np.cumsum(n_levels) - n_levels
        cells = (codes[is_comparable] + starts[:, None]) * n_own + own
        counts = np.bincount(cells.ravel(), minlength=n_levels.sum() * n_own).reshape(-1, n_own)
        shares = counts**2 / counts.sum(axis=1, keepdims=True) / np.bincount(own)
        phi_squared = np.add.reduceat(shares.sum(axis=1), starts) - 1
        strengths[is_comparable] = np.sqrt(phi_squared.clip(0) / (np.minimum(n_own, n_levels) - 1))
    return strengths
