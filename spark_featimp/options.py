"""The options that methods share, declared once for the Python API, job files and flags.

A method's own options are in its file.
"""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct


def means(description: str, **constraints: Any) -> Meta:
    """Annotate an option with the sentence that the reference and `--help` show."""
    return Meta(description=description, **constraints)


Resolution = Annotated[int, means("The most grid points for a numeric feature.", ge=2)]
Repeats = Annotated[int, means("How many times to repeat, for a variance.", ge=1)]
Scorers = Annotated[Any, means("A scikit-learn scorer or its name, or a list. Default: by model.")]
MaxSamples = Annotated[
    Annotated[int, Meta(ge=1)] | Annotated[float, Meta(gt=0, le=1)] | None,
    means("Use a seeded sample of this many rows, or this fraction. Default: all."),
]
WeightCol = Annotated[str | None, means("A column of row weights.")]
Background = Annotated[Any, means("The rows that absent features are drawn from, like `data`.")]
_Names = str | list[str] | None


class Options(Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    """A set of options, in which an unknown key is an error."""


class DataSpec(Options, kw_only=True, frozen=True):
    """Says where data is stored. A bare path stands for `{path: ...}`."""

    path: Annotated[str | None, means("A file or folder, local or a URI.")] = None
    table: Annotated[str | None, means("A catalog table, instead of a path.")] = None
    format: Annotated[str | None, means("Any Spark format. Default: by name, or parquet.")] = None
    options: Annotated[dict[str, str | int | float | bool], means("For Spark's reader.")] = {}
    where: Annotated[str | None, means("A SQL condition that rows must meet.")] = None

    def __str__(self) -> str:
        return self.path or self.table or f"the {self.format} source"


class RunOptions(Options, kw_only=True, frozen=True):
    """The options of a whole run."""

    methods: Annotated[
        Any,
        means("Names, or names with their options. Default: all that apply without a refit."),
    ] = None
    label_col: Annotated[_Names, means("The target column, or several for as many targets.")] = None
    id_col: Annotated[
        str | None, means("A unique column that orders rows and joins results back.")
    ] = None
    feature_cols: Annotated[
        _Names, means("The inputs, in order, of a model that was fitted without names.")
    ] = None
    classes: Annotated[
        Annotated[list[Any], Meta(min_length=2)] | None,
        means("The labels, in order, of a classifier that does not list its own."),
    ] = None
    positive_class: Annotated[
        str | int | float | bool | None,
        means("The class of a binary model to explain and score. Default: its second."),
    ] = None
    query_col: Annotated[str | None, means("The column that tells a ranker's queries apart.")] = (
        None
    )
    by: Annotated[str | None, means("Also give results for each value of this column.")] = None
    scoring: Scorers = None
    n_repeats: Annotated[Repeats | None, means("How many shuffles or refits per feature.")] = None
    dtypes: Annotated[
        dict[str, Any] | None,
        means("By column, the pandas dtype, or list of levels, that it was trained as."),
    ] = None
    random_state: Annotated[int, means("The seed of every shuffle and sample.", ge=0, lt=2**32)] = 0
    staging_dir: Annotated[
        str | None, means("Shared storage for a model too large to ship. Default: under `output`.")
    ] = None
    prune_share: Annotated[
        float,
        means("What pruning may cost, as a share of the gain over a constant.", ge=0, le=1),
    ] = 0.01


HANDED_TO_METHODS = ("scoring", "n_repeats")
"""The run's options that go to each method that takes them, unless it is given its own."""


def as_list(names: str | list[Any] | None) -> list[Any]:
    """Return an option that holds one name, several or none as a list."""
    return [names] if isinstance(names, str) else list(names or [])


def sample_size(max_samples: float | None, n_rows: int) -> int:
    """Count the rows to use. As in scikit-learn, an integer counts and a float is a fraction."""
    if max_samples is None:
        return n_rows
    wanted = max_samples if isinstance(max_samples, int) else max(1, int(max_samples * n_rows))
    return min(n_rows, wanted)
