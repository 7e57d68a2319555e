"""A run's folder while it is written, with checkpoints so that `--resume` redoes no method."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from spark_featimp.errors import OptionError
from spark_featimp.execution.passes import Passes
from spark_featimp.execution.plan import Plan
from spark_featimp.methods.registry import METHODS
from spark_featimp.runs import StoredRun, is_complete
from spark_featimp.storage import Location
from spark_featimp.tables import RunRecord, Tables
from spark_featimp.version import __version__

_STAGING, _IDENTITY, _DONE, _STAGED = "_staging", "identity.json", "done.json", "staged"
_DRAFTS = "drafts"
_SAMPLE_TABLES = {m.row_table.sample for m in METHODS if m.row_table and m.row_table.sample}


class FolderSink:
    """The folder that `execute` stores a run in: a new one, or an interrupted one to `resume`."""

    def __init__(self, folder: Location, *, resume: bool = False) -> None:
        self.folder, self.staging, self._resume = folder, folder / _STAGING, resume
        self.samples: set[str] = set()
        """The sample tables that it has stored."""

    def open(self, plan: Plan, record: RunRecord, passes: Passes) -> None:
        """Start the folder, or hand `passes` what an earlier attempt at the job finished."""
        backgrounds = [made.background for made in record.methods.values()]
        identity = _job_of(record) | {
            "release": __version__,
            "background": [one.digest for one in backgrounds if one and one.origin == "given"],
            "training data": [method.identity() for method in plan.methods],
        }
        if not self._resume:
            (self.staging / _IDENTITY).write_bytes(json.dumps(identity).encode())
            return
        check_resumable(self.folder)
        self._require_same(json.loads((self.staging / _IDENTITY).read_bytes()), identity)
        if "pairing" not in passes.checksums:
            passes.read_again()
        for step in filter(self.has, self.staging.children()):
            done = json.loads((self.staging / step / _DONE).read_bytes())
            if any(passes.checksums.get(key) != sum_ for key, sum_ in done["checksums"].items()):
                raise self._differs("data")
            if tables := {name: self._place(step, name).read_table() for name in done["tables"]}:
                passes.finished[step] = tables

    def adopt(self, plan: Plan, record: RunRecord) -> StoredRun:
        """Return the complete run in this folder, which must be of the same job."""
        stored = StoredRun(self.folder)
        self._require_same(_job_of(stored.record), _job_of(record))
        self.delete_staging(plan.engine.staging_dir)  # the driver may have died before this
        return stored

    def save(self, step: str, tables: Tables, checksums: Mapping[str, int]) -> None:
        """Keep a finished step's tables, with the checksums of the rows that they came from."""
        for name, table in tables.items():
            self._place(step, name).write_table(table)
        self.samples |= _SAMPLE_TABLES.intersection(tables)
        done = {"tables": list(tables), "checksums": checksums}
        (self.staging / step / _DONE).write_bytes(json.dumps(done).encode())

    def _place(self, step: str, table: str) -> Location:
        """Return where a step's table is kept. A sample may be large, and goes to its own place."""
        return self.folder / table if table in _SAMPLE_TABLES else self.staging / step / table

    def has(self, step: str) -> bool:
        """Tell whether this or an earlier attempt has finished a step."""
        return (self.staging / step).is_folder() and (self.staging / step / _DONE).exists()

    def drafts(self, table: str) -> Location:
        """Return an empty folder for the workers' files of a table, until they are published."""
        folder = self.staging / _DRAFTS / table
        folder.delete()
        folder.make_folder()
        return folder

    def note_staging(self, folder_name: str) -> None:
        """Note where files are staged. If the driver is killed, the next attempt deletes them."""
        (self.staging / _STAGED / folder_name).write_bytes(b"")

    def delete_staging(self, staging_dir: Location | None) -> None:
        """Delete the checkpoints, and what any attempt staged in `staging_dir` or the output."""
        for name in (self.staging / _STAGED).children():
            for place in {self.folder.parent, staging_dir or self.folder.parent}:
                (place / name).delete()
        self.staging.delete()

    def _require_same(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        if difference := _first_difference(before, now):
            raise self._differs(difference)

    def _differs(self, what: str) -> OptionError:
        return OptionError(
            f"Cannot resume {self.folder}: this job differs from the interrupted one in its "
            f"{what}. Resume it with the same model, data and options, or start a new run."
        )


def _job_of(record: RunRecord) -> dict[str, Any]:
    """Return what two attempts at one job share besides the rows, as the `run` table holds it."""
    options = {k: v for k, v in record.options.items() if k not in ("data", "staging_dir")}
    options = msgspec.json.decode(msgspec.json.encode(options))
    return {"model": record.model_fingerprint, "options": options, "number of rows": record.n_rows}


def _first_difference(before: Any, now: Any) -> str | None:
    """Return the keys that lead to the first difference; empty if the values themselves differ."""
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return None if before == now else ""
    for key in now | before:
        inner = _first_difference(before.get(key), now.get(key))
        if inner is not None:
            return f"{key}: {inner}" if inner else key
    return None


def check_resumable(run: Location) -> None:
    """Refuse a folder that does not hold an interrupted run."""
    if run.is_folder() and is_complete(run):
        raise OptionError(f"The run in {run} is complete, so there is nothing to resume.")
    if not _is_interrupted(run):
        names = run.children() if run.is_folder() else []
        latest = next((run / name for name in names[::-1] if _is_interrupted(run / name)), None)
        raise OptionError(
            f"{run} is not an interrupted run. Name the run's own folder, "
            + (f"such as {latest}." if latest else "<output>/<run_id>.")
        )


def _is_interrupted(run: Location) -> bool:
    return run.is_folder() and (run / _STAGING / _IDENTITY).exists() and not is_complete(run)
