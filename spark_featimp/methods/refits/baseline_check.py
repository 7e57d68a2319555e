"""The guard that the refitted baseline is the model that the user fitted."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import ModelError
from spark_featimp.methods.refits.refit import Refit
from spark_featimp.models.model import parts_of
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.refit.narrowing import VALIDATION_ROWS

RESEEDED = [Refit(None, (), repeat) for repeat in range(1, 13)]
"""Further baselines, each fitted with a new seed on `disturbed` rows, and only if needed."""

_MOST_ROWS = 2000
_NEGLIGIBLE = 0.01  # of the spread of the given model's predictions
_MOST_DEVIATIONS = 8


@dataclass(frozen=True)
class BaselineCheck:
    """Compares predictions, since two different models may well have the same score."""

    is_unstable: bool
    """Whether the smallest change can tip the fit into another model, too rarely to show in a few
    refits. It is so for one that tunes or stops itself, and for a solver that did not converge."""

    @staticmethod
    def of(estimator: Any, fit_params: Iterable[str]) -> BaselineCheck:
        has_validation_rows = any(key.endswith(VALIDATION_ROWS) for key in fit_params)
        return BaselineCheck(has_validation_rows or any(map(_is_unstable, parts_of(estimator))))

    def disturbed(self, n_rows: int, seed: int | None) -> np.ndarray:
        """Return shuffled row positions. A tenth come twice, to tip an unstable fit more often."""
        rng = np.random.default_rng(seed)
        twice = rng.choice(n_rows, n_rows // 10 if self.is_unstable else 0, replace=False)
        return rng.permutation(np.append(np.arange(n_rows), twice))

    def run(self, given: Predictor, baselines: Iterable[Predictor], rows: pd.DataFrame) -> None:
        """Raise unless the given model predicts `rows` as one more refit might have.

        It passes once a baseline is negligibly far from it, or no farther than two baselines are
        from each other. `baselines` is read only that far, so it should fit them on demand.
        """
        rows = rows.iloc[:: math.ceil(len(rows) / _MOST_ROWS)]
        own = _predictions(given, rows)
        rounding = 16 * np.finfo(np.float32).eps * np.abs(own).mean()
        negligible = max(_NEGLIGIBLE * _distance(own, own.mean(axis=0)), rounding)
        earlier: list[np.ndarray] = []
        gap, noise = np.inf, 0.0
        for baseline in baselines:
            predicted = _predictions(baseline, rows)
            gap = min(gap, _distance(own, predicted))
            noise = max([noise, *(_distance(predicted, other) for other in earlier)])
            earlier.append(predicted)
            if gap <= max(negligible, 1.5 * noise if self.is_unstable else noise):
                return
        if _is_outlier(own, np.array(earlier)):
            raise _another_model(gap, noise)


def _is_unstable(part: Any) -> bool:
    own = vars(part)
    stops_itself = own.get("do_early_stopping_", own.get("n_iter_no_change"))
    n_steps = np.max(own.get("n_iter_")) if "solver" in own else None
    is_unconverged = n_steps is not None and n_steps >= (own.get("max_iter") or np.inf)
    return bool("cv" in own or stops_itself or is_unconverged)


def _another_model(gap: float, noise: float) -> ModelError:
    return ModelError(
        f"Refitting on train_data does not give this model back: their predictions differ by "
        f"{gap:.3g} on average, and refits with other seeds and row orders by at most {noise:.3g}. "
        "So drop-column importance would measure another model. Give the rows that it was fitted "
        "on (with id_col, if their order matters), weight_col if and only if it had weights, "
        "offset_col if it had offsets, and any other arguments of its fit in fit_params. Or, to "
        "measure a new fit on these rows, pass the unfitted estimator, such as "
        "sklearn.base.clone(model)."
    )


def _is_outlier(own: np.ndarray, others: np.ndarray) -> bool:
    """Tell if `own` is much farther from the mean of `others` than each is from the rest's."""
    total = others.sum(axis=0)
    usual = [_distance(one, (total - one) / (len(others) - 1)) for one in others]
    bound = np.mean(usual) + _MOST_DEVIATIONS * np.std(usual, ddof=1)
    return bool(_distance(own, others.mean(axis=0)) > bound)


def _predictions(predictor: Predictor, rows: pd.DataFrame) -> np.ndarray:
    predicted = predictor.serialized.predict(predictor.conform(rows), "prediction").astype(float)
    return np.nan_to_num(predicted, posinf=0, neginf=0)  # scoring refuses these, in its own words


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(one - other).mean())
