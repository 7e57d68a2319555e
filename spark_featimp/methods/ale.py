"""Accumulated local effects (Apley and Zhu).

Each row is moved only to the two ends of its own interval, so the model is never asked about
combinations far from the data. The mean changes are summed along the feature, and centred.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Annotated

import numpy as np

from spark_featimp.errors import OptionError, listing
from spark_featimp.methods.blocks import Block, Partials, Results
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.grids import Grid, Grids
from spark_featimp.methods.on_grids import GridMethod, batch_rows, curves, grid_features
from spark_featimp.methods.partials import Reduced
from spark_featimp.models.costs import replacement_seconds
from spark_featimp.options import Resolution, RowOptions, means
from spark_featimp.tables import COUNT, NUMBER, TEXT, Summary, Tables

ALE = Summary(
    "ale",
    {"feature": TEXT, "output": TEXT, "grid_index": COUNT, "value": NUMBER},
    {"effect": NUMBER, "n_rows": COUNT, "segment": TEXT},
)


class AleOptions(RowOptions, kw_only=True, frozen=True):
    """The options of accumulated local effects."""

    features: Annotated[str | list[str] | None, means("Default: each numeric column.")] = None
    grid_resolution: Resolution = 20


class LocalEffects(GridMethod):
    """Accumulated local effects."""

    name, label = "ale", "accumulated local effects"
    aliases = ("accumulated_local_effects",)
    options, summaries = AleOptions, (ALE,)

    def __init__(self, options: AleOptions, context: PlanContext) -> None:
        predictor, builder = context.predictor, Grids(context)
        names = grid_features(options.features, context)
        numeric = [
            name
            for name in names
            if builder.kind(name) == "number" and context.profile.features[name].ends
        ]
        if not numeric or (options.features and len(numeric) < len(names)):
            raise OptionError(
                "Accumulated local effects need numeric features, which "
                f"{listing(name for name in names if name not in numeric)} are not. Use "
                "partial_dependence for them."
            )
        grids = [builder.of(name, "percentile", options.grid_resolution) for name in numeric]
        self._grids = [Grid(grid.values.dropna(), grid.kind, grid.notes) for grid in grids]
        self._plan_grids(options, grids, [len(grid) for grid in grids], context)
        # Each row is moved to two points of a grid only.
        self.batch_rows = batch_rows(max(2, len(grids) // 4), predictor)
        self.seconds_per_row = 2 * len(grids) * replacement_seconds(predictor, 4)

    def run(self, block: Block) -> Partials:
        for batch in block.batches(self.batch_rows):
            replacements, intervals = [], []
            for grid in self._grids:
                numbers = grid.numbers(batch.features[grid.name])
                # Interval k is (edge k - 1, edge k]; the lowest value joins the first interval.
                upper = np.searchsorted(grid.numbers(grid.values), numbers).clip(1, len(grid) - 1)
                picks = np.array([(upper - 1).clip(0), upper], np.int32)
                replacements.append(replace(grid.replacement, picks=picks))
                intervals.append((upper.clip(0), np.isfinite(numbers)))
            segments, answers = (
                batch.weighted_segments(self.column_roles),
                curves(batch, replacements),
            )
            for grid, (upper, is_in), ends in zip(self._grids, intervals, answers, strict=True):
                amounts = [is_in, *np.where(is_in, ends[:, 1] - ends[:, 0], 0.0)]
                for segment in segments:
                    counts = np.bincount(upper[segment.rows], is_in[segment.rows], len(grid))
                    sums = [segment.counts(upper, amount, len(grid)) for amount in amounts]
                    yield (segment.name, grid.name), Reduced(np.array([counts, *sums]))

    def tables(self, results: Results) -> Tables:
        parts = []
        for segment, grid in product(self._segments_in(results), self._grids):
            counts, weights, *sums = results[segment, grid.name].value
            effects = np.cumsum(sums / np.where(weights > 0, weights, 1), axis=1)
            midpoints = (effects[:, 1:] + effects[:, :-1]) / 2
            parts.append(
                {
                    "feature": grid.name,
                    "output": np.array(self._outputs, object)[:, None],
                    "grid_index": np.arange(len(grid)),
                    "value": grid.numbers(grid.values),
                    "effect": effects
                    - (midpoints @ weights[1:] / (weights.sum() or np.nan))[:, None],
                    "n_rows": counts.astype(int),
                    "segment": segment,
                }
            )
        return ALE.of(parts)
