"""Keeps sorted histograms that merge, for the metrics that depend on the order of all rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from spark_featimp.trees.jit import inlined, kernel

_SIGN = np.uint64(1 << 63)


class Resolution(NamedTuple):
    """Limits how much of the weight one bin may hold, unless its values are all equal."""

    of_all: float
    """The limit as a share of all weight."""
    of_tail: float = np.inf
    """The limit as a share of the weight between the bin and the nearer end."""


@dataclass
class Histogram:
    """Holds sums of weights by value, in rising order.

    A value's key is its bit pattern, turned so that keys sort as the values do. A bin holds all
    keys with some prefix, so two bins are either apart or nested, and merging never has to split
    one. Prefixes are long where values crowd together, however narrow that band is.
    """

    starts: np.ndarray
    """Each bin's lowest key."""
    ends: np.ndarray
    """Each bin's highest key."""
    sums: np.ndarray
    """The sums, of shape (columns, bins)."""
    resolution: Resolution | None = None
    """How coarse it is; None while it is exact, with a bin for each distinct value."""
    n_weights: int = 1
    """How many of the first columns add up to a bin's weight."""

    @staticmethod
    def of(
        values: np.ndarray, kinds: np.ndarray, n_kinds: int, weights: np.ndarray
    ) -> tuple[Histogram, np.ndarray]:
        """Return the exact histogram, with a column for each kind of row, and each row's bin."""
        values = values + np.float64(0.0)  # contiguous doubles, with one zero
        bits = values.astype(float, copy=False).view(np.uint64)
        keys, sums, bins = _tally(bits, np.argsort(values), kinds, n_kinds, weights)
        return Histogram(keys, keys, sums, None, n_kinds), bins

    @property
    def is_mixed(self) -> np.ndarray:
        """Which bins may hold different values, whose order is lost."""
        return self.starts != self.ends

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest value that each bin may hold."""
        low, high = (
            np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(float)
            for keys in (self.starts, self.ends)
        )
        return low, high

    def coarsened(self, resolution: Resolution) -> Histogram:
        """Join neighbouring bins as far as `resolution` allows."""
        starts, ends, sums = _coarsen(
            self.starts, self.ends, self.sums, self.n_weights, *resolution
        )
        return Histogram(starts, ends, sums, resolution, self.n_weights)

    def merge(self, other: Self) -> Histogram:
        """Return the histogram of both sets of rows, at this one's resolution.

        Blocks merge in the order of their numbers, so the bins are the same on any cluster.
        """
        starts = np.concatenate([self.starts, other.starts])
        order = np.argsort(starts, kind="stable")
        starts = starts[order]
        ends = np.maximum.accumulate(np.concatenate([self.ends, other.ends])[order])
        firsts = np.flatnonzero(np.append(True, starts[1:] > ends[:-1]))
        sums = np.concatenate([self.sums, other.sums], axis=1).take(order, axis=1)
        merged = Histogram(
            starts[firsts],
            np.append(ends[firsts[1:] - 1], ends[-1]),
            np.add.reduceat(sums, firsts, axis=1),
            n_weights=self.n_weights,
        )
        return merged if self.resolution is None else merged.coarsened(self.resolution)


@kernel
def _tally(
    bits: np.ndarray, order: np.ndarray, kinds: np.ndarray, n_kinds: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct keys in rising order, each kind's weight at each, and each row's bin."""
    keys, bins = np.empty(len(bits), np.uint64), np.empty(len(bits), np.int32)
    n_bins = 0
    for row in order:
        key = ~bits[row] if bits[row] >= _SIGN else bits[row] | _SIGN
        if n_bins == 0 or key != keys[n_bins - 1]:
            keys[n_bins] = key
            n_bins += 1
        bins[row] = n_bins - 1
    sums = np.zeros((n_kinds, n_bins))
    for row in range(len(bits)):
        sums[kinds[row], bins[row]] += weights[row]
    return keys[:n_bins], sums, bins


@inlined
def _below_prefix(first: np.uint64, second: np.uint64) -> np.uint64:
    """Return a mask of the bits that follow the prefix which two keys share."""
    mask = first ^ second
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> np.uint64(shift)
    return mask


@kernel
def _coarsen(
    starts: np.ndarray,
    ends: np.ndarray,
    sums: np.ndarray,
    n_weights: int,
    of_all: float,
    of_tail: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From left to right, join the longest run of bins that is light and has its own prefix."""
    n_bins = len(starts)
    before = np.zeros(n_bins + 1)  # the weight in front of each bin
    for i in range(n_bins):
        before[i + 1] = before[i]
        for column in range(n_weights):
            before[i + 1] += sums[column, i]
    firsts = np.empty(n_bins + 1, np.int64)
    n_joined = first = 0
    while first < n_bins:
        tail = min(before[first], before[-1] - before[first])
        most = min(before[-1] * of_all, tail * of_tail) if tail > 0 else 0.0
        too_far = first + 1
        while too_far < n_bins and before[too_far + 1] - before[first] <= most:
            too_far += 1
        # The run's prefix must be shared by neither the bin before it nor the one too far.
        shared = ~np.uint64(0)
        if first > 0:
            shared = _below_prefix(starts[first], ends[first - 1])
        if too_far < n_bins:
            shared &= _below_prefix(starts[first], starts[too_far])
        last_key = starts[first] | (shared >> np.uint64(1))
        firsts[n_joined] = first
        n_joined += 1
        first += 1
        while first < too_far and ends[first] <= last_key:
            first += 1
    firsts[n_joined] = n_bins

    new_starts, new_ends = np.empty(n_joined, np.uint64), np.empty(n_joined, np.uint64)
    new_sums = np.zeros((len(sums), n_joined))
    for joined in range(n_joined):
        first, stop = firsts[joined], firsts[joined + 1]
        mask = _below_prefix(starts[first], ends[stop - 1])
        new_starts[joined], new_ends[joined] = starts[first] & ~mask, starts[first] | mask
        for column in range(len(sums)):
            for i in range(first, stop):
                new_sums[column, joined] += sums[column, i]
    return new_starts, new_ends, new_sums
