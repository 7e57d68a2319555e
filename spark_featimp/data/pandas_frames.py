"""Converts a pandas frame's columns and index to types that Spark has."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.data.identity import GENERATED_ID
from spark_featimp.data.wire import Field, field_of, plain_arrow
from spark_featimp.errors import DataError
from spark_featimp.spelling import id_text


def column_of(name: str, values: pd.Series, dtype: Any = None) -> tuple[Field, pa.ChunkedArray]:
    """Return a column's field and its Arrow values. It is restored in `dtype`, or else its own."""
    originals = None
    try:
        array = plain_arrow(values, name)
    except DataError:
        if values.dtype == object and not all(map(pd.api.types.is_hashable, values)):
            raise
        array, originals = _as_text(name, values)
    is_object = values.dtype == object
    if dtype is None and not (is_object and pd.api.types.infer_dtype(values) == "decimal"):
        dtype = values.dtype
    is_none = is_object and values.hasnans and values[values.isna()].iloc[0] is None
    return field_of(name, array, dtype=dtype, missing_is_none=is_none, originals=originals), array


def _as_text(name: str, values: pd.Series) -> tuple[pa.ChunkedArray, dict[str, Any]]:
    """Spell values that Spark has no type for, such as intervals. Also return each text's value."""
    codes, distinct = pd.factorize(values)
    for spell in (str, repr):  # only `repr` tells 1 from "1"
        originals = {spell(value): value for value in distinct}
        if len(originals) == len(distinct):
            texts = pa.chunked_array([list(originals)], pa.string())
            return texts.take(pa.array(codes, mask=codes < 0)), originals
    raise DataError(
        f"Column {name!r} holds different objects that print alike. Convert it to one plain type, "
        "such as float or str."
    )


def index_ids(frame: pd.DataFrame, reserved: Collection[str]) -> tuple[Field, pa.ChunkedArray]:
    """Return the field and values of the row ids: the index if it is unique, or else positions."""
    index, ids = frame.index, _plain_labels(frame.index)
    # Checked in Arrow, where times have lost their nanoseconds and tuples have become text.
    if ids.null_count or not (isinstance(index, pd.RangeIndex) or len(ids.unique()) == len(ids)):
        return GENERATED_ID, pa.chunked_array([np.arange(len(index))])
    return field_of(_id_name(frame, reserved), ids), ids


def _plain_labels(index: pd.Index) -> pa.ChunkedArray:
    if index.nlevels == 1:
        with suppress(DataError):
            labels = plain_arrow(pd.Series(index), "index", keep_decimals=True)
            if not pa.types.is_nested(labels.type):
                return labels
    return pa.chunked_array([[id_text(label) for label in index]], pa.string())


def _id_name(frame: pd.DataFrame, reserved: Collection[str]) -> str:
    """Return the index's name, unless it is `reserved` or means something else in the frame."""
    name = frame.index.name
    if not isinstance(name, str) or not name or name.lower() in reserved:
        return GENERATED_ID.name
    namesakes = (pd.Index(values) for _, values in frame.loc[:, frame.columns == name].items())
    return name if all(map(frame.index.equals, namesakes)) else GENERATED_ID.name
