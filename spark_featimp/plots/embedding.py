"""Puts data and scripts into a page that needs no network."""

from __future__ import annotations

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from spark_featimp.errors import SetupError

PLOTLY = ("plotly", "package_data/plotly.min.js")
SHAP = ("shap", "plots/resources/bundle.js")


def rounded(values: Any, digits: int = 4) -> Any:
    """Return nested lists, rounded to `digits` digits of the values' range: finer than a pixel."""
    numbers = np.asarray(values, float)
    finite = numbers[np.isfinite(numbers)]
    span = (np.ptp(finite) or np.abs(finite).max()) if finite.size else 0
    decimals = int(np.clip(digits - np.ceil(np.log10(span)), 0, 300)) if span else 0
    return np.round(numbers, decimals).tolist()


def script_json(data: Any) -> Markup:
    """Encode data as JSON for a script element, with NaN as null.

    The text holds no `<`, so that no name can end the element.
    """
    text = msgspec.json.encode(data, enc_hook=lambda value: value.tolist()).decode()
    return Markup(text.replace("<", "\\u003c"))


def packaged_script(package: str, path: str) -> Markup:
    """Read a script from an installed package, without the seconds that importing it takes."""
    spec = find_spec(package)
    file = Path(spec.origin).parent / path if spec and spec.origin else None
    if file is None or not file.exists():
        raise SetupError(f"The page needs {path} from {package}. Run: pip install {package}")
    return Markup(re.sub(r"<(?=/script|!--)", r"\\x3c", file.read_text("utf-8"), flags=re.I))


@cache
def templates() -> jinja2.Environment:
    """Return the Jinja environment for this package's HTML templates."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spark_featimp", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"packaged_script": packaged_script, "PLOTLY": PLOTLY, "SHAP": SHAP}
    environment.filters["script_json"] = script_json
    return environment
