"""Refuse a model whose answer for a row depends on the other rows of its batch.

Every method predicts rows in batches of its own making, so such a model has no one answer to
explain. A model that is random by design differs from call to call too, but not with the batch.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spark_featimp.errors import FeatimpError, ModelError
from spark_featimp.models.agreement import Difference, compare, draws
from spark_featimp.models.serialized import SerializedModel, model_input


def try_batches(serialized: SerializedModel, rows: pd.DataFrame) -> bool:
    """Return whether the model is random, or raise if its answers depend on their batch.

    `rows` must be conformed: in the columns and types that the model takes.
    """
    answer = partial(serialized.predict, response="prediction")
    own = answer(rows)
    for kept, batch in _other_batches(rows, own[:, 0]):
        # The kept rows stay in their places, where a model that resets its seed gives equal draws.
        before = chain([own], draws(answer, rows, vary=False))
        after = draws(answer, batch, vary=False)
        try:
            with warnings.catch_warnings(action="ignore"):  # about our rows, not the user's
                difference = compare((one[kept] for one in after), (one[kept] for one in before))
        except FeatimpError:
            continue  # the model need not accept rows that we made up
        if difference.share:
            raise _refusal(_step_at_fault(serialized, rows, batch, kept), difference)

    backwards = answer(rows.iloc[::-1].reset_index(drop=True))[::-1]
    if compare([backwards], [own]).share:
        return True
    half = rows.iloc[: math.ceil(len(rows) / 2)]
    difference = compare(draws(answer, half), [own[: len(half)]])
    if difference.share > 0.5:  # rounding goes by the batch's size, and may tip a few close calls
        raise _refusal("The model", difference)
    return False


def _other_batches(
    rows: pd.DataFrame, predictions: np.ndarray
) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
    """Yield the positions of some rows, and a batch in which all other rows are made from those.

    Keeping the lowest half moves a batch's means and ranks, mixing their cells moves its groups,
    and keeping one row takes away its other levels.
    """
    if len(rows) < 2:
        return
    order, random = np.argsort(predictions, kind="stable"), np.random.default_rng(0)
    for kept in (order[: len(rows) // 2], order[-1:]):
        picks = random.choice(kept, rows.shape)
        picks[kept] = kept[:, None]
        columns = (
            values.take(own).reset_index(drop=True)
            for (_, values), own in zip(rows.items(), picks.T, strict=True)
        )
        yield kept, pd.concat(columns, axis=1).copy()


def _step_at_fault(
    serialized: SerializedModel, rows: pd.DataFrame, batch: pd.DataFrame, kept: np.ndarray
) -> str:
    """Name the first step of a pipeline whose output for the kept rows goes by the batch."""
    both = [model_input(frame, serialized.names) for frame in (rows, batch)]
    with suppress(ModelError), serialized.calling():
        for name, step in getattr(serialized.model.original, "steps", [])[:-1]:
            if hasattr(step, "transform"):
                both = [step.transform(matrix) for matrix in both]
                if not _rows_of(both[0], kept).equals(_rows_of(both[1], kept)):
                    return f"The pipeline's step {name!r} ({type(step).__name__})"
    return "The model"


def _rows_of(matrix: Any, kept: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(matrix.toarray() if sparse.issparse(matrix) else matrix).iloc[kept]


def _refusal(culprit: str, difference: Difference) -> ModelError:
    return ModelError(
        f"{culprit} depends on the batch: among other rows, the prediction changed for "
        f"{difference}. The usual cause is a rank, a group mean, a lag, or scaling or encoding "
        "that is worked out from the rows being predicted. Learn such values in `fit`, or add them "
        "to the data as columns and explain the rest of the model."
    )
