"""`spark-featimp run | check | report`."""

from __future__ import annotations

import argparse
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spark_featimp import __version__
from spark_featimp.errors import FeatimpError, OptionError

if TYPE_CHECKING:
    from spark_featimp.api.live import LiveRun
    from spark_featimp.config import JobFile
    from spark_featimp.results import Explanation

logger = logging.getLogger("spark_featimp")

_SHOWN_FEATURES = 30


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="spark-featimp", description="Which features a fitted model depends on, and how."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="explain a model and write the tables and a report")
    check = commands.add_parser(
        "check", help="validate a job and estimate its work, without doing it"
    )
    report = commands.add_parser("report", help="redraw a stored run's report, without Spark")
    for command in (run, check):
        _add_job_flags(command)
    run.add_argument("--resume", metavar="RUN", help="finish the interrupted run in this folder")
    report.add_argument(
        "run", help="a run's folder, or an output folder for its newest complete run"
    )
    report.add_argument(
        "--to", metavar="FILE", help="where to write it (default: report.html in the run's folder)"
    )
    for command in (run, report):
        command.add_argument(
            "--no-report-rows", dest="report_rows", action="store_false", default=None,
            help="leave all row-level data out of the report",
        )  # fmt: skip
    for command in (run, check, report):
        command.add_argument(
            "--verbose", action="store_true", help="show stack traces and Spark's log"
        )
    return parser


def _add_job_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--config", metavar="FILE", help="a YAML job file; flags override it")
    add("--model", help="a joblib, pickle or native model file, a Spark ML folder or an MLflow URI")
    add("--data", metavar="PATH", help="a Parquet, CSV, JSON Lines or ORC file or folder")
    add("--table", help="a catalog table, instead of --data")
    add("--format", help="the data's Spark format (default: from its name, or parquet)")
    add(
        "--data-option",
        metavar="KEY=VALUE",
        action="append",
        help="an option for Spark's reader; may be repeated",
    )
    add("--where", metavar="SQL", help="a condition that rows must meet")
    add("--output", metavar="FOLDER", help="each run gets a new folder in it")
    add(
        "--label-col",
        metavar="NAME",
        action="append",
        help="the target column; repeat it for several targets",
    )
    add("--id-col", metavar="NAME", help="a unique column that orders rows and joins results back")
    add(
        "--feature-cols",
        metavar="A,B",
        type=_names,
        help="the inputs of a model that was fitted without names",
    )
    add(
        "--classes",
        metavar="A,B",
        type=_names,
        help="the labels of a classifier that does not list its own",
    )
    add("--by", metavar="NAME", help="also give results for each value of this column")
    add(
        "--methods",
        metavar="A,B",
        type=_names,
        help="default: those of impurity, permutation, dependence and shap that apply",
    )
    add(
        "--scoring",
        metavar="A,B",
        type=_names,
        help="scikit-learn scorer names for permutation importance",
    )
    add("--n-repeats", metavar="N", type=int, help="shuffles per feature (default: 5)")
    add("--random-state", metavar="N", type=int, help="the seed (default: 0)")
    add(
        "--prune-share",
        metavar="X",
        type=float,
        help="suggest pruning below this share of total importance (default: 0.005)",
    )
    add(
        "--staging-dir",
        metavar="FOLDER",
        help="shared storage for a large model (default: under the output)",
    )
    add(
        "--no-report",
        dest="report",
        action="store_false",
        default=None,
        help="do not write report.html",
    )
    add(
        "--log-to-mlflow",
        action="store_true",
        default=None,
        help="attach the small tables and the report to an MLflow run",
    )


def _job_values(flags: dict[str, Any]) -> dict[str, Any]:
    """The job file's values, with the flags laid over them."""
    from spark_featimp.config import JobFile, read_job_file

    values = read_job_file(flags["config"]) if "config" in flags else {}
    from_file = dict(values)
    values |= {
        key: flags[key] for key in JobFile.__struct_fields__ if key in flags and key != "data"
    }
    if len(flags.get("label_col", [])) == 1:
        values["label_col"] = flags["label_col"][0]
    if "methods" in flags and isinstance(known := from_file.get("methods"), dict):
        values["methods"] = {name: known.get(name) for name in flags["methods"]}

    data = values.get("data", {})
    data = dict(data) if isinstance(data, dict) else {"path": data}
    if "data" in flags or "table" in flags:
        data = {key: value for key, value in data.items() if key not in ("path", "table")}
    data |= {
        "path" if key == "data" else key: flags[key]
        for key in ("data", "table", "format", "where")
        if key in flags
    }
    for option in flags.get("data_option", []):
        key, equals, value = option.partition("=")
        if not equals:
            raise OptionError("--data-option takes KEY=VALUE, such as encoding=cp949.")
        data["options"] = {**data.get("options", {}), key: value}
    return values | ({"data": data} if data else {})


