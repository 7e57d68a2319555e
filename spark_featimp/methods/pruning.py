"""Finds which features can be dropped together, and when the importances are no ground for advice.

Features are ordered by the upper ends of their own intervals. The list to prune is the longest run
from the bottom whose *joint* shuffle costs, at the upper end of its interval, at most `prune_share`
of what the model gains over a constant. Features that each look harmless because they cover for
each other, or because there are many of them, therefore never go together.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from spark_featimp.errors import FeatimpError, OptionError
from spark_featimp.methods.blocks import Aggregation, Results
from spark_featimp.methods.context import PlanContext, feature_groups
from spark_featimp.methods.gain import GainOverConstant
from spark_featimp.methods.labels import all_labels
from spark_featimp.methods.metrics.base import Metric
from spark_featimp.methods.metrics.defaults import default_scoring, usual_scoring
from spark_featimp.methods.metrics.drops import Drop
from spark_featimp.methods.metrics.scorers import calls_the_model, named_scorers
from spark_featimp.methods.permutation import Permutation, PermutationOptions
from spark_featimp.methods.scored import ScoredOptions
from spark_featimp.methods.scoring import Scoring
from spark_featimp.methods.twins import are_twins
from spark_featimp.methods.usage import constant_features, unused_features
from spark_featimp.tables import Advice

_LEAK_SHARE = 0.9  # of all importance, in one feature and its twins
_LEAST_TWIN_SHARE = 0.01
_LEAK_GAIN = 0.97  # of the way from a constant prediction to a perfect one
_MOST_CLASSES_BY_AUC = 20
_ROWS_PER_ROUND = 150_000  # times the runs tried at once: all of them on a small sample
_CELLS_PER_ROUND = 3_000_000  # the same, times the columns of the longest run
_MOST_RUNS_PER_ROUND = 32
_ONLY_UNUSED = "Only features that the model never uses are offered for pruning."


class CheckRows(NamedTuple):
    """Gives access to the rows on which the list to prune is checked."""

    n_rows: int
    run: Callable[[Aggregation], Results]
    """The function that runs an aggregation on them."""


class _Gain(NamedTuple):
    metric: Metric
    scorer: Any
    drop: Drop

    @property
    def is_nearly_perfect(self) -> bool:
        perfect = 0.0 if self.metric.sign < 0 else 1.0
        score, constant = self.drop.baseline[0], self.drop.scores[0]
        gains_nearly_all = self.drop.mean >= _LEAK_GAIN * (perfect - constant)
        return bool(constant < score <= perfect and gains_nearly_all)


@dataclass
class Pruning:
    """Works out the advice for one run."""

    method: str
    """The method that orders the features. It goes by the score, since use may be of noise."""
    options: ScoredOptions
    """That method's options."""
    by_method: Mapping[str, pd.DataFrame]
    """Each method's importances, by feature."""
    context: PlanContext
    rows: CheckRows

    def __post_init__(self) -> None:
        self._groups = feature_groups(self.options.features, self.context.predictor)
        self._importance = self.by_method[self.method]
        self._sample = self.context.sample_block()

    def advise(self) -> tuple[list[str], Advice]:
        """Return the features to prune, and what that rests on."""
        unused, gains = self._unused(), self._gains()
        if not gains:
            warning = f"The score is undefined on the rows of the pruning check. {_ONLY_UNUSED}"
            return unused, Advice(method=self.method, n_rows=self.rows.n_rows, warning=warning)
        gain = gains[0]
        if self.options.scoring is None:  # class weights spoil a log loss, but not an AUC
            gain = next((one for one in gains if one.drop.low > 0), gain)
        advice = Advice(
            method=self.method,
            n_rows=self.rows.n_rows,
            metric=gain.metric.name,
            score=float(gain.drop.baseline[0]),
            constant_score=float(gain.drop.scores[0]),
        )
        advice.doubt, advice.warning = self._doubt(gain, gains[-1])
        if advice.doubt is not None:
            return unused, advice
        pruned, cost = self._longest_cheap_run(gain, unused)
        if cost is not None:
            advice.prune_cost, advice.prune_cost_high = cost.mean, cost.high
        return [*unused, *pruned], advice

    def _unused(self) -> list[str]:
        """Return the features, or groups of them, that the model never uses."""
        shuffled = self.by_method.get("permutation")
        names = self.context.predictor.features
        suspects = names if shuffled is None else shuffled.index[shuffled["mean"] == 0]
        columns = {name for group in suspects for name in self._groups.get(group, [group])}
        unused = unused_features(self._sample, columns.intersection(names))
        return [name for name, group in self._groups.items() if unused.issuperset(group)]

    def _gains(self) -> list[_Gain]:
        """Return the gain under the run's first metric, then under those usual for the model."""
        gains = []
        for name, scorer in self._scorers().items():
            # A user's own function may be undefined for a constant, and AUC for a rare class.
            with suppress(FeatimpError):
                scoring = Scoring({name: scorer}, self.context, self.rows.n_rows)
                aggregation = GainOverConstant(scoring, self._sample)
                (drop,) = aggregation.gains(self.rows.run(aggregation))
                if np.isfinite(drop.low):
                    gains.append(_Gain(scoring.metrics[0], scorer, drop))
        return gains

    def _scorers(self) -> dict[str, Any]:
        predictor, run = self.context.predictor, self.context.run
        _, found = all_labels(self.context, self.rows.n_rows)
        scoring = self.options.scoring
        if scoring is None:
            scoring = default_scoring(predictor, run, found, is_one_block=False)
        name, first = next(iter(named_scorers(scoring).items()))
        scorers = {} if calls_the_model(first) else {name: first}
        with suppress(OptionError):  # some kinds of model have no usual score
            usual = usual_scoring(predictor, run, found)
            for name, scorer in named_scorers(usual).items():
                scorers.setdefault(name, scorer)
            if usual == "neg_log_loss":
                by_auc = len(predictor.outputs) <= _MOST_CLASSES_BY_AUC and not found.lacks_a_class
                scorers |= named_scorers("roc_auc_ovr" if by_auc else "balanced_accuracy")
        return scorers

    def _doubt(self, gain: _Gain, usual_gain: _Gain) -> tuple[Any, str | None]:
        """Return why the importances are no ground for pruning, as a code and in words."""
        scored = [rows for rows in self.by_method.values() if rows["is_scored"].all()]
        by_use = "Features are ranked by SHAP. " if "shap" in self.by_method else ""
        # The check's sample may be too small to show what all rows do.
        if gain.drop.mean <= 0 or (gain.drop.low <= 0 and not any(map(_has_a_sure_one, scored))):
            score, constant = (gain.metric.sign * s[0] for s in gain.drop[:2])
            name = gain.metric.name.removeprefix("neg_")
            return "no_better_than_constant", (
                f"The model is not clearly better than a constant prediction on this data ({name} "
                f"{score:.4g} against {constant:.4g}), so its scores cannot tell which features "
                f"matter. {by_use}{_ONLY_UNUSED}"
            )
        if not any((rows["ci_low"].fillna(rows["mean"]) > 0).any() for rows in scored):
            return "no_importance", (
                "No feature's importance differs from zero: there are too few rows, or the "
                f"features cover for each other. {by_use}{_ONLY_UNUSED}"
            )
        for rows in scored if usual_gain.is_nearly_perfect else []:
            if (top := self._sole_cause(rows, gain)) is not None:
                return "leak", (
                    f"Check {top!r} for a leak: it explains nearly everything, and the score is "
                    "nearly perfect. If it is known only after the outcome, refit without it. "
                    f"{_ONLY_UNUSED}"
                )
        return None, None

    def _sole_cause(self, rows: pd.DataFrame, gain: _Gain) -> str | None:
        """Return the feature that, with its twins, has nearly all importance, if there is one."""
        columns = {column.name: column for column in self.context.predictor.columns}
        top = str(rows["share"].idxmax())
        judged = {name for group in self._groups.values() for name in group}
        # Among only some of the features, the largest share may be of next to nothing.
        if len(judged) < len(columns) and rows["mean"][top] < _LEAK_SHARE * gain.drop.mean:
            return None
        alike = [top]
        for name in rows.index[rows["share"] > _LEAST_TWIN_SHARE].drop(top, errors="ignore"):
            if {top, name} <= columns.keys() and are_twins(
                self._sample.features, columns[top], columns[name]
            ):
                alike.append(name)
        return top if rows["share"][alike].sum() >= _LEAK_SHARE else None

    def _longest_cheap_run(self, gain: _Gain, unused: list[str]) -> tuple[list[str], Drop | None]:
        """Return the longest run of candidates whose joint shuffle is within budget, and its cost.

        Each round searches between the longest run known to be cheap and the next one known not to
        be.
        """
        budget = self.context.run.prune_share * gain.drop.mean
        order = self._candidates(gain, budget, unused)
        n_rows = min(_ROWS_PER_ROUND, _CELLS_PER_ROUND // max(len(order), 1))
        n_at_once = int(np.clip(n_rows // self.rows.n_rows, 1, _MOST_RUNS_PER_ROUND))
        cheap, cost, lengths = 0, None, np.arange(1, len(order) + 1)
        while len(lengths):
            places = np.linspace(0, len(lengths), n_at_once + 2)[1:-1].astype(int)
            tried = lengths if len(lengths) <= n_at_once else lengths[np.unique(places)]
            for length, drop in zip(tried, self._joint_costs(gain, order, tried), strict=True):
                if drop.high <= budget:
                    cheap, cost = int(length), drop
            dear = tried[tried > cheap].min(initial=len(order) + 1)
            lengths = np.arange(cheap + 1, dear)
        return order[:cheap], cost

    def _candidates(self, gain: _Gain, budget: float, unused: list[str]) -> list[str]:
        """Return the features from the bottom, up to the first that is surely too dear alone."""
        # A column with one value here may have mattered in training, and no shuffle would show it.
        unmeasured = constant_features(self._sample)
        untested = [name for name, group in self._groups.items() if unmeasured.intersection(group)]
        rows = self._importance.drop(index=list({*unused, *untested}))
        rows = rows.loc[rows["ci_high"].fillna(rows["mean"]).sort_values(kind="stable").index]
        # Importances are in the units of the budget only if they are of the same metric.
        is_too_dear = (rows["ci_low"] > budget) & (rows["metric"] == gain.metric.name)
        return list(rows.index[~is_too_dear.cummax()])

    def _joint_costs(self, gain: _Gain, order: list[str], lengths: np.ndarray) -> list[Drop]:
        """Return, for each length, the drop from shuffling so many first features together."""
        runs: dict[str, Any] = {
            str(length): [column for name in order[:length] for column in self._groups[name]]
            for length in lengths
        }
        options = PermutationOptions(features=runs, scoring={gain.metric.name: gain.scorer})
        roles = replace(self.context.roles, segment=None, strata=())
        dataset = replace(self.context.dataset, n_rows=self.rows.n_rows)
        shuffles = Permutation(options, replace(self.context, roles=roles, dataset=dataset))
        ((_, drops),) = shuffles.drops(self.rows.run(shuffles), None)
        return drops


def _has_a_sure_one(rows: pd.DataFrame) -> bool:
    """Return whether an importance is above zero even allowing for how many were tried."""
    widening = ndtri(1 - 0.005 / len(rows)) / ndtri(0.975)
    return bool((rows["mean"] > widening * (rows["mean"] - rows["ci_low"])).any())
