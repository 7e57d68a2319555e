"""The first pass over rows in Spark, which evaluates the caller's plan once for all that follows.

It counts the rows, checks their ids, finds the columns whose dtype depends on a null or a huge
integer, and makes the profile and its sample. None of these may rely on another's outcome.
"""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from spark_featimp.data.dataset import Dataset
from spark_featimp.data.identity import row_keys
from spark_featimp.data.sources import require_rows
from spark_featimp.data.wire import ID, Layout
from spark_featimp.errors import DataError
from spark_featimp.methods.blocks import Aggregation, Partials, Results, groups_of
from spark_featimp.methods.checksums import CHECKSUMS, Digests
from spark_featimp.methods.partials import Reduced, Sample, key_bound, merge_into, with_margin
from spark_featimp.methods.profile import Profiling
from spark_featimp.spark import identity, merging
from spark_featimp.spark.dataset import SparkDataset
from spark_featimp.spark.failures import relayed_errors
from spark_featimp.spark.merging import PACKETS, Batches, Packer
from spark_featimp.spark.packing import Packing
from spark_featimp.spark.platform import is_local, n_cores
from spark_featimp.spark.progress import progress
from spark_featimp.spark.shipping import Shipper
from spark_featimp.spark.worker import limited_threads, runs_of

_PARTITION = "partition"
_SIZES, _FLAGS, _SAMPLE = "sizes", "flags", "sample"
_LEAST_CLUSTER_TASKS = 512  # a cluster may have few cores until it sees tasks waiting
_TASKS_PER_SLICE, _LEAST_SLICE_ROWS, _MOST_SLICES = 8, 500, 64


def first_pass(
    dataset: SparkDataset, profiling: Profiling, shipper: Shipper
) -> tuple[Dataset, Results, pd.DataFrame]:
    """Return the counted dataset, the results of `profiling`, and its sample in key order."""
    work = _FirstPass.of(dataset, profiling)
    guard = dataset.uncounted.guard if dataset.uncounted else None
    try:
        with progress(dataset.spark, "profiling the data", guard=guard):
            packets = partial(_packets, dataset, work)
            (results,) = merging.merged([work], packets, work.n_tasks, shipper)
    except DataError as error:
        if str(error) != identity.BAD_IDS:
            raise
        with progress(dataset.spark, "finding the bad ids", guard=guard):
            raise identity.bad_ids_in(dataset.rows, dataset.layout.id) from None

    sizes = results.pop(_SIZES, Counter()).values()
    require_rows(sum(sizes))
    if dataset.uncounted and sum(sizes) <= dataset.block_rows:
        return dataset.uncounted.collect(), {}, pd.DataFrame()
    layout = dataset.layout.with_flags(results.pop(_FLAGS))
    counted = replace(
        dataset,
        layout=layout,
        n_rows=sum(sizes) if dataset.uncounted else dataset.n_rows,
        largest_partition=max(sizes) if dataset.unidentified is None else None,
        uncounted=None,
    )
    return counted, results, work.sample(results, layout)


