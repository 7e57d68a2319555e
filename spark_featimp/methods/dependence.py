"""Partial dependence: the mean prediction with a feature, or two, set to each point of a grid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp import limits, tables
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.grids import Grid, Grids
from spark_featimp.methods.job import (
    Block,
    Chunk,
    Method,
    Partials,
    PerRowMethod,
    Results,
    seconds_per_prediction,
)
from spark_featimp.methods.options import DependenceOptions, as_list
from spark_featimp.methods.partials import Moments, Reduced
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import Replacement
from spark_featimp.tables import MethodRecord

_STEP_CELLS = 2_000_000
_MOST_STEP_ROWS = 10_000
_SAMPLE_CELLS = 3_000_000
_MOST_SAMPLE_ROWS = 1_000


def split_features(
    features: Any, default: Sequence[str]
) -> tuple[list[str], list[tuple[str, str]]]:
    """The `features` option as single features and pairs."""
    entries = list(dict.fromkeys(default if features is None else as_list(features)))
    return [e for e in entries if isinstance(e, str)], [
        e for e in entries if not isinstance(e, str)
    ]


def plan_dependence(options: DependenceOptions, context: PlanContext) -> list[Method]:
    singles, pairs = split_features(options.features, context.predictor.features)
    grids, custom = Grids(context), options.custom_values or {}

    def grid(name: str, most_levels: int | None = None) -> Grid:
        if name in custom:
            return grids.custom(name, custom[name])
        return grids.of(name, options.grid, options.grid_resolution, most_levels=most_levels)

    methods: list[Method] = []
    if singles:
        methods.append(Curves([grid(name) for name in singles], options, context, grids.sample))
    if pairs:
        most = max(options.grid_resolution, 50)
        methods.append(Dependence2d([(grid(x, most), grid(y, most)) for x, y in pairs], context))
    return methods


def curves(block: Block, replacements: Sequence[Replacement]) -> Iterator[np.ndarray]:
    """For each replacement, predictions of shape (outputs, candidates, rows)."""
    rows = block.predictor.bind(block.features)
    for answers in rows.replaced(replacements, ["prediction"]):
        yield answers["prediction"].transpose(2, 0, 1)


def step_rows(n_candidates: int, predictor: Predictor) -> int:
    return int(np.clip(_STEP_CELLS // (n_candidates * len(predictor.outputs)), 1, _MOST_STEP_ROWS))


def _seconds_per_row(sizes: Sequence[int], predictor: Predictor) -> float:
    return sum(size * seconds_per_prediction(predictor, size) for size in sizes)


def _notes(grids: Sequence[Grid]) -> list[str]:
    return list(dict.fromkeys(note for grid in grids for note in grid.notes))


class Curves(PerRowMethod):
    """ICE curves, and their mean and variance."""

    name = "dependence"

    def __init__(
        self,
        grids: list[Grid],
        options: DependenceOptions,
        context: PlanContext,
        sample: pd.DataFrame,
    ) -> None:
        predictor, sizes = context.predictor, [len(grid) for grid in grids]
        cells_per_row = sum(sizes) * len(predictor.outputs)
        limits.RESULT_CELLS.check(cells_per_row * len(context.segments))
        stored = (
            context.n_rows if options.ice_rows == "all" else min(options.ice_rows, context.n_rows)
        )
        super().__init__(
            table=tables.ICE,
            n_rows=context.n_rows,
            step_rows=step_rows(max(sizes), predictor),
            table_width=max(sizes),
            by=context.common.by,
            table_rows=stored,
            sample_rows=min(stored, _MOST_SAMPLE_ROWS, max(_SAMPLE_CELLS // cells_per_row, 10)),
        )
        if stored < context.n_rows:
            lowest = context.survey.lowest
            self.table_bound = np.uint64(0) if lowest is None else lowest.keys[-1]
        self._grids, self._centered = grids, options.centered
        self._outputs, self._segments = predictor.outputs, context.segments
        self._shares = [
            np.bincount(grid.nearest(sample[grid.name]) + 1, minlength=len(grid) + 1)[1:]
            / len(sample)
            for grid in grids
        ]
        self.seconds_per_row = _seconds_per_row(sizes, predictor)
        self.state_bytes = (16 * cells_per_row + 1_000 * len(grids)) * len(context.segments)
        sampling = _notes(grids) + context.sample_note("data_share")
        if 0 < stored < context.n_rows:
            sampling.append(f"ICE curves are stored for a seeded sample of {stored:,} rows")
        if self.sample_rows < stored:
            sampling.append(f"ice_sample holds a seeded sample of {self.sample_rows:,} rows")
        self.record = MethodRecord(
            path=predictor.path,
            n_rows=context.n_rows,
            scale=predictor.prediction_scale,
            definition="centered" if options.centered else None,
            sampling=sampling,
        )

    def chunk_labels(self) -> list[tuple[str, ...]]:
        return [(grid.name, output) for grid in self._grids for output in self._outputs]

    def chunks(self, block: Block) -> Iterator[Chunk]:
        answers = curves(block, [grid.replacement for grid in self._grids])
        for grid, by_output in zip(self._grids, answers, strict=True):
            for output, predictions in zip(self._outputs, by_output, strict=True):
                shown = predictions - predictions[0] if self._centered else predictions
                yield Chunk((grid.name, output), {"predictions": shown})

    def summarise(self, chunk: Chunk, segments: list[tuple[str | None, Any]]) -> Partials:
        for segment, rows in segments:
            yield (segment, *chunk.labels), Moments.of(chunk.columns["predictions"][:, rows])

    def tables(self, results: Results) -> dict[str, pa.Table]:
        points = [grid.columns() for grid in self._grids]
        parts = (
            {
                "feature": grid.name,
                "output": output,
                **columns,
                "mean": (moments := results[segment, grid.name, output]).mean,
                "variance": moments.variance,
                "n_rows": int(moments.weight),
                "data_share": shares if segment is None else np.nan,
                "segment": segment,
            }
            for segment in self._segments
            for grid, columns, shares in zip(self._grids, points, self._shares, strict=True)
            for output in self._outputs
        )
        return {"pdp": tables.summary("pdp", parts)}


class Surfaces(Method):
    """Mean predictions on products of grids, and how many rows lie nearest each point."""

    def __init__(
        self, axes: Sequence[Sequence[Grid]], context: PlanContext, by: str | None
    ) -> None:
        self.axes, self._by = axes, by
        self.outputs, self.n_rows = context.predictor.outputs, context.n_rows
        sizes = [int(np.prod([len(grid) for grid in grids])) for grids in axes]
        limits.GRID_POINTS.check(max(sizes))
        n_cells = sum(sizes) * len(self.outputs) * (len(context.segments) if by else 1)
        limits.RESULT_CELLS.check(n_cells)
        self._step_rows = step_rows(max(sizes), context.predictor)
        self.seconds_per_row = _seconds_per_row(sizes, context.predictor)
        self.state_bytes = 16 * n_cells
        self.record = MethodRecord(
            path=context.predictor.path,
            n_rows=context.n_rows,
            scale=context.predictor.prediction_scale,
            sampling=_notes([grid for grids in axes for grid in grids]),
        )

    def run(self, block: Block) -> Partials:
        replacements = [_product(grids) for grids in self.axes]
        distinct = {id(grid): grid for grids in self.axes for grid in grids}
        for step in block.steps(self._step_rows):
            segments = list(step.segments(self._by))
            nearest = {
                key: grid.nearest(step.features[grid.name]) for key, grid in distinct.items()
            }
            for number, predictions in enumerate(curves(step, replacements)):
                shape = [len(grid) for grid in self.axes[number]]
                points = np.array([nearest[id(grid)] for grid in self.axes[number]])
                cells = np.ravel_multi_index(tuple(points), shape, mode="clip")
                is_on_grid = (points >= 0).all(axis=0)
                for segment, rows in segments:
                    counts = np.bincount(cells[rows], is_on_grid[rows], predictions.shape[1])
                    n_rows = np.full_like(counts, len(cells[rows]))
                    sums = predictions[..., rows].sum(axis=-1)
                    yield (segment, number), Reduced(np.vstack([n_rows, counts, sums]))

    def surface(
        self, results: Results, number: int, segment: str | None = None
    ) -> tuple[int, Any, Any]:
        """The number of rows, their share by point, and the mean by output and point."""
        n_rows, counts, *sums = results[segment, number].value
        shape = [len(grid) for grid in self.axes[number]]
        means = (np.array(sums) / n_rows).reshape(-1, *shape)
        return int(n_rows[0]), (counts / n_rows).reshape(shape), means


def _product(grids: Sequence[Grid]) -> Replacement:
    points = np.indices([len(grid) for grid in grids]).reshape(len(grids), -1)
    pool = {
        g.name: g.values.iloc[at].reset_index(drop=True)
        for g, at in zip(grids, points, strict=True)
    }
    return Replacement(tuple(pool), pd.DataFrame(pool))


class Dependence2d(Surfaces):
    name = "dependence_2d"

    def __init__(self, pairs: Sequence[tuple[Grid, Grid]], context: PlanContext) -> None:
        super().__init__(pairs, context, context.common.by)
        self._segments = context.segments

    def tables(self, results: Results) -> dict[str, pa.Table]:
        parts = []
        for segment in self._segments:
            for number, (x, y) in enumerate(self.axes):
                n_rows, shares, means = self.surface(results, number, segment)
                parts.append(
                    {
                        "feature_x": x.name,
                        "feature_y": y.name,
                        "output": np.array(self.outputs, object)[:, None, None],
                        **{name: column[:, None] for name, column in x.columns("_x").items()},
                        **y.columns("_y"),
                        "mean": means,
                        "n_rows": n_rows,
                        "data_share": shares,
                        "segment": segment,
                    }
                )
        return {"pdp_2d": tables.summary("pdp_2d", parts)}
