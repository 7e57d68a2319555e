"""Scoring predictions against the label column, for permutation and drop-column importance."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.errors import DataError, LimitError, ModelError, OptionError, listing
from spark_featimp.methods.facts import Facts
from spark_featimp.methods.job import Block
from spark_featimp.methods.metrics.base import Metric, Truth
from spark_featimp.methods.metrics.classification import RocAuc
from spark_featimp.methods.metrics.custom import OnModel, Pooled
from spark_featimp.methods.metrics.scorers import build_metric, named_scorers
from spark_featimp.methods.partials import Reduced, Several
from spark_featimp.methods.survey import Profile
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.model import Response, class_positions
from spark_featimp.models.original import model_input
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import Answers


class Scoring:
    """The run's metrics, checked against the labels and weights that the survey found."""

    def __init__(self, scoring: Any, weight_col: str | None, facts: Facts, n_rows: int) -> None:
        predictor, profiles = facts.predictor, facts.survey.others
        self._label_cols, self._weight_col = facts.common.labels, weight_col
        for name in self._label_cols:
            _check_complete("label", name, profiles[name], is_number=predictor.classes is None)
        self.labels: list[Any] = []
        if predictor.classes is not None:
            (name,) = self._label_cols
            self.labels = predictor.classes + unseen_labels(name, profiles[name], predictor)[0]
        self.metrics = [
            build_metric(name, scorer, predictor, self.labels)
            for name, scorer in named_scorers(scoring, is_classifier=bool(self.labels)).items()
        ]
        for metric in self.metrics:
            self._check_labels(metric, facts)
            self._check_size(metric, facts, n_rows)
        if weight_col is not None:
            _check_weights(weight_col, profiles[weight_col], self.metrics)
        self.responses: set[Response] = {
            metric.response for metric in self.metrics if not isinstance(metric, OnModel)
        }
        self.state_bytes = sum(metric.state_bytes for metric in self.metrics) * len(
            predictor.outputs
        )
        self.sampling = [
            f"{metric.name} is pooled through fine bins, to within {metric.approximation}"
            for metric in self.metrics
            if metric.approximation and n_rows > facts.block_rows
        ]

    def _check_labels(self, metric: Metric, facts: Facts) -> None:
        classes = facts.predictor.classes
        if classes is None or metric.response == "label" or isinstance(metric, OnModel):
            return
        name = self._label_cols[0]
        if len(self.labels) > len(classes):
            raise DataError(
                f"{metric.name} needs the model's score for each row's label, and {name!r} holds "
                f"{listing(self.labels[len(classes) :])}, which it never saw. Filter those rows "
                "out, or use a metric on labels, such as accuracy."
            )
        found = class_positions(
            np.array(list(facts.survey.others[name].counts or []), object), classes
        )
        if isinstance(metric, RocAuc) and len(set(found)) < len(classes):
            absent = [label for i, label in enumerate(classes) if i not in found]
            raise DataError(
                f"{metric.name} is undefined, since no row of {name!r} is of class "
                f"{listing(absent)}. Use data with every class, or another metric."
            )

    @staticmethod
    def _check_size(metric: Metric, facts: Facts, n_rows: int) -> None:
        if isinstance(metric, Pooled):
            width = 1 if metric.response == "label" else len(facts.predictor.outputs)
            limits.POOLED_PREDICTIONS.check(n_rows * width)
            metric.state_bytes = 24 * n_rows
        if isinstance(metric, OnModel) and facts.predictor.runs_in_spark:
            raise OptionError(
                f"The scorer {metric.name} calls the model on a worker, which Spark ML does not "
                "allow. Wrap a function of labels and predictions in make_scorer."
            )
        if isinstance(metric, OnModel) and n_rows > facts.block_rows:
            raise LimitError(
                f"The scorer {metric.name} needs all {n_rows:,} rows at once, and the limit is "
                f"{facts.block_rows:,}. Set max_samples, or wrap a function of labels and "
                "predictions in make_scorer."
            )

    def truth(self, block: Block) -> Truth:
        frame = block.frame
        if self.labels:
            y = class_positions(frame[self._label_cols[0]], self.labels)
        else:
            y = np.column_stack([as_numbers(frame[name]) for name in self._label_cols])
        weights = (
            None if self._weight_col is None else as_numbers(frame[self._weight_col]).to_numpy()
        )
        return Truth(y, weights, block.is_only)

    def state(
        self,
        truth: Truth,
        answers: Answers,
        rows: Any,
        predictor: Predictor,
        frames: Callable[[], Iterable[pd.DataFrame]],
    ) -> Several:
        """Of `rows`, whose labels are `truth`. `frames` makes each candidate's model input."""
        states = []
        for metric in self.metrics:
            if isinstance(metric, OnModel):
                own, names = predictor.original.model.original, predictor.original.names
                scores = [
                    metric.call(own, model_input(f.iloc[rows], names), truth) for f in frames()
                ]
                states.append(Reduced(scores))
                continue
            predicted = answers[metric.response][:, rows]
            if not np.isfinite(predicted.sum()):
                raise ModelError(
                    "The model returned NaN or infinity for some rows, so it has no score. Fill or "
                    "drop the missing values that it cannot handle."
                )
            states.append(metric.state(truth, predicted))  # type: ignore[arg-type]
        return Several(states)

    def values(self, state: Several) -> list[np.ndarray]:
        return [metric.value(part) for metric, part in zip(self.metrics, state.parts, strict=True)]

    def reference_state(self, truth: Truth) -> Several:
        return Several([Reduced(len(truth.y)), *(m.reference_state(truth) for m in self.metrics)])

    def references(self, state: Several) -> tuple[int, list[np.ndarray | None]]:
        """The number of rows, and each metric's reference."""
        count, *parts = state.parts
        return int(count.value), [m.reference(p) for m, p in zip(self.metrics, parts, strict=True)]


