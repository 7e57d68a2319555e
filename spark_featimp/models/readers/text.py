"""Read models that start with a text vectoriser, and so take one column of documents."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.models.ancestry import base_names
from spark_featimp.models.model import ColumnSpec, Model
from spark_featimp.models.structure import Matrix
from spark_featimp.models.wrapper import Wrapper


def takes_text(step: Any) -> bool:
    """Tell whether a scikit-learn object hands its whole input to a text vectoriser."""
    if inspect.ismethod(step):
        return takes_text(step.__self__)
    if "_VectorizerMixin" in base_names(step):
        return True
    if not type(step).__module__.startswith("sklearn") or hasattr(step, "n_features_in_"):
        return False
    if hasattr(step, "steps"):
        steps = (inner for _, inner in step.steps if not _passes_text_on(inner))
        return takes_text(next(steps, None))
    members = getattr(step, "transformer_list", None) or getattr(step, "estimators", [])
    inside = [member for _, member in members] or [getattr(step, "estimator", None)]
    return any(map(takes_text, inside))


def _passes_text_on(step: Any) -> bool:
    """Tell whether a pipeline's step hands documents on as documents.

    A function that was fitted on a table has counted its columns; one on documents has not.
    """
    is_function = type(step).__name__ == "FunctionTransformer"
    return step in (None, "passthrough") or (is_function and not hasattr(step, "n_features_in_"))


class TextModel(Wrapper):
    """Takes a table of one column, and hands its documents on."""

    def __init__(self, inner: Model) -> None:
        super().__init__(inner.original, inner)
        self.names, self.n_inputs = None, 1

    def own_input(self, matrix: Matrix) -> Matrix:
        return pd.Series(np.ravel(matrix), dtype=object)

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        return {0: ColumnSpec("text")}
