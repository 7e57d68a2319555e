"""What each command does. Imports wait until they are needed: `report` works without Spark."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spark_featimp.api.live import LiveRun
    from spark_featimp.config import JobFile
    from spark_featimp.results import Explanation
    from spark_featimp.storage import Location
    from spark_featimp.tables import Advice

_SHOWN_FEATURES = 30


def run(flags: dict[str, Any]) -> None:
    from spark_featimp.cli.job import job_of
    from spark_featimp.results import Explanation

    job, resume = job_of(flags), flags.get("resume")
    output = resume or job.output or ""
    complete = None if resume is None else _run_without_report(job, resume)
    prepared = _prepare(job, flags, output, resume=resume is not None and complete is None)
    try:
        if complete is None:
            prepared.write(output, resume=resume is not None)
            _publish(Explanation(prepared), job)
        else:
            from spark_featimp.api.jobs import adopt_tables

            _publish(Explanation(adopt_tables(prepared, complete)), job)
    except KeyboardInterrupt:
        if (folder := complete or prepared.started_folder) is None:
            raise
        raise SystemExit(
            "Interrupted. To finish the run, repeat the command with "
            f"--resume {shlex.quote(str(folder))}"
        ) from None


def check(flags: dict[str, Any]) -> None:
    from spark_featimp.cli.job import job_of

    job = job_of(flags)
    prepared = _prepare(job, flags, job.output)
    from spark_featimp.api.jobs import describe_work

    print(describe_work(prepared))


def report(flags: dict[str, Any]) -> None:
    from spark_featimp.results import load_results

    result = load_results(flags["run"])
    print(f"Report: {result.report(flags.get('to'), rows=flags.get('report_rows', False))}")


def _prepare(
    job: JobFile, flags: dict[str, Any], output: str | None, *, resume: bool = False
) -> LiveRun:
    """Make all checks, and report at once every problem that can be found."""
    from spark_featimp.api.jobs import prepare_job

    permutation = {key: value for key, value in flags.items() if key in ("scoring", "n_repeats")}
    return prepare_job(
        job, job.model or "", job.data, job.methods, permutation, output, resume=resume
    )


def _run_without_report(job: JobFile, path: str) -> Location | None:
    """Return the run's folder if its tables are complete, and the job asks for more than it has."""
    from spark_featimp.report.page import FILE_NAME
    from spark_featimp.results.runs import is_complete
    from spark_featimp.storage import Location

    folder = Location.of(path)
    if not (folder.is_folder() and is_complete(folder)):
        return None
    lacks_report = job.report and not (folder / FILE_NAME).exists()
    return folder if lacks_report or job.uses_mlflow else None


def _publish(result: Explanation, job: JobFile) -> None:
    """Print the findings, then draw the report and log to MLflow if the job asks for that."""
    advice = result.info.advice
    if advice is not None and advice.warning:
        print(f"\nWarning: {advice.warning}")
    _print_ranking(result)
    _print_pruning(result)
    print(f"\nTables: {result.run.folder}", flush=True)
    if job.report:
        print(f"Report: {result.report(rows=job.report_rows)}")
    if job.uses_mlflow:
        run_id = result.log_to_mlflow(rows=job.report_rows, experiment=job.mlflow_experiment)
        print(f"MLflow run: {run_id}")


def _print_ranking(result: Explanation) -> None:
    if result.ranking.empty:
        return
    shares = result.ranking.set_index("feature").filter(like="_share").rename_axis(None)
    shares.columns = [name.removesuffix("_share") for name in shares]
    print(f"\nFeatures of {result.info.model}, by each method's share of importance:\n")
    print(shares.head(_SHOWN_FEATURES).to_string(float_format="{:.1%}".format, na_rep=""))
    if len(shares) > _SHOWN_FEATURES:
        print(f"... and {len(shares) - _SHOWN_FEATURES:,} more")


def _print_pruning(result: Explanation) -> None:
    if "prune" not in result.ranking or result.ranking.empty or not result.prune:
        return
    twins = result.ranking.set_index("feature").get("twin", {})
    names = [
        f"{name} (twin: {twin})" if isinstance(twin := twins.get(name), str) else name
        for name in result.prune
    ]
    more = f" and {len(names) - _SHOWN_FEATURES:,} more" if len(names) > _SHOWN_FEATURES else ""
    print(f"\nCandidates to prune: {', '.join(names[:_SHOWN_FEATURES])}{more}")
    if result.info.advice is not None:
        print(_pruning_cost(result.info.advice))


def _pruning_cost(advice: Advice) -> str:
    if advice.warning is not None:  # then only unused features are offered
        return "They are safe to drop as a set: the model never uses them."
    cost = f"{advice.prune_cost:.2g} of {advice.metric} (95% bound: {advice.prune_cost_high:.2g})"
    text = f"They are safe to drop as a set: shuffling them all together costs {cost}."
    if advice.score is None or advice.constant_score is None:
        return text
    return (
        f"{text}\nThe model scores {advice.score:.4g} and a constant prediction "
        f"{advice.constant_score:.4g}; greater is better."
    )
