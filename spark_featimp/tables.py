"""Every output table, declared once. docs/outputs.md describes the columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

FORMAT_VERSION = 2

_TEXT, _NUMBER, _COUNT, _FLAG = pa.string(), pa.float64(), pa.int64(), pa.bool_()
RANKED_METHODS = ("impurity", "permutation", "drop_column", "shap")


def _grid_point(suffix: str = "") -> dict[str, pa.DataType]:
    columns = {"grid_index": _COUNT, "value": _NUMBER, "category": _TEXT, "is_missing": _FLAG}
    return {name + suffix: kind for name, kind in columns.items()}


_PAIR = {"feature_x": _TEXT, "feature_y": _TEXT, "output": _TEXT}
_SUMMARIES: dict[str, dict[str, pa.DataType]] = {
    "importance": {
        "method": _TEXT, "metric": _TEXT, "output": _TEXT, "feature": _TEXT, "mean": _NUMBER,
        "variance": _NUMBER, "std": _NUMBER, "stderr": _NUMBER, "normalized": _NUMBER,
        "share": _NUMBER, "rank": _COUNT, "n_repeats": _COUNT, "n_rows": _COUNT,
        "ci_low": _NUMBER, "ci_high": _NUMBER, "error_bound": _NUMBER, "segment": _TEXT,
    },
    "importance_repeats": {
        "method": _TEXT, "metric": _TEXT, "feature": _TEXT, "repeat": _COUNT,
        "baseline_score": _NUMBER, "score": _NUMBER, "importance": _NUMBER, "segment": _TEXT,
    },
    "pdp": {
        "feature": _TEXT, "output": _TEXT, **_grid_point(), "mean": _NUMBER, "variance": _NUMBER,
        "n_rows": _COUNT, "kind": _TEXT, "data_share": _NUMBER, "segment": _TEXT,
    },
    "pdp_2d": {
        **_PAIR, **_grid_point("_x"), **_grid_point("_y"), "mean": _NUMBER, "n_rows": _COUNT,
        "kind_x": _TEXT, "kind_y": _TEXT, "data_share": _NUMBER, "segment": _TEXT,
    },
    "ale": {
        "feature": _TEXT, "output": _TEXT, "grid_index": _COUNT, "value": _NUMBER,
        "effect": _NUMBER, "n_rows": _COUNT,
    },
    "interaction_strength": {
        **_PAIR, "h": _NUMBER, "h_squared": _NUMBER, "strength": _NUMBER, "rank": _COUNT,
        "n_rows": _COUNT,
    },
    "shap_interactions": {
        **_PAIR, "mean_abs": _NUMBER, "mean": _NUMBER, "rank": _COUNT, "n_rows": _COUNT,
    },
    "ranking": {
        "feature": _TEXT,
        **{f"{method}_rank": _COUNT for method in RANKED_METHODS},
        **{f"{method}_share": _NUMBER for method in RANKED_METHODS},
        "prune": _FLAG, "twin": _TEXT, "twin_correlation": _NUMBER,
    },
}  # fmt: skip
SUMMARIES = {name: pa.schema(columns.items()) for name, columns in _SUMMARIES.items()}
"""The small tables, which the driver holds."""


def summary(name: str, parts: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Build a small table. In each part, single values repeat, and columns left out are null."""
    schema = SUMMARIES[name]
    filled = [
        dict(zip(part, np.broadcast_arrays(*map(_as_array, part.values())), strict=True))
        for part in parts
    ]
    if unknown := {key for part in filled for key in part} - set(schema.names):
        raise KeyError(f"{name} has no columns {unknown}")
    columns = []
    for field in schema:
        pieces = [
            part[field.name]
            if field.name in part
            else np.full(next(iter(part.values())).shape, None)
            for part in filled
        ]
        joined: Any = np.concatenate([piece.ravel() for piece in pieces]) if pieces else []
        columns.append(pa.array(joined, field.type, from_pandas=True))
    return pa.Table.from_arrays(columns, schema=schema)


