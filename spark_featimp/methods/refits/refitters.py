"""The two ways to refit: a copy of the estimator in each task, or one Spark ML fit at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

from msgspec import structs

from spark_featimp.data.dataset import Dataset, block_rows
from spark_featimp.data.frames import as_frame
from spark_featimp.data.roles import Roles
from spark_featimp.data.sources import Request
from spark_featimp.errors import OptionError
from spark_featimp.methods.base import Passes
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.engine import Engine
from spark_featimp.methods.refits.baseline_check import RESEEDED, BaselineCheck
from spark_featimp.methods.refits.refit import Refit
from spark_featimp.methods.refits.task import RefitTask, unfitted_copy
from spark_featimp.methods.refits.training import Training
from spark_featimp.models.ancestry import base_names
from spark_featimp.models.building import build_predictor
from spark_featimp.models.columns import NameFinder
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.readers.registry import is_fitted
from spark_featimp.models.readers.spark_ml import SparkModel
from spark_featimp.models.readers.spark_ml import refit as spark_refit
from spark_featimp.models.refit.copies import UnfittedCopy, check_has_fit
from spark_featimp.models.refit.narrowing import Inputs
from spark_featimp.options import RunOptions, as_list
from spark_featimp.parsing import parse_data

_WAVE_BYTES = 100_000_000


def first_fit(estimator: Any, options: Any, roles: Roles, run: RunOptions, engine: Engine) -> Any:
    """Fit an unfitted estimator on all columns, which tells a run what its inputs are."""
    if is_fitted(estimator) and not _is_spark_ml(estimator):
        return estimator
    data = as_frame(options.train_data, as_list(run.feature_cols), roles.labels)
    options = structs.replace(options, train_data=parse_data(data, "train_data"))
    if _is_spark_ml(estimator):
        train = engine.spark_training(options.train_data, options.max_samples, run)
        return train.fit("Fitting", _spark_estimator(estimator, options, train.frame.columns).fit)
    source = engine.open(options.train_data, {}, wants_vectors=False)
    finder = NameFinder(source.names)
    others = [*map(finder.find, [*roles.columns(), *as_list(roles.id)]), *source.index_names]
    names = as_list(run.feature_cols) or [name for name in source.names if name not in others]

    def read(rows: Any, _where: str, more: Mapping[str, str]) -> Dataset:
        opened = source if rows is options.train_data else engine.open(rows, {}, False)
        require = NameFinder(opened.names).require
        wanted = dict.fromkeys(names, "feature_cols") | dict(more)
        columns = {name: require(name, option) for name, option in wanted.items()}
        request = Request(columns, None, block_rows(len(columns)), run.random_state)
        return engine.counted(opened.dataset(request))

    training = Training(read, options, roles)
    rows, arguments = training.rows.head(), training.arguments
    order = arguments.order(rows)
    ordered = rows.iloc[order].reset_index(drop=True)
    unfitted = UnfittedCopy(estimator, Inputs([]), arguments.fixed)
    labels = ordered[list(roles.labels)].squeeze(axis=1)
    return arguments.fit(unfitted, ordered[names], labels, rows, order, "Fitting")


def _is_spark_ml(estimator: Any) -> bool:
    return any(base.__module__.startswith("pyspark.ml") for base in type(estimator).__mro__)


def _spark_estimator(estimator: Any, options: Any, columns: list[str]) -> Any:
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
    column = NameFinder(columns).require(options.weight_col, "weight_col")
    return spark_refit.weighted(estimator, column)


class WorkerRefitter:
    """Refits a scikit-learn-style estimator: each task fits its own copy on all training rows."""

    def __init__(self, options: Any, context: PlanContext) -> None:
        predictor, given = context.predictor, context.given
        check_has_fit(predictor.model.original)
        training = Training(context.read_table, options, context.roles)
        self._context, self._train, self._arguments = context, training.rows, training.arguments
        if "BaseSearchCV" in base_names(given):
            self._arguments.per_row.pop("groups", None)  # for its splits; its winner is refitted
        # What cannot be refitted is refused here, before any long work.
        unfitted = unfitted_copy(predictor, predictor.columns, self._arguments.fixed)
        rows = self._train.head()
        self._arguments.of_rows(unfitted.estimator, rows, self._arguments.order(rows))

        self._compares = is_fitted(given) and not training.is_sampled
        self.sampling = []
        if training.is_sampled:
            note = f"refitted on a seeded sample of {len(rows):,} training rows (max_samples)"
            unchecked = ", so the baseline was not compared with the given model"
            self.sampling.append(note + unchecked if is_fitted(given) else note)

    def digest(self) -> str:
        """Digest the rows in their order, on which a fit may depend, and `fit_params`."""
        return self._arguments.digest(self._train.head())

    def waves(self, refits: list[Refit], passes: Passes) -> Iterator[dict[Refit, Predictor]]:
        """Yield the refitted models in waves, after checking the first against the given one."""
        for refitted in self._fit(refits, passes, "refitting"):
            if self._compares and refits[0] in refitted:
                given = self._context.predictor
                check = BaselineCheck.of(given.model.original, self._arguments.fixed)
                waves = self._fit(RESEEDED, passes, "checking the baseline, reseeding", check)
                reseeded = (predictor for wave in waves for predictor in wave.values())
                baselines = chain([refitted[refits[0]]], reseeded)
                check.run(given, baselines, self._context.dataset.head())
            yield refitted

    def _fit(
        self, refits: list[Refit], passes: Passes, title: str, check: BaselineCheck | None = None
    ) -> Iterator[dict[Refit, Predictor]]:
        """Fit as many at a time as the driver can pass on: first one per core, then by size."""
        size = cores = self._context.engine.n_cores
        waiting = refits
        while waiting:
            wave, waiting = waiting[:size], waiting[size:]
            task = RefitTask(wave, list(self._context.roles.labels), self._arguments, check)
            shown = f"drop_column: {title} {len(refits) - len(waiting)} of {len(refits)}"
            results = passes.run(task, shown, dataset=self._train)
            refitted = {refit: results[refit].value for refit in wave}
            largest = max(len(predictor.serialized.pickled) for predictor in refitted.values())
            if check is None:  # a check may need only the next few
                size = max(cores, _WAVE_BYTES // largest // cores * cores)
            yield refitted


class SparkRefitter:
    """Refits a Spark ML estimator: Spark fits one model after another, on the whole cluster."""

    def __init__(self, options: Any, context: PlanContext) -> None:
        frame = as_frame(options.train_data, context.predictor.features, context.roles.labels)
        data = parse_data(frame, "train_data")
        self._context = context
        self._train = context.engine.spark_training(data, options.max_samples, context.run)
        self._estimator = _spark_estimator(context.given, options, self._train.frame.columns)
        self.sampling, self.digest = self._train.notes, self._train.digest

    def waves(self, refits: list[Refit], passes: Passes) -> Iterator[dict[Refit, Predictor]]:
        """Yield the refitted models one by one."""
        given, head = self._context.predictor, self._context.dataset.head()
        model = given.model
        assert isinstance(model, SparkModel)
        for number, refit in enumerate(refits, 1):
            dropped = {column.position for column in given.columns if column.name in refit.dropped}
            seed = refit.seed(self._context.run.random_state)
            if not dropped and seed is None:  # the fit that told us the columns
                yield {refit: given}
                continue
            fit = partial(
                spark_refit.fit_without, self._estimator, model.sources.places, dropped, seed
            )
            refitted = self._train.fit(f"drop_column: refit {number} of {len(refits)}", fit)
            like = model.like_this(refitted)
            yield {refit: build_predictor(like, given.columns, head, try_fast_path=False)}
