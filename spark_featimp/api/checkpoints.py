"""What an unfinished run keeps in its folder, so that `--resume` need not redo finished methods."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from spark_featimp.errors import OptionError
from spark_featimp.results.runs import is_complete
from spark_featimp.storage import Location

_IDENTITY, _DONE = "identity.json", "done.json"


class Checkpoints:
    def __init__(self, run: Location, identity: dict[str, Any]) -> None:
        self._run, self.folder = run, run / "_staging"
        self._identity = json.loads(json.dumps(identity))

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
        for what, value in self._identity.items():
            if before.get(what) != value:
                raise self.differs(what)
        finished, checksums = {}, {}
        for step in filter(self.has, self.folder.children()):
            done = json.loads((self.folder / step / _DONE).read_bytes())
            finished[step] = {
                name: (self.folder / step / name).read_table() for name in done["tables"]
            }
            checksums |= done["checksums"]
        return finished, checksums

    def differs(self, what: str) -> OptionError:
        return OptionError(
            f"Cannot resume {self._run}: it was started with a different {what}. Resume it with the "
            "same model, data and options, or start a new run."
        )

    def delete(self) -> None:
        self.folder.delete()


def check_resumable(run: Location) -> None:
    if run.is_folder() and is_complete(run):
        raise OptionError(f"The run in {run} is complete, so there is nothing to resume.")
    if not (run.is_folder() and (run / "_staging" / _IDENTITY).exists()):
        raise OptionError(f"{run} is not an interrupted run. Name its folder, <output>/<run_id>.")
