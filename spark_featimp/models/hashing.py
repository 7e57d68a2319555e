"""Hash values and rows to 64 bits, in the same way in every process."""

from __future__ import annotations

import zlib

import numpy as np
import pandas as pd


def mix(words: np.ndarray, seed: int = 0) -> np.ndarray:
    """Scramble 64-bit words (SplitMix64's finaliser); a different seed gives unrelated words."""
    offset = np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    words = words.astype(np.uint64) + offset
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def float_words(numbers: np.ndarray) -> np.ndarray:
    """Return the bits of doubles, with one NaN and one zero, as after a Spark shuffle."""
    plain = numbers + 0.0
    plain[np.isnan(plain)] = np.nan
    return plain.view(np.uint64)


def hash_column(values: pd.Series) -> np.ndarray:
    """Return a 64-bit hash of each value of a column.

    It depends on the column's name too, so that a sum over columns tells (0, 1) from (1, 0).
    """
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "f":
        words = float_words(values.to_numpy(float))
    elif isinstance(values.dtype, np.dtype) and values.dtype.kind in "biu":
        words = values.to_numpy()
    else:
        try:
            words = pd.util.hash_pandas_object(_alike_in_any_batch(values), index=False).to_numpy()
        except TypeError:  # cells that are arrays or lists
            spelled = [repr(np.asarray(cell).tolist()) for cell in values]
            words = pd.util.hash_array(np.array(spelled, object))
    return mix(words, zlib.crc32(str(values.name).encode()))


def _alike_in_any_batch(values: pd.Series) -> pd.Series:
    """Spell out values whose hash in pandas depends on the other values of the batch.

    The hash of 1, for example, differs beside a null or beside text.
    """
    is_arrow_integer = isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind in "biu"
    is_mixed = values.dtype == object and pd.api.types.infer_dtype(values) != "string"
    if not (is_arrow_integer or is_mixed):
        return values
    codes, distinct = pd.factorize(values.array if is_arrow_integer else values.to_numpy())
    texts = [value if isinstance(value, str) else f"\x1f{value}" for value in distinct]
    return pd.Series(np.array([*texts, None], object)[codes], dtype=object)


def hash_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return a 64-bit hash of each row, which is the sum of its columns' hashes."""
    total = np.zeros(len(frame), np.uint64)
    for _, values in frame.items():
        total += hash_column(values)
    return total
