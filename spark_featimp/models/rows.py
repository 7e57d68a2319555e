"""Define the questions that methods put to a model about a block of rows."""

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
    """Says to replace some columns, together, by each of several candidates."""

    columns: tuple[str, ...]
    values: pd.DataFrame | None = None
    """The pool that candidates come from, of just these columns; None for the block's own rows."""
    picks: np.ndarray | None = None
    """Positions in the pool, of shape (candidates, rows). None gives every row the whole pool."""


class Rows(Protocol):
    """Answers any number of questions about a block of rows, which it prepares once."""

    def predict(self, responses: Collection[Response]) -> Answers:
        """Return each response for the rows as they are, of shape (rows, outputs)."""

    def replaced(
        self, replacements: Sequence[Replacement], responses: Collection[Response]
    ) -> Iterator[Answers]:
        """Yield each replacement's responses, of shape (candidates, rows, outputs)."""


@dataclass(frozen=True, eq=False)
class ShapQuestion:
    """Says which Shapley values are wanted, and how the predictor will find them."""

    algorithm: str
    """One of "trees", "linear", "enumeration" and "sampling"."""
    response: Response
    scale: str
    is_rescaled: bool
    """Whether a margin's values are carried through the link."""
    background: pd.DataFrame | None
    encoded_background: np.ndarray | None
    tolerance: float

    @property
    def definition(self) -> str:
        """The name of this kind of Shapley value in results."""
        definition = "path_dependent" if self.background is None else "interventional"
        return f"{definition}, rescaled from the margin" if self.is_rescaled else definition


@dataclass
class Shapley:
    """Holds the Shapley values of some rows."""

    base: np.ndarray
    """The value that they start from, of shape (outputs,)."""
    values: np.ndarray
    """Each player's share, of shape (outputs, players, rows). A player is a source column."""
    stderr: np.ndarray | None = None
    """The standard error of each of `values`, if they were sampled."""


def slices(length: int, step: int) -> Iterator[slice]:
    """Cut the positions up to `length` into consecutive slices of at most `step`."""
    return (slice(start, start + step) for start in range(0, length, step))


def answers_from(
    raw: np.ndarray, responses: Collection[Response], link: _FromRaw, labels: _FromRaw
) -> Answers:
    """Work out each response from raw outputs. Decision values are the raw outputs themselves."""
    convert = {"prediction": link, "label": labels}
    return {name: convert[name](raw) if name in convert else raw for name in responses}
