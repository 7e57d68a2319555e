"""Drop-column importance: refit in waves, and score each wave on the test rows."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_featimp import limits
from spark_featimp.api.parsing import parse_data
from spark_featimp.api.study import Study
from spark_featimp.errors import DataError, ModelError, OptionError
from spark_featimp.methods.drop_column import (
    Refit,
    Testing,
    all_refits,
    drop_column_tables,
)
from spark_featimp.methods.facts import Facts, feature_groups
from spark_featimp.methods.job import Results, block_rows
from spark_featimp.methods.options import CommonOptions, DropColumnOptions, as_list, sample_size
from spark_featimp.methods.refitting import Fitting
from spark_featimp.methods.scoring import Scoring
from spark_featimp.methods.survey import Checksums
from spark_featimp.models.columns import NameFinder
from spark_featimp.models.hashing import hash_rows
from spark_featimp.models.original import models_own_errors
from spark_featimp.models.predictor import Predictor, build_predictor
from spark_featimp.models.readers import is_fitted
from spark_featimp.models.readers.spark_ml import SparkModel
from spark_featimp.models.readers.spark_ml import refit as spark_refit
from spark_featimp.models.readers.spark_ml.stages import quoted
from spark_featimp.models.refit import unfitted_copy
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.fanout import Engine
from spark_featimp.spark.platform import n_cores
from spark_featimp.spark.progress import progress
from spark_featimp.spark.sources import Request, SparkSource, open_source
from spark_featimp.tables import MethodRecord

Wave = tuple[Engine, dict[Refit, Predictor | None]]
"""Refitted models, and the engine to score them with. None is the engine's own predictor."""

_WAVE_BYTES = 100_000_000


def fitted(estimator: Any, options: DropColumnOptions, common: CommonOptions) -> Any:
    """Drop-column importance also takes an unfitted estimator; one fit tells us its columns."""
    is_spark = any(base.__module__.startswith("pyspark.ml") for base in type(estimator).__mro__)
    if is_spark:
        return _fitted_in_spark(estimator, options, common)
    if is_fitted(estimator):
        return estimator
    source = open_source(parse_data(options.train_data, "train_data"), {})
    finder = NameFinder(source.names)
    labels = {name: finder.require(name, "label_col") for name in common.labels}
    others = [*labels.values(), finder.find(common.id_col) if common.id_col else None]
    names = as_list(common.feature_cols) or [name for name in source.names if name not in others]
    wanted = {name: finder.require(name, "feature_cols") for name in names} | labels
    rows = source.dataset(Request(wanted, None, block_rows(len(wanted)), common.random_state))
    train = _bounded(rows, options).hold().head()
    with models_own_errors("Fitting"):
        return unfitted_copy(estimator).fit(train[names], train[common.labels].squeeze(axis=1))


def _bounded(train: Dataset, options: DropColumnOptions) -> Dataset:
    size = sample_size(options.max_samples, train.n_rows)
    limits.TRAINING_CELLS.check(size * len(train.layout.fields))
    return train.sample(size)


def _require_unfitted(estimator: Any) -> None:
    if is_fitted(estimator):
        raise OptionError(
            "A fitted Spark ML model does not know how it was trained. For drop-column "
            "importance pass the unfitted Pipeline or estimator."
        )


def _fitted_in_spark(estimator: Any, options: DropColumnOptions, common: CommonOptions) -> Any:
    _require_unfitted(estimator)
    spark_refit.check_editable(estimator)
    train, _ = _spark_training_rows(options, common)
    with spark_errors(ModelError, "Fitting failed"):
        return estimator.fit(train)


def _spark_training_rows(
    options: DropColumnOptions, common: CommonOptions
) -> tuple[DataFrame, list[str]]:
    """The user's own frame, since a fit depends on its partitions and metadata, and any notes."""
    source = open_source(parse_data(options.train_data, "train_data"), {})
    if isinstance(source, SparkSource):
        train = source.frame
    else:
        columns = {name: name for name in source.names}
        request = Request(columns, None, block_rows(len(columns)), common.random_state)
        train = source.dataset(request).named()
    if options.max_samples is None:
        return train, []
    with spark_errors(DataError, "Cannot read train_data"):
        n_rows = train.count()
    if (size := sample_size(options.max_samples, n_rows)) >= n_rows:
        return train, []
    id_col = NameFinder(train.columns).find(common.id_col) if common.id_col else None
    key = F.xxhash64(quoted(id_col) if id_col else _row_hash(train), F.lit(common.random_state))
    note = f"refitted on a seeded sample of about {size:,} training rows (max_samples)"
    return train.where(F.pmod(key, F.lit(n_rows)) < size), [note]


