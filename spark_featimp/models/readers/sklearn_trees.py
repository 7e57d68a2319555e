"""Read scikit-learn's decision trees, forests and GradientBoosting from each `tree_`."""

from __future__ import annotations

from typing import Any

import numpy as np

from spark_featimp.models.links import Link, Sigmoid, Softmax
from spark_featimp.models.model import NumericModel
from spark_featimp.models.structure import Impurity, Inputs, Matrix, NoFastPath, Structure
from spark_featimp.trees.ensemble import Tree

_INPUTS = Inputs(float32=True, checks_columns_alike=True)


def _tree(fitted: Any, value: np.ndarray, output: int = 0) -> Tree:
    return Tree(
        left=fitted.children_left,
        right=fitted.children_right,
        feature=fitted.feature,
        threshold=fitted.threshold,
        missing_left=fitted.missing_go_to_left,
        cover=fitted.weighted_n_node_samples,
        value=value,
        output=output,
    )


class ForestModel(NumericModel):
    """Reads a scikit-learn forest, or a single tree as a forest of one."""

    @property
    def _members(self) -> list[Any]:
        return getattr(self.original, "estimators_", [self.original])

    def structure(self, sample: Matrix) -> Structure:
        trees = [_tree(member.tree_, self._leaf_values(member.tree_)) for member in self._members]
        return Structure(
            trees=trees,
            base=np.zeros(trees[0].value.shape[1]),
            divisor=len(trees),
            link=Link(),
            cutoff=0.5,
            sources=np.arange(self.n_inputs),
            inputs=_INPUTS,
        )

    def _leaf_values(self, fitted: Any) -> np.ndarray:
        if self.kind == "regressor":
            return fitted.value[:, :, 0]
        votes = fitted.value  # counts before scikit-learn 1.4, fractions since
        fractions = votes / votes.sum(axis=2, keepdims=True)  # (nodes, labels, classes)
        return fractions[:, 0, :] if len(self.classes or []) > 2 else fractions[:, :, -1]

    def impurity(self) -> Impurity:
        grown = [member for member in self._members if member.tree_.node_count > 1]
        by_tree = [member.feature_importances_ for member in grown or self._members]
        return Impurity(self.original.criterion, np.array(by_tree))


class GradientBoostingModel(NumericModel):
    """Reads a GradientBoostingClassifier or Regressor."""

    @property
    def link(self) -> Link:
        if self.classes is None:
            return Link()
        if len(self.classes) > 2:
            return Softmax()
        return Sigmoid(2.0 if self.original.loss == "exponential" else 1.0)

    def raw(self, matrix: Matrix) -> Any:
        return self.predict(matrix) if self.classes is None else self.decision(matrix)

    def structure(self, sample: Matrix) -> Structure:
        boosted = self.original
        if boosted.init not in (None, "zero"):
            raise NoFastPath("its init estimator is a second model under the trees")
        trees = [
            _tree(member.tree_, member.tree_.value[:, 0, 0] * boosted.learning_rate, output)
            for stage in boosted.estimators_
            for output, member in enumerate(stage)
        ]
        return Structure(
            trees=trees,
            base=boosted._raw_predict_init(np.zeros((1, self.n_inputs), np.float32))[0],
            link=self.link,
            sources=np.arange(self.n_inputs),
            inputs=_INPUTS,
        )

    def impurity(self) -> Impurity:
        return Impurity("squared_error", self.original.feature_importances_[None])
