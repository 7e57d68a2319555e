"""Reading back what a plot drew."""

import html
import json
import re
from pathlib import Path

import numpy as np


def shown(text):
    return text.get_text().replace(r"\$", "$")


def row_names(ax):
    return [shown(label) for label in ax.get_yticklabels()]


def column_names(ax):
    return [shown(label) for label in ax.get_xticklabels()]


def legend_names(ax):
    return [shown(text) for text in ax.get_legend().get_texts()]


def bar_widths(ax):
    """Shape (series, rows)."""
    series = [container for container in ax.containers if hasattr(container, "patches")]
    return np.array([[bar.get_width() for bar in bars] for bars in series])


def bars_by_name(ax, series=0):
    return dict(zip(row_names(ax), bar_widths(ax)[series], strict=True))


def embedded_text(page):
    return re.search(r'<script id="data" type="application/json">(.*?)</script>', page, re.S)[1]


def embedded(page):
    return json.loads(embedded_text(page))


def page_of(result, folder, **options):
    return Path(result.report(folder / "page.html", **options)).read_text("utf-8")


def text_of(page, element):
    inner = re.search(rf'id="{element}">(.*?)</(div|section)>', page, re.S)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", inner)).split())
