"""From a model, data and options to a `Plan`: check all that can be, profile, then plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from spark_featimp import limits
from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.typed_tables import to_table
from spark_featimp.errors import FeatimpError, OptionError, Problems
from spark_featimp.execution.backgrounds import read_background
from spark_featimp.execution.estimate import refuse_long_default
from spark_featimp.execution.guards import Guards
from spark_featimp.execution.inputs import DataReader
from spark_featimp.execution.model import open_model
from spark_featimp.execution.plan import Plan
from spark_featimp.execution.profiling import Profiled, profile_data
from spark_featimp.execution.records import described, new_record
from spark_featimp.methods.base import Method
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.engine import Engine
from spark_featimp.methods.metrics.scorers import named_scorers
from spark_featimp.methods.registry import METHODS, Chosen, chosen_methods, options_of
from spark_featimp.methods.row_tables import carried_columns
from spark_featimp.methods.shapley_base import BackgroundOptions, background_rows
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import ABOUT_THE_ROWS, RunOptions, given_options
from spark_featimp.tables import background_table_name

Requests = dict[type[Method], tuple[Any, PlanContext]]
"""For each method of a run, its options and its context."""


def prepare(
    given: Any,
    data: Any,
    run: RunOptions,
    engine: Engine,
    *,
    has_ranking: bool = False,
    problems: Problems | None = None,
) -> Plan:
    """Check a run and plan its methods. This makes only the first pass over the data.

    `problems` that the caller has found already are raised together with those found here.
    """
    started, problems, named = datetime.now(UTC), problems or Problems(), chosen_methods(run)
    with problems.noted():
        check_options(named, run)
    candidates = named or {method: options_of(method, run, {}) for method in METHODS}
    others: dict[str, str] = {}
    for method, options in candidates.items():
        others |= method.roles(options, run).columns()
    with problems.fatal():
        reader, fitted = DataReader(run, engine), given
        for method, options in {} if problems.found else named.items():
            fitted = method.fitted_model(fitted, options, run, engine)
        predictor_for, dataset = reader.read_data(open_model(fitted, run), data, others)
    asking = _Asking(given, run, engine, reader, candidates, bool(named), problems)
    requests, guards, (dataset, profile, checksums) = _profiled(
        asking, predictor_for, dataset, has_ranking
    )
    assert profile is not None

    methods: list[Method] = []
    for method, (options, context) in requests.items():
        requests[method] = options, replace(context, dataset=dataset, profile=profile)
        with problems.noted():
            for planned in method.plan(*requests[method]):
                left_out = (name for name in ABOUT_THE_ROWS if not method.honours(name))
                planned.record.not_honoured = [
                    name for name in left_out if name in given_options(run)
                ]
                methods.append(planned)
    problems.raise_any()
    if any(one.calls_model for one in methods) and not guards.predictor.runs_in_spark:
        limits.MODEL_BYTES.check(guards.predictor.serialized.n_bytes)

    asked = {method.name: candidates[method] for method in requests}
    backgrounds = {
        background_table_name(method.name, asked): background_rows(options, context)
        for method, (options, context) in requests.items()
        if isinstance(options, BackgroundOptions)
    }
    record = new_record(
        guards.predictor.model,
        started_at=started,
        why_not_fast=guards.predictor.why_not_fast,
        n_rows=dataset.n_rows,
        id_col=dataset.layout.id.name,
        features=guards.predictor.features,
        outputs=guards.predictor.outputs,
        options=described(msgspec.structs.replace(run, methods=asked)) | described({"data": data}),
        unseen=profile.unseen,
    )
    plan = Plan(
        options=run,
        engine=engine,
        dataset=dataset,
        guards=guards,
        methods=tuple(methods),
        requests={method.name: request for method, request in requests.items()},
        has_ranking=has_ranking,
        record=record.with_methods({one.name: one.record for one in methods}, model=guards.notes),
        backgrounds={
            name: to_table(rows) for name, rows in backgrounds.items() if rows is not None
        },
        checksums=checksums,
    )
    if not named:
        refuse_long_default(plan)
    return plan


@dataclass(frozen=True)
class _Asking:
    """Finds the methods of a run and checks them, for as much as is known of model and rows."""

    given: Any
    run: RunOptions
    engine: Engine
    reader: DataReader
    candidates: Chosen
    are_named: bool
    problems: Problems

    def requests(self, guards: Guards, dataset: Dataset) -> tuple[Requests, Guards]:
        """Return the checked requests, and the guards once they have tried any background."""
        predictor, run, requests = guards.predictor, self.run, {}
        read_table = partial(self.reader.read_table, predictor)
        for method, options in self.candidates.items():
            roles = method.roles(options, run)
            context = PlanContext(
                self.given, predictor, dataset, roles, run, self.engine, read_table
            )
            if self.are_named or method.is_default(options, context):
                requests[method] = options, context
        return _checked(requests, run, guards, Problems(list(self.problems.found)))

    def on_first_rows(
        self, predictor_for: Callable[[Dataset], Predictor], dataset: Dataset
    ) -> tuple[Requests, Guards]:
        """Do the same for a predictor that is built and tried on the rows that the driver has."""
        with Problems(list(self.problems.found)).fatal():
            guards = _first_guards(predictor_for(dataset), dataset)
        return self.requests(guards, dataset)


def _profiled(
    asking: _Asking,
    predictor_for: Callable[[Dataset], Predictor],
    dataset: Dataset,
    has_ranking: bool,
) -> tuple[Requests, Guards, Profiled]:
    """Check the methods on the first rows, profile all rows, and check again what that changes."""
    try:
        requests, guards = asking.on_first_rows(predictor_for, dataset)
    except FeatimpError:
        # The first rows of sorted data may mislead, where all rows would fit the driver.
        if (counted := asking.engine.counted(dataset)) is dataset:
            raise
        requests, guards = asking.on_first_rows(predictor_for, dataset := counted)
    profiled = profile_data(requests, has_ranking)
    counted, first = profiled.dataset, guards.predictor
    if profiled.profile is None or counted.layout is not dataset.layout:
        # A fast path does not depend on the rows that it was read on, and may be slow to read.
        is_kept = first.fast is not None and counted.layout.has_dtypes_of(dataset.layout)
        requests, guards = asking.on_first_rows(
            (lambda _: first) if is_kept else predictor_for, counted
        )
    if profiled.profile is None:
        profiled = profile_data(requests, has_ranking)
    assert profiled.profile is not None
    guards, sample = replace(guards, n_rows=counted.n_rows), profiled.profile.sample
    if len(sample) and not isinstance(counted, MemoryDataset):
        checked, guards = guards.predictor, guards.tried_on_sample(sample)
        if guards.predictor is not checked:  # it lost its fast path, so other methods may apply
            requests, guards = asking.requests(guards, counted)
    return requests, guards, profiled


def _first_guards(predictor: Predictor, dataset: Dataset) -> Guards:
    """Try the model on the rows that the driver has."""
    guards = Guards(predictor, dataset.n_rows)
    if isinstance(dataset, MemoryDataset) and guards.wanted_rows:
        return guards.tried_on_sample(dataset.sample(guards.wanted_rows).head())
    return guards.tried_on(dataset.head())


def check_options(chosen: Chosen, run: RunOptions) -> None:
    """Make the checks that need neither model nor data, and report all their problems at once."""
    problems = Problems()
    with problems.noted():
        if run.scoring is not None:  # even while the default methods are still unknown
            named_scorers(run.scoring)
    for method, options in chosen.items():
        with problems.noted():
            roles = method.roles(options, run)
            method.check_options(options, roles)
            table = method.row_table
            if table and (run.id_col or "").lower() in [
                *table.column_names(),
                *carried_columns(roles),
            ]:
                raise OptionError(
                    f"id_col is {run.id_col!r}, which is also a column of method {method.name}'s "
                    "per-row table. Rename the id column."
                )
    for option in given_options(run) if chosen else ():
        if not any(method.honours(option) for method in chosen):
            takers = ", ".join(method.name for method in METHODS if method.honours(option))
            with problems.noted():
                raise OptionError(
                    f"No method of this run can honour {option}, which is for {takers}. Leave it "
                    "out, or run one of those; a method that scores the model needs label_col."
                )
    problems.raise_any()


def _checked(
    requests: Requests, run: RunOptions, guards: Guards, problems: Problems
) -> tuple[Requests, Guards]:
    """Check the methods against the model, and put each background's rows in its options."""
    with problems.noted():
        check_options({method: options for method, (options, _) in requests.items()}, run)
    for method, (options, context) in requests.items():
        with problems.noted():
            method.check_options(options, context.roles)
            method.check_model(options, context)
            if isinstance(options, BackgroundOptions) and options.background is not None:
                rows = read_background(options.background, context)
                guards = guards.tried_on_background(rows)
                requests[method] = msgspec.structs.replace(options, background=rows), context
    problems.raise_any()
    return requests, guards
