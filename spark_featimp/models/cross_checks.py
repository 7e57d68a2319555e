"""Check what a run computes against the user's own object, and fail the run if they differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from spark_featimp.errors import FeatimpError, ModelError, SetupError
from spark_featimp.models.agreement import PLAIN_DRAWS, Difference, compare, draws
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor

_CLOSE_CALLS = 0.05
"""The share of a black box's rows in which rounding may tip a tie or a threshold inside it."""
_SHAP_ROUNDING = 2e-5
_USE_A_FUNCTION = "Pass the model's predict function instead, with feature_cols=."


@dataclass(eq=False)
class Reference:
    """Holds some conformed rows, and the answers of the user's own object on the driver."""

    rows: pd.DataFrame
    response: Response
    answers: list[np.ndarray]
    """One answer, or several for a model that is random."""
    is_confirmed: bool = False
    """Whether the worker process that holds this copy has given the same answers."""

    @staticmethod
    def of(predictor: Predictor, rows: pd.DataFrame, *, is_random: bool) -> Reference:
        """Record the model's own answers for these conformed rows."""
        response: Response = "prediction" if predictor.fast is None else "raw"
        answers = islice(_own(predictor, rows, response), PLAIN_DRAWS if is_random else 1)
        return Reference(rows, response, list(answers))

    def check_worker(self, predictor: Predictor) -> None:
        """Require these answers of a worker's predictor, once in each process."""
        if not self.is_confirmed:
            predict = partial(predictor.predict, response=self.response)
            self.require(predictor, draws(predict, self.rows))
            self.is_confirmed = True

    def require(self, predictor: Predictor, found: Iterator[np.ndarray]) -> None:
        """Fail unless `found` holds the driver's answers."""
        if difference := _beyond_doubt(predictor, found, iter(self.answers)):
            raise SetupError(
                f"A Spark worker's predictions differ from the driver's for {difference}. The "
                "model may rely on a setting, a global variable or a file that only the driver "
                "has, the workers may have other versions of its libraries, or it was changed "
                "after this call began. Keep all its state inside the object, and give the "
                "workers the driver's environment."
            )

    def is_outdated(self, predictor: Predictor) -> bool:
        """Tell whether the user's object has changed since, as when a loop fits it again."""
        try:
            now = _own(predictor, self.rows, self.response)
            return _beyond_doubt(predictor, now, iter(self.answers)) is not None
        except FeatimpError:
            return True


def check_fast_path(predictor: Predictor, rows: pd.DataFrame) -> None:
    """Fail if the fast path, which is in use already, is wrong for any of these conformed rows."""
    ours = predictor.predict(rows, "raw")
    if difference := _beyond_doubt(predictor, iter([ours]), _own(predictor, rows, "raw")):
        raise ModelError(
            f"On a seeded sample of the data, the fast path disagreed with the model for "
            f"{difference}. {_USE_A_FUNCTION}"
        )


def check_additivity(
    predictor: Predictor, rows: pd.DataFrame, response: Response, base: np.ndarray, shap: np.ndarray
) -> None:
    """Fail unless base plus SHAP is the model's own `response` for these conformed rows.

    `base` has the shape (rows, outputs), and `shap` the shape (features, rows, outputs).
    """
    # A black box may have no answer for a mix of two rows, and then there is no sum to check.
    is_checked = np.isfinite(shap).all(axis=(0, 2)) & np.isfinite(base).all(axis=1)
    if not is_checked.any():
        return
    base, shap = base[is_checked], shap[:, is_checked]
    slack = _SHAP_ROUNDING * (np.abs(base) + np.abs(shap).sum(axis=0))
    own = _own(predictor, rows[is_checked].reset_index(drop=True), response)
    difference = _beyond_doubt(predictor, iter([base + shap.sum(axis=0)]), own, slack)
    if difference is None:
        return
    remedy = f"The fast path misreads this model. {_USE_A_FUNCTION}"
    if predictor.fast is None:
        remedy = "Make its output for a row independent of other rows and of earlier calls."
    raise ModelError(
        f"Base value plus SHAP values differs from the model's own output for {difference}. "
        f"{remedy}"
    )


def _own(predictor: Predictor, rows: pd.DataFrame, response: Response) -> Iterator[np.ndarray]:
    return draws(partial(predictor.serialized.predict, response=response), rows)


def _beyond_doubt(
    predictor: Predictor,
    found: Iterator[np.ndarray],
    expected: Iterator[np.ndarray],
    slack: float | np.ndarray = 0.0,
) -> Difference | None:
    """Return the difference, if there is one. A fast path must agree on every row."""
    fast = predictor.fast
    difference = compare(found, expected, slack + (0.0 if fast is None else fast.tolerance))
    return difference if difference.share > (_CLOSE_CALLS if fast is None else 0) else None
