"""Renders a result as a notebook shows it."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from spark_featimp.plots.embedding import templates
from spark_featimp.plots.style import SERIES, spell
from spark_featimp.tables import Advice

_MOST_ROWS = 50


def table_view(
    heading: str, table: pd.DataFrame, advice: Advice | None = None, notes: Sequence[str] = ()
) -> str:
    """Show the advice's warning, then a table with bars in `normalized` and a ranking's shares."""
    shown = table.dropna(axis=1, how="all").head(_MOST_ROWS)
    has_bar = [name == "normalized" or name.endswith("_share") for name in shown]
    rows = [
        [
            ("", None) if pd.isna(value) else (spell(value), 100 * value if is_bar else None)
            for value, is_bar in zip(row, has_bar, strict=True)
        ]
        for row in shown.itertuples(index=False)
    ]
    view = templates().get_template("report/notebook.html.j2")
    return view.render(
        warning=advice and advice.warning,
        heading=heading,
        notes=notes,
        columns=list(shown),
        rows=rows,
        n_rows=len(table),
        color=SERIES[4],
    )
