"""Supply the arguments of `fit` besides features and labels: weights, queries and `fit_params`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import DataError, ModelError, OptionError
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.hashing import hash_rows
from spark_featimp.models.refit.boosters import Params
from spark_featimp.models.refit.copies import MEMBERS, UnfittedCopy, step_prefix
from spark_featimp.models.refit.narrowing import ABOUT_COLUMNS
from spark_featimp.models.serialized import models_own_errors
from spark_featimp.models.structure import Matrix

_OFFSETS = ("init_score", "base_margin", "baseline")
_PER_ROW = ("sample_weight", "groups", *_OFFSETS)
_QUERIES = ("group", "qid", "group_id")
_EARLIER_MODELS = ("init_model", "xgb_model")


def per_row_names(fit_params: Mapping[str, Any], n_rows: int) -> list[str]:
    """Return the `fit_params` that hold a value for each training row, and refuse unusable ones."""
    found = []
    for key, value in fit_params.items():
        name = key.split("__")[-1]
        if name in (*_QUERIES, "pairs"):
            raise OptionError(
                f"fit_params has {key}, which depends on the order of the rows. Leave it out, and "
                "name the column of the queries in query_col."
            )
        if name in _EARLIER_MODELS:
            raise OptionError(
                f"fit_params has {key}, a fitted model that no column can be taken out of. Leave "
                "it out, and pass an unfitted estimator with all the trees."
            )
        is_about_others = name in ABOUT_COLUMNS or "eval" in name or name.endswith("_val")
        if isinstance(value, list | tuple | np.ndarray | pd.Series | pd.DataFrame):
            if name in _PER_ROW and len(value) != n_rows:
                raise OptionError(
                    f"{key} in fit_params has {len(value):,} values, for {n_rows:,} training rows. "
                    "Give one for each row or, for weights, name a column in weight_col."
                )
            if len(value) == n_rows and not is_about_others:
                found.append(key)
    return found


@dataclass
class FitArguments:
    """Holds what each refit is given besides its features and labels.

    Its methods take the training rows, with all of their columns.
    """

    weight_col: str | None = None
    query_col: str | None = None
    fixed: Params = field(default_factory=dict)
    per_row: dict[str, np.ndarray] = field(default_factory=dict)
    """The `fit_params` that have a value for each training row, in the order of those rows."""
    offset_col: str | None = None

    def order(self, rows: pd.DataFrame, positions: np.ndarray | None = None) -> np.ndarray:
        """Return `positions`, by default all, in the order to fit on: a query's rows together."""
        order = np.arange(len(rows)) if positions is None else positions
        if self.query_col is None:
            return order
        queries, _ = pd.factorize(rows[self.query_col].iloc[order])
        return order[np.argsort(queries, kind="stable")]

    def weights(self, rows: pd.DataFrame) -> np.ndarray | None:
        """Return the rows' weights from `weight_col` or from `fit_params`, if either has any."""
        if self.weight_col is not None:
            return as_numbers(rows[self.weight_col]).to_numpy()
        return next((v for k, v in self.per_row.items() if k.endswith("sample_weight")), None)

    def of_rows(self, estimator: Any, rows: pd.DataFrame, order: np.ndarray) -> Params:
        """Return the arguments that depend on the rows, named as `estimator.fit` takes them."""
        params = {name: values[order] for name, values in self.per_row.items()}
        prefix, final = _final_step(estimator)
        takes = inspect.signature(final.fit).parameters
        if type(final).__name__.endswith("Ranker") and self.query_col is None:
            raise OptionError("A ranker is fitted on queries. Name their column in query_col.")
        if self.offset_col is not None:
            name = next((prefix + name for name in _OFFSETS if name in takes), None)
            if name is None or name in params:
                raise OptionError(
                    f"offset_col is given to each refit, and the fit of {type(final).__name__} "
                    "takes no offset, or gets one in fit_params too. Leave one of them out."
                )
            params[name] = as_numbers(rows[self.offset_col]).to_numpy()[order]
        queries = None
        if self.query_col is not None and any(name in takes for name in _QUERIES):
            queries, _ = pd.factorize(rows[self.query_col].iloc[order])
            if "group" in takes:
                params[f"{prefix}group"] = np.bincount(queries)
            else:
                params[f"{prefix}group_id"] = queries
        if self.weight_col is None:
            return params
        weights = as_numbers(rows[self.weight_col]).to_numpy()[order]
        weighted = dict.fromkeys(_weight_names(estimator), weights)
        if twice := weighted.keys() & params.keys():
            raise OptionError(f"Both weight_col and fit_params give {min(twice)}. Keep weight_col.")
        if queries is not None and "group_weight" in takes:  # CatBoost
            weighted = {f"{prefix}group_weight": self._of_queries(weights, queries)[queries]}
        elif queries is not None and "qid" in takes:  # XGBoost
            weighted = dict.fromkeys(weighted, self._of_queries(weights, queries))
        return params | weighted

    def _of_queries(self, weights: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Return one weight for each query, or raise if the weights vary within one."""
        of_queries = weights[np.unique(queries, return_index=True)[1]]
        if (of_queries[queries] != weights).any():
            raise DataError(
                f"This ranker weighs whole queries, and {self.weight_col!r} varies within one. "
                "Give all rows of a query the same weight."
            )
        return of_queries

    def fit(
        self,
        unfitted: UnfittedCopy,
        features: Matrix,
        labels: Any,
        rows: pd.DataFrame,
        order: np.ndarray,
        who: str,
    ) -> Any:
        """Fit the copy on `features` and `labels`, which are in the order `order` of `rows`."""
        params = unfitted.fit_params | self.of_rows(unfitted.estimator, rows, order)
        # Callbacks keep state, so each refit gets its own.
        params |= {name: deepcopy(value) for name, value in params.items() if _has_code(value)}
        if unfitted.takes_text and features.shape[1] == 1:
            features = pd.Series(np.ravel(features), dtype=object)
        try:
            with models_own_errors(who):
                unfitted.estimator.fit(features, labels, **params)
        except ModelError as error:
            raise ModelError(
                f"{error}\nIf its fit needs further arguments, give them in fit_params."
            ) from error.__cause__
        unfitted.check_positions()
        return unfitted.estimator

    def digest(self, rows: pd.DataFrame) -> str:
        """Return a digest that tells these rows and `fit_params` from others, for a resumed run."""
        import joblib

        # A callback has no lasting identity, and may not pickle.
        values = {k: v for k, v in self.fixed.items() if not _has_code(v)}
        return str(joblib.hash([hash_rows(rows), values, self.per_row]))


def _has_code(value: Any) -> bool:
    return any(map(_has_code, value)) if isinstance(value, list | tuple) else callable(value)


def _member(estimator: Any) -> Any:
    """Return the estimator that a wrapper's `fit` hands further arguments to, or None."""
    parameters = inspect.signature(estimator.fit).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    members = (getattr(estimator, name, None) for name in MEMBERS)
    return next((member for member in members if hasattr(member, "fit")), None)


def _final_step(estimator: Any) -> tuple[str, Any]:
    """Return the estimator that learns, and the prefix of the arguments that reach its `fit`."""
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        prefix, final = _final_step(last)
        return step_prefix(name) + prefix, final
    member = _member(estimator)
    return ("", estimator) if member is None else _final_step(member)


def _weight_names(estimator: Any) -> list[str]:
    """Return the arguments of `estimator.fit` by which weights reach the estimator that learns."""
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        return [step_prefix(name) + inner for inner in _weight_names(last)]
    parameters, member = inspect.signature(estimator.fit).parameters, _member(estimator)
    if "sample_weight" in parameters:
        # A calibrator weighs its own fit, and cannot see into a pipeline to pass the weights on.
        is_blind = type(estimator).__name__ == "CalibratedClassifierCV" and hasattr(member, "steps")
        return ["sample_weight", *(_weight_names(member) if is_blind else [])]
    if member is not None:
        return _weight_names(member)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return ["sample_weight"]
    raise OptionError(
        f"weight_col weighs the refits, and the fit of {type(estimator).__name__} takes no "
        "sample_weight. Leave weight_col out."
    )
