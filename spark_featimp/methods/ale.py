"""Accumulated local effects (Apley and Zhu).

Each row is moved only to the two ends of its own interval, so the model is never asked about
combinations far from the data. The mean changes are summed along the feature, and centred.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from spark_featimp import tables
from spark_featimp.errors import OptionError, listing
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.dependence import curves, step_rows
from spark_featimp.methods.grids import Grid, Grids
from spark_featimp.methods.job import Block, Method, Partials, Results, seconds_per_prediction
from spark_featimp.methods.options import AleOptions, as_list
from spark_featimp.methods.partials import Reduced
from spark_featimp.tables import MethodRecord


class LocalEffects(Method):
    name = "ale"

    def __init__(self, options: AleOptions, context: PlanContext) -> None:
        predictor, builder = context.predictor, Grids(context)
        names = list(dict.fromkeys(as_list(options.features) or predictor.features))
        numeric = [
            name
            for name in names
            if builder.kind(name) == "number" and context.survey.features[name].ends
        ]
        if not numeric or (options.features and len(numeric) < len(names)):
            raise OptionError(
                "Accumulated local effects need numeric features, which "
                f"{listing(name for name in names if name not in numeric)} are not. Use "
                "partial_dependence for them."
            )
        grids = [builder.of(name, "percentile", options.grid_resolution) for name in numeric]
        self._grids = [Grid(grid.values.dropna(), grid.kind, grid.notes) for grid in grids]
        self._outputs, self.n_rows = predictor.outputs, context.n_rows
        self._step_rows = step_rows(max(2, len(grids) // 4), predictor)
        self.seconds_per_row = 2 * len(grids) * seconds_per_prediction(predictor, 4)
        self.state_bytes = 16 * sum(map(len, grids)) * len(self._outputs)
        self.record = MethodRecord(
            path=predictor.path,
            n_rows=context.n_rows,
            scale=predictor.prediction_scale,
            sampling=list(dict.fromkeys(note for grid in grids for note in grid.notes)),
        )

    def run(self, block: Block) -> Partials:
        for step in block.steps(self._step_rows):
            replacements, intervals = [], []
            for grid in self._grids:
                numbers = grid.numbers(step.features[grid.name])
                # Interval k is (edge k - 1, edge k]; the lowest value joins the first interval.
                upper = np.searchsorted(grid.numbers(grid.values), numbers).clip(1, len(grid) - 1)
                picks = np.array([(upper - 1).clip(0), upper], np.int32)
                replacements.append(replace(grid.replacement, picks=picks))
                intervals.append((upper, np.isfinite(numbers)))
            answers = curves(step, replacements)
            for grid, (upper, counts), ends in zip(self._grids, intervals, answers, strict=True):
                changes = [counts, *(ends[:, 1] - ends[:, 0])]
                sums = [np.bincount(upper[counts], change[counts], len(grid)) for change in changes]
                yield grid.name, Reduced(np.array(sums, float))

    def tables(self, results: Results) -> dict[str, pa.Table]:
        parts = []
        for grid in self._grids:
            counts, *sums = results[grid.name].value
            effects = np.cumsum(sums / np.maximum(counts, 1), axis=1)
            midpoints = (effects[:, 1:] + effects[:, :-1]) / 2
            parts.append(
                {
                    "feature": grid.name,
                    "output": np.array(self._outputs, object)[:, None],
                    "grid_index": np.arange(len(grid)),
                    "value": grid.numbers(grid.values),
                    "effect": effects - (midpoints @ counts[1:] / counts.sum())[:, None],
                    "n_rows": counts.astype(int),
                }
            )
        return {"ale": tables.summary("ale", parts)}
