"""Refitting a scikit-learn-style estimator on a worker, without some of its columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.methods.blocks import Aggregation, Block, Partials
from spark_featimp.methods.partials import Reduced
from spark_featimp.methods.refits.baseline_check import BaselineCheck
from spark_featimp.methods.refits.refit import Refit
from spark_featimp.models.building import build_predictor
from spark_featimp.models.classes import class_positions
from spark_featimp.models.columns import Column, as_numbers
from spark_featimp.models.model import Model
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.readers.registry import read
from spark_featimp.models.refit.arguments import FitArguments
from spark_featimp.models.refit.boosters import keep_threshold
from spark_featimp.models.refit.copies import UnfittedCopy
from spark_featimp.models.refit.narrowing import Inputs
from spark_featimp.models.serialized import model_input


def unfitted_copy(predictor: Predictor, kept: Sequence[Column], fit_params: Any) -> UnfittedCopy:
    """Copy the run's model, to be fitted on the `kept` columns only."""
    model = predictor.model
    # The data may lack columns that a pipeline never uses, and its positions count them.
    names = model.names or [column.model_name for column in predictor.columns]
    dropped = set(names) - {column.model_name for column in kept}
    return UnfittedCopy(model.original, Inputs(names, dropped), fit_params)


@dataclass(eq=False)
class RefitTask(Aggregation):
    """Fits each of `refits` on a block of all training rows, and returns it as a Predictor."""

    refits: Sequence[Refit]
    label_cols: list[str]
    arguments: FitArguments
    check: BaselineCheck | None = None
    """For refits that only serve this check, which says how to disturb their rows."""

    def __post_init__(self) -> None:
        self.calls_model = True
        self.seconds_per_row, self.most_parts = 1e3, len(self.refits)  # a task for each
        self.has_estimate = False

    def run(self, block: Block) -> Partials:
        import sklearn  # noqa: F401 - `calling` applies its settings only once it is imported

        for refit in self.refits[block.part :: block.n_parts]:
            with block.predictor.serialized.calling(_title(refit)):
                refitted = self._refitted(refit, block)
            yield refit, Reduced(refitted)

    def _refitted(self, refit: Refit, block: Block) -> Predictor:
        predictor = block.predictor
        kept = [column for column in predictor.columns if column.name not in refit.dropped]
        if all(column.spec.unused for column in kept):
            kept, model = predictor.columns, read(self._constant(block))
        else:
            model = read(self._fit(refit, kept, block))
        if predictor.classes is not None:
            model = model.with_classes_of_run(predictor.classes, predictor.own_labels or [])
        columns = [replace(column, position=i) for i, column in enumerate(kept)]
        sample = block.features.iloc[:200]
        plain = build_predictor(
            model, columns, sample, targets=self.label_cols, try_fast_path=False
        )
        return plain.with_offset(self.arguments.offset_col)

    def _fit(self, refit: Refit, kept: list[Column], block: Block) -> Any:
        unfitted = unfitted_copy(block.predictor, kept, self.arguments.fixed)
        if (seed := refit.seed(block.seed)) is not None:
            unfitted.reseed(seed)
        Model(unfitted.estimator).with_threads(block.predictor.serialized.n_threads)

        positions = self.check.disturbed(len(block), seed) if self.check else None
        order = self.arguments.order(block.frame, positions)
        names = [column.model_name for column in kept] if block.predictor.serialized.names else None
        frame = block.features[[column.name for column in kept]].iloc[order]
        features = model_input(frame.reset_index(drop=True), names)
        labels = block.frame[self.label_cols].iloc[order].reset_index(drop=True)
        target = _target(labels, block.predictor)
        fitted = self.arguments.fit(unfitted, features, target, block.frame, order, _title(refit))
        keep_threshold(block.predictor.model.final.original, read(fitted).final.original)
        return fitted

    def _constant(self, block: Block) -> Any:
        """With nothing left to learn from, the best model is a constant."""
        from sklearn.dummy import DummyClassifier, DummyRegressor

        has_classes = block.predictor.kind in ("classifier", "multilabel")
        constant = DummyClassifier() if has_classes else DummyRegressor()
        target = _target(block.frame[self.label_cols], block.predictor)
        return constant.fit(block.features, target, self.arguments.weights(block.frame))


def _title(refit: Refit) -> str:
    return f"Refitting without {refit.group!r}" if refit.group else "Refitting"


def _target(labels: pd.DataFrame, predictor: Predictor) -> Any:
    """Return the labels as the given model saw them, whatever the run calls its classes."""
    if predictor.classes is None:
        return pd.DataFrame({name: as_numbers(labels[name]) for name in labels}).squeeze(axis=1)
    given = labels.iloc[:, 0].to_numpy()
    positions = class_positions(given, predictor.classes)
    return np.array(predictor.own_labels)[positions] if (positions >= 0).all() else given
