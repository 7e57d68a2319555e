"""Checks labels, weights and queries against the model and the metrics, before any scoring."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.data.roles import Roles
from spark_featimp.errors import DataError, LimitError, OptionError, listing
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.metrics.base import Metric
from spark_featimp.methods.metrics.curves import CurveMetric, RocAuc
from spark_featimp.methods.metrics.custom import OnModel, Pooled
from spark_featimp.methods.metrics.defaults import LabelsFound
from spark_featimp.methods.metrics.ndcg import Ndcg
from spark_featimp.methods.metrics.regression import MaxError
from spark_featimp.methods.metrics.scorers import own_score
from spark_featimp.methods.profile import ColumnProfile
from spark_featimp.models.classes import class_positions
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.predictor import Predictor

_LEAST_EXPECTED_ROWS = 10  # a sample then lacks the class once in 20,000 times


def all_labels(context: PlanContext, n_rows: int) -> tuple[list[Any], LabelsFound]:
    """Return a classifier's classes followed by the data's other labels, and how the two differ.

    `n_rows` will be scored. If they are a sample, a rare class counts as lacking.
    """
    predictor, profiles = context.predictor, context.profile.others
    for name in context.roles.labels:
        _check_complete("label", name, profiles[name], is_number=predictor.classes is None)
    if predictor.classes is None:
        return [], LabelsFound()
    (name,) = context.roles.labels
    unseen = unseen_labels(name, profiles[name], predictor)[0]
    absent = _absent_classes(profiles[name], predictor.classes)
    rarest = min((profiles[name].counts or {}).values())
    n_expected = rarest * n_rows / context.n_rows
    is_too_rare = n_rows < context.n_rows and n_expected < _LEAST_EXPECTED_ROWS
    return predictor.classes + unseen, LabelsFound(bool(unseen), bool(absent) or is_too_rare)


def unseen_labels(name: str, profile: ColumnProfile, predictor: Predictor) -> tuple[list[Any], int]:
    """Return the labels that are none of the model's classes, and how many rows have them."""
    classes, counts = predictor.classes or [], profile.counts
    values = sorted(counts or [], key=str)
    positions = class_positions(np.array(values, object), classes)
    # Known groups may be compared with clusters, whatever their names.
    if counts is None or ((positions < 0).all() and predictor.kind != "clusterer"):
        seen = "thousands of distinct values" if counts is None else listing(values)
        raise DataError(
            f"The label column {name!r} holds {seen}, but the model's classes are "
            f"{listing(classes)}. Name the right label_col, encoded as it was in training."
        )
    unseen = [value for value, position in zip(values, positions, strict=True) if position < 0]
    return unseen, sum(counts[value] for value in unseen)


def _absent_classes(profile: ColumnProfile, classes: list[Any]) -> list[Any]:
    found = class_positions(np.array(list(profile.counts or []), object), classes)
    return [label for position, label in enumerate(classes) if position not in found]


def check_scorable(metrics: list[Metric], context: PlanContext, n_rows: int) -> None:
    """Refuse metrics that cannot be computed on `n_rows` rows of this data."""
    profiles, query_col = context.profile.others, context.roles.query
    if query_col is not None:
        _check_complete("query", query_col, profiles[query_col], is_number=False)
    for metric in metrics:
        if context.predictor.classes is None:
            _check_numeric_labels(metric, context)
        else:
            _check_classes(metric, context.predictor.classes, context)
        if isinstance(metric, Pooled):
            _size_pooled(metric, context, n_rows)
        elif isinstance(metric, OnModel):
            _check_on_model(metric, context, n_rows)
    if context.roles.weight is not None:
        _check_weighable(metrics, context.predictor)


def _check_numeric_labels(metric: Metric, context: PlanContext) -> None:
    for name in context.roles.labels:
        profile = context.profile.others[name]
        values = set(as_numbers(pd.Series(list(profile.counts or []), name=name, dtype=object)))
        if isinstance(metric, CurveMetric) and not (len(values) == 2 and 1 in values):
            raise DataError(
                f"{metric.name} needs a label that is 1 in some rows and one other value in the "
                f"rest, and {name!r} is not. Correct the column, or choose another scoring."
            )
        if isinstance(metric, Ndcg) and profile.ends and profile.ends[0] < 0:
            raise DataError(
                f"{metric.name} takes the label as a gain, and {name!r} goes down to "
                f"{profile.ends[0]}. Shift it so that the least relevant rows have 0."
            )


