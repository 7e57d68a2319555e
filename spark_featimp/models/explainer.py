"""The Predictor's last question: Shapley values, by the fastest route that the model allows."""

from __future__ import annotations

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from spark_featimp.errors import LimitError, ModelError, OptionError
from spark_featimp.models import coalitions, rescaling
from spark_featimp.models.links import Link
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import Shapley
from spark_featimp.trees import shapley
from spark_featimp.trees.shap_interventional import MOST_PLAYERS_ON_PATH
from spark_featimp.trees.shap_subtrees import cut


def needs_background(predictor: Predictor) -> bool:
    """Only trees carry a picture of their training data, in their nodes' cover."""
    return predictor.ensemble is None


def check_explainable(predictor: Predictor, model_output: str = "raw") -> None:
    if predictor.path == "transform":
        raise ModelError(
            f"SHAP is not available for this Spark ML model: {predictor.why_not_fast}. Use "
            "permutation importance and partial dependence."
        )
    if model_output == "probability" and predictor.prediction_scale != "probability":
        raise OptionError(
            "model_output='probability' needs a model that predicts probabilities, which "
            f"{predictor.description} does not. Use model_output='raw'."
        )


class Explainer:
    """Holds the background, but not the predictor, which travels to workers by itself."""

    def __init__(
        self,
        predictor: Predictor,
        background: pd.DataFrame | None,
        *,
        model_output: str = "raw",
        tolerance: float = 0.01,
    ) -> None:
        ensemble, fast = predictor.ensemble, predictor.fast
        self._response: Response = "raw" if model_output == "raw" else "prediction"
        self.scale = predictor.scale if model_output == "raw" else "probability"
        self._tolerance, self._background = tolerance, background
        is_too_deep = (
            ensemble is not None and ensemble.nodes["n_above"].max() > MOST_PLAYERS_ON_PATH
        )
        if fast is not None and not (background is not None and is_too_deep):
            self.algorithm = predictor.path
            self._state = None if background is None else fast.encode(background)
        else:
            is_small = len(predictor.columns) <= coalitions.MOST_ENUMERATED
            self.algorithm = "enumeration" if is_small else "sampling"
        self.definition = "path_dependent" if background is None else "interventional"
        has_link = fast is not None and fast.link != Link()
        self.is_rescaled = self._is_fast and self._response != "raw" and has_link
        if self.is_rescaled:
            self.definition += ", rescaled from the margin"

    @property
    def _is_fast(self) -> bool:
        return self.algorithm in ("trees", "linear")

    def seconds_per_row(self, predictor: Predictor, n_rows: int) -> float:
        n_players, n_background = len(predictor.columns), len(self._background_rows)
        if self.is_rescaled and n_background:
            return n_background * rescaling.seconds_per_pair(predictor)
        if self.algorithm == "linear":
            return 2e-8 * n_players * len(predictor.outputs)
        if self.algorithm == "trees" and predictor.ensemble is not None:
            return cut(predictor.ensemble, n_rows)[1] / n_rows
        least = coalitions.rounds_range(n_background)[0]
        calls = 2**n_players if self.algorithm == "enumeration" else 2 * least * n_players
        return calls * n_background * (predictor.seconds_per_row + 1e-8 * n_players) + 2e-3

    @property
    def _background_rows(self) -> pd.DataFrame:
        return pd.DataFrame() if self._background is None else self._background

    def _game(self, predictor: Predictor, frame: pd.DataFrame) -> coalitions.Game:
        ask = partial(_ask, predictor, self._response)
        return coalitions.Game(frame, self._background_rows, ask)

    def shap(self, predictor: Predictor, frame: pd.DataFrame, keys: np.ndarray) -> Shapley:
        if self.algorithm == "enumeration":
            return coalitions.enumerated_shap(self._game(predictor, frame))
        if self.algorithm == "sampling":
            return coalitions.sampled_shap(self._game(predictor, frame), keys, self._tolerance)
        assert predictor.fast is not None
        fast, state = predictor.fast, predictor.fast.encode(frame)
        if not self.is_rescaled:
            return fast.core.shap(state, self._state)
        if self._state is None:
            return rescaling.from_base_margin(fast.core.shap(state, None), fast.link)
        return rescaling.from_each_background_row(fast, state, self._state)

    def interacting_pairs(self, predictor: Predictor) -> np.ndarray:
        """The pairs of players that `interactions` gives values for. All others have none."""
        n_players = len(predictor.columns)
        if self.algorithm == "linear":
            return np.zeros((0, 2), int)
        if self._background is None and predictor.ensemble is not None:
            return shapley.interacting_pairs(predictor.ensemble)
        if n_players > coalitions.MOST_ENUMERATED:
            raise LimitError(
                f"These SHAP interactions need enumeration, and {n_players} features is past "
                f"the limit of {coalitions.MOST_ENUMERATED}. For a tree model leave background "
                "out; otherwise use interaction_strength."
            )
        return np.array(list(combinations(range(n_players), 2)), int).reshape(-1, 2)

    def interactions(self, predictor: Predictor, frame: pd.DataFrame) -> np.ndarray:
        """Shape (outputs, players + pairs, rows)."""
        if self.algorithm == "linear":
            return self.shap(predictor, frame, np.zeros(0)).values
        if (
            self._background is None
            and predictor.fast is not None
            and predictor.ensemble is not None
        ):
            return shapley.interaction_values(predictor.ensemble, predictor.fast.encode(frame))
        return coalitions.enumerated_interactions(self._game(predictor, frame))


def _ask(predictor: Predictor, response: Response, frame: pd.DataFrame) -> np.ndarray:
    if predictor.fast is None:
        return predictor.ask(frame, response)
    return predictor.bind(frame).predict([response])[response]
