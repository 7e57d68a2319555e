"""Inverse links: from a model's raw outputs to its predictions, along the last axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax


@dataclass(frozen=True)
class Link:
    """The identity, and the base of the others."""

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return raw

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The derivative at `raw` along `direction`. It is linear in `direction`."""
        return direction


class Exp(Link):
    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return np.exp(raw)

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return np.exp(raw) * direction


@dataclass(frozen=True)
class Sigmoid(Link):
    steepness: float = 1.0

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # NumPy's exp is vectorised; scipy's expit is not
            return 1 / (1 + np.exp(-self.steepness * raw))

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.steepness * self(raw) * self(-raw) * direction


class Softmax(Link):
    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return softmax(raw, axis=-1)

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        p = self(raw)
        return p * (direction - (p * direction).sum(axis=-1, keepdims=True))


class OneVersusRest(Link):
    """A sigmoid per class, scaled to sum to 1: the softmax of the sigmoids' logarithms."""

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return Softmax()(-np.logaddexp(0, -raw))

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return Softmax().slope(-np.logaddexp(0, -raw), expit(-raw) * direction)


class MeanAndVariance(Link):
    """Keeps a mean as it is, and turns a log standard deviation into a variance."""

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return np.stack([raw[..., 0], np.exp(2 * raw[..., 1])], axis=-1)

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return np.stack([np.ones_like(raw[..., 0]), 2 * self(raw)[..., 1]], axis=-1) * direction
