"""Give the methods one interface to every model: predictions, replacements and Shapley values."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.errors import LimitError
from spark_featimp.models import coalitions, rescaling
from spark_featimp.models.black_box import BlackBoxRows
from spark_featimp.models.columns import Column, conform
from spark_featimp.models.cores import TreeCore
from spark_featimp.models.fast_path import FastPath, FastRows
from spark_featimp.models.links import Link
from spark_featimp.models.model import Kind, Model, Response
from spark_featimp.models.offsets import Offset
from spark_featimp.models.rows import Rows, Shapley, ShapQuestion
from spark_featimp.models.serialized import Predict, SerializedModel
from spark_featimp.trees import shapley
from spark_featimp.trees.ensemble import Ensemble
from spark_featimp.trees.shap_interventional import MOST_PLAYERS_ON_PATH


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts rows, predicts them with columns replaced, and gives their Shapley values.

    `bind` prepares rows for the first two questions, and `shap` answers the third.
    """

    description: str
    kind: Kind
    columns: list[Column]
    classes: list[Any] | None
    """The classes as results name them. Of two, the second is the positive one."""
    own_labels: list[Any] | None
    """What the model itself calls each of `classes`."""
    outputs: list[str]
    """Class labels or target names. A binary classifier has one output, its positive class."""
    has_probability: bool
    has_decision: bool
    gives_only_labels: bool
    """Whether the prediction is just 1 for the predicted class and 0 for the others."""
    link: Link | None
    prediction_scale: str
    scale: str
    """The name of the raw outputs' scale."""
    epsilon: float
    """The spacing of the model's own floats near 1, at which scikit-learn clips a log loss."""
    serialized: SerializedModel
    runs_in_spark: bool
    seconds_per_row: float = 0.0
    """What the model's own `predict` took on the driver, if there is no fast path."""
    fast: FastPath | None = None
    why_not_fast: str | None = None
    offset: Offset | None = None
    """The run's offset. `Block.bound` applies it, since it is not among the model's columns."""
    stand_in: Predict | None = None
    """What predicts for a Spark ML model on a Python worker, which cannot call it."""

    @property
    def model(self) -> Model:
        """The description of the model. On a worker, the first use unpickles the user's object."""
        return self.serialized.model

    @cached_property
    def features(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def path(self) -> str:
        """How questions are answered: trees, linear, predict or (in Spark ML) transform."""
        if self.fast is not None:
            return self.fast.core.name
        return "transform" if self.runs_in_spark else "predict"

    @property
    def ensemble(self) -> Ensemble | None:
        """The trees of the fast path, if it has any."""
        core = None if self.fast is None else self.fast.core
        return core.ensemble if isinstance(core, TreeCore) else None

    @property
    def model_stays_on_driver(self) -> bool:
        """Whether workers answer without the user's object, unless their work is to call it.

        A small one goes along even so, since it lets them verify the fast path of a lazy table.
        """
        if self.runs_in_spark:
            return True
        if self.fast is None or self.fast.needs_model:
            return False
        return self.serialized.n_bytes > limits.SPARE_MODEL_BYTES

    def is_model_sent(self, *, is_called: bool) -> bool:
        """Tell whether workers get the user's object, given whether their work is to call it."""
        return not self.runs_in_spark and (is_called or not self.model_stays_on_driver)

    def conform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the model's columns of `frame`, typed as in training."""
        return conform(frame, self.columns)

    def with_model(self, serialized: SerializedModel) -> Predictor:
        """Return this predictor around another copy of the same model."""
        fast = self.fast and self.fast.with_model(serialized)
        return replace(self, serialized=serialized, fast=fast)

    def with_offset(self, column: str | None) -> Predictor:
        """Return this predictor for a run whose offsets are in `column`, if it has any."""
        if column is None:
            return self
        return replace(self, offset=Offset.of(self.model, column, len(self.outputs)))

    def fingerprint(self) -> str:
        """Return a digest that tells this fitted model from any other."""
        if own := self.model.fingerprint():
            return own
        digest = hashlib.md5()
        self.serialized.pickle_to(digest.update)
        return digest.hexdigest()

    def predict(self, frame: pd.DataFrame, response: Response) -> np.ndarray:
        """Return one response for conformed rows, of shape (rows, outputs)."""
        if self.fast is not None:
            return self.bind(frame).predict([response])[response]
        return (self.stand_in or self.serialized.predict)(frame, response)

    def bind(self, frame: pd.DataFrame) -> Rows:
        """Prepare conformed rows for many predictions, with and without replaced columns."""
        if self.fast is None:
            return BlackBoxRows(frame, self.predict)
        return FastRows(frame, self.fast)

    def shap_question(
        self, background: pd.DataFrame | None, model_output: str = "raw", tolerance: float = 0.01
    ) -> ShapQuestion:
        """Choose the fastest algorithm that gives Shapley values against conformed `background`."""
        fast, ensemble = self.fast, self.ensemble
        n_on_path = 0 if ensemble is None else ensemble.most_players_on_path
        if background is not None and n_on_path > MOST_PLAYERS_ON_PATH:
            fast = None
        is_small = len(self.columns) <= coalitions.MOST_ENUMERATED
        return ShapQuestion(
            algorithm=self.path if fast else "enumeration" if is_small else "sampling",
            response="raw" if model_output == "raw" else "prediction",
            scale=self.scale if model_output == "raw" else "probability",
            is_rescaled=fast is not None and model_output != "raw" and fast.link != Link(),
            background=background,
            encoded_background=fast.encode(background) if fast and background is not None else None,
            tolerance=tolerance,
        )

    def shap(self, frame: pd.DataFrame, question: ShapQuestion, keys: np.ndarray) -> Shapley:
        """Return the Shapley values of conformed rows. `keys` seed each row's sampling, if any."""
        if question.algorithm == "enumeration":
            return coalitions.enumerated_shap(self._game(frame, question))
        if question.algorithm == "sampling":
            return coalitions.sampled_shap(self._game(frame, question), keys, question.tolerance)
        assert self.fast is not None
        fast, state, background = self.fast, self.fast.encode(frame), question.encoded_background
        if not question.is_rescaled:
            return fast.core.shap(state, background)
        if background is None:
            return rescaling.from_base_margin(fast.core.shap(state, None), fast.link)
        return rescaling.from_each_background_row(fast, state, background)

    def interacting_pairs(self, question: ShapQuestion) -> np.ndarray:
        """Return the pairs of players that `shap_interactions` covers. All others have none."""
        n_players = len(self.columns)
        if question.algorithm == "linear":
            return np.zeros((0, 2), int)
        if question.background is None and self.ensemble is not None:
            return shapley.interacting_pairs(self.ensemble)
        if n_players > coalitions.MOST_ENUMERATED:
            raise LimitError(
                f"These SHAP interactions need enumeration, and {n_players} features is past "
                f"the limit of {coalitions.MOST_ENUMERATED}. For a tree model leave background "
                "out; otherwise use interaction_strength."
            )
        return np.array(list(combinations(range(n_players), 2)), int).reshape(-1, 2)

    def shap_interactions(self, frame: pd.DataFrame, question: ShapQuestion) -> np.ndarray:
        """Return main effects and then pairs, of shape (outputs, players + pairs, rows)."""
        if question.algorithm == "linear":
            return self.shap(frame, question, np.zeros(0)).values
        if question.background is None and self.fast is not None and self.ensemble is not None:
            return shapley.interaction_values(self.ensemble, self.fast.encode(frame))
        return coalitions.enumerated_interactions(self._game(frame, question))

    def _game(self, frame: pd.DataFrame, question: ShapQuestion) -> coalitions.Game:
        predict = partial(self.predict, response=question.response)
        return coalitions.Game(frame, question.background, predict)
