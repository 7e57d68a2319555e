"""What runs inside a pandas UDF: batches become blocks, and blocks become results."""

from __future__ import annotations

import os
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType
from threadpoolctl import threadpool_limits

from spark_featimp.data.identity import row_keys
from spark_featimp.data.wire import ID, Layout
from spark_featimp.methods.blocks import Aggregation, Block, groups_of
from spark_featimp.methods.partials import merge_into
from spark_featimp.models.cross_checks import Reference
from spark_featimp.models.predictor import Predictor
from spark_featimp.spark.failures import relayed_errors
from spark_featimp.spark.partitioning import UNIT, Units
from spark_featimp.spark.shipping import Shipment, keep_only
from spark_featimp.storage import environment

Frames = Iterator[pd.DataFrame]
WireBlock = tuple[pd.DataFrame, dict[str, Any]]
"""Rows in wire form, and the `Block` attributes that say what to do with them."""

PACKETS = "bucket long, block long, position long, content binary"
_NO_BLOCK = -1
_PACKET_BYTES = 8_192  # so that an Arrow batch of 10,000 packets stays small


@dataclass
class Task:
    """The small object in a UDF's closure. Everything large is a shipment."""

    predictor: Shipment
    model: Shipment | None
    in_memory: Shipment | None
    payload: Shipment
    """The layout, and whatever the consumer of the blocks needs."""
    reference: Shipment | None
    """What the user's object answered on the driver, if this task asks the model."""
    seed: int
    block_rows: int
    units: Units | None

    @contextmanager
    def opened(self) -> Iterator[tuple[Predictor, Layout, Any]]:
        """Unpack the shipments, keep to this task's cores, and relay our errors to the driver."""
        keep_only([self.predictor, self.model, self.in_memory, self.payload, self.reference])
        context = TaskContext.get()  # Databricks' standard compute has none before 16.3
        n_threads = context.cpus() if context else 1
        with relayed_errors(), _limited_threads(n_threads):
            shared = self.predictor.get()
            model = shared.serialized.fetched_by(self.model and self.model.get, n_threads)
            yield shared.with_model(model), *self.payload.get()

    def expected(self) -> Reference:
        assert self.reference is not None
        return self.reference.get()

    def wire_blocks(self, batches: Frames) -> Iterator[WireBlock]:
        batches = (batch for batch in batches if len(batch))
        if self.units is None:
            for run in _runs(batches, self.block_rows):
                yield pd.concat(run, ignore_index=True), {}
        elif self.in_memory is not None:
            for unit in (unit for batch in batches for unit in batch[UNIT]):
                yield self.in_memory.get(), {"is_only": True, **self.units.describe(int(unit))}
        elif rest := list(batches):
            wire = pd.concat(rest, ignore_index=True)
            rest.clear()
            for unit, rows in groups_of(wire.pop(UNIT)):
                sent = wire if len(rows) == len(wire) else wire.take(rows).reset_index(drop=True)
                yield sent, self.units.describe(int(unit))

    def block(self, sent: WireBlock, layout: Layout, predictor: Predictor) -> Block:
        wire, attributes = sent
        if self.units is not None and self.in_memory is None:
            # A shuffle delivers rows in any order, and a seeded permutation needs one order.
            wire = wire.take(np.argsort(row_keys(layout.id.restore(wire[ID]), self.seed)))
        return Block(*layout.restore(wire), predictor, self.seed, wire=wire, **attributes)


@contextmanager
def _limited_threads(n_threads: int) -> Iterator[None]:
    """Limit the threads of native libraries for one task, since later tasks reuse this worker."""
    names = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL")]
    limits = dict.fromkeys(names, str(n_threads))
    with ExitStack() as undo:
        # Spark sets the first of these for its workers, and the others follow it unless set.
        if names[0] not in os.environ or any(os.getenv(n, limits[n]) != limits[n] for n in names):
            undo.enter_context(environment(limits))  # for libraries that load later
            undo.enter_context(threadpool_limits(n_threads))
            undo.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(n_threads)
        yield


