"""The job file."""

from __future__ import annotations

from typing import Annotated, Any

import yaml
from msgspec import Meta

from spark_featimp.errors import OptionError
from spark_featimp.methods.options import CommonOptions
from spark_featimp.storage import Location


class JobFile(CommonOptions, kw_only=True):
    """The keys of a job file. Relative paths start at the working directory."""

    model: Annotated[str | None, Meta(description="A model file or folder, or an MLflow URI.")] = (
        None
    )
    data: Annotated[
        Any, Meta(description="A path, or a mapping of path or table, format, options and where.")
    ] = None
    output: Annotated[
        str | None, Meta(description="The folder in which each run gets a folder of its own.")
    ] = None
    methods: Annotated[
        str | list[str] | dict[str, Any] | None,
        Meta(
            description="Names, or names with their options. Default: all that apply without a refit."
        ),
    ] = None
    report: Annotated[bool, Meta(description="Write report.html in the run's folder.")] = True
    report_rows: Annotated[
        bool,
        Meta(description="Let the report hold sampled rows. False leaves all row-level data out."),
    ] = True
    log_to_mlflow: Annotated[
        bool, Meta(description="Attach the small tables and the report to an MLflow run.")
    ] = False


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key silently replace the first."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"the key {key.value!r} is repeated", key.start_mark
                )
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def read_job_file(path: str) -> dict[str, Any]:
    """Its keys and values, not yet checked."""
    location = Location.of(path)
    if not location.exists():
        raise OptionError(f"There is no job file at {location}. Check the path after --config.")
    try:
        values = yaml.load(location.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        # The line itself is not shown, since it may hold a credential.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise OptionError(
            f"The job file {location} is not valid YAML{line}: {error.problem}. Indent with spaces, "
            "and put values that hold a colon or a backslash in single quotes."
        ) from None
    except yaml.YAMLError:
        raise OptionError(f"The job file {location} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise OptionError(f"The job file {location} must hold lines such as `model: model.joblib`.")
    return {key: value for key, value in values.items() if value is not None}
