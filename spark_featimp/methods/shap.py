"""SHAP values for every row, and their mean absolute value."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np

from spark_featimp.errors import OptionError
from spark_featimp.methods.blocks import Block, Partials, Results, Segment
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.importance import IMPORTANCE, importance_rows
from spark_featimp.methods.partials import Moments
from spark_featimp.methods.row_tables import Chunk
from spark_featimp.methods.shapley_base import (
    BACKGROUND_ROWS,
    BackgroundOptions,
    ShapleyMethod,
    batch_rows,
    draws_background,
)
from spark_featimp.models.costs import shap_seconds
from spark_featimp.options import means
from spark_featimp.tables import RowTable, Tables

logger = logging.getLogger(__name__)

SHAP_VALUES = RowTable(
    "shap_values",
    ("output",),
    {"base_value": "number", "prediction": "number", "shap": "struct", "stderr": "struct"},
    "shap_sample",
    has_values=True,
)
"""Exact values have no `stderr`."""

_SAMPLE_CELLS = 10_000_000
_MOST_SAMPLE_ROWS = 10_000
_LEAST_PART_ROWS = 2_000


class ShapOptions(BackgroundOptions, kw_only=True, frozen=True):
    """The options of SHAP values."""

    model_output: Annotated[
        Literal["raw", "probability"], means("The scale that values add up on.")
    ] = "raw"
    tolerance: Annotated[
        float,
        means(
            "When sampling, the standard error to reach, as a share of the model's spread.", gt=0
        ),
    ] = 0.01


class Shap(ShapleyMethod):
    """SHAP values."""

    name, label = "shap", "SHAP"
    aliases = ("shap_values",)
    reading = "How far the feature moves a prediction, up or down, on average over all rows."
    options = ShapOptions
    summaries, row_table, ranks_by = (IMPORTANCE,), SHAP_VALUES, "use"

    @classmethod
    def is_default(cls, options: ShapOptions, context: PlanContext) -> bool:
        if context.predictor.path == "transform":
            return False
        lacks_background = draws_background(options, context) and context.n_rows < BACKGROUND_ROWS
        if lacks_background:
            logger.warning(
                "SHAP is left out: this model needs a background, and the data has under %d rows "
                "to draw one from. Give a background.",
                BACKGROUND_ROWS,
            )
        return not lacks_background

    @classmethod
    def check_model(cls, options: ShapOptions, context: PlanContext) -> None:
        super().check_model(options, context)
        predictor = context.predictor
        if options.model_output == "probability" and predictor.prediction_scale != "probability":
            raise OptionError(
                "model_output='probability' needs a model that predicts probabilities, which "
                f"{predictor.description} does not. Use model_output='raw'."
            )
        if options.model_output == "probability" and context.roles.offset is not None:
            raise OptionError(
                "offset_col is added to the margin, so SHAP values with it are the margin's. Use "
                "model_output='raw'."
            )

    @classmethod
    def unit(cls, metric: str, output_unit: str) -> str:
        return f"mean |SHAP value| ({output_unit})"

    def __init__(self, options: ShapOptions, context: PlanContext) -> None:
        predictor, tolerance = context.predictor, options.tolerance
        self._plan_question(
            options, context, model_output=options.model_output, tolerance=tolerance
        )
        question, notes = self._question, self.record.sampling
        self.adds_up_to = question.response
        if question.algorithm != predictor.path:
            self.record.path += f" ({question.algorithm})"
        columns = dict(SHAP_VALUES.columns)
        if question.algorithm == "sampling":
            notes.append(
                f"values are sampled to a standard error of {tolerance:g} of the model's spread, "
                "or up to a cap; each value's own is in the stderr column"
            )
        else:
            del columns["stderr"]
        self.row_table = replace(SHAP_VALUES, columns=columns)

        cells_per_row = len(self._features) * len(self._outputs)
        self.chunk_labels = [(output,) for output in self._outputs]
        self.batch_rows = batch_rows(cells_per_row)
        self.table_rows, self.table_width = self.n_rows, (len(columns) - 1) * len(self._features)
        self.sample_rows = min(self.n_rows, _MOST_SAMPLE_ROWS, _SAMPLE_CELLS // cells_per_row or 1)
        if self.sample_rows < self.n_rows:
            notes.append(f"shap_sample holds a seeded sample of {self.sample_rows:,} rows")
        self.seconds_per_row = shap_seconds(predictor, question, min(self.batch_rows, self.n_rows))
        if question.algorithm == "trees":  # each part walks every tree, however few its rows
            self.most_parts = max(context.engine.n_cores, self.n_rows // _LEAST_PART_ROWS)
        self.state_bytes = 16 * cells_per_row * len(self._segments)

    def chunks(self, block: Block) -> Iterator[Chunk]:
        shapley = block.predictor.shap(block.features, self._question, block.keys)
        for i, output in enumerate(self._outputs):
            base, values = np.full(len(block), shapley.base[i]), shapley.values[i]
            if block.predictor.offset is not None:
                base += block.predictor.offset.changes(block.frame)[:, 0]
            columns = {"base_value": base, "prediction": base + values.sum(axis=0), "shap": values}
            if shapley.stderr is not None:
                columns["stderr"] = shapley.stderr[i]
            yield Chunk((output,), columns)

    def summarise(self, chunk: Chunk, segments: list[Segment]) -> Partials:
        sizes = np.abs(chunk.columns["shap"])
        for name, rows, weights in segments:
            yield (name, *chunk.labels), Moments.of(sizes[:, rows], weights)

    def tables(self, results: Results) -> Tables:
        parts = []
        for segment in self._segments_in(results):
            for output in self._outputs:
                moments = results[segment, output]
                rows = importance_rows(self._features, moments.mean_or_nan, moments.variance)
                rows |= {"method": self.name, "metric": "mean_abs_shap", "output": output}
                parts.append(rows | {"n_rows": moments.n_rows, "segment": segment})
        return IMPORTANCE.of(parts)
