"""Copy an estimator unfitted, to be trained as it was but without some of its columns."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from spark_featimp.errors import ModelError
from spark_featimp.models.ancestry import library_of
from spark_featimp.models.readers.text import takes_text
from spark_featimp.models.refit.boosters import BOOSTERS, Params, Unfitted
from spark_featimp.models.refit.narrowing import Inputs, names_seen_by

_SEEDS = ("random_state", "random_seed", "seed")
MEMBERS = ("estimator", "regressor", "base_estimator")
_LISTS_OF_MEMBERS = ("estimators", "transformer_list")


def check_has_fit(estimator: Any) -> None:
    """Raise unless the estimator can be copied and fitted again as in scikit-learn."""
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise ModelError(
            f"Drop-column importance refits the model, and a {type(estimator).__name__} has no fit "
            "and get_params. Pass a scikit-learn-style estimator with the model's hyperparameters, "
            "fitted or not, or an unfitted Spark ML Pipeline."
        )


def step_prefix(name: str) -> str:
    """Return what the name of a `fit` argument starts with, for a pipeline to hand it to a step."""
    from sklearn import get_config

    return "" if get_config()["enable_metadata_routing"] else f"{name}__"


class UnfittedCopy:
    """Copies an estimator, unfitted and with its settings narrowed to the kept columns.

    It holds the copy as `estimator`, and the arguments for its `fit` as `fit_params`. A fitted
    search gives its winner, so that a refit measures the features and not the search.
    """

    def __init__(self, given: Any, inputs: Inputs, fit_params: Params) -> None:
        check_has_fit(given)
        self.takes_text = takes_text(given)
        self._later_steps: list[tuple[Any, Inputs]] = []
        self.estimator, self.fit_params = self._copy(given, inputs, fit_params, is_wrapped=False)

    def reseed(self, seed: int) -> None:
        """Set every random seed among the copy's parameters, nested ones too."""
        seeds = [name for name in self.estimator.get_params() if name.split("__")[-1] in _SEEDS]
        if seeds:
            self.estimator.set_params(**dict.fromkeys(seeds, seed))

    def check_positions(self) -> None:
        """After fitting, check that steps whose settings count columns got the expected ones."""
        for step, inputs in self._later_steps:
            if inputs.used_positions and len(names_seen_by(step)) not in (0, len(inputs.kept)):
                raise ModelError(
                    f"The pipeline's {type(step).__name__} refers to columns by position, and "
                    "where they are in a refit cannot be told from the steps before it. Apply "
                    "those steps to the data first, and pass the rest of the pipeline."
                )

    def _copy(self, given: Any, inputs: Inputs, params: Params, is_wrapped: bool) -> Unfitted:
        from sklearn.base import clone

        if not hasattr(given, "get_params"):  # such as "passthrough"
            return copy.deepcopy(given), params
        _check_learns_again(given, inputs)
        if type(given).__name__ == "FrozenEstimator":
            return given, params
        if hasattr(given, "best_estimator_"):
            params = {name: value for name, value in params.items() if name != "groups"}
            return self._copy(given.best_estimator_, inputs, params, is_wrapped)
        if hasattr(given, "steps"):
            return self._pipeline(given, inputs, params, is_wrapped)
        if hasattr(given, "transformers"):
            return _cloned(given, transformers=self._transformers(given, inputs)), params

        bases = ((library_of(base), base.__name__) for base in type(given).__mro__)
        booster = next((BOOSTERS[base] for base in bases if base in BOOSTERS), None)
        members, for_members = self._members(given, inputs, params)
        if members:
            estimator, params = _cloned(given, **members), for_members
        else:
            copied = booster(given, params, is_wrapped) if booster else (clone(given), params)
            estimator, params = copied
            params = params | inputs.narrowed(params)
        if changes := inputs.narrowed(estimator.get_params(deep=False)):
            estimator.set_params(**changes)
        return estimator, params

    def _pipeline(self, given: Any, inputs: Inputs, params: Params, is_wrapped: bool) -> Unfitted:
        """Copy a pipeline step by step, handing each step its own columns and `fit` arguments."""
        of_steps = [inputs]
        for (_, step), (_, following) in pairwise(given.steps):
            of_steps.append(of_steps[-1].after(step, following))
        steps, routed = [], dict(params)
        for (name, step), its_inputs in zip(given.steps, of_steps, strict=True):
            prefix = step_prefix(name)
            own = {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}
            if not prefix and name != given.steps[-1][0]:
                own = {}  # under metadata routing, columns are named for the last step
            routed = {k: v for k, v in routed.items() if k not in {prefix + key for key in own}}
            step, own = self._copy(step, its_inputs, own, is_wrapped or not prefix)
            routed |= {prefix + key: value for key, value in own.items()}
            steps.append((name, step))
            if its_inputs is not inputs:
                self._later_steps.append((step, its_inputs))
        return _cloned(given, steps=steps), routed

    def _transformers(self, given: Any, inputs: Inputs) -> list[tuple[str, Any, Any]]:
        """Copy the steps of a ColumnTransformer, without those that have no column left."""
        kept = []
        for label, step, selector in given.transformers:
            selected = inputs.selected(selector)
            own = Inputs(selected or [], set(selected or []) & set(inputs.dropped))
            if selected is None or own.kept:
                kept.append((label, self._copy(step, own, {}, True)[0], inputs.selector(selector)))
        return kept

    def _members(self, given: Any, inputs: Inputs, params: Params) -> tuple[Params, Params]:
        """Return copies of the estimators in a wrapper, by parameter, and their `fit` arguments."""
        members: Params = {}
        routed: Params = {}

        def copied(member: Any) -> Any:
            member, own = self._copy(member, inputs, params, True)
            routed.update(own)
            return member

        for name, value in given.get_params(deep=False).items():
            if name in MEMBERS and hasattr(value, "get_params"):
                members[name] = copied(_as_fitted(given, name, params))
            elif name in _LISTS_OF_MEMBERS and isinstance(value, list):
                fitted = getattr(given, "named_estimators_", {})
                members[name] = [(label, copied(fitted.get(label, one))) for label, one in value]
        return members, routed


