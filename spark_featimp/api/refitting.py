"""Drop-column importance: refit in waves, and score each wave on the test rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_featimp.api.parsing import parse_data
from spark_featimp.api.study import Study
from spark_featimp.api.training import Training, row_hash, spark_training_rows, training_roles
from spark_featimp.errors import DataError, ModelError, OptionError
from spark_featimp.methods.baseline_check import RESEEDED, BaselineCheck
from spark_featimp.methods.context import PlanContext, feature_groups
from spark_featimp.methods.drop_column import (
    Refit,
    ScoreRefitsTask,
    all_refits,
    drop_column_tables,
)
from spark_featimp.methods.job import Results, block_rows
from spark_featimp.methods.options import CommonOptions, DropColumnOptions, as_list
from spark_featimp.methods.profile import Checksums
from spark_featimp.methods.refitting import RefitTask, unfitted_copy
from spark_featimp.methods.scoring import Scoring
from spark_featimp.models.columns import NameFinder
from spark_featimp.models.predictor import Predictor, build_predictor
from spark_featimp.models.readers import is_fitted
from spark_featimp.models.readers.spark_ml import SparkModel
from spark_featimp.models.readers.spark_ml import refit as spark_refit
from spark_featimp.models.refit.copies import UnfittedCopy, check_has_fit
from spark_featimp.models.refit.narrowing import Inputs
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.fanout import Engine
from spark_featimp.spark.inputs.sources import Request, open_source
from spark_featimp.spark.platform import n_cores
from spark_featimp.spark.progress import progress
from spark_featimp.tables import MethodRecord

Wave = tuple[Engine, dict[Refit, Predictor | None]]
"""Refitted models, and the engine to score them with. None is the engine's own predictor."""

_WAVE_BYTES = 100_000_000
_NOT_REFITTED = {
    "clusterer": "each fit of a clusterer finds and numbers its own clusters",
    "survival": "a survival model is fitted on censored times, which a label column does not hold",
}


def fitted(estimator: Any, options: DropColumnOptions, common: CommonOptions) -> Any:
    """Drop-column importance also takes an unfitted estimator; one fit tells us its columns."""
    is_spark = any(base.__module__.startswith("pyspark.ml") for base in type(estimator).__mro__)
    if is_spark:
        return _fitted_in_spark(estimator, options, common)
    if is_fitted(estimator):
        return estimator
    data = parse_data(options.train_data, "train_data")
    source, roles = open_source(data, {}), training_roles(options, common)
    finder = NameFinder(source.names)
    found = {name: finder.require(name, option) for name, option in roles.items()}
    id_col = finder.find(common.id_col) if common.id_col else None
    others = [*found.values(), *source.index_names, id_col]
    names = as_list(common.feature_cols) or [name for name in source.names if name not in others]
    wanted = {name: finder.require(name, "feature_cols") for name in names} | found

    def read_rows(data: Any, more: dict[str, str]) -> Dataset:
        columns = wanted | {name: name for name in more}
        request = Request(columns, None, block_rows(len(columns)), common.random_state)
        return (open_source(data, {}) if more else source).dataset(request)

    training = Training(read_rows, options, common)
    rows, arguments = training.rows.head(), training.arguments
    order = arguments.order(rows)
    ordered = rows.iloc[order].reset_index(drop=True)
    unfitted = UnfittedCopy(estimator, Inputs([]), arguments.fixed)
    labels = ordered[common.labels].squeeze(axis=1)
    return arguments.fit(unfitted, ordered[names], labels, rows, order, "Fitting")


def _spark_estimator(estimator: Any, options: DropColumnOptions, train: DataFrame) -> Any:
    """Check that a Spark ML estimator can be refitted, and return it with the run's weights."""
    if is_fitted(estimator):
        raise OptionError(
            "A fitted Spark ML model does not know how it was trained. For drop-column "
            "importance pass the unfitted Pipeline or estimator."
        )
    if options.fit_params:
        raise OptionError(
            "fit_params is for scikit-learn-style estimators. Set a Spark ML estimator's "
            "parameters on the estimator itself."
        )
    spark_refit.check_editable(estimator)
    if options.weight_col is None:
        return estimator
    column = NameFinder(train.columns).require(options.weight_col, "weight_col")
    return spark_refit.weighted(estimator, column)


def _fitted_in_spark(estimator: Any, options: DropColumnOptions, common: CommonOptions) -> Any:
    train, _ = spark_training_rows(options, common)
    estimator = _spark_estimator(estimator, options, train)
    with spark_errors(ModelError, "Fitting failed"):
        return estimator.fit(train)


