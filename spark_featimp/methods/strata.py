"""Strata: the groups of rows that a conditional or per-segment shuffle stays inside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spark_featimp.methods.profile import Survey


@dataclass(frozen=True, eq=False)
class Strata:
    edges: dict[str, np.ndarray | None]
    """By column: None where rows must share the value; else a row's bin is the number of these
    edges below its value, with missing values in a bin of their own."""

    @staticmethod
    def of(columns: Sequence[str], n_bins: int, survey: Survey, exact: Sequence[str]) -> Strata:
        edges: dict[str, np.ndarray | None] = {}
        for name in columns:
            values, counts = survey.sample[name], survey.others[name].counts
            is_few = counts is not None and len(counts) <= n_bins
            edges[name] = None
            if (
                values.dtype.kind in "iuf"
                and not is_few
                and name not in exact
                and values.notna().any()
            ):
                numbers = values.dropna().to_numpy(float)
                inner = np.arange(1, n_bins) / n_bins
                edges[name] = np.unique(np.quantile(numbers, inner, method="inverted_cdf"))
        return Strata(edges)

    def and_segments(self, by: str) -> Strata:
        return Strata({**self.edges, by: None})

    def codes(self, frame: pd.DataFrame) -> np.ndarray:
        codes = np.zeros(len(frame), np.int64)
        for name, edges in self.edges.items():
            if edges is None:
                own = pd.factorize(frame[name])[0] + 1
            else:
                numbers = frame[name].to_numpy(float, na_value=np.nan)
                own = (np.searchsorted(edges, numbers) + 1) * ~np.isnan(numbers)
            codes = pd.factorize(codes * (own.max() + 1) + own)[0]
        return codes
