"""Builds the report's section on each feature, within a budget of bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from spark_featimp.plots.data.contributions import Contributions
from spark_featimp.plots.data.curves import Curve, Dependence, LocalEffects
from spark_featimp.plots.embedding import rounded, script_json
from spark_featimp.report import dots
from spark_featimp.report.charts import Chart, axis_chart
from spark_featimp.report.findings import Findings
from spark_featimp.runs import RunTables

_MOST_LISTED = 2_000
_MOST_WITH_ROWS = 100
_MOST_CATEGORIES = 30
_ICE_ROWS = 40
_CURVES_PART = 0.7
"""The share of the budget that curves may take, leaving room for the best features' rows."""


def _size(data: Any) -> int:
    return len(script_json(data).encode())


class Features:
    """Builds a section for each feature, best first."""

    def __init__(
        self,
        run: RunTables,
        findings: Findings,
        outputs: list[str],
        rows: Mapping[str, Contributions],
        *,
        whole_rows: bool,
    ) -> None:
        self._run, self._outputs, self._whole_rows = run, outputs, whole_rows
        self._rows = list(rows.values())
        self._pdp = None if run.table("pdp") is None else Dependence(run)
        self._ale = None if run.table("ale") is None else LocalEffects(run)
        curved = [name for table in (self._pdp, self._ale) if table for name in table.features]
        names = list(dict.fromkeys([*findings.shares.index, *curved]))
        ranks = findings.ranks.reindex(names).to_numpy(float)
        shares = findings.shares.reindex(names).to_numpy(float).round(4)
        prunable = findings.prunable() or {}
        self.sections: list[Chart] = [
            {"name": name, "ranks": ranks[i], "shares": shares[i], "prune": name in prunable}
            for i, name in enumerate(names[:_MOST_LISTED])
        ]
        self.notes = []
        if len(names) > _MOST_LISTED:
            self.notes.append(f"The best {_MOST_LISTED:,} of {len(names):,} features are listed.")

    def fill(self, budget: int) -> None:
        """Give the sections their curves, and then their rows, while `budget` bytes last."""
        room = budget - _size(self.sections)
        room -= self._add(self._curves, _MOST_LISTED, _CURVES_PART * room, "curves")
        if self._rows or self._run.table("ice_sample") is not None:
            self._add(self._row_level, _MOST_WITH_ROWS, room, "sampled rows")

    def _add(self, make: Callable[[str], Chart], most: int, room: float, what: str) -> int:
        """Add what `make` gives to up to `most` sections within `room`. Return the bytes used."""
        used = 0
        for i, section in enumerate(self.sections):
            part = make(section["name"])
            if i >= most or used + (size := _size(part)) > room:
                self.notes.append(f"To keep this file small, the first {i:,} features show {what}.")
                break
            section |= part
            used += size
        return used

    def _dependence(self, name: str, ice_rows: int = 0) -> list[Curve]:
        if self._pdp is None or name not in self._pdp:
            return []
        return [
            self._pdp.curve(name, output, ice_rows=ice_rows, most_categories=_MOST_CATEGORIES)
            for output in self._outputs
        ]

    def _curves(self, name: str) -> Chart:
        found = {"pdp": self._dependence(name)}
        if self._ale is not None and name in self._ale:
            found["ale"] = [self._ale.curve(name, output) for output in self._outputs]
        return {key: _curve_chart(curves) for key, curves in found.items() if curves}

    def _row_level(self, name: str) -> Chart:
        part: Chart = {}
        if self._whole_rows:
            part["ice"] = [_ice(curve) for curve in self._dependence(name, _ICE_ROWS)]
        if not self._rows or name not in self._rows[0].features:
            return part
        feature = self._rows[0].position(name)
        if self._whole_rows:
            part["scatter"] = dots.scatter(self._rows, feature, _MOST_CATEGORIES)
        elif name != self._run.record.id_col:
            part["scatter"] = dots.pooled_scatter(self._rows, feature, _MOST_CATEGORIES)
        return part


def _ice(curve: Curve) -> Chart:
    """Return the ICE curves to draw, with the `limits` of the plain and of the centred ones."""
    limits = [curve.limits(), curve.centered().limits()]
    return {"curves": rounded(curve.ice[:, curve.axis.drawn]), "limits": limits}


def _curve_chart(curves: list[Curve]) -> Chart:
    """Return the chart of one curve for each output. They share all but their heights."""
    first, shown = curves[0], curves[0].axis.drawn
    bars = first.histogram
    return {
        "axis": axis_chart(first.axis),
        "x": rounded(first.axis.positions[shown], 6),
        "nJoined": len(first.axis.line),
        "slot": first.axis.slot,
        "histogram": [rounded(bars.centers, 5), rounded(bars.widths), rounded(bars.heights, 3)],
        "means": [rounded(curve.mean[shown]) for curve in curves],
        "units": [curve.unit for curve in curves],
    }
