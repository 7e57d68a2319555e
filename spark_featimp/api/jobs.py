"""A whole job, as the command line runs or checks it."""

from __future__ import annotations

from typing import Any

import msgspec

from spark_featimp.api import planning
from spark_featimp.api.checkpoints import Checkpoints, check_resumable
from spark_featimp.api.live import LiveRun
from spark_featimp.api.parsing import parse, parse_data, parse_methods
from spark_featimp.errors import OptionError, Problems
from spark_featimp.methods.options import CommonOptions, Options, PermutationOptions
from spark_featimp.models.loading import load_model
from spark_featimp.results.runs import StoredRun
from spark_featimp.spark.inputs.reading import check_exists
from spark_featimp.spark.platform import n_cores
from spark_featimp.spark.session import get_session
from spark_featimp.storage import Location
from spark_featimp.tables import RunRecord

_SECONDS_PER_PASS = 1.0
_SECONDS_PER_CELL = 1.5e-7


def prepare_job(
    job: CommonOptions,
    model: str,
    data: Any,
    methods: Any,
    permutation: dict[str, Any],
    output: str | None,
    *,
    resume: bool = False,
) -> LiveRun:
    """Check and plan a job. With `resume`, `output` must be the folder of an interrupted run.

    `permutation` holds options that override that method's own, if it runs.
    """
    common = CommonOptions(**{key: getattr(job, key) for key in CommonOptions.__struct_fields__})
    problems, chosen, overrides = Problems(), None, {}
    with problems.noted():
        chosen = None if methods is None else parse_methods(methods)
    with problems.noted():
        overrides = _overridden(chosen, permutation)
    for name, options in ((chosen or {}) | overrides).items():
        with problems.noted():
            planning.check_alone(name, options, common)
    with problems.noted():
        if output is not None and resume:
            check_resumable(Location.of(output))
        elif output is not None:
            Location.of(output).check_writable()

    # A path that is not there is found before Spark takes its seconds to start.
    with problems.fatal():
        with problems.noted():
            data = parse_data(data, "data")
            check_exists(data)
        loaded = load_model(model, session=get_session, staging=common.staging_dir or output)
    run = LiveRun(
        loaded, data, common, chosen, with_ranking=True, output=output, problems=problems,
        overrides=overrides,
    )  # fmt: skip
    if run.planned and not run.study.predictor.runs_in_spark:
        run.study.predictor.original.pickled  # noqa: B018 - fails if too large, or cannot travel
    return run


def adopt_tables(run: LiveRun, folder: Location) -> StoredRun:
    """Return the complete run in `folder` as the result of `run`, which must be the same job."""
    stored, checkpoints = StoredRun(folder), Checkpoints(folder, {})
    before, now = _job_of(stored.record), _job_of(run.record)
    for part in now:
        if before[part] != now[part]:
            raise checkpoints.differs(part)
    checkpoints.delete(run.study.engine.shipper.staging_dir)  # the driver may have died before this
    return stored


def _job_of(record: RunRecord) -> dict[str, Any]:
    options = {k: v for k, v in record.options.items() if k not in ("data", "staging_dir")}
    return {
        "model": record.model_fingerprint,
        "options": msgspec.json.encode(options, order="sorted"),  # as the `run` table holds them
        "number of rows": record.n_rows,
    }


def _overridden(
    chosen: dict[str, Options] | None, permutation: dict[str, Any]
) -> dict[str, Options]:
    if not permutation:
        return {}
    if chosen is not None and "permutation" not in chosen:
        raise OptionError(
            "--scoring and --n-repeats are for permutation importance. Add it to the methods."
        )
    own = msgspec.structs.asdict((chosen or {}).get("permutation", PermutationOptions()))
    return {"permutation": parse(PermutationOptions, own | permutation, "method permutation")}


def describe_work(run: LiveRun) -> str:
    """Each method's path and a rough time, for `check`."""
    dataset, predictor = run.study.dataset, run.study.predictor
    cores = n_cores(dataset.spark)
    lines = [
        f"The job is valid: {predictor.description}, {len(predictor.features):,} features, "
        f"{dataset.n_rows:,} rows, {cores} cores."
    ]
    if predictor.why_not_fast:
        lines.append(f"No fast path: {predictor.why_not_fast}.")
    passing = len(dataset.layout.fields) * _SECONDS_PER_CELL
    times = {
        method.name: _duration(
            _SECONDS_PER_PASS + method.n_rows * (method.seconds_per_row + passing) / cores
        )
        for method in run.planned
    }
    if run.drop_column is not None:
        times["drop_column"] = f"{len(run.drop_column.refits)} times the model's training time"
    for name, made in run.record.methods.items():
        lines.append(f"  {name:<21} path: {made.path:<22} {times.get(name, 'no work')}")
        lines += [f"      note: {note}" for note in made.sampling]
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"about {seconds / size:,.0f} {unit}"
    return f"about {seconds:.0f} s"
