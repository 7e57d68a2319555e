"""All the results of one run."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import pandas as pd

from spark_featimp.errors import OptionError, listing
from spark_featimp.results import views
from spark_featimp.runs import Run, StoredRun, find_run, summary_schemas
from spark_featimp.storage import PathLike

if TYPE_CHECKING:
    from spark_featimp.plots.importance import ExplanationPlots

_View = TypeVar("_View", bound=views.Result)


class Explanation(views.Result):
    """Holds all the results of one run, as `explain` and `load_results` return them.

    Each method's own result is the attribute of its name. Reading that of a method that did not
    run raises an `OptionError`. The attributes and methods of `Result` apply too.

    Attributes
    ----------
    ranking : pandas.DataFrame of shape (n_features, n_columns)
        Each method's rank and share, best feature first, with `prune` and `twin`.
    prune : list of str
        The features that can be dropped together at little cost. `info.advice` has that cost.
    warning : str or None
        Why the importances are no ground for pruning, such as a likely leak.
    methods : list of str
        The methods that ran.
    table : pandas.DataFrame
        The `importance` table of all methods, or else the run's first table.
    tables : dict of str to pandas.DataFrame
        Every small table of the run, by name.
    impurity, permutation, drop_column : ImportanceResult
        The three importances.
    dependence : DependenceResult
        Partial dependence and ICE.
    ale : AleResult
        Accumulated local effects.
    interaction_strength : InteractionStrengthResult
        Friedman's H.
    shap : ShapResult
        SHAP values.
    shap_interactions : ShapInteractionResult
        SHAP interaction values.
    plot : ExplanationPlots
        The plot that compares the methods.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.explain(model, X, y, methods=["permutation"])
    >>> result.prune
    ['age']
    >>> round(result.info.advice.score, 2)
    0.51
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run, "")

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `importance` table of all methods, or else the first table that the run has."""
        return next(iter(self.tables.values()))

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every small table that the run has, by name."""
        return {
            name: self._small(name)
            for name in summary_schemas()
            if self.run.table(name) is not None
        }

    @property
    def methods(self) -> list[str]:
        return list(self.info.methods)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The methods' ranks and shares side by side, best feature first."""
        ranking = self._small("ranking")
        return ranking.dropna(axis=1, how="all") if len(ranking) else ranking

    @property
    def prune(self) -> list[str]:
        """The features that can be dropped together, at little cost. `info.advice` has the cost."""
        if "prune" not in self.ranking or not len(self.ranking):
            raise OptionError(
                "Only permutation and drop-column importance can tell what to prune, and this run "
                "has neither. Run explain with label_col."
            )
        return self.ranking["feature"][self.ranking["prune"].eq(True)].tolist()

    @property
    def warning(self) -> str | None:
        """Why the importances are no ground for pruning, such as a likely leak; usually None."""
        self.run.table("ranking")  # a live run forms its advice with this table
        return None if self.info.advice is None else self.info.advice.warning

    def _view(self, kind: type[_View], *methods: str) -> _View:
        for method in methods:
            if method in self.info.methods:
                return kind(self.run, method)
        raise MethodNotRun(
            f"This run has no {methods[0]} result, only {listing(self.methods)}. Add it to methods."
        )

    @cached_property
    def impurity(self) -> views.ImportanceResult:
        return self._view(views.ImportanceResult, "impurity")

    @cached_property
    def permutation(self) -> views.ImportanceResult:
        return self._view(views.ImportanceResult, "permutation")

    @cached_property
    def drop_column(self) -> views.ImportanceResult:
        return self._view(views.ImportanceResult, "drop_column")

    @cached_property
    def dependence(self) -> views.DependenceResult:
        return self._view(views.DependenceResult, "dependence", "dependence_2d")

    @cached_property
    def ale(self) -> views.AleResult:
        return self._view(views.AleResult, "ale")

    @cached_property
    def interaction_strength(self) -> views.InteractionStrengthResult:
        return self._view(views.InteractionStrengthResult, "interaction_strength")

    @cached_property
    def shap(self) -> views.ShapResult:
        return self._view(views.ShapResult, "shap")

    @cached_property
    def shap_interactions(self) -> views.ShapInteractionResult:
        return self._view(views.ShapInteractionResult, "shap_interactions")

    @property
    def plot(self) -> ExplanationPlots:
        from spark_featimp.plots.importance import ExplanationPlots

        return ExplanationPlots(self.run, self.method)

    @property
    def _heading(self) -> str:
        return f"Explanation of {self.info.model} ({', '.join(self.methods)})"

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.warning, super().__repr__()]))

    @property
    def _shown(self) -> pd.DataFrame:
        return self.ranking if len(self.ranking) else self.table


class MethodNotRun(OptionError, AttributeError):
    """An AttributeError too, so that `hasattr(explanation, "shap")` works."""


def load_results(path: PathLike) -> Explanation:
    """Open a stored run, without Spark and without the model.

    Only the per-row tables, such as `shap.values`, need a Spark session.

    Parameters
    ----------
    path : str or path
        A run's folder, or an output folder, which stands for its newest complete run.

    Returns
    -------
    Explanation
        The run's results, whichever function made them.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, y)
    >>> folder = sfi.impurity_importance(model).write("runs")
    >>> sfi.load_results("runs").methods
    ['impurity']
    """
    run = StoredRun(find_run(path))
    run.record  # noqa: B018 - an unreadable run should fail here, not at some later use
    return Explanation(run)