def _prepare(flags: dict[str, Any]) -> tuple[JobFile, LiveRun]:
    """All checks, with every problem that can be found reported at once."""
    from spark_featimp.api.jobs import prepare_job
    from spark_featimp.api.parsing import parse
    from spark_featimp.config import JobFile

    job = parse(JobFile, _job_values(flags), "the job")
    needs_output = flags["command"] == "run" and "resume" not in flags
    required = ["model", "data", *(["output"] if needs_output else [])]
    if absent := [key for key in required if getattr(job, key) is None]:
        raise OptionError(
            f"The job has no {' and no '.join(absent)}. Give {', '.join(f'--{key}' for key in absent)}, "
            "or a job file with --config."
        )
    permutation = {key: flags[key] for key in ("scoring", "n_repeats") if key in flags}
    return job, prepare_job(
        job,
        job.model or "",
        job.data,
        job.methods,
        permutation,
        flags.get("resume") or job.output,
        resume="resume" in flags,
    )


def _run(flags: dict[str, Any]) -> None:
    from spark_featimp.results import Explanation

    job, run = _prepare(flags)
    folder = run.write(flags.get("resume") or job.output or "", resume="resume" in flags)
    result = Explanation(run)
    _print_ranking(result)
    print(f"\nTables: {folder}", flush=True)
    if job.report:
        print(f"Report: {result.report(rows=job.report_rows)}")
    if job.log_to_mlflow:
        print(f"MLflow run: {result.log_to_mlflow(rows=job.report_rows)}")


def _print_ranking(result: Explanation) -> None:
    ranking = result.ranking
    if ranking.empty:
        return
    shares = ranking.set_index("feature").filter(like="_share").rename_axis(None)
    shares.columns = [name.removesuffix("_share") for name in shares]
    print(f"\nFeatures of {result.info.model}, by each method's share of importance:\n")
    print(shares.head(_SHOWN_FEATURES).to_string(float_format="{:.1%}".format, na_rep=""))
    if len(shares) > _SHOWN_FEATURES:
        print(f"... and {len(shares) - _SHOWN_FEATURES:,} more")
    if "prune" in ranking and result.prune:
        twins = ranking.set_index("feature").get("twin", {})
        names = [
            f"{name} (twin: {twin})" if isinstance(twin := twins.get(name), str) else name
            for name in result.prune
        ]
        more = f" and {len(names) - _SHOWN_FEATURES:,} more" if len(names) > _SHOWN_FEATURES else ""
        print(f"\nCandidates to prune: {', '.join(names[:_SHOWN_FEATURES])}{more}")


def _check(flags: dict[str, Any]) -> None:
    from spark_featimp.api.jobs import describe_work

    print(describe_work(_prepare(flags)[1]))


def _report(flags: dict[str, Any]) -> None:
    from spark_featimp.results import load_results

    result = load_results(flags["run"])
    print(f"Report: {result.report(flags.get('to'), rows=flags.get('report_rows', True))}")


def _show_messages(verbose: bool) -> None:
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.propagate = False
    if not verbose:
        warnings.filterwarnings("ignore", module="pyspark")
        for name in ("py4j", "DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(name).addFilter(lambda _record: False)


def main(argv: Sequence[str] | None = None) -> None:
    """Returns on success and raises on failure, which is what a Databricks wheel task expects."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments and arguments[0].startswith("--") and arguments[0] not in ("--help", "--version"):
        arguments.insert(0, "run")  # `spark-submit jobs/explain.py --model ...`
    flags = {k: v for k, v in vars(build_parser().parse_args(arguments)).items() if v is not None}
    _show_messages(flags["verbose"])
    try:
        {"run": _run, "check": _check, "report": _report}[flags["command"]](flags)
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. An unfinished run can be finished with --resume.") from None
    except Exception as error:
        if flags["verbose"]:
            raise
        is_ours = isinstance(error, FeatimpError)
        message = (
            error
            if is_ours
            else FeatimpError(f"{type(error).__name__}: {str(error)[:600]} (--verbose shows where)")
        )
        raise SystemExit(f"error: {message}") from None
    finally:
        if session := sys.modules.get("spark_featimp.spark.session"):
            session.stop_our_session()
