"""Prints a result, and implements the command `report`. Neither needs Spark."""

from __future__ import annotations

from typing import Any

from spark_featimp.cli.job_file import JobFile
from spark_featimp.results import Explanation, load_results
from spark_featimp.tables import Advice

_SHOWN_FEATURES = 30


def report(flags: dict[str, Any]) -> None:
    """Draw a stored run's report again."""

    result = load_results(flags["run"])
    print(f"Report: {result.report(flags.get('to'), rows=flags.get('report_rows', False))}")


def publish(result: Explanation, job: JobFile) -> None:
    """Print the findings, then draw the report and log to MLflow if the job asks for that."""
    advice = result.info.advice
    if advice is not None and advice.warning:
        print(f"\nWarning: {advice.warning}")
    for caveat in result.info.caveats:
        print(f"\n{caveat}")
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
        f"{text}\nOn the {advice.n_rows:,} rows of that check, the model scores {advice.score:.4g} "
        f"and a constant prediction {advice.constant_score:.4g}; greater is better."
    )
