"""Holds the colours and wording that the static plots and the report share."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.spelling import spelled

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
SERIES = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#333333", "#F0E442")
LOWERS, RAISES, NEUTRAL = "#0072B2", "#D55E00", "#9AA0A6"
LOW_TO_HIGH = ("#23408E", "#B5508F", "#F7B32B")
"""A colour scale whose lightness rises throughout, so that it reads without hue too."""

MISSING = "missing"


def shorten(text: str, width: int = 40) -> str:
    """Cut text to `width` from the middle, since long names tend to differ at their ends."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - (width + 1) // 2 :]}"


def short_labels(names: Iterable[str], width: int = 40) -> list[str]:
    """Shorten names to `width`. Those that would then look alike are wrapped instead."""
    cut = [(name, shorten(name, width)) for name in names]
    counts = Counter(short for _, short in set(cut))
    return [short if counts[short] == 1 else textwrap.fill(name, 55) for name, short in cut]


def spell(value: Any, digits: int = 4) -> str:
    """Write a feature's value, or any other number, for a label."""
    if np.ndim(value) == 0 and pd.isna(value):
        return MISSING
    if isinstance(value, float | np.floating):
        is_large = 10 ** (digits - 1) <= abs(float(value)) < 1e15
        return f"{value:.0f}" if is_large else f"{value + 0.0:.{digits}g}"
    return spelled(value)


def signed(value: float) -> str:
    """Write a number for a label, with a plus if it is positive."""
    return ("+" if value > 0 else "") + spell(value, 3)
