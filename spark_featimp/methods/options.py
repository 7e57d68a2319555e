"""Each method's options, declared once for the Python API and for job files."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

_Positive = Annotated[int, Meta(ge=1)]
_Resolution = Annotated[int, Meta(ge=2, description="The most grid points for a numeric feature.")]
_Repeats = Annotated[int, Meta(ge=1, description="How many times to repeat, for a variance.")]
_Groups = Annotated[
    str | list[str] | dict[str, str | list[str]] | None,
    Meta(description="Columns to explain, or named groups of columns. Default: each column."),
]
_Scoring = Annotated[
    Any,
    Meta(description="A scikit-learn scorer or its name, or a list. Default: by model."),
]
_MaxSamples = Annotated[
    _Positive | Annotated[float, Meta(gt=0, le=1)] | None,
    Meta(description="Use a seeded sample of this many rows, or this fraction. Default: all."),
]
_Background = Annotated[
    Any, Meta(description="The rows that absent features are drawn from, given like `data`.")
]


class Options(Struct, forbid_unknown_fields=True, kw_only=True):
    """Unknown keys are errors."""


class DataSpec(Options, kw_only=True):
    """Where data is stored. A bare path stands for `{path: ...}`."""

    path: Annotated[str | None, Meta(description="A file or folder, local or a URI.")] = None
    table: Annotated[str | None, Meta(description="A catalog table, instead of a path.")] = None
    format: Annotated[
        str | None, Meta(description="Any Spark format. Default: from the file name, or parquet.")
    ] = None
    options: Annotated[
        dict[str, str | int | float | bool], Meta(description="Options for Spark's reader.")
    ] = {}
    where: Annotated[str | None, Meta(description="A SQL condition that rows must meet.")] = None

    def __str__(self) -> str:
        return self.path or self.table or f"the {self.format} source"


class CommonOptions(Options, kw_only=True):
    """What all methods of a run share."""

    label_col: Annotated[
        str | list[str] | None,
        Meta(description="The target column; a list for a model with several targets."),
    ] = None
    id_col: Annotated[
        str | None, Meta(description="A unique column that orders rows and joins results back.")
    ] = None
    feature_cols: Annotated[
        str | list[str] | None,
        Meta(description="The inputs, in order, of a model that was fitted without names."),
    ] = None
    classes: Annotated[
        Annotated[list[Any], Meta(min_length=2)] | None,
        Meta(description="The labels, in order, of a classifier that does not list its own."),
    ] = None
    positive_class: Annotated[
        str | int | float | bool | None,
        Meta(description="The class of a binary model to explain and score. Default: its second."),
    ] = None
    query_col: Annotated[
        str | None, Meta(description="For a ranker, the column that tells its queries apart.")
    ] = None
    dtypes: Annotated[
        dict[str, Any] | None,
        Meta(description="By column, the pandas dtype, or list of levels, that it was trained as."),
    ] = None
    by: Annotated[
        str | None,
        Meta(
            description="Also give permutation importance, PDP and SHAP per value of this column."
        ),
    ] = None
    random_state: Annotated[
        int, Meta(ge=0, lt=2**32, description="The seed of every shuffle and sample.")
    ] = 0
    staging_dir: Annotated[
        str | None,
        Meta(description="Shared storage for a model too large to ship. Default: under `output`."),
    ] = None
    prune_share: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="What the features to prune may cost together, as a share of what the "
            "model gains over a constant prediction.",
        ),
    ] = 0.01

    @property
    def labels(self) -> list[str]:
        return as_list(self.label_col)


class ImpurityOptions(Options, kw_only=True):
    """Impurity importance."""


class PermutationOptions(Options, kw_only=True):
    """Permutation importance."""

    features: _Groups = None
    scoring: _Scoring = None
    n_repeats: _Repeats = 5
    weight_col: Annotated[str | None, Meta(description="Row weights for the scorer.")] = None
    max_samples: _MaxSamples = None
    within: Annotated[
        str | list[str] | None,
        Meta(description="Shuffle only among rows that share these columns' values."),
    ] = None
    within_bins: Annotated[
        int, Meta(ge=2, le=1000, description="Quantile bins for a numeric `within` column.")
    ] = 10


class DropColumnOptions(Options, kw_only=True):
    """Drop-column importance."""

    train_data: Annotated[Any, Meta(description="The rows to refit on, given like `data`.")] = None
    features: _Groups = None
    scoring: _Scoring = None
    n_repeats: _Repeats = 1
    weight_col: Annotated[
        str | None, Meta(description="Row weights, for the refits and for the scorer.")
    ] = None
    fit_params: Annotated[
        dict[str, Any] | None, Meta(description="Further arguments for the estimator's `fit`.")
    ] = None
    max_samples: _MaxSamples = None


class DependenceOptions(Options, kw_only=True):
    """Partial dependence and ICE."""

    features: Annotated[
        str | list[str | tuple[str, str]] | None,
        Meta(description="Columns, and pairs of columns for 2-D dependence. Default: each column."),
    ] = None
    grid: Annotated[
        Literal["percentile", "uniform"],
        Meta(description="Percentiles 0 to 100, or equal steps from the 5th to the 95th."),
    ] = "percentile"
    grid_resolution: _Resolution = 20
    custom_values: Annotated[
        dict[str, Annotated[list[Any], Meta(min_length=1)]] | None,
        Meta(description="By feature, the grid to use instead."),
    ] = None
    ice_rows: Annotated[
        Annotated[int, Meta(ge=0)] | Literal["all"],
        Meta(description="How many rows' ICE curves to store."),
    ] = 1000
    centered: Annotated[
        bool, Meta(description="Shift each curve to start at zero, at its first grid point.")
    ] = False


class AleOptions(Options, kw_only=True):
    """Accumulated local effects."""

    features: Annotated[
        str | list[str] | None, Meta(description="Default: each numeric column.")
    ] = None
    grid_resolution: _Resolution = 20


class InteractionStrengthOptions(Options, kw_only=True):
    """Friedman's H."""

    features: Annotated[
        Annotated[list[str | tuple[str, str]], Meta(min_length=1)] | None,
        Meta(description="Columns (all their pairs), or pairs. Default: the 10 strongest columns."),
    ] = None
    grid_resolution: _Resolution = 12
    max_samples: _MaxSamples = None


