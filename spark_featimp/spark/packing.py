"""Packs columns of one numeric type into an array, for their way through a shuffle and a UDF.

Spark pays for each column of each row that it shuffles or turns into Arrow, and much less for each
element of an array. A plan of few columns is also quicker to analyse.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spark_featimp.data.wire import Layout
from spark_featimp.models.rows import slices

_LEAST_COLUMNS = 4
_CACHED_CELLS = 32_768


@dataclass(frozen=True)
class Packing:
    """Says how the columns c0, c1, ... of a layout travel."""

    arrays: Mapping[str, Mapping[str, str]]
    """By array, its elements: each one's name in Spark, and its own."""
    singles: Mapping[str, str]
    """The same for the columns that travel by themselves."""

    @staticmethod
    def of(layout: Layout, names: Collection[str] | None = None) -> Packing:
        """Pack the columns with these names, or all of them."""
        by_type: dict[pa.DataType, dict[str, str]] = {}
        for name, wire_name in layout.wire_names.items():
            if names is None or name in names:
                by_type.setdefault(layout.by_name[name].stored, {})[wire_name] = name
        arrays: dict[str, Mapping[str, str]] = {}
        singles: dict[str, str] = {}
        for kind, columns in by_type.items():
            is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind)
            if is_number and len(columns) >= _LEAST_COLUMNS:
                arrays[f"array{len(arrays)}"] = columns
            else:
                singles |= columns
        return Packing(arrays, singles)

    @property
    def sql(self) -> list[str]:
        """The expressions that select the packed columns."""
        arrays = [f"array({', '.join(own)}) AS {name}" for name, own in self.arrays.items()]
        return [*arrays, *self.singles]

    def unpacked(
        self, rows: pa.Table, order: np.ndarray | None = None
    ) -> dict[str, pa.ChunkedArray]:
        """Return the columns of packed rows, in their stored types and by their own names.

        With `order`, only the rows at those positions.
        """
        columns = {
            name: rows[wire_name] if order is None else rows[wire_name].take(order)
            for wire_name, name in self.singles.items()
        }
        for array, elements in self.arrays.items():
            split = _elements(rows[array], len(elements), order)
            columns |= zip(elements.values(), split, strict=True)
        return columns


def _elements(arrays: pa.ChunkedArray, width: int, order: np.ndarray | None) -> list[Any]:
    """Split arrays of one length into a column for each position."""
    chunks = [chunk.flatten() for chunk in arrays.chunks]
    filled = [np.asarray(chunk.fill_null(0) if chunk.null_count else chunk) for chunk in chunks]
    values = _transposed(filled, width, order)
    if not any(chunk.null_count for chunk in chunks):
        return [pa.chunked_array([column]) for column in values]
    masks = _transposed([np.asarray(chunk.is_null()) for chunk in chunks], width, order)
    return [
        pa.chunked_array([pa.array(column, mask=mask if mask.any() else None)])
        for column, mask in zip(values, masks, strict=True)
    ]


def _transposed(chunks: list[np.ndarray], width: int, order: np.ndarray | None) -> np.ndarray:
    """Turn rows that lie end to end into a matrix of shape (columns, rows)."""
    step = max(_CACHED_CELLS // width, 16)  # a few rows at a time stay in the cache
    if order is None:
        parts = [chunk.reshape(-1, width) for chunk in chunks]
        n_rows = sum(map(len, parts))
        runs = (part[rows] for part in parts for rows in slices(len(part), step))
    else:
        whole, n_rows = np.concatenate(chunks).reshape(-1, width), len(order)
        runs = (whole.take(order[rows], axis=0) for rows in slices(n_rows, step))
    matrix, done = np.empty((width, n_rows), chunks[0].dtype), 0
    for run in runs:
        matrix[:, done : done + len(run)] = run.T
        done += len(run)
    return matrix
