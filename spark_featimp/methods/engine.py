"""What runs aggregations. Spark does for users; this process does for rows that it holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.identity import row_keys
from spark_featimp.data.sources import PandasSource, Source
from spark_featimp.methods.blocks import Aggregation, Block, Results
from spark_featimp.methods.checksums import CHECKSUMS, Digests
from spark_featimp.methods.partials import merge_into, rows_of
from spark_featimp.methods.profile import Profiling
from spark_featimp.models.cross_checks import Reference
from spark_featimp.models.hashing import mix
from spark_featimp.models.model import ColumnSpec, Model
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.rows import slices
from spark_featimp.options import RunOptions
from spark_featimp.storage import Location

_PASS_SECONDS = 1.0
_CELL_SECONDS = 1.5e-7


def aggregate(aggregation: Aggregation, blocks: Iterable[Block]) -> Results:
    """Run an aggregation on blocks in this process, and finish its results."""
    merged: Results = {}
    for block in blocks:
        merge_into(merged, aggregation.run(block))
    return {key: aggregation.finish(key, partial) for key, partial in merged.items()}


def estimated_seconds(dataset: Dataset, work: Sequence[Aggregation], n_cores: int) -> float:
    """Estimate how long a pass takes."""
    per_row = sum(one.seconds_per_row for one in work) + len(dataset.layout.fields) * _CELL_SECONDS
    return _PASS_SECONDS + dataset.n_rows * per_row / n_cores


class Engine:
    """Opens pandas frames and works on them in this process. `SparkEngine` extends it to Spark.

    Like Spark, it splits rows into blocks, and the work on a block among `n_cores` tasks.
    """

    staging_dir: Location | None = None
    """Where files can be shared with the workers."""

    def __init__(self, n_cores: int = 1) -> None:
        self.n_cores = n_cores

    def open(self, data: Any, expected: Mapping[str, ColumnSpec], wants_vectors: bool) -> Source:
        """Open the user's data, of which the run will use the `expected` columns."""
        return PandasSource(data)

    def check_workers(self, model: Model) -> None:
        """Refuse workers that lack what the model needs."""

    def workers_write_in(self, output: Location) -> bool:
        """Tell whether the workers write per-row tables under `output`, or else Spark's writer.

        It refuses an output that neither reaches.
        """
        return True

    def file_schema(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema under which workers write a table of these columns."""
        return schema

    def spark_training(self, data: Any, max_samples: float | None, run: RunOptions) -> Any:
        """Open rows to fit a Spark ML estimator on, as a `SparkTraining`."""
        raise NotImplementedError

    def staging_in(self, folder: Location | None) -> AbstractContextManager[str]:
        """Stage files in `folder`, if one is given, and delete all staged files afterwards.

        The context gives the name of the subfolder that the run uses.
        """
        return nullcontext("_staging")

    def profile(
        self, dataset: Dataset, profiling: Profiling
    ) -> tuple[Dataset, Results, pd.DataFrame]:
        """Make the first pass. Returns the counted dataset, the results, and the seeded sample.

        If counting shows that rows in Spark fit a block, they come back in memory, unprofiled.
        """
        assert isinstance(dataset, MemoryDataset)
        frame, ids = dataset.layout.restore(dataset.wire)
        keys, results = row_keys(ids, dataset.seed), {}  # type: ignore[var-annotated]
        for rows in slices(len(frame), dataset.block_rows):
            merge_into(results, profiling.partials(frame.iloc[rows]))
        results[CHECKSUMS] = Digests.of(frame, keys, is_whole=True)
        drawn = np.argsort(keys, kind="stable")[: profiling.sample_rows]
        return dataset, results, rows_of(frame, drawn) if len(drawn) else pd.DataFrame()

    def counted(self, dataset: Dataset) -> Dataset:
        """Return the dataset with its rows counted, their ids checked and their types settled."""
        return dataset

    def run(
        self,
        dataset: Dataset,
        aggregations: Sequence[Aggregation],
        title: str,
        predictor: Predictor,
        reference: Reference | None = None,
    ) -> list[Results]:
        """Make one pass over the rows, and return each aggregation's finished results.

        Workers must answer as `reference` says. Without one, the pass does not ask the model.
        """
        assert isinstance(dataset, MemoryDataset)
        whole = Block.of(dataset, predictor)
        return [aggregate(one, self._blocks(whole, dataset, one)) for one in aggregations]

    def _blocks(self, whole: Block, dataset: MemoryDataset, work: Aggregation) -> Iterator[Block]:
        n_blocks, wire = -(-len(whole) // dataset.block_rows), dataset.wire
        n_parts = min(self.n_cores, work.most_parts)
        for scope, strata in enumerate(work.shuffle_scopes or [None]):
            draws = mix(whole.keys) if strata is None else strata.codes(whole.frame)
            for number in np.unique(draws % n_blocks).tolist():
                rows = draws % n_blocks == number
                block = whole if n_blocks == 1 else replace(whole.take(rows), wire=wire[rows])
                for part in range(n_parts):
                    yield replace(block, number=number, scope=scope, part=part, n_parts=n_parts)
