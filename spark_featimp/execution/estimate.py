"""Saying how long a run will take, and stopping a very long one that nobody asked for."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence

from spark_featimp.errors import LimitError
from spark_featimp.execution.plan import Plan
from spark_featimp.methods.base import Method
from spark_featimp.spelling import duration

logger = logging.getLogger(__name__)

_MOST_DEFAULT_SECONDS = 2 * 3_600
_SUGGESTED_SECONDS = 20 * 60
_LONG_SECONDS = 30


def state_estimate(plan: Plan, methods: Sequence[Method]) -> None:
    """Log how long these methods will take. A long wait is printed even if logging is off."""
    seconds = plan.estimated_seconds(methods)
    others = [f"{method.cost} for {method.name}" for method in methods if method.cost]
    parts = [f"{duration(seconds)} on {plan.engine.n_cores} cores"] if seconds else []
    if not (parts or others):
        return
    text = f"Estimated time: {', and '.join([*parts, *others])}."
    if seconds >= _LONG_SECONDS and not logger.isEnabledFor(logging.INFO):
        print(text, file=sys.stderr, flush=True)
    logger.info("%s", text)


def refuse_long_default(plan: Plan) -> None:
    """Stop a run of the default methods that is expected to take over two hours."""
    seconds = plan.estimated_seconds(plan.methods)
    if seconds <= _MOST_DEFAULT_SECONDS:
        return
    each = {method.name: plan.estimated_seconds([method]) for method in plan.methods}
    listed = ", ".join(f"{name}: {duration(own)}" for name, own in each.items() if own)
    n_rows = max(method.record.n_rows or 0 for method in plan.methods)
    suggested = max(1, int(float(f"{n_rows * _SUGGESTED_SECONDS / seconds:.1g}")))
    raise LimitError(
        f"The default methods would take {duration(seconds)} on {plan.engine.n_cores} cores "
        f"({listed}), which is past the limit of 2 hours. Set max_samples={suggested} for a run of "
        f"{duration(seconds * suggested / n_rows)}, or name the methods that you want in methods, "
        "which then run however long they take."
    )
