"""Renders the report: one HTML file that works offline."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from spark_featimp.errors import OptionError
from spark_featimp.methods.metrics.names import metric_name
from spark_featimp.plots import embedding, style
from spark_featimp.plots.data.choices import model_kind
from spark_featimp.plots.data.contributions import Contributions
from spark_featimp.plots.data.curves import Surfaces
from spark_featimp.report import charts, dots, privacy
from spark_featimp.report.features import Features
from spark_featimp.report.findings import Findings
from spark_featimp.runs import REPORT_FILE, Run, RunTables
from spark_featimp.storage import Location, PathLike

_MOST_BYTES = 9_500_000
_MOST_OUTPUTS = 20
_COLORS = {
    "series": style.SERIES,
    "raises": style.RAISES,
    "lowers": style.LOWERS,
    "neutral": style.NEUTRAL,
    "lowToHigh": style.LOW_TO_HIGH,
}


def write_report(run: Run, path: PathLike | None, *, rows: bool) -> str:
    """Write the report to a file or into a folder, by default the run's. Return where it is."""
    target = run.folder if path is None else Location.of(path)
    if target is None:
        raise OptionError(
            'This result has no folder yet. Name a file, as in report("report.html"), or call '
            "write(output) first."
        )
    if path is None or target.is_folder():
        target = target / REPORT_FILE
    target.write_bytes(render(run, rows=rows).encode())
    return str(target)


def render(run: RunTables, *, rows: bool) -> str:
    """Return the page. Without `rows`, sampled rows reach it only as `dots` pools them."""
    outputs = run.record.outputs[:_MOST_OUTPUTS]
    sampled = _sampled_rows(run, outputs, 1 if rows else privacy.FEWEST_ROWS)
    shown = run if rows else privacy.AnonymousRun(run)
    findings, record = Findings(shown), shown.record
    surfaces = None if shown.table("pdp_2d") is None else Surfaces(shown)
    data: dict[str, Any] = {
        "colors": _COLORS,
        "methods": findings.methods,
        "overview": [charts.overview(shown)] if findings.methods else [],
        "importance": charts.importance_charts(shown),
        "outputs": [
            {
                "interactions": charts.interaction_charts(shown, output, surfaces),
                **_shap_charts(shown, sampled.get(output), whole_rows=rows),
            }
            for output in outputs
        ],
    }
    features = Features(shown, findings, outputs, sampled, whole_rows=rows)
    context = {
        "record": record,
        "kind": model_kind(record),
        "findings": findings,
        "features": features,
        "outputs": outputs,
        "data": data,
        "has_shap_rows": rows and bool(sampled),
        "with_rows": rows,
        "fewest_rows": privacy.FEWEST_ROWS,
        "has_interactions": any(output["interactions"] for output in data["outputs"]),
        "options": json.dumps(record.options, indent=2, ensure_ascii=False),
        "metric_name": metric_name,
        "spell": style.spell,
    }
    page = embedding.templates().get_template("report/report.html.j2")
    # The features get whatever room the rest of the page leaves.
    features.fill(_MOST_BYTES - len(page.render(context).encode()))
    data["features"] = features.sections
    return page.render(context)


def _sampled_rows(run: RunTables, outputs: list[str], fewest: int) -> dict[str, Contributions]:
    sample = run.table("shap_sample")
    if sample is None or len(sample) < fewest * len(run.record.outputs):
        return {}
    n_rows = int(np.clip(2_500 // len(outputs), 120, 1_000))
    return {output: Contributions(run, sample, output, n_rows) for output in outputs}


def _shap_charts(run: RunTables, rows: Contributions | None, *, whole_rows: bool) -> dict[str, Any]:
    if rows is None:
        return {"beeswarm": [], "rows": [], "stacked": []}
    return {
        "beeswarm": [dots.beeswarm(rows, pooled=not whole_rows)],
        "rows": charts.explained_rows(rows) if whole_rows else [],
        "stacked": [charts.stacked_force(run, rows)] if whole_rows else [],
    }
