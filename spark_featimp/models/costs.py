"""Estimate the seconds per row of a model's answers, to size tasks and to foretell run times."""

from __future__ import annotations

import numpy as np

from spark_featimp.models import coalitions
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import ShapQuestion
from spark_featimp.trees.leaf_masks import suits_masks
from spark_featimp.trees.replace_masks import MOST_PICKS
from spark_featimp.trees.shap_subtrees import costs_of, cut_seconds


def replacement_seconds(predictor: Predictor, n_candidates: int = 1) -> float:
    """Estimate the seconds for one row and candidate, when `n_candidates` are done together."""
    if predictor.fast is None:
        return predictor.seconds_per_row + 1e-7
    per_value = 8e-9 * len(predictor.outputs)
    if (ensemble := predictor.ensemble) is None:
        return per_value
    depth = np.log2(len(ensemble.nodes) / len(ensemble.roots) + 1)
    per_row = 2.5e-9 * depth**2 * len(ensemble.roots)
    if n_candidates <= MOST_PICKS and suits_masks(ensemble, len(predictor.columns)):
        per_row *= 0.15 + 0.025 * n_candidates
    return float(per_value + per_row / len(predictor.columns) / min(n_candidates, 50))


def shap_seconds(predictor: Predictor, question: ShapQuestion, n_rows: int) -> float:
    """Estimate the seconds for one row's Shapley values, when `n_rows` are done together."""
    n_players, n_outputs = len(predictor.columns), len(predictor.outputs)
    n_background = 0 if question.background is None else len(question.background)
    ensemble = predictor.ensemble
    if question.is_rescaled and n_background:
        if ensemble is None:
            return n_background * n_outputs * (3e-8 + 2e-10 * n_outputs * n_players)
        return n_background * 1.5e-10 * n_outputs * len(ensemble.nodes) * len(ensemble.values)
    if question.algorithm == "linear":
        return 2e-8 * n_players * n_outputs
    if question.algorithm == "trees" and ensemble is not None:
        return cut_seconds(ensemble, n_rows, costs_of(has_background=n_background > 0)) / n_rows
    least = coalitions.rounds_range(n_background)[0]
    calls = 2**n_players if question.algorithm == "enumeration" else 2 * least * n_players
    return calls * n_background * (predictor.seconds_per_row + 1e-8 * n_players) + 2e-3
