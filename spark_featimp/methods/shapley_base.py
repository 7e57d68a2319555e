"""What SHAP values and SHAP interaction values have in common: above all, their background."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import ModelError, OptionError
from spark_featimp.methods.base import Needs
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.profile import SAMPLE_ROWS
from spark_featimp.methods.row_tables import PerRowMethod
from spark_featimp.models.hashing import hash_rows, mix
from spark_featimp.options import Background, RowOptions
from spark_featimp.tables import BackgroundRecord, MethodRecord

BACKGROUND_ROWS = 100
_BATCH_CELLS = 4_000_000
_MOST_BATCH_ROWS = 65_536


class BackgroundOptions(RowOptions, kw_only=True, frozen=True):
    """The options of a method with a background, which is read before the method is planned."""

    background: Background = None


def batch_rows(cells_per_row: int) -> int:
    """Return how many rows to explain at once. Many rows share more of their work."""
    return int(np.clip(_BATCH_CELLS // cells_per_row, 1, _MOST_BATCH_ROWS))


def draws_background(options: BackgroundOptions, context: PlanContext) -> bool:
    """Tell whether the data must supply the background.

    Only trees need none: they carry a picture of their training data, in their nodes' cover.
    """
    return options.background is None and context.predictor.ensemble is None


def background_rows(options: BackgroundOptions, context: PlanContext) -> pd.DataFrame | None:
    """Return the given rows, or else a seeded sample of the data if the model needs one."""
    predictor = context.predictor
    if not draws_background(options, context):
        return None if options.background is None else options.background[predictor.features]
    if context.n_rows < BACKGROUND_ROWS:
        raise OptionError(
            f"SHAP for {predictor.description} compares each row with a background of "
            f"{BACKGROUND_ROWS} rows drawn from the data, which has only {context.n_rows}. Set "
            "background to rows that stand for the whole population, such as a sample of the "
            "training data, or to an earlier result."
        )
    sample = context.sample_block()
    weights = sample.numbers(context.roles.weight)
    if weights is None or np.ptp(weights) == 0:
        return sample.frame.iloc[:BACKGROUND_ROWS][predictor.features]
    # Even steps along the cumulative weight draw each row in proportion to its own.
    steps = (np.arange(BACKGROUND_ROWS) + 0.5) * weights.sum() / BACKGROUND_ROWS
    drawn = sample.frame.take(np.searchsorted(weights.cumsum(), steps))
    return drawn[predictor.features].reset_index(drop=True)


class ShapleyMethod(PerRowMethod):
    """A method that asks the predictor for Shapley values."""

    @classmethod
    def check_model(cls, options: Any, context: PlanContext) -> None:
        predictor = context.predictor
        if predictor.path == "transform":
            raise ModelError(
                f"SHAP is not available for this Spark ML model: {predictor.why_not_fast}. Use "
                "permutation importance and partial dependence."
            )
        if len({name.lower() for name in predictor.features}) < len(predictor.features):
            raise OptionError(
                "Two features differ only in letter case, which Spark cannot tell apart in the "
                "SHAP table. Rename one and fit again."
            )

    @classmethod
    def needs(cls, options: BackgroundOptions, context: PlanContext) -> Needs:
        if not draws_background(options, context):
            return Needs()
        return Needs(sample_rows=SAMPLE_ROWS if context.roles.weight else BACKGROUND_ROWS)

    def _plan_question(self, options: BackgroundOptions, context: PlanContext, **how: Any) -> None:
        """Choose the background and the algorithm. `how` goes to `Predictor.shap_question`."""
        predictor, rows = context.predictor, background_rows(options, context)
        self._features, self._outputs = predictor.features, predictor.outputs
        sampled = self._plan_rows(options, context)
        conformed = None
        if rows is not None:
            # Sampled values follow the order of the rows, which a file does not keep.
            order = hash_rows(rows).argsort()
            conformed = predictor.conform(rows.take(order).reset_index(drop=True))
        self._question = question = predictor.shap_question(conformed, **how)
        self.record = MethodRecord(
            path=predictor.path,
            n_rows=self.n_rows,
            scale=question.scale,
            definition=question.definition,
            sampling=sampled,
        )
        if rows is not None:
            self.record.background = BackgroundRecord(
                origin="sample" if options.background is None else "given",
                n_rows=len(rows),
                # Mixing before the sum tells apart backgrounds that pair values differently.
                digest=f"{int(mix(hash_rows(rows)).sum()):016x}",
            )
            if options.background is None and (len(rows) < context.n_rows or context.roles.weight):
                by_weight = ", drawn by weight" if context.roles.weight else ""
                note = f"the background is a seeded sample of {len(rows)} rows{by_weight}"
                self.record.sampling.append(note)
