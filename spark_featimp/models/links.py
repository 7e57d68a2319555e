"""Define the inverse links, which turn a model's raw outputs into its predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax


@dataclass(frozen=True)
class Link:
    """Turns raw outputs into predictions. This one is the identity, and the base of the others.

    A subclass overrides both methods, which work along the last axis of (..., outputs).
    """

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return raw

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return the derivative at `raw` along `direction`. It is linear in `direction`."""
        return direction


class Exp(Link):
    """Turns a logarithm into a positive value, as in Poisson or gamma regression."""

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return np.exp(raw)

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return np.exp(raw) * direction


@dataclass(frozen=True)
class Sigmoid(Link):
    """Turns each margin into a probability: `1 / (1 + exp(-steepness * raw))`."""

    steepness: float = 1.0

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # NumPy's exp is vectorised; scipy's expit is not
            return 1 / (1 + np.exp(-self.steepness * raw))

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.steepness * self(raw) * self(-raw) * direction


class Softmax(Link):
    """Turns one margin for each class into probabilities that sum to 1."""

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        return softmax(raw, axis=-1)

    def slope(self, raw: np.ndarray, direction: np.ndarray) -> np.ndarray:
        p = self(raw)
        return p * (direction - (p * direction).sum(axis=-1, keepdims=True))


class OneVersusRest(Link):
    """Takes a sigmoid for each class, and scales them to sum to 1.

    That is the softmax of the sigmoids' logarithms.
    """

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
