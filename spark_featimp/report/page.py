"""The report: one HTML file that works offline."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from spark_featimp.errors import OptionError
from spark_featimp.plots import embedding, style
from spark_featimp.plots.data.contributions import Contributions
from spark_featimp.plots.data.curves import Surfaces
from spark_featimp.report import charts
from spark_featimp.report.features import Features
from spark_featimp.report.findings import Findings
from spark_featimp.results.runs import Run
from spark_featimp.storage import Location, PathLike

FILE_NAME = "report.html"

_MOST_BYTES = 9_500_000
_MOST_OUTPUTS = 20
_COLORS = {
    "series": style.SERIES, "raises": style.RAISES, "lowers": style.LOWERS,
    "neutral": style.NEUTRAL, "lowToHigh": style.LOW_TO_HIGH,
}  # fmt: skip


def write_report(run: Run, path: PathLike | None, *, rows: bool) -> str:
    target = run.folder if path is None else Location.of(path)
    if target is None:
        raise OptionError(
            'This result has no folder yet. Name a file, as in report("report.html"), or call '
            "write(output) first."
        )
    if path is None or target.is_folder():
        target = target / FILE_NAME
    target.write_bytes(render(run, rows=rows).encode())
    return str(target)


def render(run: Run, *, rows: bool) -> str:
    findings, record = Findings(run), run.record
    outputs = record.outputs[:_MOST_OUTPUTS]
    sampled = _sampled_rows(run, outputs) if rows else {}
    surfaces = None if run.table("pdp_2d") is None else Surfaces(run)
    data: dict[str, Any] = {
        "colors": _COLORS,
        "methods": list(findings.shares),
        "overview": [charts.overview(run)] if findings.methods else [],
        "importance": charts.importance_charts(run),
        "outputs": [_of_output(run, name, sampled.get(name), surfaces) for name in outputs],
    }
    features = Features(run, findings, outputs, sampled)
    context = {
        "record": record,
        "findings": findings,
        "features": features,
        "outputs": outputs,
        "data": data,
        "has_shap_rows": bool(sampled),
        "has_rows": bool(sampled) or (rows and run.table("ice_sample") is not None),
        "has_interactions": any(output["interactions"] for output in data["outputs"]),
        "options": json.dumps(record.options, indent=2, ensure_ascii=False),
        "method_name": style.method_name,
    }
    page = embedding.templates().get_template("report/report.html.j2")
    # The features get whatever room the rest of the page leaves.
    features.fill(_MOST_BYTES - len(page.render(context).encode()), with_rows=rows)
    data["features"] = features.sections
    return page.render(context)


def _sampled_rows(run: Run, outputs: list[str]) -> dict[str, Contributions]:
    if (sample := run.table("shap_sample")) is None:
        return {}
    n_rows = int(np.clip(2_500 // len(outputs), 120, 1_000))
    return {output: Contributions(run, sample, output, n_rows) for output in outputs}


def _of_output(
    run: Run, output: str, rows: Contributions | None, surfaces: Surfaces | None
) -> dict[str, Any]:
    return {
        "interactions": charts.interaction_charts(run, output, surfaces),
        "beeswarm": [] if rows is None else [charts.beeswarm(rows)],
        "rows": [] if rows is None else charts.explained_rows(rows),
        "stacked": [] if rows is None else [charts.stacked_force(run, rows)],
    }
