"""What each command does. Imports wait until they are needed: `report` works without Spark."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spark_featimp.api.live import LiveRun
    from spark_featimp.config import JobFile
    from spark_featimp.results import Explanation

_SHOWN_FEATURES = 30


def run(flags: dict[str, Any]) -> None:
    from spark_featimp.results import Explanation

    job, prepared = _prepare(flags)
    folder = prepared.write(flags.get("resume") or job.output or "", resume="resume" in flags)
    result = Explanation(prepared)
    _print_ranking(result)
    _print_pruning(result)
    print(f"\nTables: {folder}", flush=True)
    if job.report:
        print(f"Report: {result.report(rows=job.report_rows)}")
    if job.log_to_mlflow or job.mlflow_experiment:
        run_id = result.log_to_mlflow(rows=job.report_rows, experiment=job.mlflow_experiment)
        print(f"MLflow run: {run_id}")


def check(flags: dict[str, Any]) -> None:
    _, prepared = _prepare(flags)
    from spark_featimp.api.jobs import describe_work

    print(describe_work(prepared))


def report(flags: dict[str, Any]) -> None:
    from spark_featimp.results import load_results

    result = load_results(flags["run"])
    print(f"Report: {result.report(flags.get('to'), rows=flags.get('report_rows', True))}")


def _prepare(flags: dict[str, Any]) -> tuple[JobFile, LiveRun]:
    """All checks, with every problem that can be found reported at once."""
    from spark_featimp.cli.job import job_of

    job = job_of(flags)
    from spark_featimp.api.jobs import prepare_job

    permutation = {key: value for key, value in flags.items() if key in ("scoring", "n_repeats")}
    output = flags.get("resume") or job.output
    return job, prepare_job(
        job, job.model or "", job.data, job.methods, permutation, output, resume="resume" in flags
    )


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
