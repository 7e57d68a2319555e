"""Scores predictions against the label column, for permutation and drop-column importance."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spark_featimp.data.identity import row_keys
from spark_featimp.errors import DataError, LimitError, ModelError, OptionError
from spark_featimp.methods import labels
from spark_featimp.methods.blocks import Block
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.metrics import jackknife
from spark_featimp.methods.metrics.base import Measured, Metric, Truth
from spark_featimp.methods.metrics.custom import ModelInputs, OnModel
from spark_featimp.methods.metrics.defaults import default_scoring, usual_scoring
from spark_featimp.methods.metrics.drops import Values, Yardstick
from spark_featimp.methods.metrics.scorers import build_metric, named_scorers
from spark_featimp.methods.partials import Reduced, Several
from spark_featimp.methods.strata import Strata
from spark_featimp.models.classes import class_positions
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import Answers

_GROUP_SUMS_BYTES = 1_000


class Trial(NamedTuple):
    """Holds the answers that one metric was given for some rows, and what it made of them."""

    answers: Any
    measured: Measured


class Scoring:
    """Applies the run's metrics, once checked against the labels and weights in the profile.

    On a block, `truth` reads the labels, `trials` measures answers and `state` makes that
    mergeable. Once merged, `values` and `references` finish the states.
    """

    def __init__(self, scoring: Any, context: PlanContext, n_rows: int) -> None:
        predictor, run = context.predictor, context.run
        self._roles, self._block_rows = context.roles, context.dataset.block_rows
        self.labels, found = labels.all_labels(context, n_rows)

        def checked(scoring: Any) -> list[Metric]:
            metrics = [
                build_metric(name, scorer, predictor, self.labels, run)
                for name, scorer in named_scorers(scoring).items()
            ]
            labels.check_scorable(metrics, context, n_rows)
            return metrics

        if scoring is not None:
            metrics = checked(scoring)
        else:
            is_one_block = n_rows <= context.dataset.block_rows
            try:
                metrics = checked(default_scoring(predictor, run, found, is_one_block=is_one_block))
            except (DataError, LimitError, OptionError):  # the model's own score may not suit
                metrics = checked(usual_scoring(predictor, run, found))
        self.metrics = [one for metric in metrics for one in self._for_each_score(metric, context)]
        self.responses: set[Response] = {
            metric.response for metric in self.metrics if not isinstance(metric, OnModel)
        }
        self.calls_model = any(isinstance(metric, OnModel) for metric in self.metrics)
        per_output = sum(metric.state_bytes + _GROUP_SUMS_BYTES for metric in self.metrics)
        self.state_bytes = per_output * len(predictor.outputs)
        self.seconds_per_row = sum(m.seconds_per_row for m in self.metrics) * len(predictor.outputs)
        self.whole_queries = Strata({query: None}) if (query := self._roles.query) else None
        """Which rows must share a block for these metrics; None if any will do."""

    def _for_each_score(self, metric: Metric, context: PlanContext) -> list[Metric]:
        """Split a callable that returns a mapping of scores into one metric for each."""
        if isinstance(metric, OnModel):
            block = context.sample_block()
            scores = metric.call(block.predictor.serialized, block.features, self.truth(block))
            if isinstance(scores, Mapping):
                return [replace(metric, name=str(key), key=key) for key in scores]
        return [metric]

    def truth(self, block: Block) -> Truth:
        """Read a block's labels, weights and queries, and group its rows for the jackknife."""
        frame = block.frame
        if self.labels:
            y = class_positions(frame[self._roles.labels[0]], self.labels)
        else:
            y = np.column_stack([as_numbers(frame[name]) for name in self._roles.labels])
        weights = block.numbers(self._roles.weight)
        # A query's rows are not independent, so they are left out together.
        queries = None if self._roles.query is None else self._queries(block)
        keys = block.keys if queries is None else queries
        groups = (keys % np.uint64(jackknife.N_GROUPS)).astype(np.uint8)
        return Truth(y, weights, block.is_only, groups, queries)

    def _queries(self, block: Block) -> np.ndarray:
        queries = row_keys(block.frame[self._roles.query], block.seed)
        is_one_query = (queries == queries[0]).all()
        if is_one_query and not block.is_only and len(block) > 0.4 * self._block_rows:
            raise LimitError(  # only such a block can be a part of a query
                f"A query in {self._roles.query!r} has {len(block):,} rows or more, too many for a "
                "block of this table. Check query_col, or keep fewer rows of each query."
            )
        return queries

    def trials(
        self,
        truth: Truth,
        answers: Answers,
        rows: Any,
        predictor: Predictor,
        frames: Callable[[], Iterable[pd.DataFrame]],
    ) -> list[Trial]:
        """Measure `rows`, whose labels are `truth`. `frames` makes each candidate's model input."""
        trials = []
        for metric in self.metrics:
            given: Any
            if isinstance(metric, OnModel):
                given = ModelInputs(predictor.serialized, [frame.iloc[rows] for frame in frames()])
            elif not np.isfinite((given := answers[metric.response][:, rows]).sum()):
                raise ModelError(
                    "The model returned NaN or infinity for some rows, so it has no score. Fill or "
                    "drop the missing values that it cannot handle."
                )
            trials.append(Trial(given, metric.measure(truth, given)))
        return trials

    def plain_trials(self, truth: Truth, block: Block, predictor: Predictor) -> list[Trial]:
        """Measure a model on all rows of a block, as they are."""
        block = block if predictor is block.predictor else replace(block, predictor=predictor)
        answers = as_one_candidate(block.bound().predict(self.responses))
        return self.trials(truth, answers, slice(None), predictor, lambda: [block.features])

    def state(
        self,
        truth: Truth,
        trials: list[Trial],
        baseline: list[Trial] | None = None,
        donor_groups: np.ndarray | None = None,
    ) -> Several:
        """Return what merges of `trials`. Shuffled ones come with their baseline and donors."""
        states = []
        for i, (metric, (answers, measured)) in enumerate(zip(self.metrics, trials, strict=True)):
            shuffle = None
            if baseline is not None and donor_groups is not None:
                own_answers, own = baseline[i]
                shuffle = jackknife.Shuffle(donor_groups, own_answers, own.influence)
            if measured.influence is None:
                group_sums = jackknife.sums_by_rescoring(metric, truth, answers, shuffle)
            else:
                group_sums = jackknife.sums_of_influence(truth, measured.influence, shuffle)
            states.append(Several([measured.state, group_sums]))
        return Several(states)

    def values(self, state: Several) -> list[Values]:
        """Turn a merged `state` into each metric's values."""
        values = []
        for metric, part in zip(self.metrics, state.parts, strict=True):
            own, group_sums = part.parts
            value = metric.value(own)
            values.append(Values(value, np.zeros_like(value) + metric.error(own), group_sums))
        return values

    def reference_state(self, truth: Truth) -> Several:
        """Return what merges of the labels alone: their number, and each relative metric's part."""
        states: list[Any] = [Reduced(np.bincount(truth.groups, minlength=jackknife.N_GROUPS))]
        for metric in self.metrics:
            parts = []
            if metric.is_relative:
                loss = metric.measure(truth, for_all_rows(metric.constants(truth), truth)).influence
                assert loss is not None
                parts = [metric.reference_state(truth), jackknife.sums_of_influence(truth, loss)]
            states.append(Several(parts))
        return Several(states)

    def references(self, state: Several) -> tuple[np.ndarray, list[Values | None]]:
        """Return the number of rows by group, and the reference of each metric that has one."""
        count, *parts = state.parts
        references: list[Values | None] = [None] * len(parts)
        for i, (metric, part) in enumerate(zip(self.metrics, parts, strict=True)):
            if metric.is_relative:
                own, group_sums = part.parts
                value = metric.reference(own)[None]
                error = np.zeros_like(value) + metric.reference_error(own)
                references[i] = Values(value, error, group_sums)
        return count.value, references

    def yardsticks(self, references: tuple[np.ndarray, list[Values | None]]) -> list[Yardstick]:
        """Return each metric's yardstick, from what `references` gave."""
        sizes, values = references
        n_rows, n_groups = int(sizes.sum()), int(np.count_nonzero(sizes))
        pairs = zip(self.metrics, values, strict=True)
        return [Yardstick(metric, n_rows, n_groups, reference) for metric, reference in pairs]


def as_one_candidate(answers: Answers) -> Answers:
    """Give answers of shape (rows, outputs) a first axis of one candidate."""
    return {response: answer[None] for response, answer in answers.items()}


def for_all_rows(constants: np.ndarray, truth: Truth) -> np.ndarray:
    """Turn answers of shape (candidates, outputs) into the same answers for every row."""
    return np.repeat(constants[:, None], len(truth.y), axis=1)
