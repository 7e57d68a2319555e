"""Limits what the report and MLflow get of a run, unless whole rows are asked for.

A summary gives a row away when it rests on too few of them: a segment of one row has that row's ICE
curve as its PDP, and a category of one row may be a name. So such parts are left out.
"""

from __future__ import annotations

import re
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_featimp.runs import RunTables, summary_schemas
from spark_featimp.tables import RunRecord

FEWEST_ROWS = 5
"""How many rows a segment, a category, a cell or a dot's place must stand for, to be shown."""

_ON_GRIDS = ("pdp", "pdp_2d", "ale")
_OPTIONS_WITH_DATA = ("background", "custom_values", "dtypes", "fit_params", "options", "where")
_QUOTED_ERROR = re.compile(r"(: | ?\().*", re.DOTALL)
"""The end of a reason, from its first colon or bracket. An error there may quote a row's values."""


class AnonymousRun:
    """Shows a run's small tables and record, less all that could name or describe a single row.

    It has no samples, no background and no per-row tables.
    """

    def __init__(self, run: RunTables) -> None:
        tables = {name: run.table(name) for name in summary_schemas()}
        found = {name: table for name, table in tables.items() if table is not None}
        record, segments = run.record, _small_segments(found)
        self._tables: dict[str, pa.Table] = {}
        notes = []
        for name, table in found.items():
            kept = _without_segments(table, segments)
            if name in _ON_GRIDS:
                kept = _without_telling_points(name, kept, record)
            if len(kept) < len(table):
                notes.append(f"{name} leaves out {len(table) - len(kept):,} of its entries")
            if len(kept):
                self._tables[name] = kept
        if "pdp_2d" in self._tables:
            self._tables["pdp_2d"] = _without_small_shares(self._tables["pdp_2d"])
            notes.append(f"pdp_2d gives no data_share for cells of under {FEWEST_ROWS} rows")
        self.record = msgspec.structs.replace(
            record,
            options=_without_data(record.options),
            why_not_fast=record.why_not_fast and _QUOTED_ERROR.sub("", record.why_not_fast),
            sampling=record.sampling | ({"privacy": notes} if notes else {}),
        )

    def table(self, name: str) -> pa.Table | None:
        return self._tables.get(name)


def _without_data(options: Any) -> Any:
    """Blank the options in which users write values of the data, such as ids in a condition."""
    if not isinstance(options, dict):
        return options
    return {
        name: "left out" if name in _OPTIONS_WITH_DATA and value else _without_data(value)
        for name, value in options.items()
    }


def _small_segments(tables: dict[str, pa.Table]) -> list[str]:
    """Name the segments of too few rows in any table, as `max_samples` makes them smaller in one.

    All rows less the segments that are shown would give the hidden ones away. So if those are too
    few even together, the next smallest is hidden with them.
    """
    sized = []
    for name, table in tables.items():
        if {"segment", "n_rows"} <= set(table.column_names):
            rows = table.to_pandas()
            if name == "ale":  # which counts the rows of each interval
                curves = rows.groupby(["segment", "feature", "output"], as_index=False)
                rows = curves["n_rows"].sum()
            sized.append(rows.groupby("segment")["n_rows"].min())
    if not sized:
        return []
    sizes = pd.concat(sized).groupby(level=0).min().sort_values(kind="stable")
    small = sizes[sizes < FEWEST_ROWS]
    n_hidden = len(small) + 1 if 0 < small.sum() < FEWEST_ROWS else len(small)
    return list(sizes.index[:n_hidden])


def _without_segments(table: pa.Table, segments: list[str]) -> pa.Table:
    if "segment" not in table.column_names:
        return table
    return table.filter(pc.invert(pc.is_in(table["segment"], pa.array(segments, pa.string()))))


def _without_telling_points(name: str, table: pa.Table, record: RunRecord) -> pa.Table:
    """Drop the grid points that are ids or rare categories, and all of a run of too few rows."""
    rows = table.to_pandas()
    is_hidden = np.full(len(rows), (record.n_rows or 0) < FEWEST_ROWS)
    for suffix in ("_x", "_y") if name == "pdp_2d" else ("",):
        is_hidden |= (rows["feature" + suffix] == record.id_col).to_numpy()
        if name != "ale":
            is_category = (rows["kind" + suffix] == "category") & ~rows["is_missing" + suffix]
            is_hidden |= (is_category & _is_rare(rows, suffix, record)).to_numpy()
    return table.filter(pa.array(~is_hidden))


def _is_rare(rows: pd.DataFrame, suffix: str, record: RunRecord) -> pd.Series:
    """Tell, for each entry, whether too few of all rows have its grid point on one axis."""
    n_counted = record.n_rows or 0
    if not suffix:
        # These shares come from a sample, which is smaller for a wide table, but never this small.
        n_counted = min(n_counted, 10_000, 1_000_000 // len(record.features))
    point = [*rows.filter(like="feature"), "output", "grid_index" + suffix]
    shares = rows["data_share"].where(rows["segment"].isna())
    totals = shares.groupby([rows[column] for column in point]).transform("sum")
    return (totals * n_counted).round(6) < FEWEST_ROWS


def _without_small_shares(table: pa.Table) -> pa.Table:
    """Blank the shares of nearly empty cells. Each would tell two values of one row."""
    shares = table["data_share"].to_numpy()
    is_small = np.rint(shares * table["n_rows"].to_numpy()) < FEWEST_ROWS
    position = table.column_names.index("data_share")
    return table.set_column(position, "data_share", pa.array(shares, mask=is_small))
