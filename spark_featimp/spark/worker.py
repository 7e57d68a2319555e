"""What runs inside a UDF: Arrow batches become blocks, and blocks become results."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from threadpoolctl import threadpool_limits

from spark_featimp.data.identity import row_keys
from spark_featimp.data.wire import ID, Layout
from spark_featimp.methods.blocks import Aggregation, Block, groups_of
from spark_featimp.methods.partials import merge_into
from spark_featimp.models.cross_checks import Reference
from spark_featimp.models.predictor import Predictor
from spark_featimp.spark.failures import relayed_errors
from spark_featimp.spark.merging import Batches, Finished, Packer
from spark_featimp.spark.packing import Packing
from spark_featimp.spark.partitioning import UNIT, Units
from spark_featimp.spark.shipping import Shipment, keep_only
from spark_featimp.storage import environment

WireBlock = tuple[pd.DataFrame, dict[str, Any]]
"""Rows in wire form, and the `Block` attributes that say what to do with them."""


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
        with relayed_errors(), limited_threads() as n_threads:
            shared = self.predictor.get()
            model = shared.serialized.fetched_by(self.model and self.model.get, n_threads)
            yield shared.with_model(model), *self.payload.get()

    def expected(self) -> Reference:
        assert self.reference is not None
        return self.reference.get()

    def wire_blocks(self, batches: Batches, layout: Layout) -> Iterator[WireBlock]:
        """Gather the UDF's input into blocks."""
        if self.units is not None and self.in_memory is not None:
            for unit in (unit for batch in batches for unit in batch[UNIT].to_pylist()):
                yield self.in_memory.get(), {"is_only": True, **self.units.describe(unit)}
            return
        packing = Packing.of(layout)
        if self.units is None:
            for rows in runs_of(batches, self.block_rows):
                yield layout.to_wire(packing.unpacked(rows), rows[ID]), {}
        elif received := [batch for batch in batches if len(batch)]:
            rows = pa.Table.from_batches(received)
            # A shuffle delivers rows in any order, and a seeded permutation needs one order.
            keys = row_keys(layout.restore(layout.to_wire({}, rows[ID]))[1], self.seed)
            for unit, own in groups_of(rows[UNIT].to_numpy()):
                order = own[np.argsort(keys[own])]
                wire = layout.to_wire(packing.unpacked(rows, order), rows[ID].take(order))
                yield wire, self.units.describe(int(unit))

    def block(self, sent: WireBlock, layout: Layout, predictor: Predictor) -> Block:
        wire, attributes = sent
        return Block(*layout.restore(wire), predictor, self.seed, wire=wire, **attributes)


@contextmanager
def limited_threads() -> Iterator[int]:
    """Limit the threads of native libraries to one task's cores, and give their number.

    The limit ends with the task, since later tasks reuse this worker.
    """
    context = TaskContext.get()  # Databricks' standard compute has none before 16.3
    n_threads = context.cpus() if context else 1
    names = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL")]
    limits = dict.fromkeys(names, str(n_threads))
    with ExitStack() as undo:
        # Spark sets the first of these for its workers, and the others follow it unless set.
        if names[0] not in os.environ or any(os.getenv(n, limits[n]) != limits[n] for n in names):
            undo.enter_context(environment(limits))  # for libraries that load later
            undo.enter_context(threadpool_limits(n_threads))
            undo.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(n_threads)
        yield n_threads


def runs_of(batches: Batches, most_rows: int) -> Iterator[pa.Table]:
    """Regroup Arrow's batches into tables of up to `most_rows` rows."""
    run: list[pa.RecordBatch] = []
    n_rows = 0
    for batch in batches:
        for start in range(0, len(batch), most_rows):
            part = batch.slice(start, most_rows)
            if n_rows + len(part) > most_rows:
                yield pa.Table.from_batches(run)
                run, n_rows = [], 0
            run.append(part)
            n_rows += len(part)
    if run:
        yield pa.Table.from_batches(run)


Consumer = Callable[[Any, Iterator[Block]], Batches]
"""Turns the payload and a task's blocks into the UDF's output."""


def run_aggregations(
    payload: tuple[Sequence[Aggregation], int], blocks: Iterator[Block]
) -> Batches:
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
