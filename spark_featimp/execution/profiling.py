"""The look at all rows that comes before planning, for just what the methods need."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import pandas as pd

from spark_featimp import limits
from spark_featimp.data.dataset import MemoryDataset
from spark_featimp.errors import LimitError
from spark_featimp.methods.base import Method
from spark_featimp.methods.checksums import Checksums, first_checksums, with_seen
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.engine import Engine
from spark_featimp.methods.labels import check_weights_and_offsets, unseen_labels
from spark_featimp.methods.profile import SAMPLE_ROWS, DataProfile, Profiling, SeededRows
from spark_featimp.options import as_list

logger = logging.getLogger(__name__)


def profile_data(
    requests: Mapping[type[Method], tuple[Any, PlanContext]], has_ranking: bool
) -> tuple[DataProfile, dict[str, int]]:
    """Return the profile that these methods need, and the checksums of the rows that it saw."""
    features: dict[str, int] = {}
    others: list[str] = []
    n_sampled = 0
    for method, (options, context) in requests.items():
        needs = method.needs(options, context)
        features |= {name: max(n, features.get(name, 0)) for name, n in needs.features.items()}
        others += [*needs.columns, *as_list(context.roles.weight), *as_list(context.roles.offset)]
        is_judge = has_ranking and method.ranks_by == "score"  # pruning is checked on the sample
        n_sampled = max(n_sampled, SAMPLE_ROWS if is_judge else needs.sample_rows)
    dataset, predictor, by = context.dataset, context.predictor, context.run.by
    profiling = Profiling(features, list(dict.fromkeys(others)), by)
    drawing = SeededRows(min(n_sampled, dataset.block_rows), dataset.n_rows)
    n_blocks = max(1, dataset.n_rows // dataset.block_rows)
    profiling.state_bytes = 12 * sum(features.values())
    drawing.state_bytes = 10 * drawing.size * len(dataset.layout.fields) // n_blocks

    # Only a digest of whole rows shows that a sample is of them. Otherwise few columns will do.
    is_in_memory, checksums = isinstance(dataset, MemoryDataset), first_checksums(dataset)
    has_whole_rows = is_in_memory or n_sampled > 0
    with_levels = [column.name for column in predictor.columns if column.spec.levels is not None]
    needed = [*others, *as_list(by), *with_levels]
    if not (has_whole_rows or needed):
        return DataProfile(), checksums
    engine = Engine() if is_in_memory else context.engine
    rows = dataset if has_whole_rows else dataset.narrowed(needed)
    work = [profiling, drawing, Checksums(has_whole_rows)]
    results, drawn, seen = engine.run(rows, work, "profiling the data", predictor)
    checksums = with_seen(checksums, seen)
    profile = profiling.profile(results, drawn["rows"].parts["rows"] if drawn else pd.DataFrame())
    for _, of_method in requests.values():
        check_weights_and_offsets(of_method.roles, profile.others)
    _check(profile, context)
    return profile, checksums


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
