"""Drop-column importance: how much the score drops when the model is refitted without a column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.methods.importance import ScoreDrops
from spark_featimp.methods.job import Block, Job, Partials, Results
from spark_featimp.methods.partials import Reduced
from spark_featimp.methods.scoring import Scoring
from spark_featimp.models import original
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.model import Model, class_positions
from spark_featimp.models.original import model_input, models_own_errors
from spark_featimp.models.predictor import Predictor, build_predictor
from spark_featimp.models.readers import read
from spark_featimp.models.refit import reseeded, unfitted_copy, without_columns

_REFERENCE = "reference"


class Refit(NamedTuple):
    group: str | None
    """None for the baseline, which keeps every column."""
    dropped: tuple[str, ...]
    repeat: int

    def seed(self, random_state: int) -> int | None:
        """The first repeat keeps the estimator's own seed."""
        seeds = np.random.SeedSequence([random_state, self.repeat]).generate_state(1)
        return int(seeds[0] >> 1) if self.repeat else None


def all_refits(groups: dict[str, tuple[str, ...]], n_repeats: int) -> list[Refit]:
    with_baseline = [(None, ()), *groups.items()]
    return [Refit(*group, repeat) for repeat in range(n_repeats) for group in with_baseline]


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


@dataclass(eq=False)
class Testing(Job):
    """Scores refitted models on the test rows. None stands for the block's own predictor."""

    scoring: Scoring
    refitted: dict[Refit, Predictor | None]

    def __post_init__(self) -> None:
        models = [model for model in self.refitted.values() if model is not None]
        self.seconds_per_row = sum(model.seconds_per_row for model in models) or 5e-6
        self.state_bytes = len(self.refitted) * self.scoring.state_bytes
        self.dealings = [None]  # whole blocks, which keep ranking metrics exact on small data
        self.most_parts = len(self.refitted)

    def run(self, block: Block) -> Partials:
        truth = self.scoring.truth(block)
        if block.part == 0:
            yield _REFERENCE, self.scoring.reference_state(truth)
        for refit, model in list(self.refitted.items())[block.part :: block.n_parts]:
            predictor = model or block.predictor
            frame = predictor.conform(block.frame)
            answers = predictor.bind(frame).predict(self.scoring.responses)
            answers = {name: answer[None] for name, answer in answers.items()}
            frames = [frame].copy
            yield refit, self.scoring.state(truth, answers, slice(None), predictor, frames)

    def finish(self, key: Any, partial: Any) -> Any:
        return (
            self.scoring.references(partial) if key == _REFERENCE else self.scoring.values(partial)
        )


def drop_column_tables(
    results: Results, refits: Sequence[Refit], scoring: Scoring, outputs: Sequence[str]
) -> dict[str, pa.Table]:
    groups = list(dict.fromkeys(refit.group for refit in refits if refit.group is not None))
    drops = ScoreDrops("drop_column", groups, outputs)
    n_rows, references = results[_REFERENCE]
    for i, metric in enumerate(scoring.metrics):
        scores = metric.score(
            np.concatenate([results[refit][i] for refit in refits]), references[i]
        )
        baseline, *without = scores.reshape(-1, len(groups) + 1).T
        drops.add(metric.name, None, baseline, np.array(without), n_rows)
    return drops.tables()
