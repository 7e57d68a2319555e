"""Builds interactive force plots, which shap's own JavaScript draws.

shap's Python wrappers paste names into a script element as they are, so the page is built here.
"""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from spark_featimp.plots.data.axis import as_numbers
from spark_featimp.plots.data.contributions import Contributions, Steps
from spark_featimp.plots.embedding import rounded, templates
from spark_featimp.plots.style import LOWERS, RAISES, short_labels, shorten, spell
from spark_featimp.storage import Location, PathLike


def single_row(steps: Steps, link: str, unit: str) -> dict[str, Any]:
    """Return what force.js draws for one row.

    Values are part of the names, since shap would reformat them.
    """
    return _shared(steps.labels, steps.base, link, unit) | {"effects": steps.effects.tolist()}


def stacked_rows(rows: Contributions, link: str, most_features: int) -> dict[str, Any]:
    """Return what force.js draws for many rows side by side."""
    names, effects = rows.largest(most_features)
    n_real = rows.n_single(names)
    return _shared(short_labels(names), rows.base, link, rows.unit_under(link)) | {
        "rows": rounded(effects, 5),
        "values": [_values(rows, feature) for feature in rows.order[:n_real]],
        "similarity": np.argsort(rows.similar_order(effects)).tolist(),
    }


def _shared(names: list[str], base: float, link: str, unit: str) -> dict[str, Any]:
    return {"names": names, "base": base, "link": link, "unit": unit, "colors": [RAISES, LOWERS]}


def _values(rows: Contributions, feature: int) -> list[Any]:
    values = rows.values(feature)
    numbers = None if values.dtype.kind == "M" else as_numbers(values)
    if numbers is None:
        return [shorten(spell(value), 24) for value in values]
    return rounded(numbers, 6)


@dataclass(frozen=True)
class ForcePlot:
    """Shows itself in a notebook. `save` writes it as one file that works offline."""

    data: dict[str, Any]

    def html(self) -> str:
        """Return the whole page."""
        return templates().get_template("plots/force.html.j2").render(data=self.data)

    def save(self, path: PathLike) -> str:
        """Write the page to a file, and return that file's path or URI."""
        target = Location.of(path)
        target.write_bytes(self.html().encode())
        return target.uri

    def _repr_html_(self) -> str:
        height = 420 if "rows" in self.data else 180
        return (
            f'<iframe sandbox="allow-scripts" style="width:100%;height:{height}px;border:0" '
            f'srcdoc="{escape(self.html())}"></iframe>'
        )

    def __repr__(self) -> str:
        return "A force plot. Show it in a notebook, or write it with .save(path)."
