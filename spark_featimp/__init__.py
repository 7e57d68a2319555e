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
    from spark_featimp.api.effects import (
        accumulated_local_effects,
        interaction_strength,
        partial_dependence,
    )
    from spark_featimp.api.explain import explain
    from spark_featimp.api.importance import drop_column_importance, permutation_importance
    from spark_featimp.api.impurity import impurity_importance
    from spark_featimp.api.models import load_model, register_reader
    from spark_featimp.api.shap import shap_interactions, shap_values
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
    "register_reader",
    "shap_interactions",
    "shap_values",
]
_MODULES = {
    "api.effects": ["accumulated_local_effects", "interaction_strength", "partial_dependence"],
    "api.explain": ["explain"],
    "api.importance": ["drop_column_importance", "permutation_importance"],
    "api.impurity": ["impurity_importance"],
    "api.models": ["load_model", "register_reader"],
    "api.shap": ["shap_interactions", "shap_values"],
    "results": ["load_results"],
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a worker or a reader of stored runs loads little."""
    for module, names in _MODULES.items():
        if name in names:
            return vars(import_module(f"{__name__}.{module}"))[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
