"""Drop-column importance: refit in waves, and score each wave on the test rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pyarrow as pa

from spark_featimp import limits
from spark_featimp.api.study import Study
from spark_featimp.errors import DataError, OptionError
from spark_featimp.methods.drop_column import (
    Fitting,
    Refit,
    Testing,
    all_refits,
    drop_column_tables,
)
from spark_featimp.methods.facts import Facts, feature_groups
from spark_featimp.methods.job import Results, block_rows
from spark_featimp.methods.options import CommonOptions, DropColumnOptions, as_list, sample_size
from spark_featimp.methods.scoring import Scoring
from spark_featimp.methods.survey import Checksums
from spark_featimp.models.columns import NameFinder
from spark_featimp.models.original import models_own_errors
from spark_featimp.models.predictor import build_predictor
from spark_featimp.models.readers import is_fitted
from spark_featimp.models.refit import unfitted_copy
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.platform import n_cores
from spark_featimp.spark.sources import Request, open_source
from spark_featimp.tables import MethodRecord

_WAVE_BYTES = 100_000_000


def is_spark_estimator(estimator: Any) -> bool:
    return any(base.__module__.startswith("pyspark.ml") for base in type(estimator).__mro__)


def fitted(estimator: Any, options: DropColumnOptions, common: CommonOptions) -> Any:
    """Drop-column importance also takes an unfitted estimator; one fit tells us its columns."""
    from spark_featimp.api.parsing import parse_data

    if is_fitted(estimator):
        return estimator
    source = open_source(parse_data(options.train_data, "train_data"), {})
    finder = NameFinder(source.names)
    labels = {name: finder.require(name, "label_col") for name in common.labels}
    others = [*labels.values(), common.id_col]
    names = as_list(common.feature_cols) or [name for name in source.names if name not in others]
    if is_spark_estimator(estimator):
        from spark_featimp.models.readers.spark_ml.refit import fit_without

        return fit_without(estimator, source.as_spark(), (), None)
    wanted = {name: finder.require(name, "feature_cols") for name in names} | labels
    rows = source.dataset(Request(wanted, None, block_rows(len(wanted)), common.random_state))
    train = _bounded(rows, options).hold().head()
    with models_own_errors("Fitting"):
        return unfitted_copy(estimator).fit(train[names], train[common.labels].squeeze(axis=1))


def _bounded(train: Dataset, options: DropColumnOptions) -> Dataset:
    size = sample_size(options.max_samples, train.n_rows)
    limits.TRAINING_CELLS.check(size * len(train.layout.fields))
    return train.sample(size)


class DropColumn:
    name = "drop_column"

    def __init__(
        self, estimator: Any, options: DropColumnOptions, study: Study, facts: Facts
    ) -> None:
        self._estimator, self._study = estimator, study
        self.refits = all_refits(
            feature_groups(options.features, study.predictor), options.n_repeats
        )
        self._scoring = Scoring(options.scoring, None, facts, facts.n_rows)
        self._in_spark = study.predictor.runs_in_spark
        if self._in_spark and is_fitted(estimator):
            raise OptionError(
                "A fitted Spark ML model does not know how it was trained. For drop-column "
                "importance pass the unfitted Pipeline or estimator."
            )
        if not self._in_spark:
            unfitted_copy(estimator)
        train = study.companion(options.train_data, "train_data", with_labels=True)
        size = sample_size(options.max_samples, train.n_rows)
        self._train = train.sample(size) if self._in_spark else _bounded(train, options)
        sampled = [f"refitted on a seeded sample of {size:,} training rows (max_samples)"]
        sampling = self._scoring.sampling + sampled * (size < train.n_rows)
        self.record = MethodRecord(path="refit", n_rows=facts.n_rows, sampling=sampling)

    def run(self) -> tuple[dict[str, pa.Table], list[dict[str, int]]]:
        """Its tables, and the checksums of each pass over the test rows."""
        study, results, checksums = self._study, {}, []  # type: ignore[var-annotated]
        for engine, refitted in self._spark_waves() if self._in_spark else self._waves():
            jobs = [Testing(self._scoring, refitted), Checksums(True)]
            scores, seen = engine.run(study.dataset, jobs, "drop_column: scoring")
            results |= scores
            checksums.append(seen)
        return drop_column_tables(
            results, self.refits, self._scoring, study.predictor.outputs
        ), checksums

    def _waves(self) -> Any:
        """As many refits at a time as the driver can pass on: first one per core, then by size."""
        study, train = self._study, self._train.hold()
        labels = train.head()[study.common.labels]
        if labels.isna().any(axis=None):
            raise DataError(
                "In train_data: the label column has missing values. Filter them out first."
            )
        cores, waiting = n_cores(train.spark), self.refits
        estimator, size = unfitted_copy(self._estimator), cores
        while waiting:
            wave, waiting = waiting[:size], waiting[size:]
            job = Fitting(estimator, wave, study.common.labels)
            job.seconds_per_row, job.most_parts = 1e3, len(wave)  # a task for each
            done = len(self.refits) - len(waiting)
            (results,) = study.engine.run(
                train, [job], f"drop_column: refitting {done} of {len(self.refits)}"
            )
            refitted: Results = {refit: results[refit].value for refit in wave}
            largest = max(len(predictor.original.pickled) for predictor in refitted.values())
            size = max(cores, _WAVE_BYTES // largest // cores * cores)
            yield study.engine, refitted

    def _spark_waves(self) -> Any:
        """Spark ML fits through Spark, one model after another."""

        study = self._study
        model: Any = study.model
        train = model.assembled(self._train.named(), study.columns)
        refit: Refit
        for refit in self.refits:
            dropped = [c.model_name for c in study.columns if c.name in refit.dropped]
            seed = refit.seed(study.common.random_state)
            refitted = model.refitted(self._estimator, train, dropped, seed)
            predictor = build_predictor(
                refitted, study.columns, study.dataset.head(), try_fast_path=False
            )
            yield replace(study.engine, predictor=predictor), {refit: None}
