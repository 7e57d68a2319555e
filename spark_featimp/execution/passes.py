"""The passes that planned methods make over the rows. Each is checked before its results count."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.identity import changed_input
from spark_featimp.errors import SetupError
from spark_featimp.execution.plan import Plan
from spark_featimp.methods.base import Method, OnePassMethod
from spark_featimp.methods.blocks import Aggregation, Block, Results
from spark_featimp.methods.checksums import Checksums, with_seen
from spark_featimp.methods.partials import Sample
from spark_featimp.methods.profile import SeededRows
from spark_featimp.methods.row_tables import Chunk, PerRowMethod, RowCodec, SampleKey
from spark_featimp.models.predictor import Predictor
from spark_featimp.spark.engine import SparkEngine
from spark_featimp.spark.row_tables import RowWork
from spark_featimp.storage import Location
from spark_featimp.tables import Tables


class Passes:
    """Makes a plan's passes, and keeps what they found. This is all of a run that changes."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.guards, self.checksums = plan, plan.guards, plan.checksums
        self.finished: dict[str, Tables] = {}
        """By method, its small tables."""
        self.ranking: Any = None
        """What `advise` returned, once it has run."""
        self._stored_rows: dict[str, Sample] = {}

    @property
    def dataset(self) -> Dataset:
        """The run's rows. Once whole ones have been digested, that covers their ids at no cost."""
        dataset = self.plan.dataset
        return replace(dataset, id_digest=None) if "pairing" in self.checksums else dataset

    def run(
        self,
        aggregation: Aggregation,
        title: str,
        *,
        dataset: Dataset | None = None,
        predictor: Predictor | None = None,
    ) -> Results:
        """Make one pass: by default, over the run's own rows and with its own model."""
        guards = self.guards
        if predictor is not None and predictor is not guards.predictor and guards.reference:
            guards = replace(guards, predictor=predictor).tried_on(guards.reference.rows)
        work = [aggregation] if dataset else [aggregation, Checksums(has_whole_rows=True)]
        results, *seen = self.plan.engine.run(
            dataset or self.dataset, work, title, guards.predictor, guards.reference
        )
        for checksums in seen:
            self.confirm(checksums)
        return results

    def confirm(self, seen: Mapping[str, int], n_rows: int | None = None) -> None:
        """Fail unless a pass over all rows, or over a sample of `n_rows`, saw what it should."""
        if n_rows in (None, self.dataset.n_rows):
            self.checksums = with_seen(self.checksums, seen)
        elif seen.get("rows") != n_rows:
            raise changed_input()

    def read_again(self) -> None:
        """Make a pass for the checksums alone, and confirm them."""
        work, predictor = [Checksums(has_whole_rows=True)], self.guards.predictor
        self.confirm(self.plan.engine.run(self.dataset, work, "comparing the data", predictor)[0])

    def compute(self, methods: Sequence[Method]) -> Iterator[str]:
        """Finish the small tables of these methods, and yield each one's name when it is done."""
        waiting = [method for method in methods if method.name not in self.finished]
        sharing = [method for method in waiting if isinstance(method, OnePassMethod)]
        for n_rows in dict.fromkeys(method.n_rows for method in sharing):
            yield from self._shared_pass([one for one in sharing if one.n_rows == n_rows], n_rows)
        for method in waiting:
            if method not in sharing:
                self.finished[method.name] = method.compute(self)
                yield method.name

    def _shared_pass(self, methods: list[OnePassMethod], n_rows: int) -> Iterator[str]:
        # The rows of a table that is only a sample ride back too, to spare it a pass.
        large = self.plan.written_by_spark
        sampled = [one for one in large if one in methods and one.table_rows < n_rows]
        checks = [Checksums(has_whole_rows=True), SeededRows(self.guards.wanted_rows, n_rows)]
        work = [*checks, *map(self._drawing, sampled), *methods]
        title, guards = " + ".join(method.name for method in methods), self.guards
        seen, drawn, *results = self.plan.engine.run(
            self.dataset.sample(n_rows), work, title, guards.predictor, guards.reference
        )
        self.confirm(seen, n_rows)
        if drawn:
            self.guards = guards.verified_late(drawn["rows"].parts["rows"])
        self._stored_rows |= {one.name: results.pop(0)["rows"] for one in sampled}
        for method, of_method in zip(methods, results, strict=True):
            self._finish(method, of_method)
            yield method.name

    def write_rows(self, method: PerRowMethod, target: Location) -> None:
        """Have Spark write a per-row table, and finish the method from it if it is still to do."""
        with_summary = method.name not in self.finished
        work = self.row_work(method, is_checked_here=method.row_table.sample is not None)
        summary = work.write(target, with_summary=with_summary)
        try:
            target.require_rows(method.stored_length)
        except SetupError:
            self.read_again()  # the fault may be the input's, and not the storage's
            raise
        if with_summary and summary is None:
            summary = work.summarise_stored(target)
        results, seen = summary or (None, {})
        if results is not None:
            self.confirm(seen, method.n_rows)
        if set(seen) <= {"rows", "ids"} and not isinstance(work.dataset, MemoryDataset):
            self.read_again()  # these do not show which values were read
        if results is not None:
            self._finish(method, results)

    def row_work(self, method: PerRowMethod, *, is_checked_here: bool = False) -> RowWork:
        """Return the `RowWork` by which Spark computes a per-row table."""
        plan, guards, bound = self.plan, self.guards, None
        dataset = self.dataset.sample(method.n_rows)
        if 0 < method.table_rows < method.n_rows:
            if method.name not in self._stored_rows:
                work = [self._drawing(method)]
                (drawn,) = plan.engine.run(dataset, work, "drawing rows", guards.predictor)
                self._stored_rows[method.name] = drawn["rows"]
            stored = self._stored_rows[method.name]
            bound = stored.keys[-1]
            dataset = dataset.subset(stored.parts["rows"]) if stored.parts else dataset
        elif method.table_rows == 0:
            bound = np.uint64(0)
        n_to_verify = 0 if is_checked_here else guards.left_to_workers()
        assert isinstance(plan.engine, SparkEngine)  # only Spark holds per-row tables
        model = guards.predictor, guards.reference
        return RowWork(plan.engine, dataset, self._codec(method), *model, bound, n_to_verify)

    def one_row(self, method: PerRowMethod, row_id: Any) -> pa.Table:
        """Compute one id's rows of a per-row table on the driver; none, if there is no such id."""
        wire = self.dataset.find(row_id)
        if wire.empty:
            return pa.table({})
        block = Block.of(self.dataset.subset(wire), self.guards.predictor)
        return pa.Table.from_batches(
            self._codec(method).batches(block.ids, block.frame, method.chunks(block))
        )

    def _drawing(self, method: PerRowMethod) -> SeededRows:
        """Draw a sampled table's rows if they fit the driver, and otherwise only their keys."""
        dataset = self.dataset
        fits = method.table_rows <= dataset.block_rows and not isinstance(dataset, MemoryDataset)
        drawing = SeededRows(method.table_rows, method.n_rows, "wire" if fits else None)
        n_cells = method.table_rows * (len(dataset.layout.fields) if fits else 1)
        drawing.state_bytes = 10 * n_cells // max(1, dataset.n_rows // dataset.block_rows)
        return drawing

    def _codec(self, method: PerRowMethod) -> RowCodec:
        return RowCodec(method, self.dataset.layout, self.guards.predictor.features)

    def _finish(self, method: OnePassMethod, results: Results) -> None:
        made = method.tables(results)
        if isinstance(method, PerRowMethod) and method.row_table.sample and method.sample_rows:
            chunks = [Chunk(own, results[SampleKey(own)].parts) for own in method.chunk_labels]
            ids, frame = chunks[0].columns["ids"], chunks[0].columns["frame"]
            if method.adds_up_to is not None:
                self.guards = self.guards.with_shap_checked(frame, chunks, method.adds_up_to)
            order = self.dataset.row_order(ids)
            made[method.row_table.sample] = self._codec(method).in_order(order, ids, frame, chunks)
        self.finished[method.name] = made
