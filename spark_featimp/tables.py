"""The kinds of output table, and the `run` table. docs/outputs.md describes the columns.

Each method declares its own tables in its file.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.errors import listing

FORMAT_VERSION = 2

TEXT, NUMBER, COUNT, FLAG = pa.string(), pa.float64(), pa.int64(), pa.bool_()
PAIR = {"feature_x": TEXT, "feature_y": TEXT, "output": TEXT}
Tables = dict[str, pa.Table]


class Summary:
    """Declares a small table, which the driver holds, by its name and its groups of columns."""

    def __init__(self, name: str, *groups: Mapping[str, pa.DataType]) -> None:
        self.name = name
        self.schema = pa.schema(column for group in groups for column in group.items())

    def of(self, parts: Iterable[Mapping[str, Any]]) -> Tables:
        """Build the table. In each part, single values repeat, and columns left out are null."""
        batches = []
        for part in parts:
            arrays = np.broadcast_arrays(*map(_as_array, part.values()))
            batches.append(dict(zip(part, map(np.ravel, arrays), strict=True)))
        if unknown := {key for batch in batches for key in batch} - set(self.schema.names):
            raise KeyError(f"{self.name} has no columns {unknown}")
        nulls = [np.full(len(next(iter(batch.values()))), None) for batch in batches]
        columns = []
        for field in self.schema:
            pieces = [one.get(field.name, null) for one, null in zip(batches, nulls, strict=True)]
            joined: Any = np.concatenate(pieces) if pieces else []
            columns.append(pa.array(joined, field.type, from_pandas=True))
        return {self.name: pa.Table.from_arrays(columns, schema=self.schema)}


def _as_array(value: Any) -> np.ndarray:
    is_text = isinstance(value, str) or (isinstance(value, list) and isinstance(value[0], str))
    return np.asarray(value, object if is_text else None)


Shape = Literal["number", "array", "struct"]


@dataclass(frozen=True)
class RowTable:
    """Declares a per-row table: id, text `labels`, `columns` of doubles, and perhaps `value`."""

    name: str
    labels: tuple[str, ...]
    columns: Mapping[str, Shape]
    """A struct has one field per feature."""
    sample: str | None = None
    """The table, of the same columns, that holds a bounded sample for plots."""
    has_values: bool = False

    def column_names(self) -> list[str]:
        return [*self.labels, *self.columns, "value", "segment"]


def background_table_name(method: str, methods: Collection[str]) -> str:
    """Name the table of a SHAP method's background, in a run of these `methods`."""
    is_second = method != "shap" and "shap" in methods
    return "interactions_background" if is_second else "background"


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Convert a small table for users, who see `segment` only when the run had segments."""
    if "segment" in table.column_names and table["segment"].null_count == len(table):
        table = table.drop_columns("segment")
    return table.to_pandas()


class BackgroundRecord(msgspec.Struct, kw_only=True):
    """Names the rows that SHAP values are measured against, without holding any."""

    origin: Literal["sample", "given"]
    """A seeded sample of the explained data, or what the `background` option gave."""
    n_rows: int
    digest: str
    """The same for the same rows, in any order."""


class MethodRecord(msgspec.Struct, kw_only=True):
    """How one method's numbers were made."""

    path: str
    """trees, linear, predict, transform or refit."""
    n_rows: int | None = None
    scale: str | None = None
    """What the numbers measure: prediction, probability, log_odds, log, margin or decision."""
    definition: str | None = None
    sampling: list[str] = []
    """Every sample and approximation, in words. Empty when there is none."""
    background: BackgroundRecord | None = None
    """Of a SHAP method. Path-dependent tree values have none."""
    not_honoured: list[str] = []
    """The run's options, such as `weight_col`, that have no effect on this method."""


class Advice(msgspec.Struct, kw_only=True):
    """What `explain`'s ranking and its list of features to prune rest on."""

    method: str
    """The importance that orders the features: permutation or drop_column."""
    n_rows: int
    """How many rows the check had."""
    metric: str | None = None
    """None if no score was defined on those rows."""
    score: float | None = None
    """The model's own, on the rows of the check. Greater is better."""
    constant_score: float | None = None
    """That of the best constant prediction."""
    prune_cost: float = 0.0
    """The score lost when all the features to prune are shuffled together."""
    prune_cost_high: float = 0.0
    """The upper end of that loss's 95% interval."""
    doubt: Literal["no_better_than_constant", "no_importance", "leak"] | None = None
    """Why only features that the model never uses are offered for pruning."""
    warning: str | None = None
    """The doubt, in words."""


class RunRecord(msgspec.Struct, kw_only=True, frozen=True):
    """The `run` table. Its lists and mappings are stored as JSON text."""

    format_version: int = FORMAT_VERSION
    run_id: str | None = None
    started_at: datetime
    finished_at: datetime | None = None
    model: str
    model_kind: str | None = None
    model_fingerprint: str | None = None
    why_not_fast: str | None = None
    n_rows: int | None = None
    id_col: str | None = None
    features: list[str]
    outputs: list[str]
    classes: list[str] | None = None
    options: dict[str, Any]
    paths: dict[str, str] = {}
    sampling: dict[str, list[str]] = {}
    methods: dict[str, MethodRecord] = {}
    unseen: dict[str, int] = {}
    """By column, the rows with a category or label that the model never saw."""
    advice: Advice | None = None
    versions: dict[str, str] = {}

    @property
    def caveats(self) -> list[str]:
        """Return a sentence for each method that could not honour some of the run's options."""
        return [
            f"Method {name} ran without {listing(made.not_honoured)}, which it cannot use."
            for name, made in self.methods.items()
            if made.not_honoured
        ]

    def with_methods(self, methods: Mapping[str, MethodRecord], **notes: list[str]) -> RunRecord:
        """Return the record with these methods, and with `notes` on samples outside of them."""
        sampling = {name: made.sampling for name, made in methods.items()} | notes
        return msgspec.structs.replace(
            self,
            methods=dict(methods),
            paths={name: made.path for name, made in methods.items()},
            sampling={name: lines for name, lines in sampling.items() if lines},
        )

    def to_table(self) -> pa.Table:
        """Return the record as a table of one row."""
        fields, types = msgspec.structs.asdict(self), {}
        for name, value in fields.items():
            types[name] = _PLAIN_FIELDS.get(name, TEXT)
            fields[name] = value if name in _PLAIN_FIELDS else msgspec.json.encode(value).decode()
        return pa.Table.from_pylist([fields], pa.schema(types.items()))

    @staticmethod
    def from_table(table: pa.Table) -> RunRecord:
        """Read a stored record. Fields that its format did not have get their defaults."""
        fields = table.to_pylist()[0]
        for name in fields.keys() - _PLAIN_FIELDS.keys():
            fields[name] = msgspec.json.decode(fields[name])
        return msgspec.convert(fields, RunRecord)


_PLAIN_FIELDS = {
    **dict.fromkeys(["format_version", "n_rows"], COUNT),
    **dict.fromkeys(["started_at", "finished_at"], pa.timestamp("us", "UTC")),
    **dict.fromkeys(["run_id", "model", "model_kind", "model_fingerprint"], TEXT),
    **dict.fromkeys(["why_not_fast", "id_col"], TEXT),
}
