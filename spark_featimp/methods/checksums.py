"""Counts and digests of the rows that a pass saw, which prove that all passes saw the same."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spark_featimp.data.identity import changed_input
from spark_featimp.methods.blocks import Aggregation, Block, Partials, Results
from spark_featimp.models.hashing import float_words, hash_column, mix
from spark_featimp.models.rows import slices

CHECKSUMS = "checksums"
_CACHED_CELLS = 50_000


@dataclass
class Digests:
    """Holds sums, by name, that wrap around at 64 bits."""

    sums: dict[str, int]

    def merge(self, other: Digests) -> Digests:
        return Digests({key: (own + other.sums[key]) % 2**64 for key, own in self.sums.items()})

    @staticmethod
    def of(frame: pd.DataFrame, keys: np.ndarray | None, *, is_whole: bool) -> Digests:
        """Digest each column and the ids. Of whole rows, also digest which values go together."""
        sums, of_rows = {"rows": len(frame)}, np.zeros(len(frame), np.uint64)
        for names, words in _words(frame):
            totals = words.sum(axis=1).tolist()
            sums |= {f"column {name}": total for name, total in zip(names, totals, strict=True)}
            factors = mix(np.array([zlib.crc32(name.encode()) for name in names])) | np.uint64(1)
            words *= factors[:, None]
            of_rows += words.sum(axis=0)
        if keys is not None:
            sums["ids"] = int(keys.sum())
            if is_whole:
                sums["pairing"] = int(mix(of_rows + keys).sum())
        return Digests(sums)


def _words(frame: pd.DataFrame) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the names of some columns, and a word for each of their cells, as (columns, rows)."""
    is_double = (frame.dtypes == np.dtype(float)).to_numpy()
    for name, values in frame.loc[:, ~is_double].items():
        yield [str(name)], hash_column(values)[None]
    # Most cells are doubles, for which a cheaper hash of many columns at once will do.
    doubles = frame.loc[:, is_double]
    matrix = doubles.to_numpy().T
    for some in slices(len(matrix), max(_CACHED_CELLS // len(frame), 1)):
        words = float_words(matrix[some])
        words ^= words >> np.uint64(29)
        yield list(doubles.columns[some]), words


@dataclass(eq=False)
class Checksums(Aggregation):
    """Counts and digests the whole rows that a pass saw, under the key `CHECKSUMS`."""

    def run(self, block: Block) -> Partials:
        for batch in block.batches(len(block)):
            yield CHECKSUMS, Digests.of(batch.frame, batch.keys, is_whole=True)


def seen_in(results: Results) -> dict[str, int]:
    """Return the checksums among an aggregation's results. A pass that saw no row has none."""
    return results[CHECKSUMS].sums if CHECKSUMS in results else {}


def with_seen(known: Mapping[str, int], seen: Mapping[str, int]) -> dict[str, int]:
    """Add a pass's checksums to the known ones, or fail if it saw other rows."""
    if "rows" not in seen or any(known.get(key, value) != value for key, value in seen.items()):
        raise changed_input()
    return {**known, **seen}
