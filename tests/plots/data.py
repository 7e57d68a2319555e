"""Data whose names and values are markup, script, mathtext, Hangul and very long."""

import numpy as np
import pandas as pd

SCRIPT = "</script><img src=x onerror=window.hacked=1>"
MATH = r"cost $\frac{a$ & <b>tax</b> &amp; %{x}"
HANGUL = "주행 거리"
LONG = "a very long name " * 5 + "that ends in 42"
QUOTES = '_it\'s "quoted"'
LEVELS = ["<i>red</i>", "$green$", "<img src=x onerror=window.hacked=2>"]
CLASSES = ["$low^$", "<b>mid</b>", "높음"]


def hostile_frame(n_rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"<row {i}>" for i in range(n_rows)],
            MATH: rng.normal(size=n_rows),
            HANGUL: rng.gamma(2, 20_000, n_rows),
            SCRIPT: rng.choice(LEVELS, n_rows),
            LONG: [f"level {i % 200}" for i in range(n_rows)],
            QUOTES: rng.integers(0, 4, n_rows).astype(float),
            "site": rng.choice(["_north", "<u>$south$</u>"], n_rows),
        }
    )
    score = frame[MATH] + frame[HANGUL] / 40_000 + (frame[SCRIPT] == LEVELS[0]) * frame[MATH]
    frame["label"] = np.array(CLASSES)[pd.qcut(score, 3, labels=False)]
    frame.loc[::10, HANGUL] = np.nan
    return frame


def house_frame(n_rows):
    """The price has one interaction, of size with rooms, and does not depend on noise."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "size": rng.uniform(20, 200, n_rows),
            "rooms": rng.integers(1, 6, n_rows).astype(float),
            "age": rng.uniform(0, 80, n_rows),
            "noise": rng.normal(size=n_rows),
            "town": rng.choice(["Ayr", "Bath"], n_rows),
        }
    )
    return frame.assign(price=frame["size"] * frame["rooms"] - 5 * frame["age"])


MEASURES = ["weight", "pulse", "sugar", "dose"]
PERSONAL = r"surname-\d|ward-of-one|\b7700\d{3}\b"
"""Matches every value of `patient_frame` that belongs to one person."""


def patient_frame(n_rows):
    """Independent measures, and names and numbers that each tell one patient from all others."""
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=MEASURES)
    frame["number"] = 7_700_000 + np.arange(n_rows)
    frame["surname"] = ["Kim"] * 30 + [f"surname-{i}" for i in range(30, n_rows)]
    frame["ward"] = ["ward-of-one", *["small"] * 9, *rng.choice(["east", "west"], n_rows - 10)]
    risk = frame["weight"] * frame["pulse"] + frame["sugar"] * frame["dose"] + frame["weight"]
    frame.loc[17, "pulse"] = np.nan
    return frame.assign(outcome=pd.qcut(risk, 3, labels=["good", "fair", "poor"]).astype(str))
