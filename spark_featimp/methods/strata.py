"""Strata: the groups of rows that a conditional or per-segment shuffle stays inside."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Strata:
    """Says which rows belong together, by the values or bins of some columns."""

    edges: dict[str, np.ndarray | None]
    """By column: None where rows must share the value; else a row's bin is the number of these
    edges below its value, with missing values in a bin of their own."""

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
