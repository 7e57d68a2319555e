"""Declares the job file's keys, and reads its YAML."""

from __future__ import annotations

import re
from typing import Annotated, Any

import msgspec
import yaml

from spark_featimp.errors import OptionError
from spark_featimp.methods.registry import METHODS
from spark_featimp.options import RunOptions, means
from spark_featimp.redaction import BLANK
from spark_featimp.storage import Location


class JobFile(RunOptions, kw_only=True, frozen=True):
    """The keys of a job file. Relative paths start at the working directory."""

    model: Annotated[str | None, means("A model file or folder, or an MLflow URI.")] = None
    data: Annotated[Any, means("A path, or a mapping of the keys under `data`.")] = None
    output: Annotated[str | None, means("The folder in which each run gets its own.")] = None
    report: Annotated[bool, means("Write report.html in the run's folder.")] = True
    report_rows: Annotated[bool, means("Let the report hold whole sampled rows, and ids.")] = False
    log_to_mlflow: Annotated[bool, means("Attach the small tables and report to MLflow.")] = False
    mlflow_experiment: Annotated[str | None, means("Attach them in this experiment.")] = None

    @property
    def uses_mlflow(self) -> bool:
        return self.log_to_mlflow or bool(self.mlflow_experiment)


class _RepeatedKey(yaml.MarkedYAMLError):
    """Reports a repeated key. Unlike other problems it quotes no value, so it may be shown."""


class _Loader(yaml.SafeLoader):
    """Reads YAML without its traps.

    PyYAML lets a repeated key replace the first, and reads NO as false and 010 as 8.
    """

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, AttributeError):  # such as the date 2024-13-45; the error may quote it
            problem = "a value is not the number or date that it looks like"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark) from None

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"the key {key.value!r} is repeated"
                raise _RepeatedKey(None, None, problem, key.start_mark)
            seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        for name in _SWITCHES.intersection(mapping):
            mapping[name] = self.bool_values.get(str(mapping[name]).lower(), mapping[name])
        return mapping

    def plain_boolean(self, node: Any) -> bool | str:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)

    def plain_integer(self, node: Any) -> int | str:
        is_code = re.match(r"[-+]?0.|.*:", node.value)
        return node.value if is_code else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.plain_boolean)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.plain_integer)
_STRUCTS: list[type[msgspec.Struct]] = [JobFile, *(method.options for method in METHODS)]
_SWITCHES = {"header", "multiLine"} | {
    field.name
    for kind in _STRUCTS
    for field in msgspec.structs.fields(kind)
    if isinstance(field.default, bool)
}
"""The keys for which yes, no, on and off do mean true and false."""


def read_job_file(path: str) -> dict[str, Any]:
    """Return the keys and values of a job file, not yet checked."""
    location = Location.of(path)
    if not location.exists() or location.is_folder():
        raise OptionError(f"There is no job file at {location}. Check the path after --config.")
    try:
        values = yaml.load(location.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        # Neither the line nor what PyYAML quotes from it is shown, since it may be a credential.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem)
        if not isinstance(error, _RepeatedKey):
            problem = re.sub(r"""['"].*['"]""", BLANK, problem)
        raise OptionError(
            f"The job file {location} is not valid YAML{line}: {problem}. Indent with spaces, and "
            "put values in single quotes if they start with a symbol, such as * or !, or hold a "
            "colon or a backslash."
        ) from None
    except yaml.YAMLError:
        raise OptionError(f"The job file {location} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise OptionError(f"The job file {location} must hold lines such as `model: model.joblib`.")
    return {key: value for key, value in values.items() if value is not None}
