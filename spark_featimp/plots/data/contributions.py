"""Arranges rows of SHAP values for the plots that show them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_featimp.errors import OptionError
from spark_featimp.plots.data import choices
from spark_featimp.plots.data.axis import Axis, as_numbers, category_codes, value_axis
from spark_featimp.plots.data.choices import Output
from spark_featimp.plots.style import short_labels, shorten, spell
from spark_featimp.runs import RunTables

_PARTNER_CANDIDATES = 30
_COLORED_LEVELS = 6


@dataclass(frozen=True)
class Steps:
    """Describes one row's way from the base value to its prediction, largest step first."""

    title: str
    labels: list[str]
    effects: np.ndarray
    base: float
    prediction: float
    unit: str

    @property
    def starts(self) -> np.ndarray:
        """Where each step begins, when the last one listed is taken first."""
        return self.base + np.cumsum(self.effects[::-1])[::-1] - self.effects


@dataclass(frozen=True)
class Swarm:
    """Holds the dots of one feature in a beeswarm."""

    name: str
    effects: np.ndarray
    offsets: np.ndarray
    shades: np.ndarray


@dataclass(frozen=True)
class ColorKey:
    """Tells how one feature colours the dots of another's scatter."""

    shades: np.ndarray
    """Percentiles from 0 to 1 or, for categories, positions in `labels`."""
    labels: list[str]
    ticks: list[float]
    """The percentiles that `labels` name; empty for categories."""
    n_named: int = 0
    """The categories with a colour of their own. One more label stands for any others."""

    @property
    def is_category(self) -> bool:
        return self.n_named > 0


