"""Friedman's H: the share of a pair's joint effect that its two separate effects do not explain.

    H² = E[(PD_xy - PD_x - PD_y)²] / E[PD_xy²]

Each partial dependence is centred, and E runs over the rows, each taken at its nearest grid point.
"""

from __future__ import annotations

from itertools import combinations
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from spark_featimp import limits
from spark_featimp.errors import OptionError
from spark_featimp.methods.blocks import Results
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.grids import Grid, Grids
from spark_featimp.methods.importance import ranks
from spark_featimp.methods.on_grids import SurfaceMethod, curves, grid_features, split_features
from spark_featimp.options import Resolution, RowOptions, means
from spark_featimp.tables import COUNT, NUMBER, PAIR, TEXT, Summary, Tables

STRENGTH = Summary(
    "interaction_strength",
    PAIR,
    {"h": NUMBER, "h_squared": NUMBER, "strength": NUMBER, "rank": COUNT, "n_rows": COUNT},
    {"segment": TEXT},
)

_STRONGEST = 10
_SCREENING_ROWS = 200


class InteractionStrengthOptions(RowOptions, kw_only=True, frozen=True):
    """The options of Friedman's H."""

    features: Annotated[
        Annotated[list[str | tuple[str, str]], Meta(min_length=1)] | None,
        means("Columns (all their pairs), or pairs. Default: the 10 strongest columns."),
    ] = None
    grid_resolution: Resolution = 12


class InteractionStrength(SurfaceMethod):
    """Friedman's H, for pairs of features."""

    name, label = "interaction_strength", "Interaction strength"
    reading = (
        "How much of a pair's joint effect its two separate effects leave unexplained. A pair of "
        "weak features can rank high, too."
    )
    options, summaries = InteractionStrengthOptions, (STRENGTH,)

    def __init__(self, options: InteractionStrengthOptions, context: PlanContext) -> None:
        singles, pairs = split_features(options.features, context)
        builder, resolution = Grids(context), options.grid_resolution
        grids = {
            name: builder.of(name, "centroid", resolution, most_levels=max(resolution, 30))
            for name in grid_features(options.features, context)
        }
        notes = [f"each row counts at its nearest point of a grid of {resolution} per feature"]
        if options.features is None and len(singles) > _STRONGEST:
            singles = _strongest(list(grids.values()), context)
            notes.append(
                f"only pairs among the {_STRONGEST} features whose ICE curves vary most, on a "
                f"seeded sample of {_SCREENING_ROWS} rows"
            )
        limits.PAIRS.check(len(pairs) + len(singles) * (len(singles) - 1) // 2)
        self._pairs = list(dict.fromkeys([*pairs, *combinations(singles, 2)]))
        if not self._pairs:
            raise OptionError("Interaction strength needs two features. Name more in features.")
        self._singles = list(dict.fromkeys(name for pair in self._pairs for name in pair))
        axes = [[grids[name]] for name in self._singles]
        self._plan_surfaces(options, axes + [[grids[x], grids[y]] for x, y in self._pairs], context)
        self.record.sampling += notes

    def tables(self, results: Results) -> Tables:
        segments = self._segments_in(results)
        return STRENGTH.of(part for one in segments for part in self._ranked_pairs(results, one))

    def _ranked_pairs(self, results: Results, segment: str | None) -> list[dict[str, Any]]:
        """Return one segment's part of the table, for each output."""
        alone = {
            name: self.surface(results, i, segment).means for i, name in enumerate(self._singles)
        }
        unexplained, total = np.zeros((2, len(self._outputs), len(self._pairs)))
        for i, (x, y) in enumerate(self._pairs):
            n_rows, _, shares, joint = self.surface(results, len(alone) + i, segment)
            rest = joint - alone[x][:, :, None] - alone[y][:, None, :]
            # What is left of an additive pair, or of two unused features, is only rounding.
            noise = (1e-9 * np.abs(joint).max(axis=(1, 2))) ** 2
            variance = _variance(rest, shares)
            unexplained[:, i], total[:, i] = variance * (variance > noise), _variance(joint, shares)
        h_squared = np.divide(unexplained, total, out=np.zeros_like(total), where=total != 0)
        names, parts = np.array(self._pairs, object), []
        for output, squared, variance in zip(self._outputs, h_squared, unexplained, strict=True):
            order = np.argsort(-squared, kind="stable")
            parts.append(
                {
                    "feature_x": names[order, 0],
                    "feature_y": names[order, 1],
                    "output": output,
                    "h": np.sqrt(squared[order]),
                    "h_squared": squared[order],
                    "strength": np.sqrt(variance[order]),
                    "rank": ranks(squared)[order],
                    "n_rows": n_rows,
                    "segment": segment,
                }
            )
        return parts


def _variance(surfaces: np.ndarray, shares: np.ndarray) -> np.ndarray:
    weights = shares / (shares.sum() or 1.0)
    mean = (surfaces * weights).sum(axis=(1, 2), keepdims=True)
    return ((surfaces - mean) ** 2 * weights).sum(axis=(1, 2))


def _strongest(grids: list[Grid], context: PlanContext) -> list[str]:
    """Pick the features whose ICE curves vary most. A pure interaction leaves both PDPs flat."""
    block = context.sample_block(_SCREENING_ROWS)
    replacements = [grid.replacement for grid in grids]
    spreads = []
    for grid, predictions in zip(grids, curves(block, replacements), strict=True):
        points = grid.nearest(block.features[grid.name]).clip(0)
        spreads.append(predictions[:, points].var(axis=1).mean())
    chosen = np.sort(np.argsort(-np.array(spreads), kind="stable")[:_STRONGEST])
    return [grids[i].name for i in chosen]