class ShapOptions(Options, kw_only=True):
    """SHAP values."""

    background: _Background = None
    model_output: Annotated[
        Literal["raw", "probability"], Meta(description="The scale that values add up on.")
    ] = "raw"
    tolerance: Annotated[
        float,
        Meta(
            gt=0,
            description="When sampling: the standard error to reach, as a share of the model's "
            "standard deviation over the background.",
        ),
    ] = 0.01


class ShapInteractionOptions(Options, kw_only=True):
    """SHAP interaction values."""

    background: _Background = None
    per_row: Annotated[bool, Meta(description="Also store every row's values.")] = False


METHOD_OPTIONS: dict[str, type[Options]] = {
    "impurity": ImpurityOptions,
    "permutation": PermutationOptions,
    "drop_column": DropColumnOptions,
    "dependence": DependenceOptions,
    "ale": AleOptions,
    "interaction_strength": InteractionStrengthOptions,
    "shap": ShapOptions,
    "shap_interactions": ShapInteractionOptions,
}


def as_list(names: str | list[Any] | None) -> list[Any]:
    return [names] if isinstance(names, str) else list(names or [])


def sample_size(max_samples: float | None, n_rows: int) -> int:
    """As in scikit-learn, an integer counts rows and a float is a fraction."""
    if max_samples is None:
        return n_rows
    return min(
        n_rows, max_samples if isinstance(max_samples, int) else max(1, int(max_samples * n_rows))
    )