def _check_classes(metric: Metric, classes: list[Any], context: PlanContext) -> None:
    if metric.response == "label" or isinstance(metric, OnModel):
        return
    (name,) = context.roles.labels
    if len(metric.labels) > len(classes):
        raise DataError(
            f"{metric.name} needs the model's score for each row's label, and {name!r} holds "
            f"{listing(metric.labels[len(classes) :])}, which it never saw. Filter those rows "
            "out, or use a metric on labels, such as accuracy."
        )
    absent = _absent_classes(context.profile.others[name], classes)
    if isinstance(metric, RocAuc) and absent:
        raise DataError(
            f"{metric.name} is undefined, since no row of {name!r} is of class "
            f"{listing(absent)}. Use data with every class, or another metric."
        )


def _size_pooled(metric: Pooled, context: PlanContext, n_rows: int) -> None:
    """Refuse more predictions than can be pooled, and tell the metric how large its state is."""
    takes_classes = metric.response == "label" and metric.labels
    width = 1 if takes_classes else len(context.predictor.outputs)
    limits.POOLED_PREDICTIONS.check(n_rows * width)
    metric.state_bytes = 24 * n_rows


def _check_on_model(metric: OnModel, context: PlanContext, n_rows: int) -> None:
    """Refuse a scorer that calls the model itself, where the run cannot let it."""
    if context.roles.offset is not None:
        raise OptionError(
            f"The scorer {metric.name} calls the model itself, and so would leave offset_col out. "
            "Wrap a function of labels and predictions in make_scorer."
        )
    if context.predictor.runs_in_spark:
        raise OptionError(
            f"The scorer {metric.name} calls the model on a worker, which Spark ML does not "
            "allow. Wrap a function of labels and predictions in make_scorer."
        )
    if n_rows > context.dataset.block_rows:
        raise LimitError(
            f"The scorer {metric.name} needs all {n_rows:,} rows at once, and the limit is "
            f"{context.dataset.block_rows:,}. Set max_samples, or wrap a function of labels and "
            "predictions in make_scorer."
        )


def _check_complete(role: str, name: str, profile: ColumnProfile, *, is_number: bool) -> None:
    if n_bad := profile.n_missing + profile.n_infinite:
        raise DataError(
            f"The {role} column {name!r} is missing or infinite in {n_bad:,} rows. Filter them out "
            "first (`where` in a job file)."
        )
    if is_number and profile.counts:
        as_numbers(pd.Series(list(profile.counts), name=name))


def check_weights_and_offsets(roles: Roles, profiles: dict[str, ColumnProfile]) -> None:
    """Refuse weights and offsets that are not finite numbers, and weights that weigh nothing."""
    if roles.offset is not None:
        _check_complete("offset", roles.offset, profiles[roles.offset], is_number=True)
    if roles.weight is None:
        return
    profile = profiles[roles.weight]
    _check_complete("weight", roles.weight, profile, is_number=True)
    values = profile.ends or as_numbers(pd.Series(list(profile.counts or [1]))).tolist()
    if min(values) < 0 or max(values) == 0:
        raise DataError(
            f"The weights in {roles.weight!r} run from {min(values)} to {max(values)}. They must "
            "not be negative, nor all zero."
        )


def _check_weighable(metrics: list[Metric], predictor: Predictor) -> None:
    for metric in metrics:
        if isinstance(metric, Pooled | OnModel):
            function = metric.function
            if function is own_score:
                function = getattr(predictor.model.final.original, "score", function)
            parameters = inspect.signature(function).parameters.values()
            if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
                raise OptionError(
                    f"The scorer {metric.name} takes no sample_weight. Add that argument to it, or "
                    "leave weight_col out."
                )
        if isinstance(metric, MaxError):
            raise OptionError(f"{metric.name} has no weighted form. Leave weight_col out.")
