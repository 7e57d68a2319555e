"""A per-row table that the workers write themselves, in the pass that also summarises it.

A task writes each block to a draft of a new name, and returns that name with its partial results.
Spark hands the driver the results of one attempt of each task, and the driver publishes only the
drafts that those name. So a retried or speculative task leaves no file in the table.
"""

from __future__ import annotations

import operator
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_featimp.errors import SetupError
from spark_featimp.methods.blocks import Aggregation, Block, Partials, Results
from spark_featimp.methods.partials import Reduced, merge_into
from spark_featimp.methods.row_tables import Chunk, RowCodec
from spark_featimp.storage import SHARE_OUTPUT, Location, parquet_options

_DRAFTS = "drafts"
_ROW_GROUP_BYTES = 64_000_000
_SECONDS_PER_CELL = 2e-8
_MOVES_AT_ONCE = 16  # on an object store, each is a copy that takes a request


class Draft(NamedTuple):
    """A file that a task wrote. Drafts sort by their rows, whichever attempt wrote them."""

    block: int
    part: int
    first_key: int
    name: str


class RowFiles(Aggregation):
    """Writes a per-row table to `target` by way of `drafts`, and gives its method's results too."""

    def __init__(
        self,
        codec: RowCodec,
        schema: pa.Schema,
        target: Location,
        drafts: Location,
        *,
        with_summary: bool,
        stored_bound: np.uint64 | None = None,
    ) -> None:
        """`stored_bound` is the largest key of a row in the table, if that leaves some out."""
        self._codec, self._schema, self._target, self._drafts = codec, schema, target, drafts
        self._with_summary, self._stored_bound = with_summary, stored_bound
        method = codec.method
        n_cells = method.table_width * len(method.chunk_labels)
        self.seconds_per_row = method.seconds_per_row + n_cells * _SECONDS_PER_CELL
        self.most_parts = method.most_parts
        self.state_bytes = method.state_bytes if with_summary else 0

    def run(self, block: Block) -> Partials:
        summary: Results = {}
        batches = list(block.up_to(self._stored_bound).batches(self._codec.method.batch_rows))
        if batches:
            name = f"{uuid.uuid4().hex}.tmp"
            rows = chain.from_iterable(self._rows(batch, summary) for batch in batches)
            self._write(rows, self._drafts / name)
            draft = Draft(block.number, block.part, int(batches[0].keys[0]), name)
            yield _DRAFTS, Reduced([draft], operator.add)
        yield from summary.items()

    def finish(self, key: Any, partial: Any) -> Any:
        return sorted(partial.value) if key == _DRAFTS else self._codec.method.finish(key, partial)

    def publish(self, results: Results) -> None:
        """Take the drafts out of `results`, and move them into the table's folder."""
        names = [draft.name for draft in results.pop(_DRAFTS, [])]
        if lost := set(names) - set(self._drafts.children()):
            raise SetupError(
                f"The workers wrote {len(names):,} files for {self._target}, and the driver does "
                f"not find {len(lost):,} of them, so the run is not complete. {SHARE_OUTPUT}"
            )
        drafts = [self._drafts / name for name in names]
        parts = [self._target / f"part-{number:05}.parquet" for number in range(len(names))]
        self._target.make_folder()
        with ThreadPoolExecutor(_MOVES_AT_ONCE) as pool:
            list(pool.map(Location.move_to, drafts, parts))
        self._target.require_rows(self._codec.method.stored_length)
        (self._target / "_SUCCESS").write_bytes(b"")  # as Spark's writer marks a table

    def _rows(self, batch: Block, summary: Results) -> Iterator[pa.RecordBatch]:
        """Compute some rows of the table, and merge what they add into `summary`."""
        method = self._codec.method

        def summarised(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
            summarise = method.summariser(batch)
            for chunk in chunks:
                merge_into(summary, summarise(chunk))
                yield chunk

        chunks = summarised(method.chunks(batch)) if self._with_summary else method.chunks(batch)
        return self._codec.batches(batch.ids, batch.frame, chunks)

    def _write(self, batches: Iterable[pa.RecordBatch], file: Location) -> None:
        options = parquet_options(self._schema)
        with file.created() as stream, pq.ParquetWriter(stream, self._schema, **options) as writer:
            for group in _row_groups(batches):
                is_typed = group.schema.equals(self._schema)
                writer.write_table(group if is_typed else group.cast(self._schema), len(group))


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather batches into tables that are large enough to be Parquet row groups."""
    group: list[pa.RecordBatch] = []
    n_bytes = 0
    for batch in batches:
        group.append(batch)
        n_bytes += batch.nbytes
        if n_bytes >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, n_bytes = [], 0
    if group:
        yield pa.Table.from_batches(group)
