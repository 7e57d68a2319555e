"""Builds the report's beeswarm and scatter charts, of whole rows or of pooled dots.

Pooled dots look much the same, but one feature's cannot be matched with another's:

- They are sorted by what is drawn of them, so no seed leads back to the order of the rows.
- Each coordinate is shared by several dots. An exact one would be a key to join on: two features
  that interact can have the very same SHAP value in a row.
- A second feature gives at most four colours, each of which many dots have.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from spark_featimp.plots.data.axis import Axis, as_numbers, category_codes, number_axis, value_axis
from spark_featimp.plots.data.contributions import Contributions, Swarm, jitter, swarm_offsets
from spark_featimp.plots.embedding import rounded
from spark_featimp.plots.style import LOW_TO_HIGH, NEUTRAL, SERIES, short_labels, shorten
from spark_featimp.report.charts import Chart, axis_chart
from spark_featimp.report.privacy import FEWEST_ROWS

_MOST_SWARMS = 12
_SWARM_SHADES = 5
_FEWEST_OF_A_COLOR = 20
_THIRDS = ["low", "middle", "high"]
_SCATTER_READING = "Each dot is one row: above zero, its value raised the prediction."
_POOLED_READING = f" Dots are moved to the mean of {FEWEST_ROWS} or more with like values."


def beeswarm(rows: Contributions, *, pooled: bool) -> Chart:
    """Return the beeswarm chart of the most important features, of pooled dots or whole rows."""
    swarms = rows.swarms(_MOST_SWARMS)
    if pooled:
        swarms = _pooled_swarms(swarms)
    return {
        "kind": "beeswarm",
        "title": f"SHAP values of {len(rows):,} rows",
        "reading": "Each dot is one row. Right of the line, the feature raised that row's "
        "prediction; left of it, it lowered it. Colour is the feature's value, and grey is a "
        "category or a missing value." + (_POOLED_READING if pooled else ""),
        "labels": short_labels((swarm.name for swarm in swarms), 32),
        "x": rounded([swarm.effects for swarm in swarms]),
        "offsets": rounded([swarm.offsets for swarm in swarms], 2),
        "shades": rounded([swarm.shades for swarm in swarms], 2),
        "unit": _unit(rows),
    }


def scatter(by_output: list[Contributions], feature: int, most_categories: int) -> Chart:
    """Return a feature's scatter chart, with the rows in the same order for every feature."""
    axis, x = by_output[0].scattered(feature, most_categories)
    dots = [_dots(rows, feature) for rows in by_output]
    return {"axis": axis_chart(axis), "x": rounded(x), "dots": dots, "reading": _SCATTER_READING}


def pooled_scatter(
    by_output: list[Contributions], feature: int, most_categories: int
) -> Chart | None:
    """Return a feature's scatter chart of pooled dots, or None if all its values are too rare."""
    values = by_output[0].values(feature)
    shown = np.flatnonzero(_can_be_pooled(values))
    if not len(shown):
        return None
    axis = _pooled_axis(by_output[0].features[feature], values.iloc[shown], most_categories)
    is_drawn = np.isfinite(axis.positions)
    shown, x, is_apart = shown[is_drawn], axis.positions[is_drawn], ~axis.is_joined[is_drawn]
    order = np.argsort(x)
    return {
        "axis": axis_chart(axis),
        "x": rounded(x[order] + np.where(is_apart[order], jitter(len(x), axis.slot), 0.0)),
        "dots": [_pooled_dots(rows, feature, shown, x) for rows in by_output],
        "reading": _SCATTER_READING + _POOLED_READING,
    }


def pool(values: np.ndarray) -> np.ndarray:
    """Replace each number by the mean of at least `FEWEST_ROWS` neighbours in sorted order.

    A number that so many share already is kept, and stands for the rarer ones in its pool. The
    result is NaN where a value is not finite, or if too few are.
    """
    pooled, is_finite = np.full(len(values), np.nan), np.isfinite(values)
    if is_finite.sum() < FEWEST_ROWS:
        return pooled
    distinct, places, counts = np.unique(values[is_finite], return_inverse=True, return_counts=True)
    pools, n_in_pool, n_left = np.zeros(len(distinct), int), 0, counts.sum()
    number = 0
    for i, count in enumerate(counts):
        if n_in_pool >= FEWEST_ROWS and n_left >= FEWEST_ROWS:
            number, n_in_pool = number + 1, 0
        pools[i], n_in_pool, n_left = number, n_in_pool + count, n_left - count
    centers = np.bincount(pools, distinct * counts) / np.bincount(pools, counts)
    is_common = counts >= FEWEST_ROWS
    centers[pools[is_common]] = distinct[is_common]
    pooled[is_finite] = centers[pools[places]]
    return pooled


