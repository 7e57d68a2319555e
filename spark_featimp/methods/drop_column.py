"""Drop-column importance: how much the score drops when the model is refitted without a column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_featimp.methods.importance import ScoreDrops
from spark_featimp.methods.job import Aggregation, Block, Partials, Results
from spark_featimp.methods.metrics.drops import Values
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
class ScoreRefitsTask(Aggregation):
    """Scores refitted models on the test rows. None stands for the block's own predictor."""

    scoring: Scoring
    refitted: dict[Refit, Predictor | None]

    def __post_init__(self) -> None:
        models = [model for model in self.refitted.values() if model is not None]
        self.seconds_per_row = sum(model.seconds_per_row for model in models) or 5e-6
        self.state_bytes = len(self.refitted) * self.scoring.state_bytes
        # Whole blocks, which keep ranking metrics exact on small data.
        self.shuffle_scopes = [self.scoring.whole_queries]
        self.most_parts = len(self.refitted)

    def run(self, block: Block) -> Partials:
        truth = self.scoring.truth(block)
        if block.part == 0:
            yield _REFERENCE, self.scoring.reference_state(truth)
        for refit, model in list(self.refitted.items())[block.part :: block.n_parts]:
            trials = self.scoring.plain_trials(truth, block, model or block.predictor)
            yield refit, self.scoring.state(truth, trials)

    def finish(self, key: Any, partial: Any) -> Any:
        return (
            self.scoring.references(partial) if key == _REFERENCE else self.scoring.values(partial)
        )


def scores_of(results: Results, refit: Refit, scoring: Scoring) -> np.ndarray:
    """Return one tested model's greater-is-better score under each metric."""
    pairs = zip(scoring.yardsticks(results[_REFERENCE]), results[refit], strict=True)
    return np.concatenate([yardstick.scores(values) for yardstick, values in pairs])


def drop_column_tables(
    results: Results, refits: Sequence[Refit], scoring: Scoring, outputs: Sequence[str]
) -> dict[str, pa.Table]:
    by_group: dict[str | None, list[Refit]] = {}
    for refit in refits:
        by_group.setdefault(refit.group, []).append(refit)
    groups = [group for group in by_group if group is not None]
    table = ScoreDrops("drop_column", groups, outputs)
    for i, yardstick in enumerate(scoring.yardsticks(results[_REFERENCE])):
        values = {
            group: Values.joined([results[refit][i] for refit in repeats])
            for group, repeats in by_group.items()
        }
        drops = [yardstick.drop_between_models(values[None], values[group]) for group in groups]
        table.add(yardstick, None, drops)
    return table.tables()
