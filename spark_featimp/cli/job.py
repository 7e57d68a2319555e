"""Builds one job from a job file and the flags that override it."""

from __future__ import annotations

from typing import Any

from spark_featimp.cli.job_file import JobFile, read_job_file
from spark_featimp.errors import OptionError
from spark_featimp.methods.registry import method_named, place_of
from spark_featimp.options import HANDED_TO_METHODS
from spark_featimp.parsing import parse


def job_of(flags: dict[str, Any]) -> JobFile:
    """Return the checked job that the flags describe, together with any job file that they name."""
    in_file = read_job_file(flags["config"]) if "config" in flags else {}
    values = in_file | {key: flags[key] for key in JobFile.__struct_fields__ if key in flags}
    if len(flags.get("label_col", [])) == 1:
        values["label_col"] = flags["label_col"][0]
    if isinstance(in_file.get("methods"), dict):
        values["methods"] = _methods(in_file["methods"], flags)
    values["data"] = _data(in_file.get("data"), flags) or None
    job = parse(JobFile, values, "the job", place_of)
    _require_keys(job, needs_output=flags["command"] == "run" and "resume" not in flags)
    return job


def _methods(in_file: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Keep the file's options for the methods that are to run, less those that a flag sets."""
    if "methods" in flags:
        known = {method_named(name): options for name, options in in_file.items()}
        in_file = {name: known.get(method_named(name)) for name in flags["methods"]}
    flagged = flags.keys() & HANDED_TO_METHODS
    return {
        name: {k: v for k, v in own.items() if k not in flagged} if isinstance(own, dict) else own
        for name, own in in_file.items()
    }


def _data(in_file: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the file's `data` as a mapping, with the flags' values in place of its own."""
    if isinstance(in_file, list):
        raise OptionError(
            "In the job, data is a list. Give one path, or keys such as `path:` and `options:` "
            "without dashes before them."
        )
    if not isinstance(in_file, dict):
        in_file = {} if in_file is None else {"path": in_file}
    given: dict[str, Any] = {
        key: flags[key] for key in ("table", "format", "where") if key in flags
    }
    if "data" in flags:
        given["path"] = flags["data"]
    if "path" in given or "table" in given:
        in_file = {key: value for key, value in in_file.items() if key not in ("path", "table")}
    options = [option.partition("=") for option in flags.get("data_option", [])]
    if not all(equals for _, equals, _ in options):
        raise OptionError("--data-option takes KEY=VALUE, such as encoding=cp949.")
    if options and isinstance(known := in_file.get("options") or {}, dict):
        given["options"] = known | {key: value for key, _, value in options}
    return in_file | given


def _require_keys(job: JobFile, *, needs_output: bool) -> None:
    required = ["model", "data", "output"] if needs_output else ["model", "data"]
    if absent := [key for key in required if not getattr(job, key)]:
        raise OptionError(
            f"The job has no {' and no '.join(absent)}. Give "
            f"{', '.join(f'--{key}' for key in absent)}, or a job file with --config."
        )
