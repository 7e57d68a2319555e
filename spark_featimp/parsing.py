"""Turns keyword arguments or a job file's mappings into checked options."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import pandas as pd

from spark_featimp.errors import OptionError, Problems, listing, near_matches
from spark_featimp.options import DataSpec, Options

_Options = TypeVar("_Options", bound=Options)

# These hold the user's own objects, which must arrive as they are.
_OPAQUE = ("methods", "scoring", "background", "train_data", "dtypes", "data", "fit_params")
_NAMES_COLUMNS = re.compile(r"\w+_cols?|by|features|within")
_TYPE_WORDS = {str: "text", int: "an integer", float: "a number", bool: "true or false"}
_TYPE_WORDS |= {list: "a list", dict: "a mapping"}

Remedy = Callable[[str], str | None]
"""Says where a key belongs that was given in the wrong place, if that is known."""


def parse(
    kind: type[_Options], values: Any, where: str, misplaced: Remedy | None = None
) -> _Options:
    """Check a mapping of options, or a struct of unchecked ones. Messages call it `where`."""
    if isinstance(values, kind):
        values = msgspec.structs.asdict(values)
    if not isinstance(values, Mapping):
        raise OptionError(
            f"{where} is {_shown(values)}, but must be a mapping of options, such as `name: value`."
        )
    problems, checked = Problems(), {}
    for key, value in values.items():
        with problems.noted():
            checked[key] = _checked(kind, key, value, where, misplaced)
    problems.raise_any()
    return kind(**checked)


def _checked(
    kind: type[Options], key: Any, value: Any, where: str, misplaced: Remedy | None
) -> Any:
    """Check one option, so that a wrong one does not hide the next."""
    if key not in kind.__struct_fields__:
        if kind is DataSpec and value is None:  # in YAML, the rest of the value before it
            raise OptionError(
                f"In {where}, a key has no value. Put a space after each colon, and values that "
                "hold a comma in quotes."
            )
        key, known = str(key), kind.__struct_fields__
        choices = f"Its options are {', '.join(known)}." if known else "It takes none."
        remedy = (misplaced and misplaced(key)) or choices
        raise OptionError(
            f"In {where}, there is no option {key!r}{near_matches(key, known)}. {remedy}"
        )
    plain = value if key in _OPAQUE else _plain(value)
    plain = _as_names(plain) if _NAMES_COLUMNS.fullmatch(key) else plain
    try:  # not strict, because YAML reads 1e-3 as text
        return getattr(msgspec.convert({key: plain}, kind, strict=False), key)
    except msgspec.ValidationError as error:
        problem = str(error).partition(" - at `$")[0].replace("`", "")
    given = _shown(plain)
    if problem.startswith("Invalid enum value"):
        given, problem = listing([plain]), f"Expected {accepted(get_type_hints(kind)[key])}"
    raise OptionError(f"In {where}, {key} is {given}. {problem}.")


def _shown(value: Any) -> str:
    """Name a wrong value by its kind, unless it is a number: misplaced text may be a secret."""
    if value is None or isinstance(value, bool | int | float):
        return repr(value)
    return _TYPE_WORDS.get(type(value), f"a {type(value).__name__}")


def accepted(annotation: Any) -> str:
    """Describe in words the values that an option's type accepts."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return accepted(arguments[0])
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        return " or ".join(accepted(one) for one in arguments if one is not NoneType)
    return _TYPE_WORDS.get(origin or annotation, "any")


def _as_names(value: Any) -> Any:
    """Turn the integers among column names into text.

    A column may be called 2024, which YAML and pandas both hand over as a number.
    """
    if isinstance(value, Mapping):
        return {_as_names(key): _as_names(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_names(item) for item in value]
    return str(value) if type(value) is int else value


def _plain(value: Any) -> Any:
    """Convert NumPy, pandas and path objects to the built-in types that they stand for."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return None if np.ma.is_masked(value) else _plain(value[()])
    if isinstance(value, list | tuple | range | pd.Index | pd.Series | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) and value.dtype.kind != "M" else value


def parse_data(data: Any, where: str) -> Any:
    """Turn a path or a mapping into a checked `DataSpec`. Return anything else as it is."""
    if isinstance(data, str | os.PathLike):
        data = {"path": data}
    if not isinstance(data, Mapping):
        return data
    spec = parse(DataSpec, data, where)
    if (spec.path and spec.table) or not (spec.path or spec.table or spec.format):
        raise OptionError(f"{where} needs either a path or a table. Give one of them.")
    if re.match(r"\s*(\(|(select|with)\s)", spec.table or "", re.IGNORECASE):
        raise OptionError(
            f"In {where}, table is a query. Give a table's or a view's name, and put any condition "
            "in `where`."
        )
    return spec


def parse_dtypes(dtypes: Mapping[str, Any] | None) -> dict[str, Any]:
    """Turn the `dtypes` option into pandas dtypes. A list stands for a category's levels."""
    parsed = {}
    for name, dtype in (dtypes or {}).items():
        try:
            is_levels = isinstance(dtype, list | tuple | pd.Index | np.ndarray)
            found = pd.CategoricalDtype(dtype) if is_levels else pd.api.types.pandas_dtype(dtype)
            # NumPy's str, which pandas 1 and 2 take "str" for, would spell a missing value "nan".
            parsed[str(name)] = np.dtype(object) if found.kind == "U" else found
        except (TypeError, ValueError):
            raise OptionError(
                f"dtypes has no valid type for {name!r}. Give a pandas dtype, such as 'category' "
                "or 'Int64', or a list of distinct levels without a missing value."
            ) from None
    return parsed
