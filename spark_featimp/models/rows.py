"""The questions that methods ask about a block of rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from spark_featimp.models.model import Response

Answers = dict[Response, np.ndarray]
"""An array for each response that was wanted."""
_FromRaw = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Replacement:
    """Replace these columns, together, by each of several candidates."""

    columns: tuple[str, ...]
    values: pd.DataFrame | None = None
    """The pool that candidates come from, of just these columns; None for the block's own rows."""
    picks: np.ndarray | None = None
    """Shape (candidates, rows): positions in the pool. None gives every row the whole pool."""


class Rows(Protocol):
    """A block of rows, prepared once for any number of questions."""

    def predict(self, responses: Collection[Response]) -> Answers:
        """Arrays of shape (rows, outputs)."""

    def replaced(
        self, replacements: Sequence[Replacement], responses: Collection[Response]
    ) -> Iterator[Answers]:
        """For each replacement, arrays of shape (candidates, rows, outputs)."""


@dataclass(frozen=True, eq=False)
class ShapQuestion:
    """Says which Shapley values are wanted, and how the predictor will find them."""

    algorithm: str
    """trees, linear, enumeration or sampling."""
    response: Response
    scale: str
    is_rescaled: bool
    """Whether a margin's values are carried through the link."""
    background: pd.DataFrame | None
    encoded_background: np.ndarray | None
    tolerance: float

    @property
    def definition(self) -> str:
        definition = "path_dependent" if self.background is None else "interventional"
        return f"{definition}, rescaled from the margin" if self.is_rescaled else definition


@dataclass
class Shapley:
    """The Shapley values of some rows."""

    base: np.ndarray
    """Shape (outputs,)."""
    values: np.ndarray
    """Shape (outputs, players, rows)."""
    stderr: np.ndarray | None = None
    """Like `values`, when they were sampled."""


def slices(length: int, step: int) -> Iterator[slice]:
    """Cut the positions up to `length` into consecutive slices of at most `step`."""
    return (slice(start, start + step) for start in range(0, length, step))


def answers_from(
    raw: np.ndarray, responses: Collection[Response], link: _FromRaw, labels: _FromRaw
) -> Answers:
    """Work out each response from raw outputs. Decision values are the raw outputs themselves."""
    convert = {"prediction": link, "label": labels}
    return {name: convert[name](raw) if name in convert else raw for name in responses}