def _row_hash(rows: DataFrame) -> Column:
    hashable = (name for name, kind in rows.dtypes if not re.search(r"map<|\bvariant\b(?!:)", kind))
    return F.xxhash64(*map(quoted, hashable))


class DropColumn:
    name = "drop_column"

    def __init__(
        self, estimator: Any, options: DropColumnOptions, study: Study, facts: Facts
    ) -> None:
        self._study = study
        groups = feature_groups(options.features, study.predictor)
        self.refits = all_refits(groups, options.n_repeats)
        self._scoring = Scoring(options.scoring, options.weight_col, facts, facts.n_rows)
        self._refitter: _OnWorkers | _InSpark
        if study.predictor.runs_in_spark:
            self._refitter = _InSpark(estimator, options, study)
        else:
            self._refitter = _OnWorkers(options, study)
        sampling = self._scoring.sampling + self._refitter.sampling
        self.record = MethodRecord(path="refit", n_rows=facts.n_rows, sampling=sampling)

    def training_digest(self) -> Any:
        """Tells these training rows from others, for a resumed run."""
        return self._refitter.digest()

    def run(self) -> tuple[dict[str, pa.Table], list[dict[str, int]]]:
        """Its tables, and the checksums of each pass over the test rows."""
        results: Results = {}
        checksums = []
        for engine, refitted in self._refitter.waves(self.refits):
            jobs = [Testing(self._scoring, refitted), Checksums(True)]
            scores, seen = engine.run(self._study.dataset, jobs, "drop_column: scoring")
            results |= scores
            checksums.append(seen)
        outputs = self._study.predictor.outputs
        return drop_column_tables(results, self.refits, self._scoring, outputs), checksums


class _OnWorkers:
    """A scikit-learn-style estimator: each task fits its own copy on all training rows."""

    def __init__(self, options: DropColumnOptions, study: Study) -> None:
        self._study, self._estimator = study, unfitted_copy(study.model.original)
        labels = dict.fromkeys(study.common.labels, "label_col")
        train = study.companion(options.train_data, "train_data", labels)
        self._train = _bounded(train, options).hold()
        note = f"refitted on a seeded sample of {self._train.n_rows:,} training rows (max_samples)"
        self.sampling = [note] if self._train.n_rows < train.n_rows else []

    def digest(self) -> int:
        """Of the rows in their order, on which a fit may depend."""
        return zlib.crc32(hash_rows(self._train.head()).tobytes())

    def waves(self, refits: list[Refit]) -> Iterator[Wave]:
        """As many refits at a time as the driver can pass on: first one per core, then by size."""
        study, train = self._study, self._train
        if train.head()[study.common.labels].isna().any(axis=None):
            raise DataError(
                "In train_data: the label column has missing values. Filter them out first."
            )
        size = cores = n_cores(train.spark)
        waiting = refits
        while waiting:
            wave, waiting = waiting[:size], waiting[size:]
            job = Fitting(self._estimator, wave, study.common.labels)
            job.seconds_per_row, job.most_parts = 1e3, len(wave)  # a task for each
            title = f"drop_column: refitting {len(refits) - len(waiting)} of {len(refits)}"
            (results,) = study.engine.run(train, [job], title)
            refitted = {refit: results[refit].value for refit in wave}
            largest = max(len(predictor.original.pickled) for predictor in refitted.values())
            size = max(cores, _WAVE_BYTES // largest // cores * cores)
            yield study.engine, refitted


class _InSpark:
    """A Spark ML estimator: Spark fits one model after another, each on the whole cluster."""

    def __init__(self, estimator: Any, options: DropColumnOptions, study: Study) -> None:
        _require_unfitted(estimator)
        assert isinstance(study.model, SparkModel)
        self._study, self._estimator, self._model = study, estimator, study.model
        self._train, self.sampling = _spark_training_rows(options, study.common)

    def digest(self) -> str:
        with spark_errors(DataError, "Cannot read train_data"):
            total = F.sum(_row_hash(self._train).cast("decimal(38)"))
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
