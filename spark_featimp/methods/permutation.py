"""Permutation importance: how much the score drops when a column is shuffled."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Annotated, Any

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.data.roles import Roles
from spark_featimp.errors import DataError, OptionError
from spark_featimp.methods.base import OnePassMethod
from spark_featimp.methods.blocks import Block, Partials, Results
from spark_featimp.methods.context import PlanContext, feature_groups
from spark_featimp.methods.importance import ScoreDrops
from spark_featimp.methods.metrics.curves import CurveMetric
from spark_featimp.methods.metrics.drops import Drop, Values, Yardstick
from spark_featimp.methods.scored import ScoredMethod, ScoredOptions
from spark_featimp.methods.scoring import Scoring, as_one_candidate
from spark_featimp.methods.strata import Strata
from spark_featimp.models.columns import with_columns
from spark_featimp.models.costs import replacement_seconds
from spark_featimp.models.rows import Replacement
from spark_featimp.options import RunOptions, as_list, means, sample_size
from spark_featimp.tables import MethodRecord, Tables

logger = logging.getLogger(__name__)

_WINDOW_CELLS = 3_000_000
_MOST_WINDOW = 16
_BASELINE, _REFERENCE = -1, -2


class PermutationOptions(ScoredOptions, kw_only=True, frozen=True):
    """The options of permutation importance."""

    within: Annotated[
        str | list[str] | None, means("Shuffle only among rows that share these columns' values.")
    ] = None
    within_bins: Annotated[int, means("Bins for a numeric `within` column.", ge=2, le=1000)] = 10


class Permutation(ScoredMethod, OnePassMethod):
    """Permutation importance.

    Its partial results are keyed (segment, group, first repeat), and hold a window of repeats.
    """

    name = label = "permutation"
    aliases = ("permutation_importance",)
    reading = (
        "How much worse the score gets when the feature is shuffled. Near zero, the model does as "
        "well without its real values."
    )
    cause = "when shuffled"
    options, shared = PermutationOptions, frozenset({"by", "offset_col", "query_col"})

    @classmethod
    def roles(cls, options: PermutationOptions, run: RunOptions) -> Roles:
        return replace(super().roles(options, run), strata=tuple(as_list(options.within)))

    @classmethod
    def n_scored_rows(cls, options: ScoredOptions, context: PlanContext) -> int:
        return sample_size(options.max_samples, context.n_rows)

    @classmethod
    def check_options(cls, options: ScoredOptions, roles: Roles) -> None:
        super().check_options(options, roles)
        if options.max_samples and roles.query:
            raise OptionError(
                "max_samples draws single rows, which would cut the queries of query_col apart. "
                "Leave it out, and filter the data to some of the queries."
            )

    @classmethod
    def is_default(cls, options: PermutationOptions, context: PlanContext) -> bool:
        if not context.roles.labels:
            logger.info("Without label_col there is no permutation importance.")
        return bool(context.roles.labels)

    def __init__(self, options: PermutationOptions, context: PlanContext) -> None:
        predictor, by = context.predictor, context.roles.segment
        self.n_rows = self.n_scored_rows(options, context)
        self._groups = feature_groups(options.features, predictor)
        self._scoring = Scoring(options.scoring, context, self.n_rows)
        self._n_repeats, self._by, self._segments = options.n_repeats, by, context.segments
        self._outputs, self.calls_model = predictor.outputs, self._scoring.calls_model
        n_tasks = len(self._groups) * self._n_repeats
        limits.RESULT_CELLS.check(n_tasks * len(self._segments) * len(self._scoring.metrics))

        within, strata = context.roles.strata, _strata(options.within_bins, context)
        self._scopes = [strata if within else None, *([strata.and_segments(by)] if by else [])]
        self.shuffle_scopes = [self._scoring.whole_queries or scope for scope in self._scopes]

        # Windows are a function of the options alone, so that every block makes the same keys.
        cells = min(self.n_rows, context.dataset.block_rows) * len(self._outputs)
        most = min(_MOST_WINDOW, _WINDOW_CELLS // cells) or 1
        if predictor.fast is None:  # a black box is slow enough to share even a few tasks
            most = min(most, max(1, n_tasks // 4))
        n_windows = -(-self._n_repeats // most)
        self._starts = [self._n_repeats * i // n_windows for i in range(n_windows + 1)]
        self.most_parts = len(self._groups) * n_windows
        per_task = replacement_seconds(predictor, self._starts[1]) + self._scoring.seconds_per_row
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
        if self.n_rows > context.dataset.block_rows:
            notes.append(
                f"shuffled within random blocks of up to about {context.dataset.block_rows:,} rows"
            )
        if any(edges is not None for edges in strata.edges.values()):
            notes += context.sample_note("bins of the within columns")
        return notes

    def run(self, block: Block) -> Partials:
        scoring, frame = self._scoring, block.features
        truth, rows = scoring.truth(block), block.bound()
        # The first scope scores all rows together; the second shuffles within segments.
        everyone, *segments = block.segments(self._by if block.scope else None)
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
        """Yield for each repeat the row that each row takes its value from, for any feature."""
        n_rows, strata = len(block), self._scopes[block.scope]
        if block.is_only and strata is None:
            # scikit-learn's stream: it reshuffles one index and applies it to the shuffled column.
            seed = np.random.RandomState(block.seed).randint(np.iinfo(np.int32).max + 1)
            stream = np.random.RandomState(seed)
            index, donors = np.arange(n_rows), np.arange(n_rows)
            while True:
                stream.shuffle(index)
                yield (donors := donors[index])
        random = np.random.default_rng([block.seed, block.scope, block.number])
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

    def tables(self, results: Results) -> Tables:
        table = ScoreDrops(self.name, list(self._groups), self._outputs)
        for segment in self._segments:
            if (segment, _REFERENCE, 0) in results:  # max_samples may draw none of its rows
                for yardstick, drops in self.drops(results, segment):
                    if segment is None:
                        _require_defined(yardstick, drops[0])
                    table.add(yardstick, segment, drops)
        return table.tables()


def _strata(n_bins: int, context: PlanContext) -> Strata:
    """Cut numeric `within` columns of many values into quantile bins. Others go by value."""
    categories = [one.name for one in context.predictor.columns if one.spec.levels is not None]
    edges: dict[str, np.ndarray | None] = dict.fromkeys(context.roles.strata)
    for name in edges:
        values, counts = context.profile.sample[name].dropna(), context.profile.others[name].counts
        has_many = counts is None or len(counts) > n_bins
        if values.dtype.kind in "iuf" and has_many and name not in categories and len(values):
            inner = np.arange(1, n_bins) / n_bins
            edges[name] = np.unique(
                np.quantile(values.to_numpy(float), inner, method="inverted_cdf")
            )
    return Strata(edges)


def _require_defined(yardstick: Yardstick, drop: Drop) -> None:
    """Refuse a score that is undefined because a sample or the weights left a class out."""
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
