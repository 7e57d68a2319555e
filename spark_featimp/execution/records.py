"""Starting a run's record, which describes its options with no rows, objects or secrets."""

from __future__ import annotations

import datetime as dt
import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache
from importlib import metadata
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from spark_featimp.models.model import Model
from spark_featimp.redaction import BLANK, is_public_option, is_secret_name, redact, redact_sql
from spark_featimp.runs import View
from spark_featimp.tables import RunRecord
from spark_featimp.version import __version__

_LIBRARIES = ("pyspark", "numpy", "pandas", "pyarrow", "numba", "scikit-learn")
_MODEL_LIBRARIES = ("xgboost", "xgboost-cpu", "lightgbm", "catboost")
# Values whose text is short and says what they are.
_TIMES = dt.date | dt.time | dt.timedelta | pd.Period | pd.Interval
_SPELLED = str | np.generic | Decimal | _TIMES | np.dtype | pd.api.extensions.ExtensionDtype
_PUBLIC_ARGUMENTS = re.compile(
    r"(\w+__)?(eval_metric|eval_names|feature_name|categorical_feature|(cat|text)_features"
    r"|average|multi_class|pos_label|labels)"
)


def new_record(model: Model, **fields: Any) -> RunRecord:
    """Return the record of a run on this model, with further `fields` of `RunRecord`."""
    classes = None if model.classes is None else [str(label) for label in model.classes]
    fields |= {"model": model.description, "model_kind": model.kind, "classes": classes}
    return RunRecord(**fields, versions=dict(_versions()))


@cache
def _versions() -> dict[str, str]:
    versions = {"spark-featimp": __version__, "python": platform.python_version()}
    for library in (*_LIBRARIES, *_MODEL_LIBRARIES):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def described(value: Any) -> Any:
    """Return an option's value as the `run` table stores it. No data is read or computed."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return {str(name): _described_entry(name, item) for name, item in value.items()}
    if isinstance(value, pd.CategoricalDtype) and value.categories is not None:
        value = value.categories.tolist()
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return redact(str(value)) if isinstance(value, _SPELLED) else _described_object(value)


def _described_entry(name: Any, value: Any) -> Any:
    if name == "where" and isinstance(value, str):
        return redact_sql(value)
    if name == "options" and isinstance(value, Mapping):  # a reader's
        return {
            redact(str(key)): described(item) if is_public_option(str(key), item) else BLANK
            for key, item in value.items()
        }
    if name in ("data", "train_data", "background") and isinstance(value, tuple | list):
        return "rows in memory"
    if name == "fit_params" and isinstance(value, Mapping):
        return _described_arguments(value)
    return described(value)


def _described_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Describe keyword arguments for the user's own code, which may be rows or credentials."""
    shown = {}
    for name, value in arguments.items():
        if _PUBLIC_ARGUMENTS.fullmatch(name):
            shown[name] = described(value)
        elif isinstance(value, str | bytes) or is_secret_name(name):
            shown[name] = BLANK
        elif isinstance(value, list | tuple | Mapping):
            shown[name] = f"a {type(value).__name__} of length {len(value):,}"
        else:
            shown[name] = described(value)
    return shown


def _described_object(value: Any) -> str:
    """Name an object without its `repr`, which may hold rows or start a computation."""
    if isinstance(value, View):
        return "an earlier result"
    if hasattr(type(value), "columns"):
        return "a DataFrame"
    if isinstance(value, np.ndarray | pd.Series | pd.Index):
        return f"an array of shape {value.shape}"
    if callable(value) and hasattr(value, "_score_func"):  # from scikit-learn's make_scorer
        arguments = [f"{key}={item}" for key, item in _described_arguments(value._kwargs).items()]
        if value._sign < 0:
            arguments.append("greater_is_better=False")
        return f"make_scorer({', '.join([described(value._score_func), *arguments])})"
    is_named = callable(value) and hasattr(value, "__name__")
    return str(value.__name__) if is_named else f"a {type(value).__name__}"
