"""Works out what the report says first: scores, ranking, disagreements and what could be pruned."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from spark_featimp.methods.metrics.names import metric_name
from spark_featimp.plots.data import bars
from spark_featimp.plots.style import spell
from spark_featimp.runs import RunTables

_TOP_RANKS = 10
_LEAST_RANK_GAP = 3
_LEAST_SHARE_GAP = 0.1
_LEAST_SHARE = 0.01
_MOST_DISAGREEMENTS = 4


@dataclass(frozen=True)
class Standing:
    """Tells what one method says of a feature."""

    method: str
    rank: int
    share: float


class Findings:
    """Answers the questions that the report's first section asks of a run."""

    def __init__(self, run: RunTables) -> None:
        self._run = run
        self.shares = self.ranks = pd.DataFrame()
        if run.table("importance") is not None:
            self.shares, self.ranks = bars.standings(run, "share"), bars.standings(run, "rank")
        self.methods = list(self.shares)
        """The methods' labels. The first one orders the ranking."""

    def scores(self) -> list[tuple[str, str]]:
        """Return each metric's name and the model's score on all rows, with errors as positive."""
        if (table := self._run.table("importance_repeats")) is None:
            return []
        rows = table.to_pandas()
        rows = rows[rows["segment"].isna()]
        # Drop-column's baseline is the score of a refitted model, so it is only the second choice.
        is_own = rows["method"] == "permutation"
        scores = (rows[is_own] if is_own.any() else rows).groupby("metric", sort=False)
        suffix = "" if is_own.any() else ", refitted"
        return [
            (metric_name(name) + suffix, spell(-score if name.startswith("neg_") else score))
            for name, score in scores["baseline_score"].mean().items()
        ]

    @property
    def scores_tell_nothing(self) -> bool:
        """Whether the advice found permutation and drop-column importance to be noise."""
        advice = self._run.record.advice
        return advice is not None and advice.doubt in ("no_better_than_constant", "no_importance")

    def leaders(self) -> list[tuple[str, float]]:
        """Return the best three features, and their shares, by the leading method."""
        best = self.shares[self.methods[0]].nlargest(3)
        return list(best[best > 0].items())

    def disagreements(self) -> list[tuple[str, Standing, Standing]]:
        """Return features that matter to one method, with its view and the most contrary one.

        The other method gives a third of the share or less, or ranks it twice as far down.
        """
        found = []
        matters = (self.ranks <= _TOP_RANKS) & (self.shares >= _LEAST_SHARE)
        for name in self.ranks.index[matters.any(axis=1)]:
            ranks, shares = self.ranks.loc[name].dropna(), self.shares.loc[name].dropna()
            if shares.max() >= max(3 * shares.min(), shares.min() + _LEAST_SHARE_GAP):
                methods = shares.idxmax(), shares.idxmin()
            elif ranks.max() >= max(2 * ranks.min(), ranks.min() + _LEAST_RANK_GAP):
                methods = ranks.idxmin(), ranks.idxmax()
            else:
                continue
            high, low = (Standing(m, int(ranks[m]), shares[m]) for m in methods)
            found.append((name, high, low))
        found.sort(key=lambda one: one[2].share - one[1].share)
        return found[:_MOST_DISAGREEMENTS]

    def prunable(self) -> dict[str, str | None] | None:
        """Return each candidate to prune, with its twin if any. None if the run cannot tell."""
        table = self._run.table("ranking")
        if table is None or table["prune"].null_count == len(table):
            return None
        return {row["feature"]: row["twin"] for row in table.to_pylist() if row["prune"]}
