"""How a value of the data is written as text, in tables and in labels."""

from __future__ import annotations

from datetime import datetime, time, timedelta
from typing import Any

import numpy as np


def spelled(value: Any) -> str:
    """Spell a value in full: 3.0 as 3, and midnight as its date."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time.min:
        return str(value.date())
    return str(value).removesuffix(" 00:00:00") if isinstance(value, timedelta) else str(value)


def id_text(label: Any) -> str:
    """Spell an index label that Spark has no type for, such as a MultiIndex's tuple or a period."""
    return f"({', '.join(map(str, label))})" if isinstance(label, tuple) else str(label)


def duration(seconds: float) -> str:
    """Spell a rough length of time."""
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"about {seconds / size:,.0f} {unit}"
    return f"about {seconds:.0f} s"