def _as_fitted(wrapper: Any, name: str, params: Params) -> Any:
    """Return a wrapper's member as it was fitted if all its fits agree, or else as given."""
    template = getattr(wrapper, name)
    fits = [one.estimator for one in getattr(wrapper, "calibrated_classifiers_", [])]
    fits = fits or list(getattr(wrapper, "estimators_", [getattr(wrapper, f"{name}_", None)]))
    n_inputs = len(names_seen_by(wrapper))
    if not all(type(one) is type(template) and len(names_seen_by(one)) == n_inputs for one in fits):
        return template
    settings = (repr(UnfittedCopy(one, Inputs([]), params).estimator.get_params()) for one in fits)
    first = next(settings)
    return fits[0] if all(other == first for other in settings) else template


def _check_learns_again(given: Any, inputs: Inputs) -> None:
    """Raise if this part of a model is frozen or prefit, so that a refit would not change it."""
    own = vars(given)
    is_frozen = type(given).__name__ == "FrozenEstimator"
    if is_frozen and not (hasattr(given, "predict") or inputs.dropped):
        return  # a frozen transformer that keeps all of its columns
    if is_frozen or own.get("prefit") is True or str(own.get("cv")) == "prefit":
        raise ModelError(
            "Drop-column importance refits the model, and part of this one is never fitted again "
            "(a FrozenEstimator, or prefit). Pass the estimator inside it, or a model that fits "
            "all of its parts, such as CalibratedClassifierCV(estimator, cv=5)."
        )


@dataclass
class _Ready:
    """Wraps a parameter, so that `clone` takes it as it is."""

    value: Any

    def __sklearn_clone__(self) -> Any:
        return self.value


def _cloned(given: Any, **members: Any) -> Any:
    """Clone an estimator around members that are unfitted copies already."""
    from sklearn.base import clone

    shell = copy.copy(given)
    for name, member in members.items():
        setattr(shell, name, _Ready(member))
    return clone(shell)
