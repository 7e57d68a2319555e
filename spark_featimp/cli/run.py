"""Implements the commands that take a job: `run` and `check`."""

from __future__ import annotations

import shlex
from typing import Any

import msgspec

from spark_featimp.cli.job import job_of
from spark_featimp.cli.job_file import JobFile
from spark_featimp.cli.publishing import publish
from spark_featimp.errors import Problems
from spark_featimp.execution.planned_run import PlannedRun, start
from spark_featimp.execution.prepare import check_options
from spark_featimp.execution.sink import FolderSink, check_resumable
from spark_featimp.methods.registry import chosen_methods
from spark_featimp.models.loading import load_model
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse_data
from spark_featimp.results import Explanation
from spark_featimp.runs import REPORT_FILE, is_complete, new_run_id
from spark_featimp.spark.inputs.reading import check_exists
from spark_featimp.spark.session import get_session
from spark_featimp.storage import Location


def run(flags: dict[str, Any]) -> None:
    """Run the job, or finish an interrupted one, and publish its result."""
    job, resume = job_of(flags), flags.get("resume")
    is_stored = resume is not None and _lacks_only_the_report(job, Location.of(resume))
    planned = _start_job(job, resume or job.output, is_resumed=resume is not None and not is_stored)
    folder = Location.of(resume) if resume else Location.of(job.output or "") / new_run_id()
    sink = FolderSink(folder, resume=resume is not None)
    try:
        if not is_stored:
            planned.write_to(sink)
        stored = sink.adopt(planned.plan, planned.record) if is_stored else planned
        publish(Explanation(stored), job)
    except KeyboardInterrupt:
        raise SystemExit(
            "Interrupted. To finish the run, repeat the command with "
            f"--resume {shlex.quote(str(folder))}"
        ) from None


def check(flags: dict[str, Any]) -> None:
    """Check the job and print its plan."""
    job = job_of(flags)
    print(_start_job(job, job.output).plan)


def _lacks_only_the_report(job: JobFile, folder: Location) -> bool:
    """Tell whether the run's tables are complete, and the job asks for more than it has."""

    lacks_more = (job.report and not (folder / REPORT_FILE).exists()) or job.uses_mlflow
    return folder.is_folder() and is_complete(folder) and lacks_more


def _start_job(job: JobFile, output: str | None, *, is_resumed: bool = False) -> PlannedRun:
    """Check and plan a job, and report at once every problem that can be found.

    If it `is_resumed`, `output` must be an interrupted run's folder.
    """
    keys = msgspec.structs.asdict(job)
    run = RunOptions(**{key: keys[key] for key in RunOptions.__struct_fields__})
    problems = Problems()
    with problems.noted():
        check_options(chosen_methods(run), run)
    if problems.found:  # the default methods can still show what is wrong with model and data
        run = msgspec.structs.replace(run, methods=None)
    with problems.noted():
        if output is not None and is_resumed:
            check_resumable(Location.of(output))
        elif output is not None:
            Location.of(output).check_writable()
    # A path that is not there is found before Spark takes its seconds to start.
    with problems.fatal():
        with problems.noted():
            data = parse_data(job.data, "data")
            check_exists(data)
        model = load_model(job.model or "", session=get_session, staging=run.staging_dir or output)
    planned = start(model, data, run, output, has_ranking=True, problems=problems)
    predictor = planned.plan.guards.predictor
    reads_rows = any(made.n_rows for made in planned.plan.record.methods.values())
    if reads_rows and not predictor.model_stays_on_driver:
        predictor.serialized.pickled  # noqa: B018 - fails if too large, or if it cannot travel
    return planned
