"""The list of methods, and how the `methods` option chooses among them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pandas.api.types import is_list_like

from spark_featimp.errors import OptionError, Problems, listing, near_matches
from spark_featimp.methods import (
    ale,
    dependence,
    drop_column,
    impurity,
    interaction_strength,
    permutation,
    shap,
    shap_interactions,
)
from spark_featimp.methods.base import Method
from spark_featimp.options import HANDED_TO_METHODS, Options, RunOptions, given_options
from spark_featimp.parsing import parse

METHODS: list[type[Method]] = [
    impurity.Impurity,
    permutation.Permutation,
    drop_column.DropColumn,
    dependence.PartialDependence,
    ale.LocalEffects,
    interaction_strength.InteractionStrength,
    shap.Shap,
    shap_interactions.ShapInteractions,
]
"""In the order in which they run and are shown."""

Chosen = dict[type[Method], Any]
"""Methods, each with its checked options."""


def method_named(given: Any) -> type[Method]:
    """Return the method of this name or alias."""
    for method in METHODS:
        if given == method.name or given in method.aliases:
            return method
    names = [method.name for method in METHODS]
    remedy = f"Choose from {listing(names)}."
    if owner := _owner_of(given):
        remedy = f"It is an option: indent it under a method, such as {owner}."
    raise OptionError(f"Unknown method {given!r}{near_matches(str(given), names)}. {remedy}")


def chosen_methods(run: RunOptions) -> Chosen:
    """Return the methods that the run names, with their options, or nothing if it names none."""
    named = (
        [run.methods] if run.methods is not None and not is_list_like(run.methods) else run.methods
    )
    if named is not None and not all(isinstance(name, str) for name in named):
        raise OptionError("methods must be a list of names, or a mapping from names to options.")
    if named is not None and not len(named):
        raise OptionError("methods is empty. Name a method, or leave it out to run all that apply.")
    chosen, problems = {}, Problems()
    for given in [] if named is None else named:
        with problems.noted():
            if (method := method_named(given)) in chosen:
                raise OptionError(
                    f"methods names {method.name} twice, once as {given!r}. Keep one of them."
                )
            chosen[method] = options_of(
                method, run, named[given] if isinstance(named, Mapping) else {}
            )
    problems.raise_any()
    return {method: chosen[method] for method in METHODS if method in chosen}


def options_of(method: type[Method], run: RunOptions, own: Any) -> Options:
    """Check a method's own options, and fill in those that the run hands to all its methods."""
    if own is None or isinstance(own, Mapping):
        given = given_options(run)
        handed = [key for key in given if key in HANDED_TO_METHODS and method.honours(key)]
        own = {key: given[key] for key in handed} | dict(own or {})
    return parse(method.options, own, f"method {method.name}")


def place_of(key: str) -> str | None:
    """Say where a key belongs that stands at the top of a job, if it is a method or its option."""
    if owner := _owner_of(key):
        return f"It belongs under a method: `methods: {{{owner}: {{{key}: ...}}}}`."
    is_method = any(key == method.name for method in METHODS)
    return "It is a method: indent it under `methods:`." if is_method else None


def _owner_of(option: Any) -> str | None:
    return next((one.name for one in METHODS if option in one.options.__struct_fields__), None)