def _as_array(value: Any) -> np.ndarray:
    is_text = isinstance(value, str) or (isinstance(value, list) and isinstance(value[0], str))
    return np.asarray(value, object if is_text else None)


Shape = Literal["number", "array", "struct"]


@dataclass(frozen=True)
class RowTable:
    """A per-row table: the row id, text `labels`, `columns` of doubles, and perhaps `value`."""

    name: str
    labels: tuple[str, ...]
    columns: tuple[tuple[str, Shape], ...]
    """A struct has one field per feature."""
    sample: str | None = None
    """The table, of the same columns, that holds a bounded sample for plots."""
    has_values: bool = False

    def column_names(self) -> list[str]:
        return [*self.labels, *(name for name, _ in self.columns), "value", "segment"]


_SHAP_COLUMNS: tuple[tuple[str, Shape], ...] = (
    ("base_value", "number"), ("prediction", "number"), ("shap", "struct"),
)  # fmt: skip
ICE = RowTable("ice", ("feature", "output"), (("predictions", "array"),), "ice_sample")
SHAP_VALUES = RowTable("shap_values", ("output",), _SHAP_COLUMNS, "shap_sample", has_values=True)
SAMPLED_SHAP_VALUES = RowTable(
    "shap_values", ("output",), (*_SHAP_COLUMNS, ("stderr", "struct")), "shap_sample", True
)
SHAP_INTERACTION_VALUES = RowTable(
    "shap_interaction_values", ("output", "feature"), (("interactions", "struct"),)
)


def row_batch(
    table: RowTable,
    features: Sequence[str],
    ids: tuple[str, pa.Array],
    labels: Sequence[str],
    columns: Mapping[str, np.ndarray],
    extra: Mapping[str, pa.Array],
) -> pa.RecordBatch:
    """Rows that share their labels. Arrays and structs come with shape (width, rows)."""
    n_rows = len(ids[1])
    arrays = {ids[0]: ids[1]}
    arrays |= {
        name: pa.repeat(text, n_rows) for name, text in zip(table.labels, labels, strict=True)
    }
    for name, shape in table.columns:
        values = columns[name]
        if shape == "struct":
            arrays[name] = pa.StructArray.from_arrays(list(values), features)
        elif shape == "array":
            offsets = np.arange(n_rows + 1, dtype=np.int32) * len(values)
            arrays[name] = pa.ListArray.from_arrays(offsets, values.T.ravel())
        else:
            arrays[name] = pa.array(values)
    return pa.RecordBatch.from_pydict(arrays | dict(extra))


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """A small table as users see it: `segment` shows only when the run had segments."""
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


class RunRecord(msgspec.Struct, kw_only=True):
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

    def to_table(self) -> pa.Table:
        fields = msgspec.structs.asdict(self)
        for name in _JSON_FIELDS:
            fields[name] = msgspec.json.encode(fields[name]).decode()
        return pa.Table.from_pylist([fields], RUN)

    @staticmethod
    def from_table(table: pa.Table) -> RunRecord:
        fields = table.to_pylist()[0]
        stored = [name for name in _JSON_FIELDS if name in fields]  # format 1 has no advice
        fields |= {name: msgspec.json.decode(fields[name]) for name in stored}
        return msgspec.convert(fields, RunRecord)


_JSON_FIELDS = (
    "features", "outputs", "classes", "options", "paths", "sampling", "methods", "unseen",
    "advice", "versions",
)  # fmt: skip
_TIME = pa.timestamp("us", "UTC")
_RUN_TYPES = {"format_version": _COUNT, "n_rows": _COUNT, "started_at": _TIME, "finished_at": _TIME}
RUN = pa.schema((name, _RUN_TYPES.get(name, _TEXT)) for name in RunRecord.__struct_fields__)
