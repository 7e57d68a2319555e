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
from spark_featimp.methods.checksums import Checksums, seen_in, with_seen
from spark_featimp.methods.partials import Sample
from spark_featimp.methods.profile import SeededRows
from spark_featimp.methods.row_files import RowFiles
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
        self.dataset = plan.dataset
        self.finished: dict[str, Tables] = {}
        """By method, its small tables."""
        self.ranking: Any = None
        """What `advise` returned, once it has run."""
        self._stored_rows: dict[str, Sample] = {}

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
        work = [aggregation] if dataset else [aggregation, Checksums()]
        results, *seen = self.plan.engine.run(
            dataset or self.dataset, work, title, guards.predictor, guards.reference
        )
        for checksums in seen:
            self.confirm(seen_in(checksums))
        return results

    def confirm(self, seen: Mapping[str, int], n_rows: int | None = None) -> None:
        """Fail unless a pass over all rows, or over a sample of `n_rows`, saw what it should."""
        if n_rows in (None, self.dataset.n_rows):
            self.checksums = with_seen(self.checksums, seen)
        elif seen.get("rows") != n_rows:
            raise changed_input()

    def read_again(self) -> None:
        """Make a pass for the checksums alone, and confirm them."""
        work, predictor = [Checksums()], self.guards.predictor
        (seen,) = self.plan.engine.run(self.dataset, work, "comparing the data", predictor)
        self.confirm(seen_in(seen))

    def compute(
        self, methods: Sequence[Method], files: Mapping[str, RowFiles] | None = None
    ) -> Iterator[Method]:
        """Finish the small tables of these methods, and yield each method when it is done.

        `files` are, by method, the per-row tables to write in the same passes.
        """
        waiting = [method for method in methods if method.name not in self.finished]
        sharing = [method for method in waiting if isinstance(method, OnePassMethod)]
        for n_rows in dict.fromkeys(method.n_rows for method in sharing):
            on_these_rows = [method for method in sharing if method.n_rows == n_rows]
            yield from self._shared_pass(on_these_rows, files or {})
        for method in waiting:
            if method not in sharing:
                self.finished[method.name] = method.compute(self)
                yield method

    def _shared_pass(
        self, methods: list[OnePassMethod], files: Mapping[str, RowFiles]
    ) -> Iterator[Method]:
        # The rows of a table that is only a sample ride back too, to spare it a pass.
        large, n_rows = self.plan.written_by_executors, methods[0].n_rows
        sampled = [one for one in large if one in methods and one.table_rows < n_rows]
        checks = [Checksums(), SeededRows(self.guards.wanted_rows, n_rows)]
        work = [*checks, *map(self._drawing, sampled), *(files.get(m.name, m) for m in methods)]
        title, guards = " + ".join(method.name for method in methods), self.guards
        seen, drawn, *results = self.plan.engine.run(
            self.dataset.sample(n_rows), work, title, guards.predictor, guards.reference
        )
        self.confirm(seen_in(seen), n_rows)
        if drawn:
            self.guards = guards.verified_late(drawn["rows"].parts["rows"])
        self._stored_rows |= {one.name: results.pop(0)["rows"] for one in sampled}
        for method, of_method in zip(methods, results, strict=True):
            if method.name in files:
                files[method.name].publish(of_method)
            self._finish(method, of_method)
            yield method

    def row_files(self, method: PerRowMethod, target: Location, drafts: Location) -> RowFiles:
        """Return the work of writing a per-row table, and of its summary if that is still to do."""
        codec, with_summary = self._codec(method), method.name not in self.finished
        schema, bound = self.plan.engine.file_schema(codec.schema()), self._stored_bound(method)
        return RowFiles(
            codec, schema, target, drafts, with_summary=with_summary, stored_bound=bound
        )

    def write_by_workers(self, method: PerRowMethod, files: RowFiles) -> None:
        """Have the workers write a per-row table, in a pass of its own."""
        if method.name not in self.finished:
            list(self._shared_pass([method], {method.name: files}))
            return
        dataset, guards = self._stored_dataset(method), self.guards
        files.seconds_per_row *= method.table_rows / dataset.n_rows  # the others are passed over
        work = [Checksums(), files]
        seen, results = self.plan.engine.run(
            dataset, work, method.name, guards.predictor, guards.reference
        )
        self.confirm(seen_in(seen), dataset.n_rows)
        files.publish(results)

    def write_by_spark(self, method: PerRowMethod, target: Location) -> None:
        """Have Spark write a per-row table, and finish the method from it if it is still to do."""
        work = self.row_work(method, is_checked_here=method.row_table.sample is not None)
        work.write(target)
        try:
            target.require_rows(method.stored_length)
        except SetupError:
            self.read_again()  # the fault may be the input's, and not the storage's
            raise
        results, seen = None, {}  # type: ignore[var-annotated]
        if method.name not in self.finished:
            results, seen = work.summarise_stored(target)
            self.confirm(seen, method.n_rows)
        if set(seen) <= {"rows", "ids"} and not isinstance(work.dataset, MemoryDataset):
            self.read_again()  # these do not show which values were read
        if results is not None:
            self._finish(method, results)

    def row_work(self, method: PerRowMethod, *, is_checked_here: bool = False) -> RowWork:
        """Return the `RowWork` by which Spark computes a per-row table."""
        engine, guards = self.plan.engine, self.guards
        assert isinstance(engine, SparkEngine)
        bound, dataset = self._stored_bound(method), self._stored_dataset(method)
        n_to_verify = 0 if is_checked_here else guards.left_to_workers()
        if n_to_verify and guards.predictor.model_stays_on_driver:
            n_to_verify = 0
            if (
                not guards.predictor.runs_in_spark
            ):  # a scan is little beside so large a model's work
                self._verify_on_driver()
        model = guards.predictor, guards.reference
        return RowWork(engine, dataset, self._codec(method), *model, bound, n_to_verify)

    def _verify_on_driver(self) -> None:
        """Make a pass for the sample on which the fast path is verified."""
        work = [SeededRows(self.guards.wanted_rows, self.dataset.n_rows)]
        (drawn,) = self.plan.engine.run(self.dataset, work, "drawing rows", self.guards.predictor)
        self.guards = self.guards.verified_late(drawn["rows"].parts["rows"])

    def _stored_bound(self, method: PerRowMethod) -> np.uint64 | None:
        """Return the largest key of a row in a per-row table, unless that covers all rows."""
        if method.table_rows >= method.n_rows:
            return None
        if method.table_rows == 0:
            return np.uint64(0)
        if method.name not in self._stored_rows:
            dataset, work = self.dataset.sample(method.n_rows), [self._drawing(method)]
            (drawn,) = self.plan.engine.run(dataset, work, "drawing rows", self.guards.predictor)
            self._stored_rows[method.name] = drawn["rows"]
        return np.uint64(self._stored_rows[method.name].keys[-1])

    def _stored_dataset(self, method: PerRowMethod) -> Dataset:
        """Return the rows to compute a per-row table from: only its own, if they are at hand."""
        drawn = self._stored_rows.get(method.name)
        if drawn and drawn.parts:
            return self.dataset.subset(drawn.parts["rows"])
        return self.dataset.sample(method.n_rows)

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
