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
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from spark_featimp.data.wire import Layout
from spark_featimp.methods.blocks import Block
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.readers.spark_ml import SparkModel, frames
from spark_featimp.models.readers.spark_ml.frames import POSITION, Feed
from spark_featimp.spark.merging import Batches
from spark_featimp.spark.worker import Consumer, Task, WireBlock

_BLOCK = "featimp_block"


def map_through(
    predictor: Predictor, rows: DataFrame, task: Task, consumer: Consumer, schema: StructType
) -> DataFrame:
    model = predictor.model
    assert isinstance(model, SparkModel)
    feed = model.sources.feed
    recorded = from_arrow_schema(feed.schema, prefer_timestamp_ntz=True)
    recorded = recorded.add(POSITION, "long").add(_BLOCK, "binary")
    requests = rows.mapInArrow(partial(_record, task, consumer, feed), recorded)
    answers = model.answers(requests, [POSITION, _BLOCK])
    return answers.mapInArrow(partial(_replay, task, consumer), schema)


class _Recorder:
    """Runs the method in a thread, so that its questions stream out while it runs."""

    def __init__(self, task: Task, opened: tuple[Predictor, Layout, Any]) -> None:
        self._task = task
        self._predictor, self._layout, self._payload = opened
        self._asked: queue.Queue[Any] = queue.Queue(maxsize=2)
        self._last: pd.DataFrame | None = None

    def _ask(self, frame: pd.DataFrame, response: Response) -> np.ndarray:
        if frame is not self._last:  # one transform gives all responses
            self._last = frame
            self._asked.put((frame, None))
        if response == "label":
            return np.zeros((len(frame), 1), np.intp)
        return np.full((len(frame), len(self._predictor.outputs)), 0.5)

    def _blocks(self, batches: Batches) -> Iterator[Block]:
        predictor = replace(self._predictor, stand_in=self._ask)
        for sent in self._task.wire_blocks(batches, self._layout):
            block = self._task.block(sent, self._layout, predictor)
            self._asked.put((block.features.iloc[:1], pickle.dumps(sent)))
            yield block

    def _rehearse(self, consumer: Consumer, batches: Batches) -> None:
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")  # scores of made-up answers may be undefined
                reference = self._task.expected()
                self._ask(reference.rows, reference.response)
                for _ in consumer(self._payload, self._blocks(batches)):
                    pass
            self._asked.put(None)
        except BaseException as error:
            self._asked.put(error)

    def questions(
        self, consumer: Consumer, batches: Batches
    ) -> Iterator[tuple[pd.DataFrame, bytes | None]]:
        """Yield rows to transform, or a pickled block with one row to travel on."""
        threading.Thread(target=self._rehearse, args=(consumer, batches), daemon=True).start()
        while (item := self._asked.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item


def _record(task: Task, consumer: Consumer, feed: Feed, batches: Batches) -> Iterator[Any]:
    position = 0
    with task.opened() as opened:
        for frame, sent in _Recorder(task, opened).questions(consumer, batches):
            positions = np.arange(position, position := position + len(frame))
            table = feed.table(frame).append_column(POSITION, pa.array(positions))
            blocks = pa.repeat(pa.scalar(sent, pa.binary()), len(frame))
            yield from table.append_column(_BLOCK, blocks).to_batches()


class _Answers:
    """The transformed rows, to be taken in the order in which they were recorded."""

    def __init__(self, batches: Batches) -> None:
        self._batches, self._position = (batch.to_pandas() for batch in batches if len(batch)), 0
        self._rest = pd.DataFrame({POSITION: []})
        self._last: tuple[pd.DataFrame, pd.DataFrame] | None = None

    def _has(self, n_rows: int) -> bool:
        parts = [self._rest] if len(self._rest) else []
        while sum(map(len, parts)) < n_rows and (batch := next(self._batches, None)) is not None:
            parts.append(batch)
        if parts:
            self._rest = pd.concat(parts) if len(parts) > 1 else parts[0]
        return len(self._rest) >= n_rows

    def _take(self, n_rows: int) -> pd.DataFrame:
        self._has(n_rows)
        taken, self._rest = self._rest.iloc[:n_rows], self._rest.iloc[n_rows:]
        frames.require_in_order(taken[POSITION], self._position, n_rows)
        self._position += n_rows
        return taken

    def wire_blocks(self) -> Iterator[WireBlock]:
        while self._has(1):
            yield pickle.loads(self._take(1)[_BLOCK].iloc[0])

    def ask(self, frame: pd.DataFrame, response: Response) -> np.ndarray:
        if self._last is None or frame is not self._last[0]:
            self._last = frame, self._take(len(frame))
        return frames.response_in(self._last[1], response)


def _replay(task: Task, consumer: Consumer, batches: Batches) -> Iterator[Any]:
    with task.opened() as (predictor, layout, payload):
        answers = _Answers(batches)
        predictor, reference = replace(predictor, stand_in=answers.ask), task.expected()
        reference.require(predictor, iter([answers.ask(reference.rows, reference.response)]))
        blocks = (task.block(sent, layout, predictor) for sent in answers.wire_blocks())
        yield from consumer(payload, blocks)
