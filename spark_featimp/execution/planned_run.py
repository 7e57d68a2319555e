"""Starting a run on Spark, whose long work waits until its tables are asked for."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import structs

from spark_featimp.data.frames import separate_labels
from spark_featimp.errors import OptionError
from spark_featimp.execution.passes import Passes
from spark_featimp.execution.plan import Plan
from spark_featimp.execution.prepare import prepare
from spark_featimp.execution.runner import execute, with_fingerprint
from spark_featimp.execution.sink import FolderSink
from spark_featimp.methods.row_tables import PerRowMethod
from spark_featimp.models.readers.registry import is_fitted, read
from spark_featimp.options import RunOptions, as_list
from spark_featimp.parsing import parse
from spark_featimp.runs import FinishedRun, StoredRun, new_run_id
from spark_featimp.spark.engine import SparkEngine
from spark_featimp.storage import Location, PathLike
from spark_featimp.tables import RunRecord


def start(
    model: Any, data: Any, run: RunOptions, output: PathLike | None = None, **how: Any
) -> PlannedRun:
    """Check and plan a run on Spark, and check that it could be written under `output`.

    `how` goes to `prepare`.
    """
    staging = run.staging_dir or output
    engine = SparkEngine(data, None if staging is None else Location.of(staging))
    planned = PlannedRun(prepare(model, data, run, engine, **how), engine)
    if output is not None:
        planned.check_output(Location.of(output))
    return planned


def start_call(
    model: Any, data: Any, run: RunOptions, output: PathLike | None = None, **how: Any
) -> PlannedRun:
    """Do the same for a Python call, whose options are unchecked and may hold the labels."""
    features: Sequence[str] = []
    if isinstance(data, np.ndarray):
        features = (is_fitted(model) and read(model).names) or as_list(run.feature_cols)
    data, label_col = separate_labels(data, run.label_col, list(map(str, features)))
    run = parse(RunOptions, structs.replace(run, label_col=label_col), "this call")
    if output is not None:
        Location.of(output).check_writable()
    return start(model, data, run, output, **how)


class PlannedRun:
    """A plan that is executed when its tables are first wanted, and no part of it twice."""

    def __init__(self, plan: Plan, engine: SparkEngine) -> None:
        self.plan, self._engine, self._passes = plan, engine, Passes(plan)
        self._run = FinishedRun(plan.record, plan.backgrounds)
        self.is_computed = False

    @property
    def record(self) -> RunRecord:
        self._run.record = with_fingerprint(self._run.record, self.plan)
        return self._run.record

    @property
    def folder(self) -> Location | None:
        return self._run.folder

    def compute(self) -> PlannedRun:
        """Finish the small tables, without storing any per-row table."""
        if not self.is_computed:
            self._run, self.is_computed = execute(self.plan, None, self._passes), True
        return self

    def table(self, name: str) -> pa.Table | None:
        if name not in self.plan.backgrounds:  # which are known before any work
            self.compute()
        return self._run.table(name)

    def lazy_rows(self, name: str) -> Any:
        """Return a per-row table as a Spark DataFrame that is computed when the user acts on it."""
        method = self._row_method(name)
        if not (method.table_rows or method.row_table.sample):  # asking for it is the request
            method = copy.copy(method)
            method.table_rows = method.n_rows
        table = self._passes.row_work(method).table()
        self._engine.shipper.leave_to_lazy_table()
        return table

    def row(self, name: str, row_id: Any) -> pa.Table:
        if self.folder is not None:
            return StoredRun(self.folder).row(name, row_id)
        return self._passes.one_row(self._row_method(name), row_id)

    def write(self, output: PathLike) -> Location:
        Location.of(output).check_writable()
        self.check_output(Location.of(output))
        return self.write_to(FolderSink(Location.of(output) / new_run_id()))

    def write_to(self, sink: FolderSink) -> Location:
        """Store the run in the sink's folder, and return that."""
        self._run, self.is_computed = execute(self.plan, sink, self._passes), True
        return sink.folder

    def check_output(self, output: Location) -> None:
        """Refuse an output that executors have to write in, but cannot."""
        if self.plan.written_by_executors:
            self._engine.workers_write_in(output)

    def _row_method(self, name: str) -> PerRowMethod:
        for method in self.plan.row_methods:
            if method.row_table.name == name:
                return method
        raise OptionError(f"This run has no {name} table: pairs of features have no ICE curves.")
