"""The look at all rows that comes before planning, for just what the methods need."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from spark_featimp import limits
from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.errors import LimitError
from spark_featimp.methods.base import Method
from spark_featimp.methods.checksums import seen_in, with_seen
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.labels import check_weights_and_offsets, unseen_labels
from spark_featimp.methods.profile import SAMPLE_ROWS, DataProfile, Profiling
from spark_featimp.options import as_list

logger = logging.getLogger(__name__)


class Profiled(NamedTuple):
    """What the first pass found."""

    dataset: Dataset
    """With its rows counted and their types settled."""
    profile: DataProfile | None
    """None if the pass changed the dataset so far that the profile must be made again."""
    checksums: dict[str, int]


def profile_data(
    requests: Mapping[type[Method], tuple[Any, PlanContext]], has_ranking: bool
) -> Profiled:
    """Count the rows, and make the profile that these methods need."""
    profiling = _wanted(requests, has_ranking)
    _, context = next(iter(requests.values()))
    before = context.dataset
    dataset, results, sample = context.engine.profile(before, profiling)
    checksums = with_seen({"rows": dataset.n_rows}, seen_in(results)) if results else {}
    if isinstance(dataset, MemoryDataset) and dataset is not before:
        return Profiled(dataset, None, checksums)
    # A null that came late changes a column's dtype, which earlier blocks did not know.
    for field in set(dataset.layout.fields) - set(before.layout.fields):
        if field.dtype is not None:
            return Profiled(dataset, None, {})
        checksums.pop(f"column {field.name}", None)
        checksums.pop("pairing", None)
    profile = profiling.profile(results, sample)
    for _, of_method in requests.values():
        check_weights_and_offsets(of_method.roles, profile.others)
    _check(profile, context)
    return Profiled(dataset, profile, {"rows": dataset.n_rows} | checksums)


def _wanted(
    requests: Mapping[type[Method], tuple[Any, PlanContext]], has_ranking: bool
) -> Profiling:
    """Put together what the methods need."""
    features: dict[str, int] = {}
    others: list[str] = []
    n_sampled = 0
    for method, (options, context) in requests.items():
        needs = method.needs(options, context)
        features |= {name: max(n, features.get(name, 0)) for name, n in needs.features.items()}
        others += [*needs.columns, *as_list(context.roles.weight), *as_list(context.roles.offset)]
        is_judge = has_ranking and method.ranks_by == "score"  # pruning is checked on the sample
        n_sampled = max(n_sampled, SAMPLE_ROWS if is_judge else needs.sample_rows)
    return Profiling(
        context.predictor.columns,
        features,
        list(dict.fromkeys(others)),
        context.run.by,
        min(n_sampled, context.dataset.block_rows),
    )


def _check(profile: DataProfile, context: PlanContext) -> None:
    """Refuse too many segments, and count and report the values that the model never saw."""
    segments, most = profile.segments, limits.SEGMENTS.most
    if segments is not None and (segments.counts is None or len(segments.counts) > most):
        raise LimitError(
            f"by={context.run.by!r} has more than the limit of {most:,} segments. "
            f"{limits.SEGMENTS.remedy}"
        )
    for label in context.roles.labels[:1] if context.predictor.kind == "classifier" else ():
        if label in profile.others:
            profile.unseen[label] = unseen_labels(label, profile.others[label], context.predictor)[
                1
            ]
    profile.unseen = {name: count for name, count in profile.unseen.items() if count}
    for name, count in profile.unseen.items():
        logger.warning(
            "Column %r has a value that the model never saw in %s rows.", name, f"{count:,}"
        )
