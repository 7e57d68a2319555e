"""Find the column behind a model's error, which libraries seldom name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from spark_featimp.errors import ModelError, listing

_DATE = r"\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{1,4}(?:[ T].*)?"
_ROWS_TO_TELL_DATES = 50


@contextmanager
def naming_suspects(rows: pd.DataFrame) -> Iterator[None]:
    """Add to a `ModelError` the columns of `rows` that may have caused it."""
    try:
        yield
    except ModelError as error:
        if remarks := list(_remarks(rows, str(error))):
            raise ModelError("\n".join([str(error), *remarks])) from error.__cause__
        raise


def _remarks(rows: pd.DataFrame, said: str) -> Iterator[str]:
    kinds = np.array([dtype.kind for dtype in rows.dtypes])
    if "inf" in said.lower() and (infinite := _with_infinities(rows.loc[:, kinds == "f"])):
        yield (
            f"The data has infinite values in {listing(infinite)}. Replace them as you did for "
            "training, or filter those rows out."
        )
    texts = rows.loc[:, np.isin(kinds, ["O", "U"])]
    if dated := [name for name, values in texts.items() if _is_dates_as_text(values)]:
        yield (
            f"The data has dates as text in {listing(dated)}, such as "
            f"{listing(rows[dated[0]].dropna().iloc[:1])}. If the model takes dates there, convert "
            "them; for a CSV file, set the reader option dateFormat or timestampFormat to their "
            "pattern, such as dd/MM/yyyy."
        )


def _with_infinities(floats: pd.DataFrame) -> list[str]:
    return list(floats.columns[np.isinf(floats.to_numpy(float, na_value=np.nan)).any(axis=0)])


def _is_dates_as_text(values: pd.Series) -> bool:
    first = values.dropna().iloc[:_ROWS_TO_TELL_DATES].astype(object)
    return pd.api.types.infer_dtype(first) == "string" and first.str.fullmatch(_DATE).all()
