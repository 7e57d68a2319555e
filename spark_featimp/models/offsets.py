"""Add a number for each row, such as a log exposure, to the model's margin."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spark_featimp.errors import OptionError
from spark_featimp.models.classes import most_likely
from spark_featimp.models.columns import as_numbers
from spark_featimp.models.links import Link
from spark_featimp.models.model import Margin, Model, Response
from spark_featimp.models.rows import Answers, Replacement, Rows, answers_from


@dataclass(frozen=True)
class Offset:
    """Says how one column of the data is added to a model's margin."""

    column: str
    link: Link
    margin: Margin
    is_mirrored: bool

    @staticmethod
    def of(model: Model, column: str, n_outputs: int) -> Offset:
        """Describe the offset in `column`, or refuse a model that has no margin to add it to."""
        margin = model.final.margin
        if margin is None or model.link is None or n_outputs > 1:
            raise OptionError(
                f"offset_col is added to a margin, and {model.description} has no single margin "
                "with a known link. It suits XGBoost, LightGBM and CatBoost models, and "
                "scikit-learn's linear and histogram-boosted ones. For any other, pass a function "
                "that applies the offset, and name its column among feature_cols."
            )
        return Offset(column, model.link, margin, model.is_mirrored)

    def changes(self, frame: pd.DataFrame) -> np.ndarray:
        """Return what each row's offset adds to its raw output, with shape (rows, 1)."""
        changes = (
            as_numbers(frame[self.column]).to_numpy()[:, None] - self.margin.replaced_by_offset
        )
        return -changes if self.is_mirrored else changes

    def answers(self, raw: np.ndarray, responses: Collection[Response]) -> Answers:
        """Turn raw outputs that include the offset into responses."""
        return answers_from(raw, responses, self.link, self._labels)

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        own = most_likely(-raw if self.is_mirrored else raw, self.margin.cutoff)[..., None]
        return 1 - own if self.is_mirrored else own


class OffsetRows:
    """Adds each row's offset to the answers of other `Rows`, whatever columns are replaced."""

    def __init__(self, rows: Rows, offset: Offset, frame: pd.DataFrame) -> None:
        self._rows, self._offset, self._changes = rows, offset, offset.changes(frame)

    def predict(self, responses: Collection[Response]) -> Answers:
        return self._offset.answers(self._rows.predict(["raw"])["raw"] + self._changes, responses)

    def replaced(
        self, replacements: Sequence[Replacement], responses: Collection[Response]
    ) -> Iterator[Answers]:
        for answers in self._rows.replaced(replacements, ["raw"]):
            yield self._offset.answers(answers["raw"] + self._changes, responses)
