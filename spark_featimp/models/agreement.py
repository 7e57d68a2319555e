"""Tell a real difference between two sets of answers from rounding and from chance."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

PLAIN_DRAWS = 6
"""How many of `draws` leave the number of threads alone."""
_OTHER_THREADS = (1, 4)
_SHARE_OF_SIZE = 2e-5  # the drift of a long sum in float32, which an answer in float64 may hide
_SHARE_OF_SPREAD = 1e-3
_TIMES_THE_NOISE = 4


def draws(
    answer: Callable[[pd.DataFrame], np.ndarray], rows: pd.DataFrame, *, vary: bool = True
) -> Iterator[np.ndarray]:
    """Yield the answers for these rows several times, predicting only when the next is wanted.

    With `vary`, later calls get the rows in other orders, which shows the noise of a model that
    resets its seed. The last get other numbers of threads, by which a tie inside it may go.
    """
    yield answer(rows)
    random = np.random.default_rng(0)
    for _ in range(PLAIN_DRAWS - 1):
        order = random.permutation(len(rows)) if vary else np.arange(len(rows))
        yield answer(rows.take(order).reset_index(drop=True))[np.argsort(order)]
    for n_threads in _OTHER_THREADS:
        with threadpool_limits(n_threads) if vary else nullcontext():
            last = answer(rows)
        yield last


@dataclass(frozen=True, eq=False)
class Difference:
    """Holds two answers of shape (rows, outputs), and the cells in which they really differ."""

    found: np.ndarray
    expected: np.ndarray
    is_apart: np.ndarray

    @property
    def share(self) -> float:
        """The share of the rows that differ."""
        return float(self.is_apart.any(axis=1).mean())

    def __str__(self) -> str:
        found, expected = self.found[self.is_apart][0], self.expected[self.is_apart][0]
        n_apart, n_rows = self.is_apart.any(axis=1).sum(), len(self.found)
        return f"{n_apart:,} of {n_rows:,} rows, such as {found:.6g} for {expected:.6g}"


def compare(
    found: Iterable[np.ndarray], expected: Iterable[np.ndarray], slack: float | np.ndarray = 0.0
) -> Difference:
    """Compare the first answer of each side, allowing for rounding and `slack`.

    A side's further answers are taken only if those differ. They show how much the model varies by
    itself, and a difference stands only if it is well beyond that.
    """
    found, expected = iter(found), iter(expected)
    ours, theirs = next(found), next(expected)
    if ours.shape != theirs.shape:
        return Difference(np.full_like(theirs, np.nan), theirs, np.ones(theirs.shape, bool))
    gaps, tolerance = _gaps(ours, theirs), _rounding(ours, theirs) + slack
    if (gaps > tolerance).any():
        sides = (ours, found), (theirs, expected)
        noise = [_gaps(first, again).max() for first, rest in sides for again in rest]
        tolerance = tolerance + _TIMES_THE_NOISE * max(noise, default=0.0)
    return Difference(ours, theirs, gaps > tolerance)


def _gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return absolute differences, in which NaN equals NaN and is far from any number."""
    is_same = (first == second) | (np.isnan(first) & np.isnan(second))
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(first.astype(float) - second)
    return np.where(is_same, 0.0, np.where(np.isnan(gaps), np.inf, gaps))


def _rounding(found: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest gap that another machine, thread count or batch size can explain."""
    both = np.concatenate([found, expected], dtype=float)
    size = np.abs(both[np.isfinite(both)]).max(initial=0.0)
    epsilon = max(float(np.finfo(answer.dtype).eps) for answer in (found, expected))
    finite = expected[np.isfinite(expected).all(axis=1)].astype(float)
    spread = finite.std(axis=0).max() if len(finite) else 0.0
    return float(max(_SHARE_OF_SIZE, 8 * epsilon) * size + _SHARE_OF_SPREAD * spread)
