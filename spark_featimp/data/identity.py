"""Row identity: the user's `id_col`, checked, or else ids made from the rows' content.

Ids from content are (hash, occurrence among identical rows), so that duplicates stay distinct rows
and nothing depends on the order or partitioning in which rows arrive. A weight of 1 is no part of
the content, so that unit weights give the samples and shuffles of no weights.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.data.wire import Field
from spark_featimp.errors import DataError, listing
from spark_featimp.models.hashing import hash_column, mix

GENERATED_ID = Field("row_id", pa.int64())


def row_keys(ids: pd.Series, seed: int) -> np.ndarray:
    """Turn ids and the seed into uniform 64-bit words: the source of all per-row randomness."""
    return mix(hash_column(ids.rename("id")), seed)


def content_ids(frame: pd.DataFrame, weights: Collection[str] = ()) -> np.ndarray:
    """Make ids for rows in memory. 3 and 3.0 hash alike, so a file's format does not matter."""
    hashes = np.zeros(len(frame), np.uint64)
    for name, values in frame.items():
        is_number = values.dtype.kind in "biuf" and not values.abs().max() > 2**53
        own = hash_column(values.astype(float) + 0.0 if is_number else values)
        hashes += np.where(values.isin([1]), np.uint64(0), own) if name in weights else own
    occurrence = pd.Series(hashes).groupby(hashes).cumcount().to_numpy()
    return mix(hashes + mix(occurrence)).view(np.int64)


def check_ids(ids: pd.Series, name: str) -> None:
    """Refuse ids that repeat or are null."""
    if ids.hasnans or not ids.is_unique:
        raise bad_ids(name, ids.hasnans, ids[ids.duplicated()].dropna().unique())


def bad_ids(name: str, has_nulls: bool, repeated: Any) -> DataError:
    """Return the error for an id column with nulls, or with these repeated values."""
    faults = ["is null in some rows"] if has_nulls else []
    if len(repeated):
        faults.append(f"repeats values such as {listing(repeated[:5])}")
    return DataError(
        f"The id column {name!r} {' and '.join(faults)}. Choose a column that is unique and "
        "complete, or leave id_col out."
    )


def changed_input() -> DataError:
    """Return the error for a pass that saw other rows than an earlier one."""
    return DataError(
        "The input changed while it was being read, or it is not deterministic (it may use rand(), "
        "limit or the current time). Write it to a table or to Parquet, and explain that."
    )