class Contributions:
    """Holds rows of `shap_values` for one output. Its methods take features by position."""

    def __init__(
        self, run: RunTables, rows: pa.Table, output: Any, most_rows: int | None = None
    ) -> None:
        self._run = run
        self.scale = run.record.methods["shap"].scale
        self.output = chosen = Output.of(run.record, output)
        rows = rows.filter(pc.field("output") == chosen.stored)
        if most_rows is not None:
            most_rows = choices.positive(most_rows, "max_rows")
            rows = rows.take(choices.spread_over(len(rows), most_rows))
        self._rows = rows
        self.features = [field.name for field in rows["shap"].type]
        self.effects = chosen.change(np.column_stack(rows["shap"].flatten()))
        self.base = float(chosen.level(rows["base_value"].to_numpy()[:1], self.scale)[0])
        self.predictions = chosen.level(rows["prediction"].to_numpy(), self.scale)
        self.unit = chosen.unit(self.scale)
        is_binary = len(run.record.outputs) == 1 or chosen.model_kind == "multilabel"
        self.is_binary_log_odds = self.scale == "log_odds" and is_binary
        self._columns: dict[int, pd.Series] = {}
        self._known_signals: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def _values(self) -> list[pa.ChunkedArray]:
        return self._rows["value"].flatten()

    def values(self, feature: int) -> pd.Series:
        """Return the feature's own value in each row."""
        if feature not in self._columns:
            self._columns[feature] = self._values[feature].to_pandas(date_as_object=False)
        return self._columns[feature]

    def position(self, feature: str) -> int:
        return self.features.index(choices.choose(feature, self.features, "feature"))

    @cached_property
    def order(self) -> np.ndarray:
        """The features' positions, by falling mean absolute SHAP value in these rows."""
        return np.argsort(-np.abs(self.effects).mean(axis=0), kind="stable")

    def largest(self, most: int, order: np.ndarray | None = None) -> tuple[list[str], np.ndarray]:
        """Return the names and SHAP values, of shape (rows, names), of at most `most` features.

        If there are more, the last column sums all others, so that rows still add up.
        """
        order = self.order if order is None else order
        if len(order) <= choices.positive(most, "max_display"):
            return [self.features[i] for i in order], self.effects[:, order]
        kept, others = order[: most - 1], order[most - 1 :]
        names = [*(self.features[i] for i in kept), f"{len(others):,} other features"]
        return names, np.column_stack([self.effects[:, kept], self.effects[:, others].sum(axis=1)])

    def n_single(self, names: list[str]) -> int:
        """Count the names from `largest` that are single features, and not the sum of others."""
        return len(names) if len(names) == len(self.features) else len(names) - 1

    def steps(self, row: int, most: int) -> Steps:
        """Return one row's largest effects, labelled with the features' values."""
        order = np.argsort(-np.abs(self.effects[row]), kind="stable")
        names, effects = self.largest(most, order)
        labels = short_labels(names, 34)
        for i, feature in enumerate(order[: self.n_single(names)]):
            labels[i] += f" = {shorten(spell(self._values[feature][row].as_py(), 6), 24)}"
        title = f"{self._run.record.id_col} {self._rows.column(0)[row].as_py()}"
        prediction = float(self.predictions[row])
        return Steps(shorten(title, 70), labels, effects[row], self.base, prediction, self.unit)

    def unit_under(self, link: str) -> str:
        """Return the unit of base value and prediction under `link`, if that fits the scale."""
        if choices.choose(link, ["identity", "logit"], "link") == "identity":
            return self.unit
        if not self.is_binary_log_odds:
            raise OptionError(
                f'link="logit" is for a binary classifier\'s log-odds, and these values are on the '
                f"{self.scale} scale of {len(self._run.record.outputs)} output(s). Leave link out, "
                'or compute them with model_output="probability".'
            )
        return self.output.unit("probability")

    def shades(self, feature: int) -> np.ndarray:
        """Return each value's percentile, from 0 to 1; NaN for categories and missing values."""
        values = self.values(feature)
        numbers = values.to_numpy(float) if values.dtype == bool else as_numbers(values)
        if numbers is None:
            return np.full(len(self), np.nan)
        ranks = pd.Series(numbers).rank()
        return ((ranks - ranks.min()) / (ranks.max() - ranks.min() or 1.0)).to_numpy()

    def swarms(self, most: int) -> list[Swarm]:
        """Return a line of dots for each of the `most` important features."""
        shown = self.order[: choices.positive(most, "max_display")]
        span = np.ptp(self.effects[:, shown])
        return [
            Swarm(self.features[i], effects, swarm_offsets(effects, span), self.shades(i))
            for i, effects in zip(shown, self.effects[:, shown].T, strict=True)
        ]

    def scattered(self, feature: int, most_categories: int) -> tuple[Axis, np.ndarray]:
        """Return the feature's axis, and each row's place on it."""
        most_categories = choices.positive(most_categories, "max_categories")
        axis = value_axis(self.features[feature], self.values(feature), most_categories)
        return axis, axis.positions + np.where(axis.is_joined, 0.0, jitter(len(self), axis.slot))

    def color_key(self, feature: int) -> ColorKey:
        """Colour the rows by a number's percentile, or by the most frequent categories."""
        values = self.values(feature)
        if as_numbers(values) is None or values.isna().all():
            codes, levels = category_codes(values)
            by_count = np.argsort(-np.bincount(codes), kind="stable")
            labels = [levels[i] for i in by_count[:_COLORED_LEVELS]]
            places = np.minimum(np.argsort(by_count)[codes], _COLORED_LEVELS)
            others = ["others"] if len(levels) > _COLORED_LEVELS else []
            return ColorKey(places, [*labels, *others], [], len(labels))
        shades = self.shades(feature)
        marked = dict.fromkeys(np.nanargmin(np.abs(shades - at)) for at in np.linspace(0, 1, 5))
        return ColorKey(shades, [spell(values[i]) for i in marked], [shades[i] for i in marked])

    def similar_order(self, effects: np.ndarray) -> np.ndarray:
        """Order the rows so that like explanations are neighbours, from high predictions to low."""
        from scipy.cluster.hierarchy import leaves_list, linkage

        order = leaves_list(linkage(np.nan_to_num(effects), "ward")) if len(self) > 1 else [0]
        is_falling = self.predictions[order[0]] >= self.predictions[order[-1]]
        return np.asarray(order if is_falling else order[::-1])

    def partner(self, feature: int) -> int | None:
        """Return the feature that interacts most with this one; None if none seems to."""
        if self._interactions is None:
            return self._estimated_partner(feature)
        name, pairs = self.features[feature], self._interactions
        pairs = pairs[(pairs["feature_x"] == name) != (pairs["feature_y"] == name)]
        if not (pairs["mean_abs"] > 0).any():
            return None
        best = pairs.loc[pairs["mean_abs"].idxmax()]
        return self.position(best["feature_y" if best["feature_x"] == name else "feature_x"])

    @cached_property
    def _interactions(self) -> pd.DataFrame | None:
        if (table := self._run.table("shap_interactions")) is None:
            return None
        return table.filter(pc.field("output") == self.output.stored).to_pandas()

    def _estimated_partner(self, feature: int) -> int | None:
        """Guess the feature that interacts most with this one, from SHAP values alone.

        Rows with neighbouring values of a feature that acts alone have the same SHAP value, so what
        differs between neighbours comes from interactions. Each candidate is scored by how much of
        those jumps it explains, within ranges of the feature's own values.
        """
        numbers = as_numbers(self.values(feature))
        own = category_codes(self.values(feature))[0] if numbers is None else numbers
        order = np.argsort(own, kind="stable")
        first, second = order[:-1], order[1:]
        if numbers is None:
            first, second = first[own[first] == own[second]], second[own[first] == own[second]]
        jumps = self.effects[second, feature] - self.effects[first, feature]
        # The largest jumps are the feature's own: its steps, and the gaps in its tails.
        limit = np.quantile(np.abs(jumps), 0.9) if len(jumps) else 0
        if limit <= 1e-9 * np.abs(self.effects[:, feature]).max():
            return None
        jumps, n_ranges = jumps.clip(-limit, limit), int(np.clip(len(jumps) // 40, 1, 10))
        ranges = np.arange(len(jumps)) * n_ranges // len(jumps)
        scores: dict[int | None, float] = {None: (3 * n_ranges + 15) * np.mean(jumps**2)}  # chance
        for other in self.order[:_PARTNER_CANDIDATES]:
            if other != feature:
                steps = self._signals(other)[second] - self._signals(other)[first]
                scores[int(other)] = max(_explained(jumps, step, ranges) for step in steps.T)
        return max(scores, key=scores.__getitem__)

    def _signals(self, feature: int) -> np.ndarray:
        """Return columns to regress on: a number's percentile, or flags of the commonest levels."""
        if feature not in self._known_signals:
            signals = np.nan_to_num(self.shades(feature), nan=0.5)[:, None]
            if as_numbers(self.values(feature)) is None:
                codes = category_codes(self.values(feature))[0]
                signals = (codes[:, None] == np.argsort(-np.bincount(codes))[:3]).astype(float)
            self._known_signals[feature] = signals
        return self._known_signals[feature]


def _explained(target: np.ndarray, signal: np.ndarray, groups: np.ndarray) -> float:
    """Return the sum of squares that lines through the origin explain, one for each group."""
    products, squares = np.bincount(groups, target * signal), np.bincount(groups, signal**2)
    return float((products[squares > 0] ** 2 / squares[squares > 0]).sum())


def swarm_offsets(effects: np.ndarray, span: float) -> np.ndarray:
    """Return heights from -0.4 to 0.4 that pile up the dots of like value.

    `span` is the axis's range.
    """
    bins = pd.Series(np.floor(np.nan_to_num(effects) / (span or 1.0) * 150))
    place = bins.sample(frac=1, random_state=0).groupby(bins).cumcount().sort_index().to_numpy()
    layers = (place + 1) // 2 * np.where(place % 2, 1, -1)
    return 0.4 * layers / max(np.abs(layers).max(), 4)


def jitter(n_rows: int, slot: float) -> np.ndarray:
    """Return sideways shifts that spread the dots of one category over its `slot`."""
    return np.random.default_rng(0).uniform(-0.3, 0.3, n_rows) * slot
