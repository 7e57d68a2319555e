"""SHAP values for every row, and their mean absolute value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp import tables
from spark_featimp.errors import OptionError
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.importance import importance_rows
from spark_featimp.methods.job import Block, Chunk, Partials, PerRowMethod, Results
from spark_featimp.methods.options import ShapOptions
from spark_featimp.methods.partials import Moments
from spark_featimp.models.explainer import Explainer, needs_background
from spark_featimp.models.hashing import hash_rows, mix
from spark_featimp.models.predictor import Predictor
from spark_featimp.tables import BackgroundRecord, MethodRecord

BACKGROUND_ROWS = 100
_STEP_CELLS = 4_000_000
_MOST_STEP_ROWS = 65_536
_SAMPLE_CELLS = 10_000_000
_MOST_SAMPLE_ROWS = 10_000


def lacks_background(predictor: Predictor, n_rows: int) -> bool:
    """Say whether the model needs a background, and the data has too few rows to supply one."""
    return needs_background(predictor) and n_rows < BACKGROUND_ROWS


def background_rows(given: pd.DataFrame | None, context: PlanContext) -> pd.DataFrame | None:
    """Return the given rows, or else a seeded sample of the data if the model needs one."""
    predictor = context.predictor
    if given is not None:
        return given[predictor.features]
    if lacks_background(predictor, context.n_rows):
        raise OptionError(
            f"SHAP for {predictor.description} compares each row with a background of "
            f"{BACKGROUND_ROWS} rows drawn from the data, which has only {context.n_rows}. Set "
            "background to rows that stand for the whole population, such as a sample of the "
            "training data, or to an earlier result."
        )
    if not needs_background(predictor):
        return None
    return context.survey.sample.iloc[:BACKGROUND_ROWS][predictor.features]


class Background(NamedTuple):
    """A method's background. Path-dependent tree values have neither rows nor a record."""

    rows: pd.DataFrame | None
    """As the model gets them."""
    record: BackgroundRecord | None
    sampling: list[str]
    """A line for the method's record, if the rows are only some of the data."""


def choose_background(given: pd.DataFrame | None, context: PlanContext) -> Background:
    """Prepare `background_rows` for the model, and name them for the run's record."""
    if (rows := background_rows(given, context)) is None:
        return Background(None, None, [])
    record = BackgroundRecord(
        origin="sample" if given is None else "given",
        n_rows=len(rows),
        # Mixing before the sum tells apart backgrounds that pair the same values differently.
        digest=f"{int(mix(hash_rows(rows)).sum()):016x}",
    )
    is_part = given is None and len(rows) < context.n_rows
    sampling = [f"the background is a seeded sample of {len(rows)} rows"] if is_part else []
    return Background(context.predictor.conform(rows), record, sampling)


def step_rows(cells_per_row: int) -> int:
    """Many rows at once, so that rows can share what they have in common."""
    return int(np.clip(_STEP_CELLS // cells_per_row, 1, _MOST_STEP_ROWS))


class Shap(PerRowMethod):
    name = "shap"

    def __init__(self, options: ShapOptions, context: PlanContext) -> None:
        predictor = context.predictor
        background, background_record, sampling = choose_background(options.background, context)
        self._explainer = explainer = Explainer(
            predictor, background, model_output=options.model_output, tolerance=options.tolerance
        )
        is_sampled = explainer.algorithm == "sampling"
        cells_per_row = len(predictor.columns) * len(predictor.outputs)
        super().__init__(
            table=tables.SAMPLED_SHAP_VALUES if is_sampled else tables.SHAP_VALUES,
            n_rows=context.n_rows,
            step_rows=step_rows(cells_per_row),
            table_width=(3 if is_sampled else 2) * len(predictor.columns),
            by=context.common.by,
            table_rows=context.n_rows,
            sample_rows=min(context.n_rows, _MOST_SAMPLE_ROWS, _SAMPLE_CELLS // cells_per_row or 1),
        )
        self._features, self._outputs = predictor.features, predictor.outputs
        self._segments = context.segments
        self.seconds_per_row = explainer.seconds_per_row(
            predictor, min(self.step_rows, self.n_rows)
        )
        self.state_bytes = 16 * cells_per_row * len(context.segments)
        if is_sampled:
            sampling.append(
                f"values are sampled to a standard error of {options.tolerance:g} of the model's "
                "spread, or up to a cap; each value's own is in the stderr column"
            )
        if self.sample_rows < self.n_rows:
            sampling.append(f"shap_sample holds a seeded sample of {self.sample_rows:,} rows")
        is_fast = explainer.algorithm == predictor.path
        self.record = MethodRecord(
            path=predictor.path if is_fast else f"{predictor.path} ({explainer.algorithm})",
            n_rows=context.n_rows,
            scale=explainer.scale,
            definition=explainer.definition,
            sampling=sampling,
            background=background_record,
        )

    def chunk_labels(self) -> list[tuple[str, ...]]:
        return [(output,) for output in self._outputs]

    def chunks(self, block: Block) -> Iterator[Chunk]:
        shapley = self._explainer.shap(block.predictor, block.features, block.keys)
        for i, output in enumerate(self._outputs):
            base, values = np.full(len(block), shapley.base[i]), shapley.values[i]
            columns = {"base_value": base, "prediction": base + values.sum(axis=0), "shap": values}
            if shapley.stderr is not None:
                columns["stderr"] = shapley.stderr[i]
            yield Chunk((output,), columns)

    def summarise(self, chunk: Chunk, segments: list[tuple[str | None, Any]]) -> Partials:
        sizes = np.abs(chunk.columns["shap"])
        for segment, rows in segments:
            yield (segment, *chunk.labels), Moments.of(sizes[:, rows])

    def tables(self, results: Results) -> dict[str, pa.Table]:
        parts = (
            importance_rows(
                self._features, (moments := results[segment, output]).mean, moments.variance,
                method="shap", metric="mean_abs_shap", output=output, n_rows=int(moments.weight),
                segment=segment,
            )
            for segment in self._segments
            for output in self._outputs
        )  # fmt: skip
        return {"importance": tables.summary("importance", parts)}
