"""Which features a fitted model depends on, and how, from every row of data of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spark_featimp.errors import (
    DataError,
    FeatimpError,
    LimitError,
    ModelError,
    OptionError,
    SetupError,
)
from spark_featimp.version import __version__ as __version__

if TYPE_CHECKING:
    from spark_featimp.api.functions import (
        accumulated_local_effects,
        drop_column_importance,
        explain,
        impurity_importance,
        interaction_strength,
        partial_dependence,
        permutation_importance,
        shap_interactions,
        shap_values,
    )
    from spark_featimp.api.loading import load_model
    from spark_featimp.results import load_results

__all__ = [
    "DataError",
    "FeatimpError",
    "LimitError",
    "ModelError",
    "OptionError",
    "SetupError",
    "accumulated_local_effects",
    "drop_column_importance",
    "explain",
    "impurity_importance",
    "interaction_strength",
    "load_model",
    "load_results",
    "partial_dependence",
    "permutation_importance",
    "shap_interactions",
    "shap_values",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that a worker or a reader of stored runs loads little."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"load_model": "api.loading", "load_results": "results"}.get(name, "api.functions")
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
