"""Take columns out of the parameters and `fit` arguments that refer to them."""

from __future__ import annotations

import json
from ast import literal_eval
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import OptionError
from spark_featimp.models.columns import folded
from spark_featimp.models.readers.lineage import Lineage, Origin
from spark_featimp.models.structure import MIXED

# Parameters that pick columns, that list several such picks, and that have an entry per column.
CATEGORY_SELECTORS = ("categorical_column", "categorical_feature", "categorical_features")
_CATBOOST_SELECTORS = ("cat_features", "text_features", "embedding_features", "ignored_features")
_SELECTORS = (*CATEGORY_SELECTORS, *_CATBOOST_SELECTORS, "cols")
_LISTS_OF_SELECTORS = ("interaction_constraints", "interaction_cst")
_PER_COLUMN = (
    "monotonic_cst",
    "monotone_constraints",
    "feature_types",
    "feature_weights",
    "feature_contri",
    "feature_name",
    "categories",
)
VALIDATION_ROWS = ("eval_set", "eval_X", "X_val")
ABOUT_COLUMNS = (*_SELECTORS, *_LISTS_OF_SELECTORS, *_PER_COLUMN)


@dataclass
class Inputs:
    """Holds the columns that one step of a model takes, and those that a refit does without."""

    names: Sequence[str]
    """Empty where they are not known."""
    dropped: Collection[str] = ()
    is_remade: bool = False
    """Whether an earlier step, such as PCA, makes the kept columns out of dropped ones too."""
    used_positions: bool = field(default=False, init=False)
    """Whether a parameter was narrowed by position, so that the step must get exactly `kept`."""

    @property
    def kept(self) -> list[str]:
        return [name for name in self.names if name not in self.dropped]

    def after(self, step: Any, following: Any) -> Inputs:
        """Return the inputs of `following`, the step of a pipeline that comes after `step`."""
        origins = None
        if self.names and getattr(step, "n_features_in_", None) == len(self.names):
            origins = Lineage().follow(step, [Origin(i, True) for i in range(len(self.names))])
        seen = names_seen_by(following)
        if origins is not None:
            names = seen if len(seen) == len(origins) else _numbered(len(origins))
            lost = {i for i, name in enumerate(self.names) if name in self.dropped}
            sources = [origin.source for origin in origins]
            dropped = {name for name, source in zip(names, sources, strict=True) if source in lost}
            return Inputs(names, dropped, self.is_remade or (MIXED in sources and bool(lost)))
        if not set(seen).isdisjoint(self.names):  # a step of the user's own that passes names on
            gone = set(map(folded, self.dropped))  # LightGBM records spaces as underscores
            return Inputs(seen, {name for name in seen if folded(name) in gone}, self.is_remade)
        is_remade = self.is_remade or (
            bool(self.dropped) and hasattr(step, "transform") and hasattr(step, "n_features_in_")
        )
        if hasattr(step, "transformers") or len(seen) not in (0, len(self.names)):
            return Inputs(seen, (), is_remade)
        return Inputs(self.names, self.dropped, is_remade)

    def narrowed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of `params` that refer to columns, without the dropped columns."""
        if not self.names:
            return {}
        changed = {}
        for name, value in params.items():
            is_written_out = isinstance(value, str) and value.startswith(("(", "["))  # in XGBoost
            if name in VALIDATION_ROWS and value is not None:
                changed[name] = self._validation_rows(name, value)
            elif name in ABOUT_COLUMNS and is_written_out:
                entries = json.dumps(self._narrowed(name, list(literal_eval(value))))
                changed[name] = value[0] + entries[1:-1] + value[-1]
            elif name in ABOUT_COLUMNS and not (value is None or isinstance(value, str)):
                changed[name] = self._narrowed(name, value)
            elif name == "mapping" and isinstance(value, list):  # of category_encoders
                changed[name] = [entry for entry in value if entry["col"] not in self.dropped]
        return changed

    def _narrowed(self, name: str, value: Any) -> Any:
        if name in _PER_COLUMN:
            return self._entries(value)
        if name in _SELECTORS:
            return self.selector(value)
        return [kept for group in value if (kept := self.selector(list(group)))]

    def selected(self, selector: Any) -> list[str] | None:
        """Return the columns that a selector picks; None if it picks from whatever it is given."""
        if selector is None or callable(selector) or not self.names:
            return None
        if isinstance(selector, slice):
            columns = pd.Series(self.names, self.names)
            is_named = isinstance(selector.start or selector.stop, str)
            return list(columns.loc[selector] if is_named else columns.iloc[selector])
        entries = np.atleast_1d(selector)
        if entries.dtype.kind in "bi":
            return list(np.array(self.names, object)[entries])
        return entries.tolist()

    def selector(self, selector: Any) -> Any:
        """Return a selector that picks the same columns from among the kept ones."""
        if (selected := self.selected(selector)) is None:
            return selector
        kept: list[Any] = [name for name in selected if name not in self.dropped]
        if isinstance(selector, slice) or np.asarray(selector).dtype.kind in "bi":
            self.used_positions = True
            positions = {name: i for i, name in enumerate(self.kept)}
            kept = [positions[name] for name in kept]
        if np.isscalar(selector):
            return kept[0] if kept else []
        return tuple(kept) if isinstance(selector, tuple) else kept

    def _entries(self, entries: Any) -> Any:
        if isinstance(entries, dict):  # by name or by position
            return {new: entries[key] for key in entries for new in self.selector([key])}
        if len(entries) != len(self.names):
            return entries
        self.used_positions = True
        pairs = zip(self.names, entries, strict=True)
        kept = [entry for name, entry in pairs if name not in self.dropped]
        if isinstance(entries, np.ndarray):
            return np.array(kept, entries.dtype)
        return tuple(kept) if isinstance(entries, tuple) else kept

    def _validation_rows(self, name: str, value: Any) -> Any:
        if self.is_remade:
            raise OptionError(
                f"{name} in fit_params holds columns that the pipeline makes out of several "
                f"others, so a column cannot be taken out of it. Leave {name} out: refits then "
                "have the fitted model's number of trees."
            )
        if name != "eval_set":
            is_several = isinstance(value, tuple)
            return tuple(map(self._matrix, value)) if is_several else self._matrix(value)
        pairs = value if isinstance(value, list) else [value]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise OptionError(
                "A column cannot be taken out of this eval_set in fit_params. Give it as a list "
                "of (X, y) pairs of frames or arrays."
            )
        return [(self._matrix(matrix), labels) for matrix, labels in pairs]

    def _matrix(self, matrix: Any) -> Any:
        if np.shape(matrix)[1:] != (len(self.names),):
            raise OptionError(
                f"Validation rows in fit_params have the shape {np.shape(matrix)}, and the "
                f"estimator takes {len(self.names)} columns. Give them as they were given to fit."
            )
        kept = [i for i, name in enumerate(self.names) if name not in self.dropped]
        if isinstance(matrix, pd.DataFrame):
            return matrix[self.kept] if set(matrix) == set(self.names) else matrix.iloc[:, kept]
        return (matrix.tocsr() if hasattr(matrix, "tocsr") else np.asarray(matrix))[:, kept]


def names_seen_by(step: Any) -> list[str]:
    """Return the names, or else numbers, of a fitted step's inputs; none if it does not say."""
    for attribute in ("feature_names_in_", "feature_names_", "feature_name_"):
        if (names := getattr(step, attribute, None)) is not None:
            return [str(name) for name in names]
    return _numbered(getattr(step, "n_features_in_", None) or 0)


def _numbered(n_columns: int) -> list[str]:
    return [f"column {i}" for i in range(n_columns)]
