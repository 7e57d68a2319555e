"""Refitting a scikit-learn-style estimator on a worker, without some of its columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.methods.drop_column import Refit
from spark_featimp.methods.job import Block, Job, Partials
from spark_featimp.methods.partials import Reduced
from spark_featimp.models import original
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.model import Model, class_positions
from spark_featimp.models.original import model_input, models_own_errors
from spark_featimp.models.predictor import Predictor, build_predictor
from spark_featimp.models.readers import read
from spark_featimp.models.refit import reseeded, unfitted_copy, without_columns


@dataclass(eq=False)
class Fitting(Job):
    """Fits each of `refits` on a block of all training rows, and returns it as a Predictor."""

    estimator: Any
    refits: Sequence[Refit]
    label_cols: list[str]

    def run(self, block: Block) -> Partials:
        for refit in self.refits[block.part :: block.n_parts]:
            yield refit, Reduced(self._fit(refit, block))

    def _fit(self, refit: Refit, block: Block) -> Predictor:
        from sklearn.dummy import DummyClassifier, DummyRegressor

        predictor = block.predictor
        kept = [column for column in predictor.columns if column.name not in refit.dropped]
        names = [column.model_name for column in predictor.columns]
        dropped = set(names) - {column.model_name for column in kept}
        if any(not column.hint.unused for column in kept):
            estimator = without_columns(unfitted_copy(self.estimator), names, dropped)
        else:  # with nothing left to learn from, the best model is a constant
            kept = predictor.columns
            estimator = DummyRegressor() if predictor.classes is None else DummyClassifier()
        if (seed := refit.seed(block.seed)) is not None:
            estimator = reseeded(estimator, seed)
        if type(estimator).__module__.startswith("catboost"):
            estimator.set_params(thread_count=original.n_threads, allow_writing_files=False)
        Model(estimator).use_threads(original.n_threads)

        frame = block.features[[column.name for column in kept]]
        kept_names = [c.model_name for c in kept] if predictor.original.names else None
        with models_own_errors(
            f"Refitting without {refit.group!r}" if refit.group else "Refitting"
        ):
            estimator.fit(model_input(frame, kept_names), self._target(block))
        columns = [replace(column, position=i) for i, column in enumerate(kept)]
        return build_predictor(read(estimator), columns, frame.iloc[:200], try_fast_path=False)

    def _target(self, block: Block) -> Any:
        labels, classes = block.frame[self.label_cols], block.predictor.classes
        if classes is None:
            return pd.DataFrame({name: as_numbers(labels[name]) for name in labels}).squeeze(axis=1)
        given = labels.iloc[:, 0].to_numpy()
        positions = class_positions(given, classes)
        return np.array(classes)[positions] if (positions >= 0).all() else given
