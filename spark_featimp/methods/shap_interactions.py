"""SHAP interaction values: each row's SHAP values, split into main effects and pairs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Annotated

import numpy as np

from spark_featimp import limits
from spark_featimp.methods.blocks import Block, Partials, Results, Segment
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.importance import ranks
from spark_featimp.methods.partials import Reduced, Several
from spark_featimp.methods.row_tables import Chunk
from spark_featimp.methods.shapley_base import BackgroundOptions, ShapleyMethod, batch_rows
from spark_featimp.models.costs import shap_seconds
from spark_featimp.options import means
from spark_featimp.tables import COUNT, NUMBER, PAIR, TEXT, RowTable, Summary, Tables

INTERACTIONS = Summary(
    "shap_interactions",
    PAIR,
    {"mean_abs": NUMBER, "mean": NUMBER, "rank": COUNT, "n_rows": COUNT, "segment": TEXT},
)
VALUES = RowTable("shap_interaction_values", ("output", "feature"), {"interactions": "struct"})


class ShapInteractionOptions(BackgroundOptions, kw_only=True, frozen=True):
    """The options of SHAP interaction values."""

    per_row: Annotated[bool, means("Also store every row's values.")] = False


class ShapInteractions(ShapleyMethod):
    """SHAP interaction values. A chunk is one line of each row's symmetric matrix."""

    name, label = "shap_interactions", "SHAP pairs"
    reading = (
        "How far a pair moves a prediction beyond what its two features do alone, on average over "
        "all rows."
    )
    options, summaries, row_table = ShapInteractionOptions, (INTERACTIONS,), VALUES

    @classmethod
    def check_model(cls, options: ShapInteractionOptions, context: PlanContext) -> None:
        super().check_model(options, context)
        limits.INTERACTION_FEATURES.check(len(context.predictor.features))

    def __init__(self, options: ShapInteractionOptions, context: PlanContext) -> None:
        predictor = context.predictor
        n_players, n_outputs = len(predictor.features), len(predictor.outputs)
        limits.RESULT_CELLS.check(
            n_players * (n_players + 1) // 2 * n_outputs * len(context.segments)
        )
        self._plan_question(options, context)
        first, second = predictor.interacting_pairs(self._question).T
        self._slots = np.full((n_players, n_players), -1)
        self._slots[first, second] = self._slots[second, first] = n_players + np.arange(len(first))
        np.fill_diagonal(self._slots, np.arange(n_players))
        self.chunk_labels = [(output, name) for output in self._outputs for name in self._features]
        self.batch_rows = batch_rows((n_players + len(first)) * n_outputs // 3 or 1)
        self.table_rows, self.table_width = self.n_rows if options.per_row else 0, n_players
        n_at_once = min(self.batch_rows, self.n_rows)
        self.seconds_per_row = 4 * shap_seconds(predictor, self._question, n_at_once)
        self.state_bytes = 16 * n_players**2 * n_outputs * len(self._segments)

    def chunks(self, block: Block) -> Iterator[Chunk]:
        values = block.predictor.shap_interactions(block.features, self._question)
        for output, of_output in zip(self._outputs, values, strict=True):
            for feature, slots in zip(self._features, self._slots, strict=True):
                line = np.zeros((len(slots), len(block)))
                line[slots >= 0] = of_output[slots[slots >= 0]]
                yield Chunk((output, feature), {"interactions": line})

    def summarise(self, chunk: Chunk, segments: list[Segment]) -> Partials:
        line = chunk.columns["interactions"]
        sizes, ones = np.abs(line), np.ones(line.shape[1])
        for segment in segments:
            sums = np.array([segment.total(sizes), segment.total(line)])
            counts = np.array([len(ones[segment.rows]), segment.total(ones)])
            yield (segment.name, *chunk.labels), Several([Reduced(sums), Reduced(counts)])

    def tables(self, results: Results) -> Tables:
        names, parts = np.array(self._features, object), []
        first, second = np.triu_indices(len(names))
        for segment, output in product(self._segments_in(results), self._outputs):
            lines = [results[segment, output, feature].parts for feature in names]
            sums, (n_rows, weight) = np.array([line[0].value for line in lines]), lines[0][1].value
            mean_abs, mean = sums[first, :, second].T / (weight or np.nan)
            rank = ranks(np.where(first == second, np.nan, mean_abs))
            order = np.lexsort([-mean_abs, first == second])  # pairs first, then main effects
            parts.append(
                {
                    "feature_x": names[first[order]],
                    "feature_y": names[second[order]],
                    "output": output,
                    "mean_abs": mean_abs[order],
                    "mean": mean[order],
                    "rank": np.where(first == second, np.nan, rank)[order],
                    "n_rows": int(n_rows),
                    "segment": segment,
                }
            )
        return INTERACTIONS.of(parts)
