"""Running a `Plan`, to the driver's memory or to a folder."""

from __future__ import annotations

import logging

import msgspec
import pyarrow as pa

from spark_featimp.execution.advice import advise
from spark_featimp.execution.estimate import state_estimate
from spark_featimp.execution.passes import Passes
from spark_featimp.execution.plan import Plan
from spark_featimp.execution.sink import FolderSink
from spark_featimp.methods.base import Method
from spark_featimp.methods.importance import IMPORTANCE, error_notes
from spark_featimp.methods.row_files import RowFiles
from spark_featimp.methods.row_tables import PerRowMethod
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
        state_estimate(plan, [one for one in plan.methods if one.name not in passes.finished])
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
    run.complete(sink.folder, stored=sink.samples)
    sink.delete_staging(plan.engine.staging_dir)
    return run


def with_fingerprint(record: RunRecord, plan: Plan) -> RunRecord:
    """Add the model's fingerprint, which is slow for a large model and so waits until needed."""
    if record.model_fingerprint is not None:
        return record
    return msgspec.structs.replace(record, model_fingerprint=plan.guards.predictor.fingerprint())


def _write(plan: Plan, sink: FolderSink, passes: Passes) -> None:
    """Finish each method and store its per-row table, with a checkpoint after each step."""
    waiting = [method for method in plan.written_by_executors if not _is_stored(method, sink)]
    for method in waiting:
        (sink.folder / method.row_table.name).delete()  # whatever an interrupted attempt left
    state_estimate(plan, [m for m in plan.methods if m in waiting or m.name not in passes.finished])
    by_workers = bool(waiting) and plan.engine.workers_write_in(sink.folder.parent)

    # A table of all rows gives its method's summary too. On a fast path, reading the rows is much
    # of the cost, so one pass serves all methods. A slow model gains more from a checkpoint.
    whole = [m for m in waiting if m.table_rows == m.n_rows and m.name not in passes.finished]
    sharing = whole if by_workers and plan.guards.predictor.fast is not None else []
    first = [method for method in plan.methods if method in sharing or method not in whole]
    files = {method.name: _files_of(method, sink, passes) for method in sharing}
    for finished in passes.compute(first, files):
        _save(finished, sink, passes, with_table=finished in sharing)
    for method in waiting:
        if method not in sharing:
            if by_workers:
                passes.write_by_workers(method, _files_of(method, sink, passes))
            else:
                passes.write_by_spark(method, sink.folder / method.row_table.name)
            _save(method, sink, passes, with_table=True)
    for method in plan.row_methods:
        table = method.row_table
        if method not in plan.written_by_executors and method.table_rows and table.sample:
            (sink.folder / table.name).write_table(passes.finished[method.name][table.sample])


def _files_of(method: PerRowMethod, sink: FolderSink, passes: Passes) -> RowFiles:
    name = method.row_table.name
    return passes.row_files(method, sink.folder / name, sink.drafts(name))


def _save(method: Method, sink: FolderSink, passes: Passes, *, with_table: bool) -> None:
    """Make a checkpoint of a method's small tables, and perhaps of its per-row table."""
    if not sink.has(method.name):
        sink.save(method.name, passes.finished[method.name], passes.checksums)
    if with_table and method.row_table:
        sink.save(method.row_table.name, {}, passes.checksums)


def _is_stored(method: PerRowMethod, sink: FolderSink) -> bool:
    """Tell whether an earlier attempt has stored all of a per-row table."""
    name = method.row_table.name
    return sink.has(name) and (sink.folder / name).count_rows() == method.stored_length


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
