"""Methods on a Spark ML model that has no fast path, through its own `transform`.

A Python worker cannot call the JVM. So each task runs its method twice, in one pipeline without a
shuffle: first to *record* the rows that it would ask about, which Spark then transforms, and again
to *replay* the answers. The methods stay as they are, since what they ask never depends on an
earlier answer. A block travels between the two runs pickled on a row of its own.
"""

from __future__ import annotations

import pickle
import queue
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql.types import BinaryType, LongType, StructField, StructType

from spark_featimp.errors import ModelError
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor
from spark_featimp.spark.failures import relayed_errors
from spark_featimp.spark.worker import Consumer, Frames, Piece, Task

_POSITION, _PIECE = "featimp_position", "featimp_piece"


def map_through(
    predictor: Predictor, rows: DataFrame, task: Task, consumer: Consumer, schema: StructType | str
) -> DataFrame:
    model: Any = predictor.original.model
    inputs = model.input_schema()
    carried = [StructField(_POSITION, LongType()), StructField(_PIECE, BinaryType())]
    requests = rows.mapInPandas(
        partial(_record, task, consumer, inputs.names), StructType([*inputs.fields, *carried])
    )
    return model.answers(requests, [_POSITION, _PIECE]).mapInPandas(
        partial(_replay, task, consumer), schema
    )


def _record(task: Task, consumer: Consumer, names: list[str], batches: Frames) -> Frames:
    predictor, layout, payload = task.open()
    asked: queue.Queue[Any] = queue.Queue(maxsize=2)

    def ask(frame: pd.DataFrame, response: Response) -> np.ndarray:
        asked.put((frame, None))
        if response == "label":
            return np.zeros((len(frame), 1), np.intp)
        return np.full((len(frame), len(predictor.outputs)), 0.5)

    def blocks() -> Iterator[Any]:
        for piece in task.pieces(batches):
            block = task.block(piece, layout, replace(predictor, ask=ask))
            asked.put((block.features.iloc[:1], pickle.dumps(piece)))
            yield piece[0], block

    def rehearse() -> None:  # in a thread, so that the rows stream out while the method runs
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                for _ in consumer(payload, layout, blocks()):
                    pass
            asked.put(None)
        except BaseException as error:
            asked.put(error)

    threading.Thread(target=rehearse, daemon=True).start()
    position = 0
    with relayed_errors():
        while (item := asked.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            frame, piece = item
            positions = np.arange(position, position := position + len(frame))
            yield frame.set_axis(names, axis=1).assign(**{_POSITION: positions, _PIECE: piece})


class _Answers:
    """The transformed rows, to be taken in the order in which they were recorded."""

    def __init__(self, batches: Frames) -> None:
        self._batches, self._position = batches, 0
        self._rest = pd.DataFrame()

    def take(self, n_rows: int, *, may_end: bool = False) -> pd.DataFrame:
        parts = [self._rest] if len(self._rest) else []
        while sum(map(len, parts)) < n_rows and (batch := next(self._batches, None)) is not None:
            parts.append(batch)
        if not parts and may_end:
            return pd.DataFrame()
        joined = pd.concat(parts) if parts else pd.DataFrame({_POSITION: []})
        taken, self._rest = joined.iloc[:n_rows], joined.iloc[n_rows:]
        expected = np.arange(self._position, self._position + n_rows)
        if not np.array_equal(taken[_POSITION], expected):
            raise ModelError(
                "The model's transform dropped or reordered rows. Filter out the rows that it skips, "
                "or fit its stages with handleInvalid='keep'."
            )
        self._position += n_rows
        return taken

    def pieces(self) -> Iterator[Piece]:
        while len(carrier := self.take(1, may_end=True)):
            yield pickle.loads(carrier[_PIECE].iloc[0])

    def ask(self, frame: pd.DataFrame, response: Response) -> np.ndarray:
        taken = self.take(len(frame))
        if response == "label":
            return taken[["label"]].to_numpy(np.intp)
        return taken[[name for name in taken if name.startswith(response)]].to_numpy(float)


def _replay(task: Task, consumer: Consumer, batches: Frames) -> Frames:
    with relayed_errors():
        predictor, layout, payload = task.open()
        answers = _Answers(batches)
        predictor = replace(predictor, ask=answers.ask)
        blocks = ((piece[0], task.block(piece, layout, predictor)) for piece in answers.pieces())
        yield from consumer(payload, layout, blocks)
