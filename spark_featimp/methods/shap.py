"""SHAP values for every row, and their mean absolute value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp import tables
from spark_featimp.errors import OptionError
from spark_featimp.methods.facts import Facts
from spark_featimp.methods.importance import importance_rows
from spark_featimp.methods.job import Block, Chunk, Partials, PerRowMethod, Results
from spark_featimp.methods.options import ShapOptions
from spark_featimp.methods.partials import Moments
from spark_featimp.models.explainer import Explainer, needs_background
from spark_featimp.models.predictor import Predictor
from spark_featimp.tables import MethodRecord

BACKGROUND_ROWS = 100
_STEP_CELLS = 4_000_000
_MOST_STEP_ROWS = 65_536
_SAMPLE_CELLS = 10_000_000
_MOST_SAMPLE_ROWS = 10_000


def lacks_background(predictor: Predictor, n_rows: int) -> bool:
    """Say whether the model needs a background, and the data has too few rows to supply one."""
    return needs_background(predictor) and n_rows < BACKGROUND_ROWS


def choose_background(
    given: pd.DataFrame | None, facts: Facts
) -> tuple[pd.DataFrame | None, list[str]]:
    """The background as the model gets it, and a line for the record if it is a sample."""
    if given is not None:
        return facts.predictor.conform(given), []
    if not needs_background(facts.predictor):
        return None, []
    if lacks_background(facts.predictor, facts.n_rows):
        raise OptionError(
            f"SHAP for {facts.predictor.description} compares each row with a background, and "
            f"{facts.n_rows:,} rows are too few to draw one of {BACKGROUND_ROWS} from. Set "
            "background to rows that stand for the whole population, such as a sample of the "
            "training data, or to an earlier result."
        )
    sample = facts.predictor.conform(facts.survey.sample.iloc[:BACKGROUND_ROWS])
    is_all = len(sample) == facts.n_rows
    return sample, [] if is_all else [f"the background is a seeded sample of {len(sample)} rows"]


def step_rows(cells_per_row: int) -> int:
    """Many rows at once, so that rows can share what they have in common."""
    return int(np.clip(_STEP_CELLS // cells_per_row, 1, _MOST_STEP_ROWS))


class Shap(PerRowMethod):
    name = "shap"

    def __init__(self, options: ShapOptions, facts: Facts) -> None:
        predictor = facts.predictor
        background, sampling = choose_background(options.background, facts)
        self._explainer = explainer = Explainer(
            predictor, background, model_output=options.model_output, tolerance=options.tolerance
        )
        is_sampled = explainer.algorithm == "sampling"
        cells_per_row = len(predictor.columns) * len(predictor.outputs)
        super().__init__(
            table=tables.SAMPLED_SHAP_VALUES if is_sampled else tables.SHAP_VALUES,
            n_rows=facts.n_rows,
            step_rows=step_rows(cells_per_row),
            table_width=(3 if is_sampled else 2) * len(predictor.columns),
            by=facts.common.by,
            table_rows=facts.n_rows,
            sample_rows=min(facts.n_rows, _MOST_SAMPLE_ROWS, _SAMPLE_CELLS // cells_per_row or 1),
        )
        self._features, self._outputs = predictor.features, predictor.outputs
        self._segments = facts.segments
        self.seconds_per_row = explainer.seconds_per_row(
            predictor, min(self.step_rows, self.n_rows)
        )
        self.state_bytes = 16 * cells_per_row * len(facts.segments)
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
            n_rows=facts.n_rows,
            scale=explainer.scale,
            definition=explainer.definition,
            sampling=sampling,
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
