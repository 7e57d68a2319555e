"""Result objects: views of a run's tables, whether the run is live or stored."""

from spark_featimp.results.explanation import Explanation, load_results
from spark_featimp.results.views import (
    AleResult,
    DependenceResult,
    ImportanceResult,
    InteractionStrengthResult,
    Result,
    ShapInteractionResult,
    ShapResult,
)

__all__ = [
    "AleResult",
    "DependenceResult",
    "Explanation",
    "ImportanceResult",
    "InteractionStrengthResult",
    "Result",
    "ShapInteractionResult",
    "ShapResult",
    "load_results",
]
