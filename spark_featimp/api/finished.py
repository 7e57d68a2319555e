"""A run's finished tables, held on the driver. Impurity importance needs nothing more."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib import metadata
from typing import Any

import pyarrow as pa

from spark_featimp import __version__, tables
from spark_featimp.errors import OptionError
from spark_featimp.methods.impurity import impurity_table
from spark_featimp.models.model import Model
from spark_featimp.results.runs import mark_complete, new_run_id
from spark_featimp.storage import Location, PathLike
from spark_featimp.tables import MethodRecord, RunRecord

_LIBRARIES = (
    "pyspark", "numpy", "pandas", "pyarrow", "numba", "scikit-learn", "xgboost", "xgboost-cpu",
    "lightgbm", "catboost",
)  # fmt: skip
_SAMPLES = (tables.ICE.sample, tables.SHAP_VALUES.sample)


class FinishedRun:
    def __init__(self, record: RunRecord, fingerprint: Callable[[], str | None]) -> None:
        self._record, self._fingerprint = record, fingerprint
        self.folder: Location | None = None
        self.finished: dict[str, dict[str, pa.Table]] = {}
        """By method, its small tables."""
        self.backgrounds: dict[str, pa.Table] = {}
        """The SHAP methods' backgrounds, by table name. They are known before any work."""

    @property
    def record(self) -> RunRecord:
        if self._record.model_fingerprint is None:  # slow for a large model, so not until needed
            self._record.model_fingerprint = self._fingerprint()
        return self._record

    def note(self, method: str, made: MethodRecord) -> None:
        record = self._record
        record.methods[method], record.paths[method] = made, made.path
        if made.sampling:
            record.sampling[method] = made.sampling

    def table(self, name: str) -> pa.Table | None:
        if name in self.backgrounds:
            return self.backgrounds[name]
        methods = [self.finished.get(method, {}) for method in self._record.methods]
        parts = [made[name] for made in methods if name in made]
        return pa.concat_tables(parts) if parts else None

    def rows(self, name: str) -> Any:
        raise OptionError(f"This run has no {name} table.")

    def row(self, name: str, row_id: Any) -> pa.Table:
        return self.rows(name)

    def write(self, output: PathLike) -> Location:
        folder = Location.of(output) / new_run_id()
        self.write_small_tables(folder)
        return folder

    def write_small_tables(self, folder: Location) -> None:
        """And then `run`, which marks the folder complete."""
        for name in filter(None, [*tables.SUMMARIES, *_SAMPLES, *self.backgrounds]):
            if (table := self.table(name)) is not None:
                (folder / name).write_table(table)
        self._record, self.folder = mark_complete(folder, self.record), folder


def base_record(
    model: Model,
    features: Sequence[str],
    outputs: Sequence[str],
    options: dict[str, Any],
    started: datetime,
) -> RunRecord:
    return RunRecord(
        started_at=started,
        model=model.description,
        model_kind=model.kind,
        features=list(features),
        outputs=list(outputs),
        classes=None if model.classes is None else [str(label) for label in model.classes],
        options=options,
        versions=dict(_versions()),
    )


@cache
def _versions() -> dict[str, str]:
    versions = {"spark-featimp": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def impurity_result(
    model: Model, names: Mapping[int, str], outputs: Sequence[str]
) -> tuple[dict[str, pa.Table], MethodRecord]:
    impurity = model.impurity()
    made = {"importance": impurity_table(impurity, names, outputs)}
    return made, MethodRecord(path="trees", definition=impurity.metric)
