"""What an unfinished run keeps in its folder, so that `--resume` need not redo finished methods."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from spark_featimp import __version__
from spark_featimp.errors import OptionError
from spark_featimp.results.runs import is_complete
from spark_featimp.storage import Location

_FOLDER, _IDENTITY, _DONE, _STAGED = "_staging", "identity.json", "done.json", "staged"


class Checkpoints:
    def __init__(self, run: Location, identity: dict[str, Any]) -> None:
        self._run, self.folder = run, run / _FOLDER
        self._identity = json.loads(json.dumps({"release": __version__} | identity))

    def start(self) -> None:
        (self.folder / _IDENTITY).write_bytes(json.dumps(self._identity).encode())

    def save(self, step: str, tables: Mapping[str, pa.Table], checksums: Mapping[str, int]) -> None:
        for name, table in tables.items():
            (self.folder / step / name).write_table(table)
        done = {"tables": list(tables), "checksums": checksums}
        (self.folder / step / _DONE).write_bytes(json.dumps(done).encode())

    def has(self, step: str) -> bool:
        return (self.folder / step).is_folder() and (self.folder / step / _DONE).exists()

    def load(self) -> tuple[dict[str, dict[str, pa.Table]], dict[str, int]]:
        """Each finished step's tables, and the checksums of the rows that they were made from."""
        check_resumable(self._run)
        before = json.loads((self.folder / _IDENTITY).read_bytes())
        if difference := _first_difference(before, self._identity):
            raise self.differs(difference)
        finished = {}
        checksums: dict[str, int] = {}
        for step in filter(self.has, self.folder.children()):
            done = json.loads((self.folder / step / _DONE).read_bytes())
            finished[step] = {
                name: (self.folder / step / name).read_table() for name in done["tables"]
            }
            checksums |= done["checksums"]
        return finished, checksums

    def differs(self, what: str) -> OptionError:
        return OptionError(
            f"Cannot resume {self._run}: this job differs from the interrupted one in its {what}. "
            "Resume it with the same model, data and options, or start a new run."
        )

    def note_staging(self, folder_name: str) -> None:
        """A killed driver cannot delete the files that it staged, so the next attempt will."""
        (self.folder / _STAGED / folder_name).write_bytes(b"")

    def delete(self, staging_dir: Location | None = None) -> None:
        """With what any attempt staged in `staging_dir`, or by default in the output folder."""
        for name in (self.folder / _STAGED).children():
            for place in {self._run.parent, staging_dir or self._run.parent}:
                (place / name).delete()
        self.folder.delete()


def _first_difference(before: Any, now: Any) -> str | None:
    """The path of keys that leads to it; empty if these values themselves differ."""
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return None if json.dumps(before) == json.dumps(now) else ""  # as text, NaN equals NaN
    for key in now | before:
        inner = _first_difference(before.get(key), now.get(key))
        if inner is not None:
            return f"{key}: {inner}" if inner else key
    return None


def check_resumable(run: Location) -> None:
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
    return run.is_folder() and (run / _FOLDER / _IDENTITY).exists() and not is_complete(run)
