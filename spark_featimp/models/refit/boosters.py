"""Recover the arguments of `fit` from a fitted XGBoost, LightGBM or CatBoost estimator.

Each function takes the estimator and the `fit_params` meant for it. It returns an unfitted copy,
and the arguments for that copy's `fit`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spark_featimp.errors import ModelError
from spark_featimp.models.readers.registry import is_fitted
from spark_featimp.models.refit.narrowing import CATEGORY_SELECTORS, VALIDATION_ROWS

Params = dict[str, Any]
Unfitted = tuple[Any, Params]
"""An unfitted copy of an estimator, and the arguments for its `fit`."""

# LightGBM and CatBoost take each of these settings under several names.
_ROUNDS = (
    "n_estimators",
    "iterations",
    "num_iterations",
    "num_iteration",
    "num_boost_round",
    "num_rounds",
    "num_round",
    "nrounds",
    "num_trees",
    "num_tree",
    "n_iter",
    "max_iter",
)
_STOPPING = ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change")
_CATEGORIES = (*CATEGORY_SELECTORS, "cat_column", "cat_feature")
# CatBoost derives these from the number of rounds that it was asked for.
_DERIVED = ("learning_rate", "leaf_estimation_iterations", "max_ctr_complexity")
_CATBOOST_STOPPING = ("early_stopping_rounds", "use_best_model", "od_type", "od_wait", "od_pval")


def _stops_again(params: Params) -> bool:
    """Tell whether there are validation rows, by which each refit finds its own number of trees."""
    return any(params.get(name) is not None for name in VALIDATION_ROWS)


def _xgboost(given: Any, params: Params, is_wrapped: bool) -> Unfitted:
    from sklearn.base import clone
    from xgboost.callback import EarlyStopping

    copy = clone(given)
    if not is_fitted(given):
        return copy, params
    # `load_model` leaves base_score as the file spells it, where a user would give a number.
    is_loaded = isinstance(given.base_score, str | list) and given.booster is not None
    if is_loaded and (given.n_estimators, given.max_depth, given.learning_rate) == (None,) * 3:
        raise ModelError(
            f"This {type(given).__name__} was loaded from XGBoost's own format, as MLflow also "
            "saves it, which keeps no hyperparameters to refit it with. For drop-column importance "
            "pass the estimator with its hyperparameters: unfitted, or as it was after fit."
        )
    best = given.get_booster().attr("best_iteration")
    if best is not None and not _stops_again(params):
        callbacks = [one for one in copy.callbacks or [] if not isinstance(one, EarlyStopping)]
        copy.set_params(
            n_estimators=int(best) + 1, early_stopping_rounds=None, callbacks=callbacks or None
        )
    return copy, params


def _lightgbm(given: Any, params: Params, is_wrapped: bool) -> Unfitted:
    from sklearn.base import clone

    copy = clone(given)
    if not is_fitted(given):
        return copy, params
    own, booster = copy.get_params(), given.booster_
    if booster.best_iteration > 0 and not _stops_again(params):
        copy.set_params(**{name: booster.best_iteration for name in _ROUNDS if name in own})
        copy.set_params(**{name: None for name in _STOPPING if name in own})
    categories = _lightgbm_categories(booster)
    copy.set_params(**{name: None for name in _CATEGORIES if name in own})
    if isinstance(listed := params.get("categorical_feature"), list | tuple):
        # By position, since a refit's columns have the underscores that it records for spaces.
        positions = {name: i for i, name in enumerate(booster.feature_name())}
        found = [
            positions.get(one.replace(" ", "_"), one) if isinstance(one, str) else one
            for one in listed
        ]
        return copy, params | {"categorical_feature": found}
    copy.set_params(categorical_column=categories or None)
    # pandas categories override that parameter, unless `fit` is told too. Not every wrapper passes
    # arguments on, but one did if there are more category columns than pandas accounts for.
    n_from_pandas = len(booster.pandas_categorical or [])
    if n_from_pandas and (not is_wrapped or len(categories) > n_from_pandas):
        params = params | {"categorical_feature": categories}
    return copy, params


def _lightgbm_categories(booster: Any) -> list[int]:
    declared: Any = next((found for name in _CATEGORIES if (found := booster.params.get(name))), [])
    if not isinstance(declared, str):
        return [int(position) for position in declared]
    if declared.startswith("name:"):
        return list(map(booster.feature_name().index, declared.removeprefix("name:").split(",")))
    return [int(position) for position in declared.split(",")]


def _catboost(given: Any, params: Params, is_wrapped: bool) -> Unfitted:
    own = given.get_params() | {"thread_count": 1, "allow_writing_files": False}
    if "random_state" not in own:  # it lists only what was set, and a refit may be reseeded
        own.setdefault("random_seed", 0)
    if is_fitted(given):
        if not given.get_metadata().get("params"):
            raise ModelError(
                "This CatBoost model, such as a sum of others, keeps no hyperparameters to refit "
                "it with. For drop-column importance pass an estimator with its hyperparameters."
            )
        recorded = {
            "cat_features": given.get_cat_feature_indices(),
            "text_features": given.get_text_feature_indices(),
            "embedding_features": given.get_embedding_feature_indices(),
        }
        # As tuples: wrappers clone their estimator, which CatBoost fails if it holds a list.
        own |= {k: tuple(found) for k, found in recorded.items() if found and k not in params}
        used = given.get_all_params()
        was_stopped = used.get("use_best_model") or given.tree_count_ < used.get("iterations", 0)
        if was_stopped and not (_stops_again(params) or used.get("eval_fraction")):
            own = {k: v for k, v in own.items() if k not in (*_ROUNDS, *_CATBOOST_STOPPING, "eta")}
            own |= {name: used[name] for name in _DERIVED if name in used}
            own["iterations"] = given.tree_count_
    return type(given)().set_params(**own), params


def keep_threshold(given: Any, refitted: Any) -> None:
    """Carry over the threshold of a binary CatBoost classifier, which is set only after `fit`."""
    if hasattr(given, "get_probability_threshold") and len(given.classes_) == 2:
        refitted.set_probability_threshold(given.get_probability_threshold())


BOOSTERS: dict[tuple[str, str], Callable[[Any, Params, bool], Unfitted]] = {
    ("xgboost", "XGBModel"): _xgboost,
    ("lightgbm", "LGBMModel"): _lightgbm,
    ("catboost", "CatBoost"): _catboost,
}
"""The function for each library and base class.

Its flag says that a wrapper decides which arguments reach `fit`.
"""