def _runs(batches: Frames, most_rows: int) -> Iterator[list[pd.DataFrame]]:
    """Regroup Arrow's batches into runs of up to `most_rows` rows."""
    run: list[pd.DataFrame] = []
    n_rows = 0
    for batch in batches:
        for start in range(0, len(batch), most_rows):
            part = batch.iloc[start : start + most_rows]
            if n_rows + len(part) > most_rows:
                yield run
                run, n_rows = [], 0
            run.append(part)
            n_rows += len(part)
    if run:
        yield run


Consumer = Callable[[Any, Iterator[Block]], Iterator[Any]]
"""Turns the payload and a task's blocks into the UDF's output."""


def apply(rows: DataFrame, udf: Callable[[Frames], Any], schema: StructType | str) -> DataFrame:
    """Apply a UDF that takes pandas frames to the rows.

    It returns `PACKETS` in frames, and any other table in Arrow: from pandas, pyspark would
    convert structs and arrays cell by cell.
    """
    if isinstance(schema, str):
        return rows.mapInPandas(udf, schema)
    return rows.mapInArrow(lambda batches: udf(batch.to_pandas() for batch in batches), schema)


def run_aggregations(payload: tuple[Sequence[Aggregation], int], blocks: Iterator[Block]) -> Frames:
    """Yield partial results as packets, keyed by the aggregation's number and its own key."""
    aggregations, n_buckets = payload
    packer, merged = Packer(n_buckets), {}  # type: ignore[var-annotated]
    for block in blocks:
        for number, aggregation in enumerate(aggregations):
            if not aggregation.shuffle_scopes:
                merge_into(
                    merged, (((number, key), partial) for key, partial in aggregation.run(block))
                )
            elif block.scope < len(aggregation.shuffle_scopes):
                for key, partial in aggregation.run(block):  # each key comes once, and may be large
                    result = (
                        Finished(aggregation.finish(key, partial)) if block.is_only else partial
                    )
                    yield from packer.add((number, key), result, block.number)
    yield from packer.add_all(merged.items())


@dataclass
class Finished:
    value: Any


def merge_packets(
    aggregations: Sequence[Aggregation], packets: Iterable[Sequence[Any]]
) -> Iterator[tuple[Any, Any]]:
    """Yield finished results, from packets sorted by (bucket, block, source, position)."""
    for _, of_bucket in groupby(packets, key=lambda packet: packet[0]):
        merged: dict[Any, Any] = {}
        content: list[bytes] = []
        for packet in of_bucket:
            content.append(packet[3])
            if len(packet[3]) < _PACKET_BYTES:  # a short packet ends a pickle
                merge_into(merged, pickle.loads(b"".join(content)))
                content = []
        for (number, key), partial in merged.items():
            is_finished = isinstance(partial, Finished)
            yield (
                (number, key),
                partial.value if is_finished else aggregations[number].finish(key, partial),
            )


class Packer:
    """Pickles keyed results into packets, by bucket, so that each key is merged in one place."""

    def __init__(self, n_buckets: int) -> None:
        self._n_buckets, self._position = n_buckets, 0
        self._waiting: list[tuple[int, int, int, bytes]] = []

    def add(self, key: Any, result: Any, block: int = _NO_BLOCK) -> Frames:
        """Add a result. Those of one key are merged in the order of their `block` numbers."""
        bucket = zlib.crc32(repr(key).encode()) % self._n_buckets
        pickled = pickle.dumps([(key, result)], pickle.HIGHEST_PROTOCOL)
        for start in range(0, len(pickled) + 1, _PACKET_BYTES):
            self._position += 1
            content = pickled[start : start + _PACKET_BYTES]
            self._waiting.append((bucket, block, self._position, content))
            if len(self._waiting) >= 1_000:
                yield self._flush()

    def add_all(self, results: Iterable[tuple[Any, Any]]) -> Frames:
        """Add the last results, and send whatever is waiting."""
        for key, result in results:
            yield from self.add(key, result)
        if self._waiting:
            yield self._flush()

    def _flush(self) -> pd.DataFrame:
        packets, self._waiting = self._waiting, []
        return pd.DataFrame(packets, columns=["bucket", "block", "position", "content"])
