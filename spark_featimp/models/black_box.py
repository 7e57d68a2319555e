"""Answer from the model's own predictions, with as few rows and calls as possible."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from spark_featimp.models.columns import with_columns
from spark_featimp.models.hashing import hash_column, hash_rows
from spark_featimp.models.model import Response
from spark_featimp.models.rows import Answers, Replacement
from spark_featimp.models.serialized import Predict
from spark_featimp.models.structure import are_doubles

_CALL_CELLS = 1_000_000
_MOST_CALL_ROWS = 4_096


def rows_per_call(n_columns: int) -> int:
    """Return how many rows to give the model in one call.

    They are enough to hide the cost of a call, and few enough for the model's temporary arrays to
    stay in the cache. At ten times the rows, a network loses up to a third of its speed.
    """
    return int(np.clip(_CALL_CELLS // n_columns, 200, _MOST_CALL_ROWS))


class _Request(NamedTuple):
    """Holds the rows that one replacement makes and that the model has not seen yet."""

    pool: pd.DataFrame
    rows: np.ndarray
    picks: np.ndarray
    answer_of: np.ndarray
    """Positions among the distinct own rows and then the new ones, as (candidates, rows)."""


class BlackBoxRows:
    """Answers for a block of rows by calling the model, once for each distinct row.

    A replacement that changes nothing, or that repeats another, costs no call. Rows are told apart
    by a 64-bit hash that is a sum over columns.
    """

    def __init__(self, frame: pd.DataFrame, predict: Predict) -> None:
        self._frame, self._predict = frame, predict
        self._step = rows_per_call(frame.shape[1])
        self._hashes = hash_rows(frame)
        self._kind_of_row, self._distinct = pd.factorize(self._hashes)
        self._own: Answers = {}

    @cached_property
    def _examples(self) -> np.ndarray:
        return _first_of_each(self._kind_of_row)

    def predict(self, responses: Collection[Response]) -> Answers:
        return {name: own[self._kind_of_row] for name, own in self._own_answers(responses).items()}

    def _own_answers(self, responses: Collection[Response]) -> Answers:
        if wanted := [response for response in responses if response not in self._own]:
            parts = (self._frame.take(rows) for rows in self._in_steps(self._examples))
            self._own |= self._answers(parts, wanted)
        return {response: self._own[response] for response in responses}

    def replaced(
        self, replacements: Sequence[Replacement], responses: Collection[Response]
    ) -> Iterator[Answers]:
        waiting: list[_Request] = []
        for number, replacement in enumerate(replacements, 1):
            waiting.append(self._request(replacement))
            # Small requests wait for each other, to share a call.
            if sum(r.answer_of.size for r in waiting) >= self._step or number == len(replacements):
                yield from self._answer_all(waiting, responses)
                waiting = []

    def _request(self, replacement: Replacement) -> _Request:
        """Find the distinct rows that a replacement makes, from their hashes alone."""
        columns, n_rows, n_own = list(replacement.columns), len(self._frame), len(self._distinct)
        pool = (self._frame if replacement.values is None else replacement.values)[columns]
        picks = replacement.picks
        if picks is None:
            picks = np.broadcast_to(np.arange(len(pool))[:, None], (len(pool), n_rows))
        others = self._hashes - sum(hash_column(self._frame[name]) for name in columns)
        hashes = others + hash_rows(pool)[picks]
        kinds, _ = pd.factorize(np.concatenate([self._distinct, hashes.ravel()]))
        candidate, rows = np.divmod(_first_of_each(kinds)[n_own:] - n_own, n_rows)
        return _Request(pool, rows, picks[candidate, rows], kinds[n_own:].reshape(picks.shape))

    def _answer_all(
        self, requests: list[_Request], responses: Collection[Response]
    ) -> Iterator[Answers]:
        own = self._own_answers(responses)
        parts = (part for request in requests for part in self._new_rows(request))
        new, start = self._answers(parts, responses), 0
        for request in requests:
            mine = slice(start, start + len(request.rows))
            start = mine.stop
            yield {
                name: np.concatenate([known, new.get(name, known[:0])[mine]])[request.answer_of]
                for name, known in own.items()
            }

    def _new_rows(self, request: _Request) -> Iterator[pd.DataFrame]:
        """Build the rows of a request, in frames of at most one call's size."""
        frame, pool = self._frame, request.pool
        steps = zip(self._in_steps(request.rows), self._in_steps(request.picks), strict=True)
        if self._matrix is None or not are_doubles(pool):
            for rows, picks in steps:
                yield with_columns(frame.take(rows), {n: pool[n].array.take(picks) for n in pool})
            return
        positions, values = frame.columns.get_indexer(pool.columns), pool.to_numpy()
        for rows, picks in steps:
            matrix = self._matrix.take(rows, axis=0)
            matrix[:, positions] = values.take(picks, axis=0)
            yield pd.DataFrame(matrix, columns=frame.columns, copy=False)

    @cached_property
    def _matrix(self) -> np.ndarray | None:
        return np.ascontiguousarray(self._frame) if are_doubles(self._frame) else None

    def _in_steps(self, array: np.ndarray) -> list[np.ndarray]:
        return np.array_split(array, math.ceil(len(array) / self._step)) if len(array) else []

    def _answers(self, parts: Iterator[pd.DataFrame], responses: Collection[Response]) -> Answers:
        answers: dict[Response, list[np.ndarray]] = {response: [] for response in responses}
        for frame in self._merged(parts):
            frame.index = pd.RangeIndex(len(frame))  # a model's own steps may align on the index
            for response, collected in answers.items():
                answer = self._predict(frame, response)
                collected.append(answer if response == "label" else answer.astype(float))
        return {name: np.concatenate(arrays) for name, arrays in answers.items() if arrays}

    def _merged(self, parts: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Join small neighbours, unless that would change the type of a column."""
        run: list[pd.DataFrame] = []
        for part in parts:
            is_full = sum(map(len, run)) + len(part) > self._step
            if run and (is_full or not part.dtypes.equals(run[0].dtypes)):
                yield pd.concat(run) if len(run) > 1 else run[0]
                run = []
            run.append(part)
        if run:
            yield pd.concat(run) if len(run) > 1 else run[0]


def _first_of_each(kinds: np.ndarray) -> np.ndarray:
    """Return where each kind first appears, given kinds numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))
