"""What the methods that set features to the points of a grid have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.data.roles import Roles
from spark_featimp.errors import OptionError
from spark_featimp.methods.base import Needs, OnePassMethod
from spark_featimp.methods.blocks import Block, Partials, Results
from spark_featimp.methods.context import PlanContext, check_features
from spark_featimp.methods.grids import Grid
from spark_featimp.methods.partials import Reduced, Several
from spark_featimp.methods.profile import MOST_LEVELS, SAMPLE_ROWS
from spark_featimp.models.costs import replacement_seconds
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import Replacement
from spark_featimp.options import as_list
from spark_featimp.tables import MethodRecord

_BATCH_CELLS = 2_000_000
_MOST_BATCH_ROWS = 10_000


def split_features(features: Any, context: PlanContext) -> tuple[list[str], list[tuple[str, str]]]:
    """Split the `features` option into single features and pairs."""
    named = context.predictor.features if features is None else as_list(features)
    singles = [entry for entry in dict.fromkeys(named) if isinstance(entry, str)]
    return singles, [entry for entry in dict.fromkeys(named) if not isinstance(entry, str)]


def grid_features(features: Any, context: PlanContext) -> list[str]:
    """Return every feature that the `features` option names, alone or in a pair."""
    singles, pairs = split_features(features, context)
    return list(dict.fromkeys([*singles, *(name for pair in pairs for name in pair)]))


def curves(block: Block, replacements: Sequence[Replacement]) -> Iterator[np.ndarray]:
    """Yield for each replacement its predictions, of shape (outputs, candidates, rows)."""
    for answers in block.bound().replaced(replacements, ["prediction"]):
        yield answers["prediction"].transpose(2, 0, 1)


class GridMethod(OnePassMethod):
    """A method whose options have `features` and a `grid_resolution`."""

    @classmethod
    def check_options(cls, options: Any, roles: Roles) -> None:
        limits.GRID_POINTS.check(options.grid_resolution)

    @classmethod
    def check_model(cls, options: Any, context: PlanContext) -> None:
        singles, pairs = split_features(options.features, context)
        limits.PAIRS.check(len(pairs))
        check_features(grid_features(options.features, context), context.predictor)
        if not (singles or pairs) or any(x == y for x, y in pairs):
            raise OptionError(
                "features is empty, or pairs a column with itself. Name columns, or leave it out."
            )

    @classmethod
    def needs(cls, options: Any, context: PlanContext) -> Needs:
        most_levels = max(MOST_LEVELS, options.grid_resolution)
        features = dict.fromkeys(grid_features(options.features, context), most_levels)
        return Needs(features, sample_rows=SAMPLE_ROWS)

    def _plan_grids(
        self, options: Any, grids: Sequence[Grid], sizes: Sequence[int], context: PlanContext
    ) -> None:
        """Set what follows from the grids. `sizes` are each replacement's number of candidates."""
        predictor = context.predictor
        self._outputs, sampled = predictor.outputs, self._plan_rows(options, context)
        self.batch_rows = batch_rows(max(sizes), predictor)
        self.seconds_per_row = sum(size * replacement_seconds(predictor, size) for size in sizes)
        n_cells = sum(sizes) * len(self._outputs) * len(self._segments)
        limits.RESULT_CELLS.check(n_cells)
        self.state_bytes = 16 * n_cells
        notes = list(dict.fromkeys(note for grid in grids for note in grid.notes))
        self.record = MethodRecord(
            path=predictor.path,
            n_rows=self.n_rows,
            scale=predictor.prediction_scale,
            sampling=sampled + notes,
        )


def batch_rows(n_candidates: int, predictor: Predictor) -> int:
    """Return how many rows to ask about at once."""
    n_rows = _BATCH_CELLS // (n_candidates * len(predictor.outputs))
    return int(np.clip(n_rows, 1, _MOST_BATCH_ROWS))


class Surface(NamedTuple):
    """Mean predictions on a product of grids."""

    n_rows: int
    row_shares: np.ndarray
    """The share of the rows that lie nearest each point."""
    weight_shares: np.ndarray
    """The same for their weight."""
    means: np.ndarray
    """With the outputs on the first axis."""


class SurfaceMethod(GridMethod):
    """Finds mean predictions on products of grids, and how many rows lie nearest each point."""

    def _plan_surfaces(
        self, options: Any, axes: Sequence[Sequence[Grid]], context: PlanContext
    ) -> None:
        self.axes = axes
        sizes = [int(np.prod([len(grid) for grid in grids])) for grids in axes]
        limits.GRID_POINTS.check(max(sizes))
        self._plan_grids(options, [grid for grids in axes for grid in grids], sizes, context)

    def run(self, block: Block) -> Partials:
        replacements = [_product(grids) for grids in self.axes]
        distinct = {id(grid): grid for grids in self.axes for grid in grids}
        for batch in block.batches(self.batch_rows):
            segments = batch.weighted_segments(self.column_roles)
            nearest = {
                key: grid.nearest(batch.features[grid.name]) for key, grid in distinct.items()
            }
            for number, predictions in enumerate(curves(batch, replacements)):
                shape = [len(grid) for grid in self.axes[number]]
                points = np.array([nearest[id(grid)] for grid in self.axes[number]])
                cells = np.ravel_multi_index(tuple(points), shape, mode="clip")
                is_on_grid = (points >= 0).all(axis=0)
                n_cells, ones = predictions.shape[1], np.ones(len(batch))
                for segment in segments:
                    sums = (
                        len(cells[segment.rows]),
                        segment.total(ones),
                        np.bincount(cells[segment.rows], is_on_grid[segment.rows], n_cells),
                        segment.counts(cells, is_on_grid, n_cells),
                        segment.total(predictions),
                    )
                    yield (segment.name, number), Several(list(map(Reduced, sums)))

    def surface(self, results: Results, number: int, segment: str | None) -> Surface:
        """Return the finished surface on the grids `axes[number]`."""
        parts = results[segment, number].parts
        n_rows, weight, counts, weights, sums = (part.value for part in parts)
        shape, weight = [len(grid) for grid in self.axes[number]], weight or np.nan
        shares = (counts / n_rows).reshape(shape), (weights / weight).reshape(shape)
        return Surface(n_rows, *shares, (sums / weight).reshape(-1, *shape))


def _product(grids: Sequence[Grid]) -> Replacement:
    points = np.indices([len(grid) for grid in grids]).reshape(len(grids), -1)
    pool = {
        g.name: g.values.iloc[at].reset_index(drop=True)
        for g, at in zip(grids, points, strict=True)
    }
    return Replacement(tuple(pool), pd.DataFrame(pool))
