"""From keyword arguments or a job file's mappings to checked options."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
import pandas as pd

from spark_featimp.errors import SECRET_NAME, OptionError, listing, near_matches, redact
from spark_featimp.methods.options import METHOD_OPTIONS, DataSpec, Options

_Options = TypeVar("_Options", bound=Options)

# These hold the user's own objects, which must arrive as they are.
_OPAQUE = ("scoring", "background", "train_data", "dtypes", "data")
_METHOD_ALIASES = {
    "pdp": "dependence", "ice": "dependence", "partial_dependence": "dependence",
    "shap_values": "shap", "permutation_importance": "permutation",
    "impurity_importance": "impurity", "drop_column_importance": "drop_column",
    "accumulated_local_effects": "ale",
}  # fmt: skip


def parse(kind: type[_Options], values: Any, where: str) -> _Options:
    """`where` names the mapping in messages."""
    if isinstance(values, kind):
        return values
    if not isinstance(values, Mapping):
        raise OptionError(f"{where} must be a mapping of options, not {values!r}.")
    known = kind.__struct_fields__
    for key in values:
        if key not in known:
            choices = f"Its options are {', '.join(known)}." if known else "It takes none."
            raise OptionError(
                f"{where} has no option {key!r}{near_matches(str(key), known)}. {choices}"
            )
    plain = {key: value if key in _OPAQUE else _plain(value) for key, value in values.items()}
    try:
        return msgspec.convert(plain, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        key = re.match(r"\w*", path)[0]  # type: ignore[index]
        given = f"{key} is {values[key]!r}. " if key in values else ""
        raise OptionError(f"In {where}, {given}{problem.replace('`', '')}.") from None


def _plain(value: Any) -> Any:
    """NumPy, pandas and path objects as the built-in types that they stand for."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | pd.Index | pd.Series | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) and value.dtype.kind != "M" else value


def parse_methods(methods: str | Sequence[str] | Mapping[str, Any]) -> dict[str, Options]:
    """A list of names, or a mapping from names to options, in the order in which methods run."""
    if isinstance(methods, str):
        methods = [methods]
    if not isinstance(methods, Mapping):
        if not all(isinstance(name, str) for name in methods):
            raise OptionError(
                "methods must be a list of names, or a mapping from names to options."
            )
        methods = dict.fromkeys(methods)
    parsed = {}
    for given, values in methods.items():
        name = _METHOD_ALIASES.get(given, given)
        if name not in METHOD_OPTIONS:
            raise OptionError(
                f"Unknown method {given!r}{near_matches(str(given), METHOD_OPTIONS)}. Choose from "
                f"{listing(METHOD_OPTIONS)}."
            )
        parsed[name] = parse(
            METHOD_OPTIONS[name], {} if values is None else values, f"method {name}"
        )
    if not parsed:
        raise OptionError("methods is empty. Name a method, or leave it out to run all that apply.")
    return {name: parsed[name] for name in METHOD_OPTIONS if name in parsed}


def parse_data(data: Any, where: str) -> Any:
    """A path or mapping becomes a `DataSpec`; a DataFrame stays."""
    if isinstance(data, str | os.PathLike):
        data = {"path": data}
    if not isinstance(data, Mapping):
        return data
    spec = parse(DataSpec, data, where)
    if (spec.path and spec.table) or not (spec.path or spec.table or spec.format):
        raise OptionError(f"{where} needs either a path or a table.")
    return spec


def parse_dtypes(dtypes: Mapping[str, Any] | None) -> dict[str, Any]:
    parsed = {}
    for name, dtype in (dtypes or {}).items():
        try:
            is_levels = isinstance(dtype, list | tuple | pd.Index | np.ndarray)
            parsed[name] = (
                pd.CategoricalDtype(dtype) if is_levels else pd.api.types.pandas_dtype(dtype)
            )
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"dtypes has {dtype!r} for {name!r}: {error}. Give a pandas dtype, or a list of levels."
            ) from None
    return parsed


def described(value: Any) -> Any:
    """Options as JSON for the `run` table: no rows, no objects and no credentials."""
    if isinstance(value, DataSpec):
        options = {
            name: "***"
            if re.search(f"{SECRET_NAME}|user", name, re.IGNORECASE)
            else described(item)
            for name, item in value.options.items()
        }
        return described(msgspec.structs.asdict(value)) | {"options": options}
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return {str(name): described(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    if hasattr(type(value), "columns"):
        return "a DataFrame"
    if isinstance(value, pd.CategoricalDtype) and value.categories is not None:
        return described(value.categories.tolist())
    return redact(getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", str(value)))
