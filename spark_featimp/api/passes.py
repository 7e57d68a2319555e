"""The passes that planned methods make over the rows. Each is checked before its results count."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_featimp.api.seen_rows import SeenRows
from spark_featimp.api.study import Study
from spark_featimp.errors import SetupError
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.job import Block, Chunk, Method, PerRowMethod, Results, SampleKey
from spark_featimp.methods.options import Options, ShapOptions
from spark_featimp.methods.profile import Checksums, SeededRows
from spark_featimp.models.model import Response
from spark_featimp.spark import row_tables
from spark_featimp.spark.dataset import Dataset, changed_input
from spark_featimp.spark.row_forms import RowForms
from spark_featimp.storage import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Tables = dict[str, pa.Table]


def stored_length(method: PerRowMethod) -> int:
    """Return the number of rows in the method's stored table."""
    return method.table_rows * len(method.chunk_labels())


@dataclass
class Passes:
    """Runs planned methods on a study's rows. It keeps no results."""

    study: Study
    context: PlanContext
    options: Mapping[str, Options]
    """By method."""
    seen: SeenRows

    def summarise(self, methods: Sequence[Method]) -> Iterator[tuple[str, Tables]]:
        """Make one pass for all methods that share their rows. Yields each one's small tables."""
        dataset, engine, guards = self.study.dataset, self.study.engine, self.study.guards
        for n_rows in dict.fromkeys(method.n_rows for method in methods):
            together = [method for method in methods if method.n_rows == n_rows]
            title = " + ".join(method.name for method in together)
            checks = Checksums(has_whole_rows=True), SeededRows(guards.wanted_rows, n_rows)
            rows = dataset.sample(n_rows)
            *results, checksums, drawn = engine.run(rows, [*together, *checks], title)
            if n_rows == dataset.n_rows:
                self.seen.confirm(checksums)
            elif checksums.get("rows") != n_rows:
                raise changed_input()
            if drawn:
                guards.verify_late(drawn["rows"], engine.reference)
            for method, of_method in zip(together, results, strict=True):
                yield method.name, self._tables_of(method, of_method)

    def write_rows(self, method: PerRowMethod, target: Location, *, with_summary: bool) -> Tables:
        """Have Spark write a per-row table. `with_summary` returns the small tables too."""
        engine, dataset, forms = self.study.engine, self._rows_for(method), self._forms(method)
        has_sample = method.table.sample is not None  # which the driver checks
        n_to_verify = 0 if has_sample else self.study.guards.left_to_workers(engine.reference)
        summary = row_tables.write_rows(
            engine, dataset, forms, target, n_to_verify=n_to_verify, with_summary=with_summary
        )
        try:
            target.require_rows(stored_length(method))
        except SetupError:
            self.seen.read_again()  # the fault may be the input's, and not the storage's
            raise
        if with_summary and summary is None:
            summary = row_tables.summarise_stored(engine, dataset, forms, target)
        results, checksums = summary or (None, {})
        if results is not None:
            self.seen.confirm(checksums)
        if set(checksums) <= {"rows", "ids"} and dataset.held is None:
            self.seen.read_again()  # these do not show which values were read
        return {} if results is None else self._tables_of(method, results)

    def lazy_rows(self, method: PerRowMethod) -> DataFrame:
        """Return a per-row table that is computed when the user acts on it."""
        engine, dataset, forms = self.study.engine, self._rows_for(method), self._forms(method)
        n_to_verify = self.study.guards.left_to_workers(engine.reference)
        table = row_tables.compute_rows(engine, dataset, forms, n_to_verify)
        engine.shipper.leave_to_lazy_table()
        return table

    def one_row(self, method: PerRowMethod, row_id: Any) -> pa.Table:
        """Compute one id's rows of a per-row table on the driver; none, if there is no such id."""
        dataset = self.study.dataset
        wire = dataset.find(row_id)
        if wire.empty:
            return pa.table({})
        block = Block(*dataset.layout.restore(wire), self.study.predictor, dataset.seed)
        order = dataset.row_order(block.ids)
        return self._forms(method).in_order(order, block.ids, block.frame, method.chunks(block))

    def _forms(self, method: PerRowMethod) -> RowForms:
        return RowForms(method, self.study.dataset.layout, self.study.predictor.features)

    def _rows_for(self, method: PerRowMethod) -> Dataset:
        """Rows that include those of its table. The survey may have kept a sampled table's."""
        dataset, lowest = self.study.dataset, self.context.survey.lowest
        if method.table_rows < method.n_rows and lowest is not None and lowest.parts:
            return dataset.holding(lowest.parts["wire"])
        return dataset

    def _tables_of(self, method: Method, results: Results) -> Tables:
        made = method.tables(results)
        if isinstance(method, PerRowMethod) and method.table.sample and method.sample_rows:
            labels = method.chunk_labels()
            chunks = [Chunk(own, results[SampleKey(own)].parts) for own in labels]
            ids, frame = (results[SampleKey(labels[0])].parts[name] for name in ("ids", "frame"))
            if isinstance(options := self.options.get(method.name), ShapOptions):
                response: Response = "raw" if options.model_output == "raw" else "prediction"
                self.study.guards.check_shap(frame, chunks, response, self.study.engine.reference)
            order = self.study.dataset.row_order(ids)
            made[method.table.sample] = self._forms(method).in_order(order, ids, frame, chunks)
        return made
