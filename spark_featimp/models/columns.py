"""Find the model's columns in the data, and give them the types that they had in training."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.errors import DataError, OptionError, listing, near_matches
from spark_featimp.models.model import ColumnSpec, Model

_NOT_TIMES = ("string", "integer", "floating")
_OTHER_KINDS = {"date": _NOT_TIMES, "timestamp": _NOT_TIMES, "boolean": ("string",)}


@dataclass(frozen=True, eq=False)
class Column:
    """Ties one input of the model to its column in the data."""

    name: str
    """Its name in results, and in the frames that methods work on."""
    model_name: str
    data_name: str
    position: int
    """Its position among the model's inputs."""
    spec: ColumnSpec


def input_names(model: Model, feature_cols: Sequence[str] | None) -> list[str]:
    """Return the names of the model's inputs in its own order, checking `feature_cols`."""
    if feature_cols is None and model.names is None:
        count = f"{model.n_inputs} " if model.n_inputs else ""
        raise OptionError(
            f"{model.description} does not know the names of its {count}inputs. List them in "
            "training order in feature_cols= (--feature-cols on the command line)."
        )
    names = list(feature_cols or model.names or [])
    limits.FEATURES.check(len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise OptionError(f"feature_cols lists {listing(repeated)} twice. Name each input once.")
    if model.names is not None and feature_cols is not None:
        given = {folded(name): name for name in names}
        if set(given) != set(map(folded, model.names)):
            raise OptionError(
                f"The model was fitted on the columns {listing(model.names)}, and feature_cols "
                "lists others. Leave feature_cols out, and rename the data's columns if need be."
            )
        return [name if name in names else given[folded(name)] for name in model.names]
    if model.n_inputs not in (None, len(names)):
        raise OptionError(
            f"The model takes {model.n_inputs} inputs, but feature_cols lists {len(names)}. List "
            "every input, in training order."
        )
    return names


def match_columns(
    model: Model, names: Sequence[str], available: Sequence[str], reserved: Collection[str]
) -> list[Column]:
    """Find each of the model's inputs among the `available` columns of the data.

    An input that a pipeline drops is left out if it is absent, or `reserved` for another role.
    """
    specs = model.column_specs(None)
    finder = NameFinder(available)
    columns, absent = [], []
    for position, name in enumerate(names):
        spec, found = specs.get(position, ColumnSpec()), finder.find(name)
        if spec.unused and (found is None or found in reserved):
            continue
        if found is None:
            absent.append(name)
        else:
            model_name = model.names[position] if model.names else name
            columns.append(Column(_with_spaces_of(name, found), model_name, found, position, spec))
    if absent:
        spare = [name for name in available if name not in names]
        shown = ", ".join(f"{name!r}{near_matches(name, spare)}" for name in absent[:8])
        more = f" and {len(absent) - 8:,} more" if len(absent) > 8 else ""
        raise DataError(
            f"The data lacks the model's columns {shown}{more}. It has {listing(available, 12)}. "
            "Add or rename those columns."
        )
    return columns


class NameFinder:
    """Finds a column by its exact name, or else whatever its letter case and stray spaces."""

    def __init__(self, available: Sequence[str]) -> None:
        self._available = available
        self._by_folded: dict[str, list[str]] = {}
        for name in available:
            self._by_folded.setdefault(folded(name), []).append(name)

    def find(self, name: str) -> str | None:
        """Return the data's name for a column, or None. Raise if several columns match."""
        alike = self._by_folded.get(folded(name), [])
        matches = [other for other in alike if other == name] or alike
        if len(matches) > 1:
            raise DataError(
                f"The data has {len(matches)} columns for {name!r}: {listing(matches)}. Drop or "
                "rename all but one."
            )
        return matches[0] if matches else None

    def require(self, name: str, option: str) -> str:
        """Return the data's name for the column that `option` names, or raise if it is absent."""
        found = self.find(name)
        if found is None:
            raise DataError(
                f"{option} names {name!r}, which is not a column of the data"
                f"{near_matches(name, self._available)}. Choose from "
                f"{listing(self._available, 12)}."
            )
        return found


def folded(name: str) -> str:
    """Normalise a name, so that letter case and stray spaces do not matter.

    Underscores count as spaces, since LightGBM stores spaces as underscores.
    """
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()


def _with_spaces_of(model_name: str, data_name: str) -> str:
    """Return the model's spelling, but with the spaces that LightGBM turned into underscores."""
    for spelling in (data_name, data_name.strip()):
        if len(spelling) == len(model_name):
            pairs = zip(model_name, spelling, strict=True)
            return "".join(" " if (own, seen) == ("_", " ") else own for own, seen in pairs)
    return model_name


def conform(frame: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    """Return the model's columns of `frame`, in its order and in the types of their specs.

    Such rows are called conformed throughout the package.
    """
    out = frame[[column.name for column in columns]]
    changed = {}
    for column, dtype in zip(columns, out.dtypes, strict=True):
        if not _is_as_wanted(dtype, column.spec):
            changed[column.name] = conformed(out[column.name], column.spec)
    return with_columns(out, changed) if changed else out


def _is_as_wanted(dtype: Any, spec: ColumnSpec) -> bool:
    is_plain = dtype.kind in "biuf" and spec.kind in ("number", "code", "any")
    return (is_plain and not spec.as_category and not _takes_decimals(spec)) or spec.unused


def _takes_decimals(spec: ColumnSpec) -> bool:
    return spec.levels is not None and spec.levels.inferred_type == "decimal"


def rows_with_missing(frame: pd.DataFrame) -> np.ndarray:
    """Return the position of the first missing value of each column that has one."""
    is_missing = frame.isna().to_numpy()
    return is_missing.argmax(axis=0)[is_missing.any(axis=0)]


def with_columns(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return `frame` with these columns set, without copying the others as `assign` does."""
    if list(columns) == list(frame.columns):
        return pd.DataFrame(dict(columns), frame.index)
    if len(columns) > max(8, frame.shape[1] // 8):  # setting one takes time in the frame's width
        return pd.DataFrame({**dict(frame.items()), **columns}, frame.index, copy=False)
    out = frame.copy(deep=False)
    for name, values in columns.items():
        out[name] = values
    return out


def conformed(values: pd.Series, spec: ColumnSpec) -> pd.Series:
    """Convert one column to the type in its spec, or raise if it holds another kind of value."""
    if _is_as_wanted(values.dtype, spec):
        return values
    is_category = isinstance(values.dtype, pd.CategoricalDtype)
    if spec.kind == "number" and values.dtype.kind == "O" and not is_category:
        # An encoder that was fitted on numbers held as objects takes only those.
        is_encoded = spec.levels is not None and _inferred(values) in ("integer", "floating")
        values = values if is_encoded else as_numbers(values)
    elif values.dtype.kind == "f" and _takes_decimals(spec):
        values = _as_decimals(values)
    elif spec.kind == "number" and values.dtype.kind in "mM":
        raise DataError(
            f"Column {values.name!r} holds dates or durations, but the model takes a number there. "
            "Convert it as it was converted for training."
        )
    elif spec.kind == "text" and values.dtype.kind in "biufM" and values.notna().any():
        example = "text" if spec.levels is None else f"text such as {listing(spec.levels[:3])}"
        raise DataError(
            f"Column {values.name!r} holds {values.dtype} values such as "
            f"{listing(values.dropna()[:3])}, but the model was trained on {example}. Read or "
            "cast it as text, spelled as in training."
        )
    elif spec.kind == "date" and values.dtype.kind == "M":
        values = values.dt.date
    elif spec.kind in _OTHER_KINDS and _inferred(values) in _OTHER_KINDS[spec.kind]:
        raise DataError(
            f"Column {values.name!r} holds values such as {listing(values.dropna()[:3])}, but the "
            f"model was trained on a {spec.kind} there. Cast the column to that type."
        )

    if spec.as_category and spec.levels is not None:
        present = pd.Index(values.dropna().astype(object).unique(), dtype=object)
        unseen = present[spec.levels.astype(object).get_indexer(present) < 0]
        # Unseen values stay, so that the model treats them, or refuses them, as it would itself.
        levels = spec.levels.append(pd.Index(unseen.tolist())) if len(unseen) else spec.levels
        codes = levels.astype(object).get_indexer(values.astype(object))
        return pd.Series(pd.Categorical.from_codes(codes, levels), values.index, name=values.name)
    if spec.missing_is_none and values.dtype.kind == "O":
        return values.astype(object).where(values.notna(), None)
    return values


def _inferred(values: pd.Series) -> str:
    return str(pd.api.types.infer_dtype(values.dropna())) if values.notna().any() else "empty"


def _as_decimals(values: pd.Series) -> pd.Series:
    return values.astype(object).map(lambda value: Decimal(str(value)), na_action="ignore")


def as_numbers(values: pd.Series) -> pd.Series:
    """Convert a column to floats, or raise an error that names values that are not numbers."""
    if values.dtype.kind in "biuf":
        return pd.Series(values.to_numpy(float, na_value=np.nan), values.index, name=values.name)
    numbers = pd.to_numeric(values.astype(object), errors="coerce").astype(float)
    if (bad := numbers.isna() & values.notna()).any():
        raise DataError(
            f"Column {values.name!r} must hold numbers, but has "
            f"{listing(values[bad].unique(), 3)}. Correct those values or, if the model was "
            "trained on an encoded column, pass the whole pipeline."
        )
    return numbers


def count_unseen(values: pd.Series, spec: ColumnSpec) -> int:
    """Count the values that are outside the levels that the model knows."""
    if spec.levels is None:
        return 0
    present = values.dropna()
    if spec.kind == "date" and present.dtype.kind == "M":
        present = present.dt.date
    elif spec.kind == "number" and present.dtype.kind == "O":
        present = as_numbers(present)
    elif present.dtype.kind == "f" and _takes_decimals(spec):
        present = _as_decimals(present)
    return int((~present.astype(object).isin(spec.levels.astype(object))).sum())
