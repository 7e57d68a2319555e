"""The stated limits. Each is checked before any long work; docs/limits.md explains them."""

from __future__ import annotations

from dataclasses import dataclass

from spark_featimp.errors import LimitError


@dataclass(frozen=True)
class Limit:
    what: str
    most: int
    remedy: str

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise LimitError(
                f"{amount:,} {self.what} is past the limit of {self.most:,}. {self.remedy}"
            )


FEATURES = Limit("features", 10_000, "Explain a model with fewer input columns.")
CLASSES = Limit("classes or targets", 1_000, "Wrap the model to return the outputs that matter.")
MODEL_BYTES = Limit("bytes of model", 1_000_000_000, "Fit fewer or smaller trees.")
SPARE_MODEL_BYTES = 100_000_000
"""Past this size, a model that the workers can do without is not sent to them."""
GRID_POINTS = Limit("grid points", 10_000, "Lower grid_resolution, or give fewer custom_values.")
ICE_ROWS = Limit("sampled ICE rows", 5_000_000, "Lower ice_rows, or set it to 'all'.")
REPEATS = Limit("repeats", 10_000, "Lower n_repeats.")
BACKGROUND_ROWS = Limit("background rows", 100_000, "Pass a sample as background.")
BACKGROUND_CELLS = Limit("background cells", 20_000_000, "Pass a sample as background.")
SEGMENTS = Limit("segments", 1_000, "Choose a coarser column for by=.")
PAIRS = Limit("feature pairs", 5_000, "Name fewer features.")
INTERACTION_FEATURES = Limit(
    "features for SHAP interactions", 1_000, "Use interaction_strength on chosen features."
)
RESULT_CELLS = Limit(
    "rows in a summary table", 20_000_000, "Name fewer features, grid points or segments."
)
TRAINING_CELLS = Limit(
    "training cells (rows x columns) on one worker", 20_000_000, "Set max_samples."
)
POOLED_PREDICTIONS = Limit(
    "predictions (rows x outputs) pooled for a custom metric",
    2_000_000,
    "Set max_samples, or use one of scikit-learn's metrics, which work at any size.",
)