def _unit(rows: Contributions) -> str:
    return f"SHAP value ({rows.unit})"


def _steps(shades: np.ndarray, n_steps: int) -> np.ndarray:
    """Number percentiles from 0 to `n_steps` - 1. NaN stays."""
    return np.minimum(np.floor(shades * n_steps), n_steps - 1)


def _pooled_swarms(swarms: list[Swarm]) -> list[Swarm]:
    effects = [pool(swarm.effects) for swarm in swarms]
    span, pooled = np.ptp(effects), []
    for swarm, x in zip(swarms, effects, strict=True):
        shades = _steps(swarm.shades, _SWARM_SHADES) / (_SWARM_SHADES - 1)
        # Sorting forgets the rows' order. Mixing then keeps the high shades from lying on top.
        order = np.random.default_rng(0).permutation(np.lexsort((shades, x)))
        offsets = swarm_offsets(x[order], span)
        pooled.append(replace(swarm, effects=x[order], offsets=offsets, shades=shades[order]))
    return pooled


def _can_be_pooled(values: pd.Series) -> np.ndarray:
    """Tell which rows have enough others of their kind: a number, their category, or missing."""
    numbers = as_numbers(values)
    if numbers is None:
        codes = category_codes(values)[0]
        return np.bincount(codes)[codes] >= FEWEST_ROWS
    kinds = np.isfinite(numbers), np.isnan(numbers)
    return np.logical_or(*(is_kind & (is_kind.sum() >= FEWEST_ROWS) for is_kind in kinds))


def _pooled_axis(name: str, values: pd.Series, most_categories: int) -> Axis:
    if (numbers := as_numbers(values)) is None:
        return value_axis(name, values, most_categories)
    return number_axis(name, pool(numbers), is_time=values.dtype.kind == "M")


def _dots(rows: Contributions, feature: int) -> Chart:
    """Return one output's dots, coloured by the feature that interacts most with this one."""
    dots = {"y": rounded(rows.effects[:, feature], 3), "unit": _unit(rows)}
    if (partner := rows.partner(feature)) is None:
        return dots
    key = rows.color_key(partner)
    dots |= {"partner": shorten(rows.features[partner], 30), "labels": short_labels(key.labels, 20)}
    if key.is_category:
        return dots | {"shades": key.shades, "colors": [*SERIES[: key.n_named], NEUTRAL]}
    return dots | {"shades": rounded(key.shades, 2), "ticks": key.ticks}


def _pooled_dots(rows: Contributions, feature: int, shown: np.ndarray, x: np.ndarray) -> Chart:
    """Return one output's dots, sorted by `x` first. Among equal `x`, each output has its order."""
    y, partner = pool(rows.effects[shown, feature]), rows.partner(feature)
    key = None if partner is None else _coarse_key(rows, partner, shown)
    if key is None:
        return {"y": rounded(y[np.lexsort((y, x))], 3), "unit": _unit(rows)}
    order = np.lexsort((key["shades"], y, x))
    return key | {"y": rounded(y[order], 3), "shades": key["shades"][order], "unit": _unit(rows)}


def _coarse_key(rows: Contributions, partner: int, shown: np.ndarray) -> Chart | None:
    """Colour the shown rows by a number's thirds, or by the three most frequent categories.

    All other rows are grey. If they are few, the smallest colour joins them, since a colour that
    only one row has would mark that row in every chart. None if only one colour would be left.
    """
    values = rows.values(partner)
    is_number = as_numbers(values) is not None
    if is_number:
        codes = np.nan_to_num(_steps(rows.shades(partner), 3), nan=3).astype(int)[shown]
        labels = _THIRDS
    else:
        codes, labels = category_codes(values.iloc[shown])
    counts = np.bincount(codes, minlength=len(labels))[: len(labels)]
    named = [i for i in np.argsort(-counts, kind="stable")[:3] if counts[i] >= _FEWEST_OF_A_COLOR]
    if 0 < len(codes) - counts[named].sum() < _FEWEST_OF_A_COLOR:
        named = named[:-1]
    named.sort()
    shades = np.full(len(codes), len(named))
    for shade, code in enumerate(named):
        shades[codes == code] = shade
    if len(np.unique(shades)) < 2:
        return None
    others = ["others"] if len(named) in shades else []
    colors = [LOW_TO_HIGH[i] for i in named] if is_number else SERIES[: len(named)]
    return {
        "partner": shorten(rows.features[partner], 30),
        "shades": shades,
        "labels": short_labels([*(labels[i] for i in named), *others], 20),
        "colors": [*colors, NEUTRAL],
    }
