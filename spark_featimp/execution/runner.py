"""Running a `Plan`, to the driver's memory or to a folder."""

from __future__ import annotations

import logging

import msgspec
import pyarrow as pa

from spark_featimp.execution.advice import advise
from spark_featimp.execution.passes import Passes
from spark_featimp.execution.plan import Plan
from spark_featimp.execution.sink import FolderSink
from spark_featimp.methods.importance import IMPORTANCE, error_notes
from spark_featimp.runs import FinishedRun
from spark_featimp.tables import RunRecord

logger = logging.getLogger(__name__)


def execute(
    plan: Plan, sink: FolderSink | None = None, passes: Passes | None = None
) -> FinishedRun:
    """Compute a plan's small tables. With a `sink`, also store them and its per-row tables.

    `passes` that have made some of the plan's passes already do not make them again.
    """
    passes = passes or Passes(plan)
    if sink is None:
        with plan.engine.staging_in(None):
            list(passes.compute(plan.methods))
            return _conclude(plan, plan.record, passes)

    record = with_fingerprint(plan.record, plan)
    sink.open(plan, record, passes)
    logger.info("Writing to %s", sink.folder)
    with plan.engine.staging_in(None if plan.options.staging_dir else sink.staging) as name:
        sink.note_staging(name)
        sink.save("started", {}, passes.checksums)
        _write(plan, sink, passes)
        run = _conclude(plan, record, passes)
    run.complete(sink.folder)
    sink.delete_staging(plan.engine.staging_dir)
    return run


def with_fingerprint(record: RunRecord, plan: Plan) -> RunRecord:
    """Add the model's fingerprint, which is slow for a large model and so waits until needed."""
    if record.model_fingerprint is not None:
        return record
    return msgspec.structs.replace(record, model_fingerprint=plan.guards.predictor.fingerprint())


def _write(plan: Plan, sink: FolderSink, passes: Passes) -> None:
    # A table of all rows holds its summary too, so those methods skip the shared pass.
    whole = [method for method in plan.written_by_spark if method.table_rows == method.n_rows]
    for name in passes.compute([method for method in plan.methods if method not in whole]):
        sink.save(name, passes.finished[name], passes.checksums)
    for method in plan.row_methods:
        table = method.row_table
        target = sink.folder / table.name
        if method in plan.written_by_spark:
            if not (sink.has(table.name) and target.count_rows() == method.stored_length):
                target.delete()  # whatever an interrupted attempt left
                passes.write_rows(method, target)
                sink.save(method.name, passes.finished[method.name], passes.checksums)
                sink.save(table.name, {}, passes.checksums)
        elif method.table_rows and table.sample:
            target.write_table(passes.finished[method.name][table.sample])


def _conclude(plan: Plan, record: RunRecord, passes: Passes) -> FinishedRun:
    """Join the methods' tables, rank the features, and complete the record."""
    parts: dict[str, list[pa.Table]] = {}
    for method in plan.methods:
        for name, table in passes.finished[method.name].items():
            parts.setdefault(name, []).append(table)
    tables = {name: pa.concat_tables(found) for name, found in parts.items()}
    methods, importance = dict(record.methods), tables.get(IMPORTANCE.name)
    if importance is not None:
        for name, notes in error_notes(importance).items():
            sampling = [*methods[name].sampling, *notes]
            methods[name] = msgspec.structs.replace(methods[name], sampling=sampling)
        if plan.has_ranking and passes.ranking is None:
            passes.ranking = advise(importance, passes)
    ranking, advice, notes = passes.ranking or ({}, None, [])
    record = record.with_methods(methods, model=passes.guards.notes, ranking=notes)
    record = msgspec.structs.replace(record, advice=advice)
    return FinishedRun(record, tables | ranking | plan.backgrounds)
