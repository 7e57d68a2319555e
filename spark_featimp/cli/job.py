"""One job from a job file and the flags that override it."""

from __future__ import annotations

from typing import Any

from spark_featimp.api.parsing import method_name, parse
from spark_featimp.config import JobFile, read_job_file
from spark_featimp.errors import OptionError


def job_of(flags: dict[str, Any]) -> JobFile:
    in_file = read_job_file(flags["config"]) if "config" in flags else {}
    values = in_file | {key: flags[key] for key in JobFile.__struct_fields__ if key in flags}
    if len(flags.get("label_col", [])) == 1:
        values["label_col"] = flags["label_col"][0]
    if "methods" in flags and isinstance(in_file.get("methods"), dict):
        own = {method_name(name): options for name, options in in_file["methods"].items()}
        values["methods"] = {name: own.get(method_name(name)) for name in flags["methods"]}
    values["data"] = _data(in_file.get("data"), flags) or None
    job = parse(JobFile, values, "the job")
    _require_keys(job, needs_output=flags["command"] == "run" and "resume" not in flags)
    return job


def _data(in_file: Any, flags: dict[str, Any]) -> dict[str, Any]:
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
    required = ["model", "data", *["output"] * needs_output]
    if absent := [key for key in required if not getattr(job, key)]:
        raise OptionError(
            f"The job has no {' and no '.join(absent)}. Give "
            f"{', '.join(f'--{key}' for key in absent)}, or a job file with --config."
        )
