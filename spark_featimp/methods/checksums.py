"""Counts and digests of the rows that a pass saw, which prove that all passes saw the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_featimp.data.dataset import Dataset
from spark_featimp.data.identity import changed_input
from spark_featimp.methods.blocks import Aggregation, Block, Partials
from spark_featimp.methods.partials import Reduced
from spark_featimp.models.hashing import hash_column, mix

ID_HASH = "id_hash"
"""A column beside the rows that Spark sends, while its check of their ids awaits confirmation."""


@dataclass(eq=False)
class Checksums(Aggregation):
    """Counts and digests the rows that a pass saw, to prove that all passes saw the same."""

    has_whole_rows: bool
    """Whether the pass has every column and the ids, so that their pairing can be digested too."""

    @staticmethod
    def of_id_hashes(hashes: Any) -> Partials:
        """Digest ids as Spark did when it found them distinct."""
        yield "ids", Reduced(np.asarray(hashes).sum(dtype=np.int64))

    def run(self, block: Block) -> Partials:
        if block.wire is not None and ID_HASH in block.wire and block.scope == block.part == 0:
            yield from self.of_id_hashes(block.wire[ID_HASH])
        for batch in block.batches(len(block)):
            yield "rows", Reduced(len(batch))
            whole = np.zeros(len(batch), np.uint64)
            for name, values in batch.frame.items():
                hashes = hash_column(values)
                whole += hashes
                yield f"column {name}", Reduced(hashes.sum(keepdims=True))
            if self.has_whole_rows:
                yield "pairing", Reduced(mix(whole + batch.keys).sum(keepdims=True))

    def finish(self, key: Any, partial: Any) -> Any:
        return int(np.ravel(partial.value)[0])


def first_checksums(dataset: Dataset) -> dict[str, int]:
    """Return what is known of the rows before any pass: their number, and perhaps their ids."""
    ids = {} if dataset.id_digest is None else {"ids": dataset.id_digest}
    return {"rows": dataset.n_rows, **ids}


def with_seen(known: Mapping[str, int], seen: Mapping[str, int]) -> dict[str, int]:
    """Add a pass's checksums to the known ones, or fail if it saw other rows."""
    if "rows" not in seen or any(known.get(key, value) != value for key, value in seen.items()):
        raise changed_input()
    return {**known, **seen}
