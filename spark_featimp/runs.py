"""Holds a run's tables, and reads and writes the folder that stores them."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Protocol

import msgspec
import pyarrow as pa

from spark_featimp.errors import DataError, OptionError
from spark_featimp.methods.ranking import ranking_summary
from spark_featimp.methods.registry import METHODS
from spark_featimp.storage import Location, PathLike
from spark_featimp.tables import FORMAT_VERSION, RunRecord, Tables

RUN_TABLE = "run"
REPORT_FILE = "report.html"


class RunTables(Protocol):
    """Offers the part of a run that pictures are drawn from."""

    @property
    def record(self) -> RunRecord: ...

    def table(self, name: str) -> pa.Table | None:
        """Return a small table or a sample; None if the run has none of that name."""


class Run(RunTables, Protocol):
    """Offers what a result needs of a run, be it stored, finished or still to be computed."""

    is_computed: bool

    @property
    def folder(self) -> Location | None:
        """The folder in which it was last written, if any."""

    def row(self, name: str, row_id: Any) -> pa.Table:
        """Return one id's rows of a per-row table; none if there is no such id."""

    def write(self, output: PathLike) -> Location:
        """Store its tables in a new folder under `output`, and return that folder."""


@dataclass(eq=False, repr=False)
class View:
    """Refers to a run, or to one method's part of it.

    Results are views, and a background can be.
    """

    run: Run
    method: str


def summary_schemas() -> dict[str, pa.Schema]:
    """Return the schema of every small table that a run can have, by name."""
    declared = [summary for method in METHODS for summary in method.summaries]
    return {summary.name: summary.schema for summary in [*declared, ranking_summary()]}


def new_run_id() -> str:
    """Return an id that sorts by time, and differs between runs that start together."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{secrets.token_hex(4)}"


def is_complete(folder: Location) -> bool:
    """Tell whether a folder holds the `run` table, which is written last."""
    return (folder / RUN_TABLE / "part-00000.parquet").exists()


def mark_complete(folder: Location, record: RunRecord) -> RunRecord:
    """Write `run`, which must come after every other table."""
    record = msgspec.structs.replace(record, run_id=folder.name, finished_at=datetime.now(UTC))
    (folder / RUN_TABLE).write_table(record.to_table())
    return record


def find_run(path: PathLike) -> Location:
    """Return `path` if it is a run's own folder, or else the newest complete run in it."""
    location = Location.of(path)
    if not location.is_folder():
        raise DataError(
            f"There is no folder {location}. Name a run's folder, or its output folder."
        )
    if is_complete(location):
        return location
    for name in reversed(location.children()):
        if (location / name).is_folder() and is_complete(location / name):
            return location / name
    raise DataError(
        f"{location} holds no complete run. Finish an interrupted one with `spark-featimp run "
        "--resume`, or run the job again."
    )


def _migrated(name: str, table: pa.Table) -> pa.Table:
    """Give a stored table today's columns. Those that its format did not have are null."""
    if (schema := summary_schemas().get(name)) is None:
        return table
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


@dataclass(eq=False)
class FinishedRun:
    """Holds a run's record and small tables in the driver's memory."""

    record: RunRecord
    tables: Tables
    folder: Location | None = None
    is_computed: bool = True

    def table(self, name: str) -> pa.Table | None:
        return self.tables.get(name)

    def row(self, name: str, row_id: Any) -> pa.Table:
        raise OptionError(f"This run has no {name} table.")

    def write(self, output: PathLike) -> Location:
        return self.complete(Location.of(output) / new_run_id())

    def complete(self, folder: Location, stored: Collection[str] = ()) -> Location:
        """Write the small tables that are not `stored` yet, and then `run`, which marks the end."""
        for name, table in self.tables.items():
            if name not in stored:
                (folder / name).write_table(table)
        self.record, self.folder = mark_complete(folder, self.record), folder
        return folder


class StoredRun:
    """Reads a complete run from its folder, without Spark."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.is_computed = folder, True
        self._tables: dict[str, pa.Table | None] = {}

    @cached_property
    def record(self) -> RunRecord:
        table = (self.folder / RUN_TABLE).read_table()
        if (version := table["format_version"][0].as_py()) > FORMAT_VERSION:
            raise DataError(
                f"The run in {self.folder} has format version {version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade spark-featimp."
            )
        return RunRecord.from_table(table)

    def table(self, name: str) -> pa.Table | None:
        if name not in self._tables:
            folder = self.folder / name
            self._tables[name] = _migrated(name, folder.read_table()) if folder.exists() else None
        return self._tables[name]

    def row_folder(self, name: str) -> Location:
        """Return the folder of a per-row table."""
        if not (self.folder / name).exists():
            raise OptionError(
                f"The run in {self.folder} stored no {name} table. Run it again with ice_rows "
                "above 0, or per_row=True."
            )
        return self.folder / name

    def row(self, name: str, row_id: Any) -> pa.Table:
        return self.row_folder(name).read_table(where=(self.record.id_col or "", row_id))

    def write(self, output: PathLike) -> Location:
        """Copy the tables as they are, so that the copy keeps their format version."""
        target = Location.of(output) / new_run_id()
        for name in self.folder.children():
            table = self.folder / name
            if name != RUN_TABLE and table.is_folder():
                for part in table.parquet_files():
                    (table / part).copy_to(target / name / part)
                (target / name).require_rows(table.count_rows())
        mark_complete(target, self.record)
        return target