class DropColumn:
    name = "drop_column"

    def __init__(
        self, estimator: Any, options: DropColumnOptions, study: Study, context: PlanContext
    ) -> None:
        if (kind := study.predictor.kind) in _NOT_REFITTED:
            raise ModelError(
                f"Drop-column importance refits the model, and {_NOT_REFITTED[kind]}. Use SHAP "
                "values or partial dependence, which explain it as it is."
            )
        self._study = study
        groups = feature_groups(options.features, study.predictor)
        self.refits = all_refits(groups, options.n_repeats)
        self._scoring = Scoring(options.scoring, options.weight_col, context, context.n_rows)
        self._refitter: _OnWorkers | _InSpark
        if study.predictor.runs_in_spark:
            self._refitter = _InSpark(estimator, options, study)
        else:
            self._refitter = _OnWorkers(estimator, options, study)
        sampling = self._refitter.sampling
        self.record = MethodRecord(path="refit", n_rows=context.n_rows, sampling=sampling)

    def training_digest(self) -> Any:
        """Tells these training rows from others, for a resumed run."""
        return self._refitter.digest()

    def run(self) -> tuple[dict[str, pa.Table], list[dict[str, int]]]:
        """Its tables, and the checksums of each pass over the test rows."""
        results: Results = {}
        checksums = []
        for engine, refitted in self._refitter.waves(self.refits):
            jobs = [ScoreRefitsTask(self._scoring, refitted), Checksums(True)]
            scores, seen = engine.run(self._study.dataset, jobs, "drop_column: scoring")
            results |= scores
            checksums.append(seen)
        outputs = self._study.predictor.outputs
        return drop_column_tables(results, self.refits, self._scoring, outputs), checksums


class _OnWorkers:
    """A scikit-learn-style estimator: each task fits its own copy on all training rows."""

    def __init__(self, estimator: Any, options: DropColumnOptions, study: Study) -> None:
        check_has_fit(study.model.original)
        roles, predictor = training_roles(options, study.common), study.predictor
        training = Training(
            lambda data, more: study.companion(data, "train_data", roles | more),
            options,
            study.common,
        )
        self._study, self._train, self._arguments = study, training.rows, training.arguments
        if any(base.__name__ == "BaseSearchCV" for base in type(estimator).__mro__):
            self._arguments.per_row.pop("groups", None)  # for its splits; its winner is refitted
        # What cannot be refitted is refused here, before any long work.
        unfitted = unfitted_copy(predictor, predictor.columns, self._arguments.fixed)
        rows = self._train.head()
        self._arguments.of_rows(unfitted.estimator, rows, self._arguments.order(rows))

        self._compares = is_fitted(estimator) and not training.is_sampled
        self.sampling = []
        if training.is_sampled:
            note = f"refitted on a seeded sample of {len(rows):,} training rows (max_samples)"
            unchecked = ", so the baseline was not compared with the given model"
            self.sampling.append(note + unchecked if is_fitted(estimator) else note)

    def digest(self) -> str:
        """Of the rows in their order, on which a fit may depend, and of `fit_params`."""
        return self._arguments.digest(self._train.head())

    def waves(self, refits: list[Refit]) -> Iterator[Wave]:
        """The first wave has one refit for each core, so it takes no longer than the baseline."""
        for refitted in self._fit(refits, "refitting"):
            if self._compares and refits[0] in refitted:
                self._compare(refitted[refits[0]])
            yield self._study.engine, dict(refitted)

    def _compare(self, baseline: Predictor) -> None:
        study = self._study
        check = BaselineCheck.of(study.model.original, self._arguments.fixed)
        waves = self._fit(RESEEDED, "checking the baseline, reseeding", check)
        reseeded = (predictor for wave in waves for predictor in wave.values())
        check.run(study.predictor, chain([baseline], reseeded), study.dataset.head())

    def _fit(
        self, refits: list[Refit], title: str, check: BaselineCheck | None = None
    ) -> Iterator[dict[Refit, Predictor]]:
        """As many refits at a time as the driver can pass on: first one per core, then by size."""
        study, train = self._study, self._train
        size = cores = n_cores(train.spark)
        waiting = refits
        while waiting:
            wave, waiting = waiting[:size], waiting[size:]
            job = RefitTask(wave, study.common.labels, self._arguments, check)
            shown = f"drop_column: {title} {len(refits) - len(waiting)} of {len(refits)}"
            (results,) = study.engine.run(train, [job], shown)
            refitted = {refit: results[refit].value for refit in wave}
            largest = max(len(predictor.original.pickled) for predictor in refitted.values())
            if check is None:  # a check may need only the next few
                size = max(cores, _WAVE_BYTES // largest // cores * cores)
            yield refitted


class _InSpark:
    """A Spark ML estimator: Spark fits one model after another, each on the whole cluster."""

    def __init__(self, estimator: Any, options: DropColumnOptions, study: Study) -> None:
        assert isinstance(study.model, SparkModel)
        self._study, self._model = study, study.model
        self._train, self.sampling = spark_training_rows(options, study.common)
        self._estimator = _spark_estimator(estimator, options, self._train)

    def digest(self) -> str:
        with spark_errors(DataError, "Cannot read train_data"):
            total = F.sum(row_hash(self._train).cast("decimal(38)"))
            return str(self._train.select(total).collect()[0][0])

    def waves(self, refits: list[Refit]) -> Iterator[Wave]:
        study, head = self._study, self._study.dataset.head()
        for number, refit in enumerate(refits, 1):
            dropped = {column.position for column in study.columns if column.name in refit.dropped}
            seed = refit.seed(study.common.random_state)
            if not dropped and seed is None:  # the fit that told us the columns
                yield study.engine, {refit: None}
                continue
            with progress(study.dataset.spark, f"drop_column: refit {number} of {len(refits)}"):
                refitted = spark_refit.fit_without(
                    self._estimator, self._train, self._model.sources.places, dropped, seed
                )
            model = self._model.like_this(refitted)
            predictor = build_predictor(model, study.columns, head, try_fast_path=False)
            yield replace(study.engine, predictor=predictor), {refit: None}
