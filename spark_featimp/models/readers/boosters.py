"""Hold what the readers of XGBoost, LightGBM and CatBoost share.

A booster's trees add up to one or more *margins*. Its objective says what they mean, and so which
kind of model it is and which quantity to explain.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spark_featimp.errors import OptionError
from spark_featimp.models.classes import most_likely
from spark_featimp.models.links import Link, Sigmoid, Softmax
from spark_featimp.models.model import Kind, Margin, NumericModel
from spark_featimp.models.structure import Matrix, NoFastPath, Structure


@dataclass(frozen=True)
class Objective:
    """Says what a booster's margins mean."""

    name: str
    kind: Kind
    link: Link | None
    """From the margins to the predictions; None when the reader does not know it."""
    n_margins: int
    cutoff: float = 0.0
    """As a binary classifier, it picks its positive class when the margin is above this."""
    statistics: Sequence[str] = ()
    """The name of each output, if they all describe the distribution of one label."""


def quantile_names(levels: Sequence[float]) -> list[str]:
    """Name the outputs of a model that predicts these quantiles."""
    return ["median" if level == 0.5 else f"quantile {level:g}" for level in levels]


class BoosterModel(NumericModel):
    """Turns a booster's margins into the outputs that its users mean.

    Each library's reader gives an `Objective`, and overrides `margins`, `linked` and
    `margin_structure`.
    """

    def __init__(self, original: Any, objective: Objective) -> None:
        super().__init__(original)
        self._objective = objective
        self._centre: int | None = None
        """The position of the mean or median, if that one of its statistics is explained."""
        if objective.kind != "classifier":
            self.classes = None
        elif self.classes is None:
            self.classes = list(range(max(2, objective.n_margins)))
        self.has_probability, self.has_decision = self._responses()

    def margins(self, matrix: Matrix) -> np.ndarray:
        """Return the library's own sums of trees, of shape (rows,) or (rows, margins)."""
        raise NotImplementedError

    def linked(self, matrix: Matrix) -> np.ndarray:
        """Return the library's own values or probabilities: the margins after the link."""
        raise NotImplementedError

    def margin_structure(self, sample: Matrix) -> Structure:
        """Read the trees, with one output for each margin."""
        raise NotImplementedError

    def _responses(self) -> tuple[bool, bool]:
        """Tell whether it has probabilities, and whether it has decision values.

        This goes by the objective: under some, the libraries' `predict_proba` returns margins.
        """
        if self.kind not in ("classifier", "multilabel"):
            return False, False
        has_probability = isinstance(self._objective.link, Sigmoid | Softmax)
        return has_probability, not has_probability or hasattr(self.original, "decision_function")

    def with_classes(self, labels: list[Any]) -> Self:
        renamed = super().with_classes(labels)
        if self.classes is not None:
            return renamed
        has_probability, has_decision = renamed._responses()
        return renamed.changed(has_probability=has_probability, has_decision=has_decision)

    def bind_labels(self, label_cols: Sequence[str]) -> Self:
        """Keep only the mean or median, where several outputs describe the run's one label."""
        statistics = self._objective.statistics
        if len(label_cols) != 1 or len(statistics) < 2:
            return self
        centres = [i for i, name in enumerate(statistics) if name in ("mean", "median")]
        if not centres:
            raise OptionError(
                f"{self.description} predicts {', '.join(statistics)}, and no mean or median to "
                f"compare with {label_cols[0]!r}. Pass a function that returns one of them, such "
                "as lambda rows: model.predict(rows)[:, 0], with feature_cols=. Or leave "
                "label_col out, to explain them all."
            )
        return self.changed(_centre=centres[0])

    @property
    def description(self) -> str:
        if self._centre is None:
            return super().description
        return f"{super().description} ({self._objective.statistics[self._centre]})"

    @property
    def kind(self) -> Kind:
        return self._objective.kind if self.classes is None else "classifier"

    @property
    def _gives_only_margins(self) -> bool:
        return self.has_decision and not self.has_probability

    @property
    def _has_two_margins_for_two_classes(self) -> bool:
        return self.kind == "classifier" and self._objective.n_margins == 2

    @property
    def link(self) -> Link | None:
        if self._gives_only_margins or self._centre is not None:
            return Link()
        if self._has_two_margins_for_two_classes and self._objective.link == Softmax():
            return Sigmoid()
        return self._objective.link

    @property
    def base_margin(self) -> np.ndarray:
        """The constant that an offset replaces, for each margin. Only XGBoost has one."""
        return np.zeros(self._objective.n_margins)

    @property
    def margin(self) -> Margin | None:
        if self._objective.n_margins > 1:
            return None
        return Margin(self.base_margin.item(), self._objective.cutoff)

    @property
    def _margin_weights(self) -> np.ndarray | None:
        """The weight of each margin in the one raw output, or None if each is an output."""
        if self._centre is not None:
            return np.eye(self._objective.n_margins)[self._centre]
        if not self._has_two_margins_for_two_classes:
            return None
        # One-versus-all gives each class its own log-odds. Under a softmax it is the difference.
        is_one_versus_all = isinstance(self._objective.link, Sigmoid)
        return np.array([0.0, 1.0] if is_one_versus_all else [-1.0, 1.0])

    def raw(self, matrix: Matrix) -> Any:
        margins, weights = self.margins(matrix), self._margin_weights
        return margins if weights is None else margins @ weights.astype(margins.dtype)

    def decision(self, matrix: Matrix) -> Any:
        return self.raw(matrix)

    def prediction(self, matrix: Matrix) -> Any:
        if self._gives_only_margins:
            return self.raw(matrix)
        linked = self.linked(matrix)
        return linked if self._centre is None else linked[:, self._centre]

    def labels(self, matrix: Matrix) -> np.ndarray:
        if self.predicts_labels and self.classes:
            return self._positions(self.predict(matrix))
        margins = self.margins(matrix).reshape(matrix.shape[0], -1)
        if self.kind == "multilabel":  # each label is a binary classifier
            margins = margins[..., None]
        return most_likely(margins, self._objective.cutoff)

    def structure(self, sample: Matrix) -> Structure:
        link, weights = self.link, self._margin_weights
        if link is None:
            raise NoFastPath(f"the reader does not know its objective {self._objective.name}")
        structure = replace(self.margin_structure(sample), link=link)
        if not self._has_two_margins_for_two_classes:
            structure = replace(structure, cutoff=self._objective.cutoff)
        elif isinstance(self._objective.link, Sigmoid) and not _margins_mirror(structure):
            raise NoFastPath("its two classes have different trees, and its label needs both")
        return structure if weights is None else structure.combined(weights)


def _margins_mirror(structure: Structure) -> bool:
    """Tell whether the first of two margins is the negative of the second, tree for tree."""
    first, second = structure.combined(np.array([-1, 0])), structure.combined(np.array([0, 1]))
    return np.allclose(first.base, second.base) and all(
        np.array_equal(one.feature, other.feature)
        and np.array_equal(one.threshold, other.threshold)
        and np.allclose(one.value, other.value)
        for one, other in zip(first.trees or [], second.trees or [], strict=True)
    )
