"""SHAP interaction values: each row's SHAP values, split into main effects and pairs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from spark_featimp import limits, tables
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.importance import ranks
from spark_featimp.methods.job import Block, Chunk, Partials, PerRowMethod, Results
from spark_featimp.methods.options import ShapInteractionOptions
from spark_featimp.methods.partials import Reduced
from spark_featimp.methods.shap import choose_background, step_rows
from spark_featimp.models.explainer import Explainer
from spark_featimp.tables import MethodRecord


class ShapInteractions(PerRowMethod):
    """A chunk is one line of each row's symmetric matrix."""

    name = "shap_interactions"

    def __init__(self, options: ShapInteractionOptions, context: PlanContext) -> None:
        predictor = context.predictor
        self._features, self._outputs = predictor.features, predictor.outputs
        n_players, n_outputs = len(self._features), len(self._outputs)
        limits.RESULT_CELLS.check(n_players * (n_players + 1) // 2 * n_outputs)
        background, background_record, sampling = choose_background(options.background, context)
        self._explainer = explainer = Explainer(predictor, background)
        first, second = explainer.interacting_pairs(predictor).T
        self._slots = np.full((n_players, n_players), -1)
        self._slots[first, second] = self._slots[second, first] = n_players + np.arange(len(first))
        np.fill_diagonal(self._slots, np.arange(n_players))
        super().__init__(
            table=tables.SHAP_INTERACTION_VALUES,
            n_rows=context.n_rows,
            step_rows=step_rows((n_players + len(first)) * n_outputs // 3 or 1),
            table_width=n_players,
            table_rows=context.n_rows if options.per_row else 0,
        )
        self.seconds_per_row = 4 * explainer.seconds_per_row(
            predictor, min(self.step_rows, self.n_rows)
        )
        self.state_bytes = 16 * n_players**2 * n_outputs
        self.record = MethodRecord(
            path=predictor.path,
            n_rows=context.n_rows,
            scale=explainer.scale,
            definition=explainer.definition,
            sampling=sampling,
            background=background_record,
        )

    def chunk_labels(self) -> list[tuple[str, ...]]:
        return [(output, feature) for output in self._outputs for feature in self._features]

    def chunks(self, block: Block) -> Iterator[Chunk]:
        values = self._explainer.interactions(block.predictor, block.features)
        for output, of_output in zip(self._outputs, values, strict=True):
            for feature, slots in zip(self._features, self._slots, strict=True):
                line = np.zeros((len(slots), len(block)))
                line[slots >= 0] = of_output[slots[slots >= 0]]
                yield Chunk((output, feature), {"interactions": line})

    def summarise(self, chunk: Chunk, segments: list[tuple[str | None, Any]]) -> Partials:
        line = chunk.columns["interactions"]
        yield chunk.labels, Reduced(np.array([np.abs(line).sum(axis=1), line.sum(axis=1)]))

    def tables(self, results: Results) -> dict[str, pa.Table]:
        names, parts = np.array(self._features, object), []
        first, second = np.triu_indices(len(names))
        for output in self._outputs:
            sums = np.array([results[output, feature].value for feature in names])
            mean_abs, mean = sums[first, :, second].T / self.n_rows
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
                    "n_rows": self.n_rows,
                }
            )
        return {"shap_interactions": tables.summary("shap_interactions", parts)}
