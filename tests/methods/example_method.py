"""A whole method in one file: how far the prediction moves when a feature is set to zero."""

from typing import Annotated

import numpy as np
import pandas as pd

from spark_featimp.methods.base import OnePassMethod
from spark_featimp.methods.importance import IMPORTANCE, importance_rows
from spark_featimp.methods.partials import Moments
from spark_featimp.models.costs import replacement_seconds
from spark_featimp.models.rows import Replacement
from spark_featimp.options import RowOptions, means
from spark_featimp.tables import NUMBER, TEXT, MethodRecord, Summary

SHIFTS = Summary("occlusion_shifts", {"feature": TEXT, "mean_shift": NUMBER, "segment": TEXT})


class OcclusionOptions(RowOptions, kw_only=True, frozen=True):
    """The options of occlusion."""

    value: Annotated[float, means("What each feature is set to.")] = 0.0


class Occlusion(OnePassMethod):
    """Occlusion, for a model of numbers with one output."""

    name, label = "occlusion", "blanking"
    reading = "How far the prediction moves when the feature is blanked."
    options, summaries, ranks_by = OcclusionOptions, (IMPORTANCE, SHIFTS), "use"

    @classmethod
    def unit(cls, metric, output_unit):
        return f"mean change in {output_unit}"

    def __init__(self, options, context):
        predictor, notes = context.predictor, self._plan_rows(options, context)
        self._features, self._value = predictor.features, options.value
        self.seconds_per_row = len(self._features) * replacement_seconds(predictor)
        self.record = MethodRecord(
            path=predictor.path,
            n_rows=self.n_rows,
            scale=predictor.prediction_scale,
            sampling=notes,
        )

    def run(self, block):
        blanks = [Replacement((x,), pd.DataFrame({x: [self._value]})) for x in self._features]
        for batch in block.batches(10_000):
            rows = batch.bound()
            own = rows.predict(["prediction"])["prediction"].ravel()
            answers = rows.replaced(blanks, ["prediction"])
            shifts = np.array([answer["prediction"].ravel() - own for answer in answers])
            for name, members, weights in batch.weighted_segments(self.column_roles):
                yield (name, "size"), Moments.of(np.abs(shifts[:, members]), weights)
                yield (name, "shift"), Moments.of(shifts[:, members], weights)

    def tables(self, results):
        importances, shifts = [], []
        for segment in self._segments_in(results):
            size, shift = results[segment, "size"], results[segment, "shift"]
            rows = importance_rows(self._features, size.mean, size.variance)
            about = {"method": self.name, "metric": "mean_abs_change", "n_rows": size.n_rows}
            importances.append(rows | about | {"segment": segment})
            shifts.append({"feature": self._features, "mean_shift": shift.mean, "segment": segment})
        return IMPORTANCE.of(importances) | SHIFTS.of(shifts)
