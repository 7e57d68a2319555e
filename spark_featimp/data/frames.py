"""Data in memory of any kind, with or without separate labels, as a pandas frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.errors import DataError, listing
from spark_featimp.models.columns import folded, with_columns


def as_frame(data: Any, features: Sequence[str], labels: Sequence[str] = ()) -> Any:
    """Convert an array, an Arrow table, a Polars frame or a pair (X, y). Other data stays as it is.

    An array's columns are named `features`, or else x0, x1 and so on. Those of y are `labels`.
    """
    if isinstance(data, tuple) and len(data) == 2:
        return _with_labels(as_frame(data[0], features), data[1], labels)
    if not isinstance(data, np.ndarray):
        return _from_arrow(data)
    if data.ndim != 2 or (features and len(features) != data.shape[1]):
        wanted = (
            f"{len(features)} columns" if features else "a column for each of the model's inputs"
        )
        raise DataError(
            f"The data is an array of shape {data.shape}. Give it a row for each observation and "
            f"{wanted}, in the order of training."
        )
    names = list(features) or [f"x{i}" for i in range(data.shape[1])]
    return pd.DataFrame(data, columns=names).infer_objects()


def has_only_features(data: Any) -> bool:
    """Tell whether data comes as scikit-learn's X does, with the model's inputs in their order."""
    return isinstance(data, np.ndarray | tuple)


def separate_labels(data: Any, label_col: Any, features: Sequence[str] = ()) -> tuple[Any, Any]:
    """Return the data and the names of its labels.

    If `label_col` holds the labels themselves, the data becomes the pair (X, y), and they get names
    that no column of X has. An array's columns are called `features`.
    """
    if not pd.api.types.is_list_like(label_col):
        return data, label_col
    columns = [*_column_names(data), *features]
    is_one_per_row = hasattr(data, "shape") and len(label_col) == data.shape[0]
    entries = _from_arrow(label_col)
    if np.ndim(entries) == 1 and len(label_col) <= max(len(columns), 1_000):
        are_text = all(isinstance(name, str) for name in entries)
        if is_one_per_row and are_text and set(entries) <= set(columns):
            return data, label_col
        if not is_one_per_row and (are_text or isinstance(label_col, list | tuple | pd.Index)):
            return data, label_col
    given = pd.DataFrame(entries).columns
    default = ["y"] if len(given) == 1 else [f"y{i}" for i in range(len(given))]
    names, taken = [], set(map(folded, columns))
    for own, name in zip(given, default, strict=True):
        name = own if isinstance(own, str) and own else name
        while folded(name) in taken:
            name += " (label)"
        names.append(name)
    return (data, label_col), names[0] if len(names) == 1 else names


def _column_names(data: Any) -> list[str]:
    if not hasattr(data, "shape") or isinstance(data, np.ndarray):
        return []
    return [str(name) for name in (data.column_names if _is_arrow(data) else data.columns)]


def _is_arrow(data: Any) -> bool:
    return type(data).__module__.startswith("pyarrow")


def _from_arrow(data: Any) -> Any:
    is_columnar = _is_arrow(data) or type(data).__module__.startswith("polars")
    return data.to_pandas() if is_columnar and hasattr(data, "to_pandas") else data


def _with_labels(frame: Any, labels: Any, names: Sequence[str]) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            "The labels themselves can be given only with data in memory, since rows in Spark "
            "have no order to match them by. Name their column in label_col."
        )
    has_index = isinstance(labels, pd.Series | pd.DataFrame)
    table = pd.DataFrame(_from_arrow(labels))
    if table.shape != (len(frame), len(names)):
        raise DataError(
            f"The data has {len(frame):,} rows, and the labels have the shape {table.shape}. Give "
            f"one row of labels for each, with a column for each of {listing(names)}."
        )
    if has_index and not table.index.equals(frame.index) and table.index.isin(frame.index).all():
        raise DataError(
            "The labels have the data's index, but in another order. Put them in the data's order, "
            "as with y.loc[X.index], or pass y.to_numpy() to match them by position."
        )
    return with_columns(frame, {name: table.iloc[:, i].array for i, name in enumerate(names)})
