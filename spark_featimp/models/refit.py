"""Unfitted copies of a scikit-learn-style estimator that do without some of its columns."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from spark_featimp.errors import ModelError

_SEEDS = ("random_state", "random_seed")
# Parameters that list columns, and parameters that hold one entry per column.
_SELECTORS = (
    "categorical_features",
    "cat_features",
    "categorical_feature",
    "text_features",
    "cols",
)
_PER_COLUMN = (
    "monotonic_cst",
    "monotone_constraints",
    "feature_types",
    "feature_weights",
    "categories",
)


def unfitted_copy(estimator: Any) -> Any:
    """A search gives its winner, so that a refit measures the features and not the search."""
    from sklearn.base import clone

    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise ModelError(
            f"Drop-column importance refits the model, and a {type(estimator).__name__} has no fit "
            "and get_params. Pass a scikit-learn-style estimator, or an unfitted Spark ML Pipeline."
        )
    return clone(getattr(estimator, "best_estimator_", estimator))


def reseeded(estimator: Any, seed: int) -> Any:
    seeds = [name for name in estimator.get_params() if name.rpartition("__")[2] in _SEEDS]
    if not seeds and type(estimator).__module__.startswith("catboost"):
        seeds = ["random_seed"]  # CatBoost lists only the parameters that were set
    return estimator.set_params(**dict.fromkeys(seeds, seed)) if seeds else estimator


def without_columns(estimator: Any, names: Sequence[str], dropped: Collection[str]) -> Any:
    """Change an unfitted estimator, in place, to take `names` without `dropped`."""
    if hasattr(estimator, "steps"):
        for _, step in estimator.steps:
            without_columns(step, names, dropped)
            if hasattr(step, "transformers"):  # it renames and moves columns; later steps see those
                break
    elif hasattr(estimator, "transformers"):
        kept = []
        for label, step, selector in estimator.transformers:
            selected = _selected(selector, names)
            if selected is None:
                kept.append((label, step, selector))
            elif not set(selected) <= set(dropped):
                step = without_columns(step, selected, dropped)
                kept.append((label, step, _narrowed(selector, names, dropped)))
        estimator.transformers = kept
    elif hasattr(estimator, "get_params"):
        for name, value in estimator.get_params(deep=False).items():
            if name in _SELECTORS and not isinstance(value, str) and _selected(value, names):
                estimator.set_params(**{name: _narrowed(value, names, dropped)})
            elif name in _PER_COLUMN and not isinstance(value, str) and value is not None:
                estimator.set_params(**{name: _entries_kept(value, names, dropped)})
            elif name in ("estimator", "regressor"):
                without_columns(value, names, dropped)
            elif name in ("estimators", "transformer_list"):
                for _, member in value:
                    without_columns(member, names, dropped)
    return estimator


def _selected(selector: Any, names: Sequence[str]) -> list[str] | None:
    """The columns that a selector picks; None for one that picks from whatever it is given."""
    if selector is None or callable(selector):
        return None
    if isinstance(selector, slice):
        import pandas as pd

        columns = pd.Series(names, names)
        is_named = isinstance(selector.start or selector.stop, str)
        return list(columns.loc[selector] if is_named else columns.iloc[selector])
    entries = np.atleast_1d(selector)
    if entries.dtype.kind in "bi":
        return list(np.array(names, object)[entries])
    return entries.tolist()


def _narrowed(selector: Any, names: Sequence[str], dropped: Collection[str]) -> Any:
    kept = [name for name in _selected(selector, names) or [] if name not in dropped]
    if isinstance(selector, slice) or np.asarray(selector).dtype.kind in "bi":
        remaining = [name for name in names if name not in dropped]
        kept = [remaining.index(name) for name in kept]  # type: ignore[misc]
    return kept[0] if np.isscalar(selector) else kept


def _entries_kept(entries: Any, names: Sequence[str], dropped: Collection[str]) -> Any:
    if isinstance(entries, dict):
        return {name: entry for name, entry in entries.items() if name not in dropped}
    if len(entries) != len(names):
        return entries
    kept = [entry for name, entry in zip(names, entries, strict=True) if name not in dropped]
    return tuple(kept) if isinstance(entries, tuple) else kept
