"""Measures what a model gains over the best constant prediction."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import brentq

from spark_featimp.methods.blocks import Aggregation, Block, Partials, Results
from spark_featimp.methods.metrics.base import Truth
from spark_featimp.methods.metrics.drops import Drop
from spark_featimp.methods.scoring import Scoring, Trial, for_all_rows

_REFERENCE, _MODEL = "reference", "model"


class GainOverConstant(Aggregation):
    """Scores the model, and constant predictions that are fitted to the labels of a sample.

    With an offset it is the margin that is constant, so that the offset's own gain is left out.
    """

    def __init__(self, scoring: Scoring, sample: Block) -> None:
        self._scoring, truth = scoring, scoring.truth(sample)
        self._margin = None if sample.predictor.offset is None else _mean_margin(sample, truth)
        self._constants = [metric.constants(truth) for metric in scoring.metrics]
        self._n_constants = max(map(len, self._constants))
        self.shuffle_scopes, self.most_parts = [scoring.whole_queries], 1
        self.state_bytes = (self._n_constants + 1) * scoring.state_bytes

    def run(self, block: Block) -> Partials:
        scoring = self._scoring
        truth = scoring.truth(block)
        yield _REFERENCE, scoring.reference_state(truth)
        yield _MODEL, scoring.state(truth, scoring.plain_trials(truth, block, block.predictor))
        for number in range(self._n_constants):
            trials = []
            for metric, constants in zip(scoring.metrics, self._constants, strict=True):
                answers = for_all_rows(constants[[number % len(constants)]], truth)
                if (offset := block.predictor.offset) is not None:
                    raw = self._margin + offset.changes(block.frame)[None]
                    answers = offset.answers(raw, [metric.response])[metric.response]
                trials.append(Trial(answers, metric.measure(truth, answers)))
            yield number, scoring.state(truth, trials)

    def finish(self, key: Any, partial: Any) -> Any:
        scoring = self._scoring
        return scoring.references(partial) if key == _REFERENCE else scoring.values(partial)

    def gains(self, results: Results) -> list[Drop]:
        """Return, for each metric, the drop in score from the model to the best constant."""
        gains = []
        for i, yardstick in enumerate(self._scoring.yardsticks(results[_REFERENCE])):
            drops = [
                yardstick.drop_between_models(results[_MODEL][i], results[number][i])
                for number in range(self._n_constants)
            ]
            gains.append(min(drops, key=lambda drop: np.nan_to_num(drop.mean, nan=np.inf)))
        return gains


def _mean_margin(sample: Block, truth: Truth) -> Any:
    """Find the one margin that, with the offsets, gives the model's own mean prediction."""
    offset = sample.predictor.offset
    assert offset is not None
    own, changes = sample.predictor.predict(sample.features, "raw"), offset.changes(sample.frame)

    def mean(margins: Any) -> float:
        return float(np.average(offset.link(margins + changes).ravel(), weights=truth.weights))

    wanted = mean(own)
    return brentq(lambda margin: mean(margin) - wanted, own.min() - 1, own.max() + 1)
