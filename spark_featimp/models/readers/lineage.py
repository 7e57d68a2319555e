"""Trace each column of a fitted scikit-learn transformer's output to its source column.

Only steps that are known to work column by column are followed. Watching a step's output would
miss a dependence that shows on rare rows only.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spark_featimp.models.ancestry import library_of
from spark_featimp.models.model import NUMBER, ColumnSpec
from spark_featimp.models.structure import MIXED

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_NUMERIC_ONE_TO_ONE = (*_SCALERS, "PowerTransformer", "QuantileTransformer", "Binarizer")
_NUMERIC_MIXING = ("PCA", "PolynomialFeatures", "Normalizer", "TruncatedSVD", "KNNImputer")
_NUMERIC = (*_NUMERIC_ONE_TO_ONE, *_NUMERIC_MIXING, "KBinsDiscretizer", "SplineTransformer")


class Origin(NamedTuple):
    """Says where one column of a step's output comes from."""

    source: int
    """A source column's position, or MIXED."""
    intact: bool
    """Whether it still holds the source's values, so that a later step's spec is the source's."""


Origins = list[Origin] | None
"""The origin of each column, or None after a step whose output columns are unknown."""


class Lineage:
    """Follows columns through steps, noting what each step says about the source columns."""

    def __init__(self) -> None:
        self.specs: dict[int, ColumnSpec] = {}
        self.mixing_steps: list[str] = []

    def note(self, origin: Origin, spec: ColumnSpec) -> None:
        """Record a step's spec for the source column, if it says more than is known already."""
        known = self.specs.get(origin.source, ColumnSpec())
        says_more = known.levels is None and (known.kind == "any" or spec.levels is not None)
        if origin.intact and says_more:
            self.specs[origin.source] = spec

    def follow(self, step: Any, origins: Origins) -> Origins:
        """Return the origins of a step's output columns, given those of its input columns."""
        if origins is None or step is None or (isinstance(step, str) and step == "passthrough"):
            return origins
        if isinstance(step, str):  # "drop"
            return []
        library, name = library_of(type(step)), type(step).__name__
        if library == "category_encoders":
            return self._category_encoder(step, origins)
        if hasattr(step, "fit_resample"):  # a sampler acts during fitting only
            return origins
        if library not in ("sklearn", "imblearn"):
            return self._mixing(step, origins)
        if name == "Pipeline":
            for _, inner in step.steps:
                origins = self.follow(inner, origins)
            return origins
        if name == "FrozenEstimator":
            return self.follow(step.estimator, origins)
        if name == "ColumnTransformer":
            return self._column_transformer(step, origins)
        if name == "FeatureUnion":
            parts = [self.follow(inner, origins) for _, inner in step.transformer_list]
            return None if None in parts else [origin for part in parts for origin in part or []]
        return self._single_step(step, name, origins)

    def _single_step(self, step: Any, name: str, origins: list[Origin]) -> Origins:
        if name == "SimpleImputer":
            return self._imputer(step, origins)
        if name == "MissingIndicator":
            return _changed([origins[i] for i in step.features_])
        if name == "FunctionTransformer" and step.func is None:
            return origins
        if name == "FunctionTransformer" and getattr(step.func, "signature", "") is None:
            return _changed(origins)  # an elementwise NumPy function, such as log1p
        if hasattr(step, "get_support"):
            return [origins[i] for i in step.get_support(indices=True)]
        if name in ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
            for origin, levels in zip(origins, step.categories_, strict=True):
                self.note(origin, ColumnSpec.of_levels(levels))
            is_multiclass = getattr(step, "target_type_", "") == "multiclass"
            widths = len(step.classes_) if is_multiclass else 1
            return _changed(origins, step._n_features_outs if name == "OneHotEncoder" else widths)

        if name in _NUMERIC:
            for origin in origins:
                self.note(origin, NUMBER)
        if name in _NUMERIC_ONE_TO_ONE:
            return _changed(origins)
        if name == "KBinsDiscretizer":
            return _changed(origins, 1 if step.encode == "ordinal" else step.n_bins_)
        if name == "SplineTransformer":
            return _changed(origins, step.n_features_out_ // len(origins))
        return self._mixing(step, origins)

    def _mixing(self, step: Any, origins: list[Origin]) -> Origins:
        """Give up on a step's output columns, noting its name if it has several sources."""
        if len({origin.source for origin in origins}) > 1:
            self.mixing_steps.append(type(step).__name__)
        return None

    def _column_transformer(self, step: Any, origins: list[Origin]) -> Origins:
        outputs: list[Origin] = []
        for name, inner, _ in step.transformers_:
            place = step.output_indices_[name]
            if width := place.stop - place.start:
                inputs = [origins[i] for i in step._transformer_to_input_indices[name]]
                # Whatever a step does to one source column, its output depends on that one only.
                sources = {origin.source for origin in inputs}
                unknown = Origin(sources.pop() if len(sources) == 1 else MIXED, False)
                outputs += self.follow(inner, inputs) or [unknown] * width
        return outputs

    def _imputer(self, step: Any, origins: list[Origin]) -> Origins:
        for origin, fill in zip(origins, step.statistics_, strict=True):
            if step.strategy in ("mean", "median"):
                self.note(origin, NUMBER)
            elif step.missing_values is None:
                self.note(origin, ColumnSpec(missing_is_none=True))
            elif step.strategy == "most_frequent" and isinstance(fill, str):
                self.note(origin, ColumnSpec("text"))
        is_kept = ~pd.isna(step.statistics_) | step.keep_empty_features
        kept = [origin for origin, keep in zip(origins, is_kept, strict=True) if keep]
        if step.add_indicator:
            kept += self.follow(step.indicator_, origins) or []
        return kept

    def _category_encoder(self, step: Any, origins: list[Origin]) -> Origins:
        if type(step).__name__ == "HashingEncoder":
            return self._mixing(step, origins)
        by_name = dict(zip(step.feature_names_in_, origins, strict=True))
        ordinal = getattr(step, "ordinal_encoder", None) or step
        for entry in _mappings_of(ordinal):
            if isinstance(entry["mapping"], pd.Series):
                self.note(by_name[entry["col"]], ColumnSpec.of_levels(entry["mapping"].index))
        for column in step.cols:
            by_name[column] = Origin(by_name[column].source, False)
        for entry in _mappings_of(step):
            for output in getattr(entry["mapping"], "columns", []):
                by_name[output] = by_name[entry["col"]]
        names = list(step.get_feature_names_out())
        if any(name not in by_name for name in names):
            return self._mixing(step, origins)
        return [by_name[name] for name in names]


def _changed(origins: list[Origin], widths: Any = 1) -> list[Origin]:
    """Return the origins of outputs computed from each input, `widths` of them for each."""
    sources = np.repeat([origin.source for origin in origins], widths)
    return [Origin(int(source), False) for source in sources]


def _mappings_of(encoder: Any) -> list[dict[str, Any]]:
    """Return a category encoder's entry for each column, if it keeps them as a list."""
    return encoder.mapping if isinstance(encoder.mapping, list) else []
