"""A run in progress: which passes are still to do, and what the finished ones gave."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_featimp import tables
from spark_featimp.api import planning
from spark_featimp.api.advice import advise
from spark_featimp.api.backgrounds import background_tables, with_background
from spark_featimp.api.checkpoints import Checkpoints
from spark_featimp.api.describing import described
from spark_featimp.api.finished import FinishedRun, base_record, impurity_result
from spark_featimp.api.opening import open_model
from spark_featimp.api.passes import Passes, stored_length
from spark_featimp.api.refitting import DropColumn, fitted
from spark_featimp.api.seen_rows import SeenRows
from spark_featimp.api.study import Problems, Study
from spark_featimp.errors import OptionError
from spark_featimp.methods import options as o
from spark_featimp.methods.importance import error_notes
from spark_featimp.methods.job import PerRowMethod
from spark_featimp.results.runs import StoredRun, new_run_id
from spark_featimp.spark.preflight import check_output
from spark_featimp.storage import Location, PathLike

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

logger = logging.getLogger(__name__)


class LiveRun(FinishedRun):
    """Creating one checks and plans everything. The long work waits for `compute` or `write`."""

    started_folder: Location | None = None
    """The folder that `write` has begun, from which an interrupted run can be resumed."""

    def __init__(
        self,
        original: Any,
        data: Any,
        common: o.CommonOptions,
        methods: dict[str, o.Options] | None,
        *,
        with_ranking: bool = False,
        output: PathLike | None = None,
        problems: Problems | None = None,
        overrides: dict[str, o.Options] | None = None,
    ) -> None:
        started, problems = datetime.now(UTC), problems or Problems()
        for name, options in (methods or {}).items():
            with problems.noted():
                planning.check_alone(name, options, common)
        estimator, refitting = original, (methods or {}).get("drop_column")
        with problems.fatal():
            if isinstance(refitting, o.DropColumnOptions) and not problems.found:
                original = fitted(original, refitting, common)
            model = open_model(original, common)
        staging = common.staging_dir or output
        self.study = study = Study(model, data, common, methods or {}, problems, staging)
        self._with_ranking = with_ranking
        given = self._choose_methods(methods, overrides, problems)

        self._seen = SeenRows(study)
        self.context, checksums = planning.survey(study, self._methods, with_ranking)
        if checksums:
            self._seen.confirm(checksums)
        if study.try_on_sample(self.context.survey.sample):  # other methods may apply now
            given = self._choose_methods(methods, overrides, problems)
        methods = self._methods
        self.planned = planning.plan_methods(study, methods, self.context)
        self._passes = Passes(study, self.context, methods, self._seen)
        self.drop_column = None
        if isinstance(refitting, o.DropColumnOptions):
            self.drop_column = DropColumn(estimator, refitting, study, self.context)

        predictor = study.predictor
        asked = {**described(common), "data": described(data), "methods": described(given)}
        record = base_record(model, predictor.features, predictor.outputs, asked, started)
        record.why_not_fast, record.unseen = predictor.why_not_fast, self.context.survey.unseen
        record.n_rows, record.id_col = study.dataset.n_rows, study.dataset.layout.id.name
        super().__init__(record, predictor.fingerprint)
        self.backgrounds = background_tables(methods, self.context)
        if "impurity" in methods:
            names = {column.position: column.name for column in study.columns}
            self.finished["impurity"], made = impurity_result(model, names, predictor.outputs)
            self.note("impurity", made)
        for method in self.planned:
            self.note(method.name, method.record)
        if self.drop_column is not None:
            self.note(self.drop_column.name, self.drop_column.record)
        self._note_guards()
        self._reached_outputs: set[Location] = set()
        if output is not None:
            self._check_output(Location.of(output))

    def _choose_methods(
        self,
        methods: dict[str, o.Options] | None,
        overrides: dict[str, o.Options] | None,
        problems: Problems,
    ) -> dict[str, o.Options]:
        """Check the methods against the model and read their backgrounds. Returns them as given."""
        study = self.study
        given = (methods or planning.default_methods(study)) | (overrides or {})
        self._methods = dict(given)
        for name, options in given.items():
            with problems.noted():
                planning.check_alone(name, options, study.common)
                planning.check_with_model(options, study)
                if hasattr(options, "background"):
                    self._methods[name] = read = with_background(options, study)
                    study.guards.try_background(read.background)
        problems.raise_any()
        return given

    def _note_guards(self) -> None:
        if notes := self.study.guards.notes:
            self._record.sampling["model"] = list(notes)

    @property
    def _stored(self) -> list[PerRowMethod]:
        """The methods whose per-row table is stored."""
        return [m for m in self.planned if isinstance(m, PerRowMethod) and m.table_rows]

    @property
    def _written_by_spark(self) -> list[PerRowMethod]:
        """Those whose table is more than the sample that the driver holds."""
        return [method for method in self._stored if method.sample_rows < method.table_rows]

    def _check_output(self, output: Location) -> None:
        if self._written_by_spark and output not in self._reached_outputs:
            check_output(self.study.dataset.spark, output)
            self._reached_outputs.add(output)

    def _steps(self, skip: list[PerRowMethod]) -> Iterator[str]:
        waiting = [m for m in self.planned if m.name not in self.finished and m not in skip]
        for name, made in self._passes.summarise(waiting):
            self.finished[name] = made
            yield name
        if self.drop_column is not None and self.drop_column.name not in self.finished:
            made, passes = self.drop_column.run()
            for checksums in passes:
                self._seen.confirm(checksums)
            self.finished[self.drop_column.name] = made
            yield self.drop_column.name

    def compute(self) -> LiveRun:
        """Finish every summary, without storing any per-row table."""
        try:
            list(self._steps([]))
            self._conclude()
        finally:
            self.study.engine.shipper.clean_up()
        return self

    def _conclude(self) -> None:
        """Complete the record, once every method has finished."""
        self._ranking  # noqa: B018 - the record holds its advice
        self._note_guards()
        importance = super().table("importance")
        for method, notes in ({} if importance is None else error_notes(importance)).items():
            made = self._record.methods[method]
            made.sampling = list(dict.fromkeys([*made.sampling, *notes]))  # this may run again
            self.note(method, made)

    def table(self, name: str) -> pa.Table | None:
        if name not in self.backgrounds:  # which are known before any work
            self.compute()
        return self._ranking if name == "ranking" else super().table(name)

    @cached_property
    def _ranking(self) -> pa.Table | None:
        importance = super().table("importance")
        if importance is None or not self._with_ranking:
            return None
        return advise(self.study, self.context, self._methods, importance, self._record)

    def _per_row(self, name: str) -> PerRowMethod:
        for method in self.planned:
            if isinstance(method, PerRowMethod) and method.table.name == name:
                return method
        raise OptionError(f"This run has no {name} table: pairs of features have no ICE curves.")

    def rows(self, name: str) -> DataFrame:
        if self.folder is not None and (self.folder / name).exists():
            return self.study.dataset.spark.read.parquet((self.folder / name).for_spark_reading)
        method = self._per_row(name)
        if method.table is tables.SHAP_INTERACTION_VALUES:  # asking for them is the request
            method = _covering_all_rows(method)
        return self._passes.lazy_rows(method)

    def row(self, name: str, row_id: Any) -> pa.Table:
        if self.folder is not None:
            return StoredRun(self.folder).row(name, row_id)
        return self._passes.one_row(self._per_row(name), row_id)

    def write(self, output: PathLike, *, resume: bool = False) -> Location:
        """To a new folder under `output`; with `resume`, to `output`, an interrupted run."""
        folder = Location.of(output) if resume else Location.of(output) / new_run_id()
        shipper = self.study.engine.shipper
        checkpoints = Checkpoints(folder, self._identity())
        if resume:
            self._resume(checkpoints)
            self._check_output(folder)
        else:
            Location.of(output).check_writable()
            self._check_output(Location.of(output))
            checkpoints.start()
        self.started_folder = folder
        logger.info("Writing to %s", folder)
        checkpoints.note_staging(shipper.folder_name)
        checkpoints.save("started", {}, self._seen.checksums)
        given_staging = shipper.staging_dir
        if self.study.common.staging_dir is None:
            shipper.staging_dir = checkpoints.folder
        try:
            self._work(folder, checkpoints)
            self._conclude()  # it may need the staging folder
        finally:
            shipper.clean_up()
            shipper.staging_dir = given_staging
        self.write_small_tables(folder)
        checkpoints.delete(given_staging)
        return folder

    def _work(self, folder: Location, checkpoints: Checkpoints) -> None:
        large = self._written_by_spark
        # A table of all rows holds its summary too, so those methods skip the shared pass.
        whole = [m for m in large if m.table_rows == m.n_rows]
        for name in self._steps(skip=whole):
            checkpoints.save(name, self.finished[name], self._seen.checksums)
        for method in self._stored:
            target = folder / method.table.name
            if method not in large:
                target.write_table(self.finished[method.name][method.table.sample or ""])
            elif not (
                checkpoints.has(method.table.name) and target.count_rows() == stored_length(method)
            ):
                target.delete()  # whatever an interrupted attempt left
                with_summary = method.name not in self.finished
                if made := self._passes.write_rows(method, target, with_summary=with_summary):
                    self.finished[method.name] = made
                    checkpoints.save(method.name, made, self._seen.checksums)
                checkpoints.save(method.table.name, {}, self._seen.checksums)

    def _identity(self) -> dict[str, Any]:
        """What a resumed run must share with the interrupted one, besides the rows."""
        options = {k: v for k, v in self.record.options.items() if k not in ("data", "staging_dir")}
        backgrounds = [made.background for made in self.record.methods.values()]
        return {
            "model": self.record.model_fingerprint,
            "options": options,
            "background": [one.digest for one in backgrounds if one and one.origin == "given"],
            "training data": self.drop_column and self.drop_column.training_digest(),
            "number of rows": self.record.n_rows,
        }

    def _resume(self, checkpoints: Checkpoints) -> None:
        finished, before = checkpoints.load()
        if "pairing" not in self._seen.checksums:
            self._seen.read_again()
        if any(self._seen.checksums.get(key) != value for key, value in before.items()):
            raise checkpoints.differs("data")
        self.finished |= {name: made for name, made in finished.items() if made}


def _covering_all_rows(method: PerRowMethod) -> PerRowMethod:
    whole = copy.copy(method)
    whole.table_rows = whole.n_rows
    return whole
