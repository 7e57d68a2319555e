"""Declares and parses the flags. docs/reference.md is generated from them."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from msgspec import structs

from spark_featimp.errors import near_matches
from spark_featimp.options import RunOptions
from spark_featimp.redaction import redact
from spark_featimp.version import __version__

COMMANDS = {
    "run": "explain a model, and write the tables and a report",
    "check": "validate a job and estimate its work, without doing it",
    "report": "redraw a stored run's report, without Spark",
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


_LIST: dict[str, Any] = {"metavar": "A,B", "type": _names}
_ON: dict[str, Any] = {"action": "store_true", "default": None}
_OFF: dict[str, Any] = {"action": "store_false", "default": None}


_QUOTED_VALUE = re.compile(
    r"""(invalid \w+ value|invalid choice|ignored explicit argument):? (['"]).*?(?<!\\)\2"""
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)  # or --report would mean --report-rows

    def error(self, message: str) -> NoReturn:
        """Exit with two lines, where argparse would start with a screen of usage."""
        message = _QUOTED_VALUE.sub(r"\1", message)  # a misplaced value may be a secret
        self.exit(2, f"error: {redact(message)}\n`{self.prog} --help` lists what it takes.\n")


def parse_flags(arguments: list[str]) -> dict[str, Any]:
    """Return the flags that were given, by their job-file names."""
    if arguments and arguments[0].startswith("--") and arguments[0] not in ("--help", "--version"):
        arguments = ["run", *arguments]  # `spark-submit jobs/explain.py --model ...`
    parser, commands = build_parser()
    flags, unknown = parser.parse_known_args(arguments)
    if unknown:
        command, name = commands[flags.command], unknown[0].partition("=")[0]
        if not name.startswith("--"):
            command.error("An argument follows no flag. Put values that hold spaces in quotes.")
        known = [flag for action in command._actions for flag in action.option_strings]
        command.error(f"Unknown argument {name!r}{near_matches(name, known)}.")
    return {name: value for name, value in vars(flags).items() if value is not None}


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the main parser, and each command's own by its name."""
    parser = _Parser(
        prog="spark-featimp", description="Which features a fitted model depends on, and how."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands: dict[str, argparse.ArgumentParser] = {
        name: subparsers.add_parser(name, help=text, description=f"{text.capitalize()}.")
        for name, text in COMMANDS.items()
    }
    run, check, report = commands.values()
    for command in (run, check):
        _add_inputs(command)
        _add_methods(command)
        _add_outputs(command)
    run.add_argument("--resume", metavar="RUN", help="finish the interrupted run in this folder")
    report.add_argument("run", help="a run's folder, or an output folder for its newest run")
    report.add_argument("--to", metavar="FILE", help="default: report.html in the run's folder")
    for command in commands.values():
        add = command.add_argument
        add("--report-rows", **_ON, help="let the report hold whole sampled rows, and their ids")
        add("--no-report-rows", dest="report_rows", **_OFF, help="keep them out (the default)")
        add("--verbose", action="store_true", help="show stack traces and Spark's log")
    return parser, commands


def _add_inputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("model and data").add_argument
    add("--config", metavar="FILE", help="a YAML job file; flags override it")
    add("--model", metavar="PATH", help="a model file, a Spark ML folder or an MLflow URI")
    add("--data", metavar="PATH", help="a Parquet, CSV, JSON Lines or ORC file or folder")
    add("--table", metavar="NAME", help="a catalog table, instead of --data")
    add("--format", metavar="NAME", help="any Spark format (default: by file name, or parquet)")
    add("--data-option", metavar="KEY=VALUE", action="append", help="a reader option; repeatable")
    add("--where", metavar="SQL", help="a condition that rows must meet")
    _add_option(add, "label_col", metavar="NAME", action="append")
    _add_option(add, "feature_cols", **_LIST)
    _add_option(add, "classes", **_LIST)
    _add_option(add, "positive_class", metavar="LABEL")
    for column in ("id_col", "query_col", "weight_col", "offset_col"):
        _add_option(add, column, metavar="NAME")


def _add_methods(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("methods (a job file has more options)").add_argument
    _add_option(add, "methods", **_LIST)
    _add_option(add, "by", metavar="NAME")
    _add_option(add, "max_samples", metavar="N", type=number)
    _add_option(add, "scoring", **_LIST)
    _add_option(add, "n_repeats", metavar="N", type=int)
    _add_option(add, "background", metavar="PATH")
    _add_option(add, "random_state", metavar="N", type=int)
    _add_option(add, "prune_share", metavar="X", type=float)


def _add_option(add: Callable[..., Any], name: str, **how: Any) -> None:
    """Add the flag for one of the run's options, with that option's description and default."""
    field = next(field for field in structs.fields(RunOptions) if field.name == name)
    default = "" if field.default is None else f" Default: {field.default}."
    description = field.type.__metadata__[-1].description
    add(f"--{name.replace('_', '-')}", help=description + default, **how)


def number(text: str) -> float:
    """Read a count or a fraction. argparse calls the type by this function's name."""
    return int(text) if text.isdecimal() else float(text)


def _add_outputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--output", metavar="FOLDER", help="each run gets a new folder in it")
    _add_option(add, "staging_dir", metavar="FOLDER")
    add("--no-report", dest="report", **_OFF, help="do not write report.html")
    add("--log-to-mlflow", **_ON, help="attach the small tables and the report to an MLflow run")
    add("--mlflow-experiment", metavar="NAME", help="attach them to a run in this experiment")
