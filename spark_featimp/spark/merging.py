"""How partial results leave a task as packets, and merge on the driver or on the executors."""

from __future__ import annotations

import io
import math
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_featimp.methods.blocks import Aggregation, Results
from spark_featimp.methods.partials import merge_into
from spark_featimp.spark.failures import relayed_errors
from spark_featimp.spark.platform import collect_arrow
from spark_featimp.spark.shipping import Shipment, Shipper
from spark_featimp.spark.wire_types import spark_schema

Batches = Iterator[pa.RecordBatch]

PACKET = pa.schema(
    {"bucket": pa.int64(), "block": pa.int64(), "position": pa.int64(), "content": pa.binary()}
)
PACKETS = spark_schema(PACKET)
DRIVER_MERGE_BYTES = 160_000_000
_BUCKET_BYTES = 30_000_000
_MERGE_ORDER = ("block", "source", "position")
_NO_BLOCK = -1
_PACKET_BYTES = 8_192  # so that an Arrow batch of 10,000 packets stays small
_PACKETS_PER_BATCH = 1_000


@dataclass
class Finished:
    """A result that needs no more merging."""

    value: Any


class Packer:
    """Pickles keyed results into packets, by bucket, so that each key is merged in one place."""

    def __init__(self, n_buckets: int) -> None:
        self._n_buckets, self._position = n_buckets, 0
        self._waiting: dict[tuple[int, int], list[bytes]] = {}
        self._n_waiting_bytes = 0

    def add(self, key: Any, result: Any, block: int = _NO_BLOCK) -> Batches:
        """Add a result. Those of one key are merged in the order of their `block` numbers."""
        bucket = zlib.crc32(repr(key).encode()) % self._n_buckets
        pickled = pickle.dumps((key, result), pickle.HIGHEST_PROTOCOL)
        self._waiting.setdefault((bucket, block), []).append(pickled)
        self._n_waiting_bytes += len(pickled)
        if self._n_waiting_bytes >= _PACKET_BYTES * _PACKETS_PER_BATCH:
            yield from self._flush()

    def add_all(self, results: Iterable[tuple[Any, Any]]) -> Batches:
        """Add the last results, and send whatever is waiting."""
        for key, result in results:
            yield from self.add(key, result)
        yield from self._flush()

    def _flush(self) -> Batches:
        waiting, self._waiting, self._n_waiting_bytes = self._waiting, {}, 0
        for (bucket, block), pickles in waiting.items():
            stream = pa.py_buffer(b"".join(pickles))
            for start in range(0, len(stream), step := _PACKET_BYTES * _PACKETS_PER_BATCH):
                contents = _cut(stream[start : start + step])
                n_packets = len(contents)
                positions = np.arange(self._position, self._position + n_packets)
                self._position += n_packets
                numbers = pa.repeat(bucket, n_packets), pa.repeat(block, n_packets), positions
                yield pa.record_batch([*numbers, contents], schema=PACKET)


def _cut(stream: pa.Buffer) -> pa.Array:
    """Cut bytes into the contents of packets, without copying them."""
    ends = np.append(np.arange(0, len(stream), _PACKET_BYTES), len(stream)).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(ends) - 1, [None, pa.py_buffer(ends), stream])


def with_source(packets: DataFrame) -> DataFrame:
    """Mark each packet with its task's number, which a worker without a TaskContext cannot know."""
    return packets.withColumn("source", F.spark_partition_id())


def merged(
    aggregations: Sequence[Aggregation],
    packets: Callable[[int], DataFrame],
    n_sources: int,
    shipper: Shipper,
) -> list[Results]:
    """Run a job, and return each aggregation's finished results.

    `packets` gives the job's packets with their source, for a number of buckets. What is small in
    total merges on the driver, and the rest on the executors first.
    """
    state_bytes = sum(one.state_bytes for one in aggregations) + 20_000
    if state_bytes * n_sources <= DRIVER_MERGE_BYTES:
        frame = packets(1)
    else:
        n_buckets = max(math.ceil(state_bytes / _BUCKET_BYTES), min(n_sources // 4, 64), 2)
        frame = packets(n_buckets).repartition("bucket")
        frame = frame.sortWithinPartitions("bucket", *_MERGE_ORDER)
        reduce = partial(_reduce, shipper.ship("merging", aggregations))
        frame = with_source(frame.mapInArrow(reduce, PACKETS))
    table = collect_arrow(frame)
    order = pc.sort_indices(table, [(name, "ascending") for name in _MERGE_ORDER]).to_pylist()
    contents = [content.as_buffer() for content in table["content"]]
    results: list[Results] = [{} for _ in aggregations]
    for (number, key), result in _merge_bucket(aggregations, (contents[i] for i in order)):
        results[number][key] = result
    return results


def _reduce(aggregations: Shipment, batches: Batches) -> Batches:
    packer = Packer(1)
    packets = (
        packet
        for batch in batches
        for packet in zip(batch["bucket"].to_pylist(), batch["content"].to_pylist(), strict=True)
    )
    with relayed_errors():
        for _, of_bucket in groupby(packets, key=lambda packet: packet[0]):
            finished = _merge_bucket(aggregations.get(), (content for _, content in of_bucket))
            yield from packer.add_all((key, Finished(value)) for key, value in finished)


class _Joined(io.RawIOBase):
    """Reads the contents of packets as one stream."""

    def __init__(self, contents: Iterator[Any]) -> None:
        self._contents, self._rest = contents, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._contents, b"")).cast("B")
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def _merge_bucket(
    aggregations: Sequence[Aggregation], contents: Iterator[Any]
) -> Iterator[tuple[Any, Any]]:
    """Yield finished results, from the contents of packets sorted by (block, source, position)."""
    partials: dict[Any, Any] = {}
    stream = io.BufferedReader(_Joined(contents))
    while stream.peek(1):
        merge_into(partials, [pickle.load(stream)])
    for (number, key), result in partials.items():
        if isinstance(result, Finished):
            yield (number, key), result.value
        else:
            yield (number, key), aggregations[number].finish(key, result)
