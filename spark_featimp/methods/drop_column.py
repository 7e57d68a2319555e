"""Drop-column importance: how much the score drops when the model is refitted without a column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_featimp.methods.importance import ScoreDrops
from spark_featimp.methods.job import Block, Job, Partials, Results
from spark_featimp.methods.scoring import Scoring
from spark_featimp.models.predictor import Predictor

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


def scores_of(results: Results, refit: Refit, scoring: Scoring) -> np.ndarray:
    """Return one tested model's greater-is-better score under each metric."""
    _, references = results[_REFERENCE]
    parts = zip(scoring.metrics, results[refit], references, strict=True)
    return np.concatenate([metric.score(value, reference) for metric, value, reference in parts])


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
