"""`explain`'s ranking, with the rows on which its list of features to prune is checked."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.data.identity import GENERATED_ID
from spark_featimp.data.wire import Layout
from spark_featimp.execution.passes import Passes
from spark_featimp.methods import ranking
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.engine import aggregate
from spark_featimp.methods.pruning import CheckRows, Pruning
from spark_featimp.methods.twins import find_twins, twin_rows
from spark_featimp.tables import Advice, Tables

logger = logging.getLogger(__name__)


def advise(importance: pa.Table, passes: Passes) -> tuple[Tables, Advice | None, list[str]]:
    """Return the `ranking` table, what its advice rests on, and the samples that it used."""
    by_method = ranking.overall(importance.to_pandas())
    judge = next(name for name in ranking.by_trust(None) if name in by_method)
    if not by_method[judge]["is_scored"].all():
        return ranking.side_by_side(by_method, None, pd.DataFrame()), None, []

    options, context = passes.plan.requests[judge]
    sample, columns = context.sample_block().features, context.predictor.columns
    n_twin_rows = twin_rows(sample, columns)
    twins = find_twins(sample.iloc[:n_twin_rows], columns)
    n_scored = passes.plan.record.methods[judge].n_rows
    rows = _rows_for_check(passes, context, n_scored)
    pruned, advice = Pruning(judge, options, by_method, context, rows).advise()
    if advice.warning:
        logger.warning("%s", advice.warning)
    sizes = {"twins are found": n_twin_rows, "pruning is checked": rows.n_rows}
    notes = [
        f"{what} on a seeded sample of {n:,} rows"
        for what, n in sizes.items()
        if n < context.n_rows
    ]
    judged = by_method[judge].index
    flags = pd.DataFrame({"prune": judged.isin(pruned)}, judged, dtype=object)
    return ranking.side_by_side(by_method, advice, flags.join(twins, how="outer")), advice, notes


def _rows_for_check(passes: Passes, context: PlanContext, most_rows: int | None) -> CheckRows:
    """Use the profile's sample: on the driver for a fast path, and otherwise on the workers."""
    block, dataset = context.sample_block(most_rows), passes.dataset
    run = partial(passes.run, title="checking what can be pruned")
    if context.roles.query is not None and len(block) < context.n_rows:
        return CheckRows(dataset.n_rows, run)  # a sample of rows would cut the queries apart
    if context.predictor.fast is not None:
        return CheckRows(len(block), partial(aggregate, blocks=[block]))
    layout = Layout(dataset.layout.fields, GENERATED_ID)
    columns = {field.name: field.to_arrow(block.frame[field.name]) for field in layout.fields}
    wire = layout.to_wire(columns, pa.array(np.arange(len(block))))
    sample = replace(dataset, layout=layout, frame_ids=None).subset(wire)
    return CheckRows(len(block), partial(run, dataset=sample))
