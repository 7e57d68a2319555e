"""Permutation importance: how much the score drops when a column is shuffled."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp import limits
from spark_featimp.errors import DataError
from spark_featimp.methods.context import PlanContext, feature_groups
from spark_featimp.methods.importance import ScoreDrops
from spark_featimp.methods.job import Block, Method, Partials, Results, seconds_per_prediction
from spark_featimp.methods.metrics.curves import CurveMetric
from spark_featimp.methods.metrics.drops import Drop, Values, Yardstick
from spark_featimp.methods.options import PermutationOptions, as_list, sample_size
from spark_featimp.methods.scoring import Scoring, as_one_candidate
from spark_featimp.methods.strata import Strata
from spark_featimp.models.columns import with_columns
from spark_featimp.models.rows import Replacement
from spark_featimp.tables import MethodRecord

_WINDOW_CELLS = 3_000_000
_MOST_WINDOW = 16
_BASELINE, _REFERENCE = -1, -2


class Permutation(Method):
    """Partials are keyed (segment, group, first repeat), and hold a window of repeats."""

    name = "permutation"

    def __init__(self, options: PermutationOptions, context: PlanContext) -> None:
        predictor, by = context.predictor, context.common.by
        self.n_rows = sample_size(options.max_samples, context.n_rows)
        self._groups = feature_groups(options.features, predictor)
        self._scoring = Scoring(options.scoring, options.weight_col, context, self.n_rows)
        self._n_repeats, self._by, self._segments = options.n_repeats, by, context.segments
        self._outputs = predictor.outputs
        n_tasks = len(self._groups) * self._n_repeats
        limits.RESULT_CELLS.check(n_tasks * len(self._segments) * len(self._scoring.metrics))

        within = as_list(options.within)
        exact = [column.name for column in predictor.columns if column.spec.levels is not None]
        strata = Strata.of(within, options.within_bins, context.survey, exact)
        self._scopes = [strata if within else None, *([strata.and_segments(by)] if by else [])]
        self.shuffle_scopes = [self._scoring.whole_queries or scope for scope in self._scopes]

        # Windows are a function of the options alone, so that every block makes the same keys.
        cells = min(self.n_rows, context.block_rows) * len(self._outputs)
        most = min(_MOST_WINDOW, _WINDOW_CELLS // cells) or 1
        if predictor.fast is None:  # a black box is slow enough to share even a few tasks
            most = min(most, max(1, n_tasks // 4))
        n_windows = -(-self._n_repeats // most)
        self._starts = [self._n_repeats * i // n_windows for i in range(n_windows + 1)]
        self.most_parts = len(self._groups) * n_windows
        per_task = (
            seconds_per_prediction(predictor, self._starts[1]) + self._scoring.seconds_per_row
        )
        self.seconds_per_row = n_tasks * per_task * len(self.shuffle_scopes)
        self.state_bytes = n_tasks * (self._scoring.state_bytes + 50) * len(self._segments)
        self.record = MethodRecord(
            path=predictor.path,
            n_rows=self.n_rows,
            definition=f"conditional on {', '.join(within)}" if within else "marginal",
            sampling=self._sampling(context, strata),
        )

    def _sampling(self, context: PlanContext, strata: Strata) -> list[str]:
        notes = []
        if self.n_rows < context.n_rows:
            notes.append(f"scored on a seeded sample of {self.n_rows:,} rows (max_samples)")
        if self.n_rows > context.block_rows:
            notes.append(
                f"shuffled within random blocks of up to about {context.block_rows:,} rows"
            )
        if any(edges is not None for edges in strata.edges.values()):
            notes += context.sample_note("bins of the within columns")
        return notes

    def run(self, block: Block) -> Partials:
        scoring, frame = self._scoring, block.features
        truth, rows = scoring.truth(block), block.predictor.bind(frame)
        # The first dealing scores all rows together; the second shuffles within segments.
        everyone, *segments = block.segments(self._by if block.dealing else None)
        truths = [(name, at, truth.take(at)) for name, at in (segments or [everyone])]

        own = as_one_candidate(rows.predict(scoring.responses))
        baselines = [
            scoring.trials(of_segment, own, at, block.predictor, lambda: [frame])
            for _, at, of_segment in truths
        ]
        for (segment, _, of_segment), baseline in zip(truths, baselines, strict=True):
            if block.part == 0:
                yield (segment, _BASELINE, 0), scoring.state(of_segment, baseline)
                yield (segment, _REFERENCE, 0), scoring.reference_state(of_segment)

        donors, groups = self._donors(block), list(self._groups.values())
        for window, (start, stop) in enumerate(zip(self._starts, self._starts[1:], strict=False)):
            picks = np.array(list(islice(donors, stop - start)), np.int32)
            mine = range(
                (block.part - window * len(groups)) % block.n_parts, len(groups), block.n_parts
            )
            replacements = [Replacement(groups[group], None, picks) for group in mine]
            answers = rows.replaced(replacements, scoring.responses)
            donor_groups = truth.groups[picks]
            for group, answer in zip(mine, answers, strict=True):
                frames = partial(_shuffled, frame, groups[group], picks)
                for (segment, at, of_segment), baseline in zip(truths, baselines, strict=True):
                    trials = scoring.trials(of_segment, answer, at, block.predictor, frames)
                    state = scoring.state(of_segment, trials, baseline, donor_groups[:, at])
                    yield (segment, group, start), state

    def _donors(self, block: Block) -> Iterator[np.ndarray]:
        """For each repeat, the row that each row takes its value from, whatever the feature."""
        n_rows, strata = len(block), self._scopes[block.dealing]
        if block.is_only and strata is None:
            # scikit-learn's stream: it reshuffles one index and applies it to the shuffled column.
            seed = np.random.RandomState(block.seed).randint(np.iinfo(np.int32).max + 1)
            stream, index, donors = (
                np.random.RandomState(seed),
                np.arange(n_rows),
                np.arange(n_rows),
            )
            while True:
                stream.shuffle(index)
                yield (donors := donors[index])
        random = np.random.default_rng([block.seed, block.dealing, block.number])
        codes = None if strata is None else strata.codes(block.frame)
        in_order = None if codes is None else np.argsort(np.argsort(codes, kind="stable"))
        while True:
            donors = random.permutation(n_rows)
            if codes is not None:
                donors = donors[np.argsort(codes[donors], kind="stable")][in_order]
            yield donors

    def finish(self, key: Any, partial: Any) -> Any:
        scoring = self._scoring
        return scoring.references(partial) if key[1] == _REFERENCE else scoring.values(partial)

    def drops(
        self, results: Results, segment: str | None
    ) -> Iterator[tuple[Yardstick, list[Drop]]]:
        """Yield each metric's yardstick, with the drop in score for each group of columns."""
        for i, yardstick in enumerate(self._scoring.yardsticks(results[segment, _REFERENCE, 0])):
            baseline, drops = results[segment, _BASELINE, 0][i], []
            for group in range(len(self._groups)):
                windows = [results[segment, group, start][i] for start in self._starts[:-1]]
                drops.append(yardstick.drop_by_shuffling(baseline, Values.joined(windows)))
            yield yardstick, drops

    def tables(self, results: Results) -> dict[str, pa.Table]:
        table = ScoreDrops(self.name, list(self._groups), self._outputs)
        for segment in self._segments:
            if (segment, _REFERENCE, 0) in results:  # max_samples may draw none of its rows
                for yardstick, drops in self.drops(results, segment):
                    if segment is None:
                        _require_defined(yardstick, drops[0])
                    table.add(yardstick, segment, drops)
        return table.tables()


def _require_defined(yardstick: Yardstick, drop: Drop) -> None:
    """The labels were checked on all rows, but a sample or the weights may leave a class out."""
    if isinstance(yardstick.metric, CurveMetric) and np.isnan(drop.baseline).all():
        raise DataError(
            f"{yardstick.metric.name} is undefined, since a class has no weight among the "
            f"{yardstick.n_rows:,} scored rows. Raise max_samples, check weight_col, or choose "
            "another scoring."
        )


def _shuffled(
    frame: pd.DataFrame, columns: tuple[str, ...], picks: np.ndarray
) -> Iterator[pd.DataFrame]:
    for donors in picks:
        yield with_columns(frame, {name: frame[name].array.take(donors) for name in columns})
