"""Partial dependence: the mean prediction with a feature, or two, set to each point of a grid."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from spark_featimp import limits
from spark_featimp.data.roles import Roles
from spark_featimp.methods.base import Method
from spark_featimp.methods.blocks import Block, Partials, Results, Segment
from spark_featimp.methods.context import PlanContext, check_features
from spark_featimp.methods.grids import Grid, Grids, point_columns
from spark_featimp.methods.on_grids import GridMethod, SurfaceMethod, curves, split_features
from spark_featimp.methods.partials import Moments
from spark_featimp.methods.row_tables import Chunk, PerRowMethod
from spark_featimp.options import Resolution, RowOptions, means
from spark_featimp.tables import COUNT, NUMBER, PAIR, TEXT, RowTable, Summary, Tables

PDP = Summary(
    "pdp",
    {"feature": TEXT, "output": TEXT, **point_columns()},
    {"mean": NUMBER, "variance": NUMBER, "n_rows": COUNT, "kind": TEXT, "data_share": NUMBER},
    {"segment": TEXT},
)
PDP_2D = Summary(
    "pdp_2d",
    {**PAIR, **point_columns("_x"), **point_columns("_y")},
    {"mean": NUMBER, "n_rows": COUNT, "kind_x": TEXT, "kind_y": TEXT, "data_share": NUMBER},
    {"segment": TEXT},
)
ICE = RowTable("ice", ("feature", "output"), {"predictions": "array"}, "ice_sample")

_SAMPLE_CELLS = 3_000_000
_MOST_SAMPLE_ROWS = 1_000


class DependenceOptions(RowOptions, kw_only=True, frozen=True):
    """The options of partial dependence and ICE."""

    features: Annotated[
        str | list[str | tuple[str, str]] | None,
        means("Columns, and pairs of columns for 2-D dependence. Default: each column."),
    ] = None
    grid: Annotated[
        Literal["percentile", "uniform"],
        means("Percentiles 0 to 100, or equal steps from the 5th to the 95th."),
    ] = "percentile"
    grid_resolution: Resolution = 20
    custom_values: Annotated[
        dict[str, Annotated[list[Any], Meta(min_length=1)]] | None,
        means("By feature, the grid to use instead."),
    ] = None
    ice_rows: Annotated[
        Annotated[int, Meta(ge=0)] | Literal["all"], means("How many rows' ICE curves to store.")
    ] = 1000
    centered: Annotated[bool, means("Shift each curve to start at zero.")] = False


class PartialDependence(GridMethod, PerRowMethod):
    """Partial dependence and ICE: each row's curve, and the curves' mean and variance."""

    name, label = "dependence", "partial dependence"
    aliases = ("pdp", "ice", "partial_dependence")
    options = DependenceOptions
    summaries, row_table = (PDP, PDP_2D), ICE

    @classmethod
    def check_options(cls, options: DependenceOptions, roles: Roles) -> None:
        super().check_options(options, roles)
        for points in (options.custom_values or {}).values():
            limits.GRID_POINTS.check(len(points))
        if options.ice_rows != "all":
            limits.ICE_ROWS.check(options.ice_rows)

    @classmethod
    def is_default(cls, options: DependenceOptions, context: PlanContext) -> bool:
        return True

    @classmethod
    def check_model(cls, options: DependenceOptions, context: PlanContext) -> None:
        super().check_model(options, context)
        check_features(options.custom_values or [], context.predictor, "custom_values")

    @classmethod
    def plan(cls, options: DependenceOptions, context: PlanContext) -> list[Method]:
        singles, pairs = split_features(options.features, context)
        planned: list[Method] = [cls(options, context)] if singles else []
        return [*planned, PartialDependence2D(options, context)] if pairs else planned

    def __init__(self, options: DependenceOptions, context: PlanContext) -> None:
        builder, (singles, _) = Grids(context), split_features(options.features, context)
        self._grids = grids = [_grid(builder, name, options) for name in singles]
        self._centered, sizes = options.centered, [len(grid) for grid in grids]
        self._plan_grids(options, grids, sizes, context)
        self.state_bytes += 1_000 * len(grids) * len(self._segments)
        self.chunk_labels = [(grid.name, output) for grid in grids for output in self._outputs]
        self._shares = [grid.shares_of(builder.sample[grid.name]) for grid in grids]

        stored = self.n_rows if options.ice_rows == "all" else min(options.ice_rows, self.n_rows)
        affordable = max(_SAMPLE_CELLS // (sum(sizes) * len(self._outputs)), 10)
        self.table_width, self.table_rows = max(sizes), stored
        self.sample_rows = min(stored, _MOST_SAMPLE_ROWS, affordable)
        self.record.definition = "centered" if options.centered else None
        notes = self.record.sampling
        notes += context.sample_note("data_share")
        if 0 < stored < self.n_rows:
            notes.append(f"ICE curves are stored for a seeded sample of {stored:,} rows")
        if self.sample_rows < stored:
            notes.append(f"ice_sample holds a seeded sample of {self.sample_rows:,} rows")

    def chunks(self, block: Block) -> Iterator[Chunk]:
        answers = curves(block, [grid.replacement for grid in self._grids])
        for grid, by_output in zip(self._grids, answers, strict=True):
            for output, predictions in zip(self._outputs, by_output, strict=True):
                shown = predictions - predictions[0] if self._centered else predictions
                yield Chunk((grid.name, output), {"predictions": shown})

    def summarise(self, chunk: Chunk, segments: list[Segment]) -> Partials:
        for name, rows, weights in segments:
            yield (name, *chunk.labels), Moments.of(chunk.columns["predictions"][:, rows], weights)

    def tables(self, results: Results) -> Tables:
        points = [grid.columns() for grid in self._grids]
        parts = (
            {
                "feature": grid.name,
                "output": output,
                **columns,
                "mean": (moments := results[segment, grid.name, output]).mean_or_nan,
                "variance": moments.variance,
                "n_rows": moments.n_rows,
                "data_share": shares if segment is None else np.nan,
                "segment": segment,
            }
            for segment in self._segments_in(results)
            for grid, columns, shares in zip(self._grids, points, self._shares, strict=True)
            for output in self._outputs
        )
        return PDP.of(parts)


class PartialDependence2D(SurfaceMethod):
    """The part of partial dependence that is about pairs of features."""

    name = "dependence_2d"

    def __init__(self, options: DependenceOptions, context: PlanContext) -> None:
        builder, most_levels = Grids(context), max(options.grid_resolution, 50)
        _, pairs = split_features(options.features, context)
        axes = [[_grid(builder, name, options, most_levels) for name in pair] for pair in pairs]
        self._plan_surfaces(options, axes, context)

    def tables(self, results: Results) -> Tables:
        parts = []
        for segment in self._segments_in(results):
            for number, (x, y) in enumerate(self.axes):
                surface = self.surface(results, number, segment)
                parts.append(
                    {
                        "feature_x": x.name,
                        "feature_y": y.name,
                        "output": np.array(self._outputs, object)[:, None, None],
                        **{name: column[:, None] for name, column in x.columns("_x").items()},
                        **y.columns("_y"),
                        "mean": surface.means,
                        "n_rows": surface.n_rows,
                        "data_share": surface.row_shares,
                        "segment": segment,
                    }
                )
        return PDP_2D.of(parts)


def _grid(
    builder: Grids, name: str, options: DependenceOptions, most_levels: int | None = None
) -> Grid:
    if options.custom_values and name in options.custom_values:
        return builder.custom(name, options.custom_values[name])
    return builder.of(name, options.grid, options.grid_resolution, most_levels=most_levels)