@dataclass(eq=False)
class _FirstPass(Aggregation):
    """Holds what the tasks of the first pass need.

    The number of rows is unknown, so each task sends a whole sample of its own. The tasks are
    therefore limited in number, and where they are many the sample merges in several slices.
    """

    profiling: Profiling
    layout: Layout
    """As the first rows show it."""
    packing: Packing
    block_rows: int
    seed: int
    has_ids: bool
    checks_ids: bool
    n_tasks: int
    """At most."""
    state_bytes: int

    @staticmethod
    def of(dataset: SparkDataset, profiling: Profiling) -> _FirstPass:
        spark, layout, names = dataset.spark, dataset.layout, profiling.columns_read
        if names is not None and dataset.uncounted:
            names = names | {field.name for field in layout.fields if field.has_open_flags}
        state_bytes = profiling.state_bytes + 8 * profiling.sample_rows * len(layout.fields)
        has_own_ids = dataset.unidentified is None
        return _FirstPass(
            profiling,
            layout,
            Packing.of(layout, names),
            dataset.block_rows,
            dataset.seed,
            has_ids=has_own_ids or names is None,  # those from content cost a shuffle
            checks_ids=has_own_ids and dataset.uncounted is not None,
            n_tasks=max(2 * n_cores(spark), 0 if is_local(spark) else _LEAST_CLUSTER_TASKS),
            state_bytes=state_bytes,
        )

    def run_task(self, n_buckets: int, batches: Batches) -> Batches:
        """Yield the ids that are to be checked, and at last the packets."""
        partials: Results = {}
        n_seen = 0
        with relayed_errors(), limited_threads():
            for rows in runs_of(batches, self.block_rows):
                if self.checks_ids:
                    yield (id_rows := identity.beside_packets(rows[ID]))
                    rows = rows.filter(rows[ID].is_valid()) if rows[ID].null_count else rows
                if len(rows):
                    merge_into(partials, self._partials(rows, n_seen := n_seen + len(rows)))
            cut = (
                ((0, key), one.smallest() if isinstance(one, Sample) else one)
                for key, one in partials.items()
            )
            for packets in Packer(n_buckets).add_all(cut):
                yield identity.beside_ids(packets, id_rows.schema) if self.checks_ids else packets

    def _partials(self, rows: pa.Table, n_seen: int) -> Partials:
        numbers, sizes = np.unique(rows[_PARTITION], return_counts=True)
        counts = Counter(dict(zip(numbers.tolist(), sizes.tolist(), strict=True)))
        yield _SIZES, Reduced(counts, operator.add)
        columns = self.packing.unpacked(rows)
        yield _FLAGS, Reduced(flags := self.layout.flags_of(columns), operator.or_)
        layout, names = self.layout.with_flags(flags), self.profiling.columns_read
        read = {name: own for name, own in columns.items() if names is None or name in names}
        frame, ids = layout.restore(layout.to_wire(read, rows[ID]))
        keys = row_keys(ids, self.seed) if self.has_ids else None
        yield CHECKSUMS, Digests.of(frame, keys, is_whole=names is None)
        yield from self.profiling.partials(frame)
        if keys is not None and self.profiling.sample_rows:
            yield from self._sample_slices(rows, keys, n_seen)

    def _sample_slices(self, rows: pa.Table, keys: np.ndarray, n_seen: int) -> Partials:
        """Yield the rows that may be in the sample, given that the data has `n_seen` or more."""
        size = self.profiling.sample_rows
        n_slices = (
            min(self.n_tasks // _TASKS_PER_SLICE, size // _LEAST_SLICE_ROWS, _MOST_SLICES) or 1
        )
        most = size if n_slices == 1 else int(with_margin(size / n_slices))
        drawn = np.flatnonzero(keys <= key_bound(size, n_seen))
        for number, at in groups_of(keys[drawn] % np.uint64(n_slices)) if len(drawn) else ():
            own = rows if len(at) == len(rows) else rows.take(drawn[at])
            yield (_SAMPLE, int(number)), Sample(most, keys[drawn[at]], [{"rows": own}])

    def finish(self, key: Any, partial: Any) -> Any:
        if isinstance(partial, Sample):  # `sample` makes the last cut, as it unpacks the rows
            return partial.smallest() if self.n_tasks > _TASKS_PER_SLICE else partial
        return partial.value if key in (_SIZES, _FLAGS) else partial

    def sample(self, results: Results, layout: Layout) -> pd.DataFrame:
        """Take the slices out of `results`, and return the sample in the model's dtypes."""
        slices = [results.pop(key) for key in list(results) if key[0] == _SAMPLE]
        if not slices:
            return pd.DataFrame()
        keys = np.concatenate([one.keys for one in slices])
        rows = pa.concat_tables(one.parts["rows"] for one in slices)
        order = np.argsort(keys, kind="stable")[: self.profiling.sample_rows]
        return layout.restore_columns(layout.to_wire(self.packing.unpacked(rows, order)))


def _packets(dataset: SparkDataset, work: _FirstPass, n_buckets: int) -> DataFrame:
    rows = dataset.rows if work.has_ids else dataset.without_ids()
    rows = rows.selectExpr(*work.packing.sql, ID, f"spark_partition_id() AS {_PARTITION}")
    rows, udf = rows.coalesce(work.n_tasks), partial(work.run_task, n_buckets)
    if not work.checks_ids:
        return merging.with_source(rows.mapInArrow(udf, PACKETS))
    schema = identity.output_schema(rows.schema[ID].dataType)
    return identity.packets_if_ids_are_good(rows.mapInArrow(udf, schema))