def unseen_labels(name: str, profile: Profile, predictor: Predictor) -> tuple[list[Any], int]:
    """The labels that are none of the model's classes, and how many rows have them."""
    classes, counts = predictor.classes or [], profile.counts
    values = sorted(counts or [], key=str)
    positions = class_positions(np.array(values, object), classes)
    if counts is None or (positions < 0).all():
        seen = "thousands of distinct values" if counts is None else listing(values)
        raise DataError(
            f"The label column {name!r} holds {seen}, but the model's classes are "
            f"{listing(classes)}. Name the right label_col, encoded as it was in training."
        )
    unseen = [value for value, position in zip(values, positions, strict=True) if position < 0]
    return unseen, sum(counts[value] for value in unseen)


def _check_complete(role: str, name: str, profile: Profile, *, is_number: bool) -> None:
    if n_bad := profile.n_missing + profile.n_infinite:
        raise DataError(
            f"The {role} column {name!r} is missing or infinite in {n_bad:,} rows. Filter them out "
            "first (`where` in a job file)."
        )
    if is_number and profile.counts:
        as_numbers(pd.Series(list(profile.counts), name=name))


def _check_weights(name: str, profile: Profile, metrics: list[Metric]) -> None:
    _check_complete("weight", name, profile, is_number=True)
    if profile.ends and (profile.ends[0] < 0 or profile.ends[1] == 0):
        raise DataError(
            f"The weights in {name!r} run from {profile.ends[0]} to {profile.ends[1]}. They must "
            "not be negative, nor all zero."
        )
    for metric in metrics:
        if isinstance(metric, Pooled | OnModel):
            parameters = inspect.signature(metric.function).parameters.values()
            if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
                raise OptionError(
                    f"The scorer {metric.name} takes no sample_weight. Add that argument to it, or "
                    "leave weight_col out."
                )
        if type(metric).__name__ == "MaxError":
            raise OptionError(f"{metric.name} has no weighted form. Leave weight_col out.")
