"""`explain`'s ranking, with the rows on which its list of features to prune is checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_featimp.api.study import Study
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.job import Aggregation, Results
from spark_featimp.methods.options import Options
from spark_featimp.methods.pruning import CheckRows
from spark_featimp.methods.ranking import rank_features
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.fanout import run_on_driver
from spark_featimp.spark.identity import GENERATED_ID
from spark_featimp.spark.wire import Layout
from spark_featimp.tables import RunRecord


def advise(
    study: Study,
    context: PlanContext,
    methods: Mapping[str, Options],
    importance: pa.Table,
    record: RunRecord,
) -> pa.Table:
    """Return the `ranking` table, and note in `record` what its advice rests on."""
    rows_for_check = partial(_rows_for_check, study, context)
    return rank_features(importance.to_pandas(), methods, context, record, rows_for_check)


def _rows_for_check(study: Study, context: PlanContext, most_rows: int) -> CheckRows:
    """Use the survey's sample: on the driver for a fast path, and otherwise on the workers."""
    block, dataset = context.sample_block(most_rows), study.dataset
    if context.common.query_col is not None and len(block) < context.n_rows:
        # A sample of rows would cut the queries apart.
        return CheckRows(dataset.n_rows, partial(_run_in_spark, study, dataset))
    if study.predictor.fast is not None:
        return CheckRows(len(block), partial(run_on_driver, block=block))
    layout = Layout(dataset.layout.fields, GENERATED_ID)
    columns = {field.name: field.to_arrow(block.frame[field.name]) for field in layout.fields}
    wire = layout.to_wire(columns, pa.array(np.arange(len(block))))
    sample = replace(dataset, layout=layout, frame_ids=None).holding(wire)
    return CheckRows(len(block), partial(_run_in_spark, study, sample))


def _run_in_spark(study: Study, dataset: Dataset, job: Aggregation) -> Results:
    return study.engine.run(dataset, [job], "checking what can be pruned")[0]
