"""The options that methods share, declared once for the Python API, job files and flags.

A method's own options are in its file.
"""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct, structs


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
        means(
            "The methods to run. Default: impurity, permutation, dependence, shap, if they apply."
        ),
    ] = None
    label_col: Annotated[_Names, means("The target column; one for each of several targets.")] = (
        None
    )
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
    weight_col: WeightCol = None
    offset_col: Annotated[
        str | None, means("A column that is added to the margin, as `base_margin` was in training.")
    ] = None
    max_samples: MaxSamples = None
    by: Annotated[str | None, means("Also give results for each value of this column.")] = None
    scoring: Scorers = None
    n_repeats: Annotated[Repeats | None, means("How many shuffles or refits per feature.")] = None
    background: Background = None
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


class RowOptions(Options, kw_only=True, frozen=True):
    """The options of every method that averages over rows."""

    weight_col: WeightCol = None
    max_samples: MaxSamples = None


HANDED_TO_METHODS = ("weight_col", "max_samples", "scoring", "n_repeats", "background")
"""The run's options that go to each method that takes them, unless it is given its own."""
ABOUT_THE_ROWS = ("weight_col", "offset_col", "by", "max_samples")
"""The run's options that every method either honours, or is said not to."""


def given_options(run: RunOptions) -> dict[str, Any]:
    """Return the options that the user has set for all methods, and that a method may not take."""
    values, names = structs.asdict(run), (*ABOUT_THE_ROWS, *HANDED_TO_METHODS, "query_col")
    return {name: values[name] for name in names if values[name] is not None}


def as_list(names: str | list[Any] | None) -> list[Any]:
    """Return an option that holds one name, several or none as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def sample_size(max_samples: float | None, n_rows: int) -> int:
    """Count the rows to use. As in scikit-learn, an integer counts and a float is a fraction."""
    if max_samples is None:
        return n_rows
    wanted = max_samples if isinstance(max_samples, int) else max(1, int(max_samples * n_rows))
    return min(n_rows, wanted)
