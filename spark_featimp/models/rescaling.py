"""Carry a margin's Shapley values through the link, so that they add up to a probability."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, log_expit, log_softmax

from spark_featimp.models.fast_path import FastPath
from spark_featimp.models.links import Exp, Link, OneVersusRest, Softmax
from spark_featimp.models.rows import Shapley, slices
from spark_featimp.trees.shap_path_dependent import gauss_legendre

# A step's slopes, one for each pair of a row and a background row, should stay in the cache.
_STEP_ROWS, _STEP_BACKGROUND = 1024, 128
_MOST_SLOPES = 4_000_000
_LEAST_GAP = 1e-5
"""Between margins closer than this, rounding harms a secant more than the tangent differs."""


def from_base_margin(raw: Shapley, link: Link) -> Shapley:
    """Rescale path-dependent values along the straight line from the base margin to the row's own.

    Each is multiplied by the link's mean slope on that line, so they add up.
    """
    shares = raw.values.transpose(1, 2, 0)  # (players, rows, outputs)
    gap = shares.sum(axis=0)
    # The link bends over about one unit of margin, so longer lines need more points.
    points, weights = gauss_legendre(16 * int(2 + min(np.abs(gap).max(), 400) / 3))
    line = [(raw.base + t * gap, weight) for t, weight in zip(points, weights, strict=True)]
    values = np.zeros_like(shares)
    for output, direction in enumerate(np.eye(len(raw.base))):
        slope = sum(weight * link.slope(margin, direction) for margin, weight in line)
        values += shares[..., output, None] * slope
    return Shapley(link(raw.base), values.transpose(2, 0, 1))


def from_each_background_row(fast: FastPath, state: np.ndarray, background: np.ndarray) -> Shapley:
    """Rescale a row's values against each background row by that pair's slope, and average them.

    This is shap's `model_output="probability"`. The base is the background's mean probability.
    """
    core = fast.core
    margins, other_margins = core.raw(state), core.raw(background)
    n_rows, n_outputs = margins.shape
    batch_rows = min(_STEP_ROWS, _MOST_SLOPES // (_STEP_BACKGROUND * n_outputs))
    total = np.zeros((n_outputs, len(fast.units), n_rows))
    for rows in slices(n_rows, batch_rows):
        for others in slices(len(other_margins), _STEP_BACKGROUND):
            slopes = _pair_slopes(fast.link, margins[None, rows], other_margins[others, None])
            for margin, (moved, weights) in enumerate(slopes):
                total[moved, :, rows] += core.weighted_shap(
                    state[:, rows], background[:, others], margin, weights
                )
    return Shapley(fast.link(other_margins).mean(axis=0), total / len(other_margins))


def _pair_slopes(
    link: Link, margins: np.ndarray, others: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield for each margin the probabilities that it moves, and their slopes for every pair.

    The arguments broadcast to (background rows, rows, outputs). The slopes have the shape (moved
    probabilities, background rows, rows).

    Under a softmax of scores u, Δlog p_k is Δu_k less a term that all classes share. Let s_k be
    Δp_k / Δlog p_k. Since the Δp_k sum to zero, that term is a weighted mean of the Δu_c:

        Δp_k = s_k (Δu_k - Σ_c s_c Δu_c / Σ_c s_c)

    For two classes this is the sigmoid's secant.
    """
    if not isinstance(link, Softmax | OneVersusRest):
        for output, slopes in enumerate(_secants(link, margins, others)):
            yield slice(output, output + 1), slopes[None]
        return
    score = _LogSigmoid() if isinstance(link, OneVersusRest) else Link()
    secants = _secants(Exp(), log_softmax(score(margins), -1), log_softmax(score(others), -1))
    shares = secants / secants.sum(axis=0)
    for margin, score_slopes in enumerate(_secants(score, margins, others)):
        slopes = -secants * shares[margin]
        slopes[margin] += secants[margin]
        yield slice(None), slopes * score_slopes


def _secants(link: Link, ends: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the mean slope between two margins, outputs first, of a link that keeps them apart."""
    gaps = ends - starts
    is_close = np.abs(gaps) < _LEAST_GAP
    secants = (link(ends) - link(starts)) / np.where(is_close, 1.0, gaps)
    pairs = np.nonzero(is_close.any(axis=-1))
    middles = np.broadcast_to(starts, gaps.shape)[pairs] + gaps[pairs] / 2
    tangents = link.slope(middles, np.ones_like(middles))
    secants[pairs] = np.where(is_close[pairs], tangents, secants[pairs])
    return np.ascontiguousarray(np.moveaxis(secants, -1, 0))


class _LogSigmoid(Link):
    """Turns margins into the scores whose softmax is `OneVersusRest`."""

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return log_expit(raw)

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return expit(-raw) * direction
