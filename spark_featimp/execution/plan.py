"""A plan: all that is known about a run before its long work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from spark_featimp.data.dataset import Dataset
from spark_featimp.execution.guards import Guards
from spark_featimp.methods.base import Method, OnePassMethod
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.engine import Engine, estimated_seconds
from spark_featimp.methods.row_tables import PerRowMethod
from spark_featimp.options import RunOptions
from spark_featimp.spelling import duration
from spark_featimp.tables import RunRecord, Tables


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """A checked run that is ready to execute. Its text is what `spark-featimp check` prints."""

    options: RunOptions
    engine: Engine
    dataset: Dataset
    guards: Guards
    """With the predictor."""
    methods: tuple[Method, ...]
    requests: Mapping[str, tuple[Any, PlanContext]]
    """By method, the options and the context that it was planned from."""
    has_ranking: bool
    record: RunRecord
    backgrounds: Tables
    checksums: Mapping[str, int]
    """Of the rows, as far as they have been seen."""

    @property
    def row_methods(self) -> list[PerRowMethod]:
        """The methods that have a per-row table."""
        return [method for method in self.methods if isinstance(method, PerRowMethod)]

    @property
    def written_by_executors(self) -> list[PerRowMethod]:
        """Those whose stored table is more than the sample that the driver holds."""
        return [method for method in self.row_methods if method.sample_rows < method.table_rows]

    def estimated_seconds(self, methods: Iterable[Method]) -> float:
        """Estimate how long these methods' passes take. Refits are not counted."""
        by_rows: dict[int, list[OnePassMethod]] = {}
        for method in methods:
            if isinstance(method, OnePassMethod):
                by_rows.setdefault(method.n_rows, []).append(method)
        return sum(
            estimated_seconds(replace(self.dataset, n_rows=n_rows), sharing, self.engine.n_cores)
            for n_rows, sharing in by_rows.items()
        )

    def __str__(self) -> str:
        record, cores = self.record, self.engine.n_cores
        lines = [
            f"The job is valid: {record.model}, {len(record.features):,} features, "
            f"{record.n_rows:,} rows, {cores} cores."
        ]
        if record.why_not_fast:
            lines.append(f"No fast path: {record.why_not_fast}.")
        for method in self.methods:
            seconds = self.estimated_seconds([method])
            cost = duration(seconds) if seconds else method.cost or "no work"
            lines.append(f"  {method.name:<21} path: {method.record.path:<22} {cost}")
            lines += [f"      note: {note}" for note in method.record.sampling]
        return "\n".join(lines)
