"""Read scikit-learn's HistGradientBoosting, which has no public view of its trees."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.models.links import Exp, Link, Sigmoid, Softmax
from spark_featimp.models.model import ColumnSpec, Margin, NumericModel
from spark_featimp.models.structure import Impurity, Inputs, Matrix, Structure
from spark_featimp.trees.ensemble import Tree

_LINKS = {"IdentityLink": Link(), "LogLink": Exp(), "LogitLink": Sigmoid()}


class HistModel(NumericModel):
    """Reads a HistGradientBoostingClassifier or Regressor from its private predictors."""

    margin = Margin()

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        flags = original.is_categorical_
        categorical = np.flatnonzero([] if flags is None else flags)
        self._columns = np.arange(self.n_inputs)  # the input behind each of the trees' features
        self._recodes = getattr(original, "_preprocessor", None) is not None
        if self._recodes:  # since scikit-learn 1.4: category columns are recoded and moved first
            self._columns = np.concatenate([categorical, np.setdiff1d(self._columns, categorical)])
            known = original._preprocessor.named_transformers_["encoder"].categories_
        else:
            known = [original._bin_mapper.bin_thresholds_[column] for column in categorical]
        self._levels = {
            int(column): pd.Index(levels).dropna()
            for column, levels in zip(categorical, known, strict=True)
        }

    @property
    def link(self) -> Link:
        return _LINKS.get(type(self.original._loss.link).__name__, Softmax())

    def raw(self, matrix: Matrix) -> Any:
        return self.original._raw_predict(matrix)

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        categories = {column: ColumnSpec.of_levels(known) for column, known in self._levels.items()}
        return super().column_specs(sample) | categories

    def structure(self, sample: Matrix) -> Structure:
        trees = [
            self._tree(predictor, output)
            for iteration in self.original._predictors
            for output, predictor in enumerate(iteration)
        ]
        return Structure(
            trees=trees,
            base=np.ravel(self.original._baseline_prediction),
            link=self.link,
            sources=np.arange(self.n_inputs),
            inputs=Inputs(levels=self._levels),
        )

    def _tree(self, predictor: Any, output: int) -> Tree:
        nodes = predictor.nodes
        columns = self._columns[nodes["feature_idx"]]
        categories = {}
        for node in np.flatnonzero(nodes["is_categorical"] & (nodes["is_leaf"] == 0)):
            words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
            members = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
            if not self._recodes:
                members = np.flatnonzero(self._levels[columns[node]].isin(members))
            categories[int(node)] = members
        return Tree(
            left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(int)),
            right=nodes["right"].astype(int),
            feature=columns,
            threshold=nodes["num_threshold"],
            missing_left=nodes["missing_go_to_left"],
            cover=nodes["count"],
            value=nodes["value"],
            output=output,
            categories=categories,
        )

    def impurity(self) -> Impurity:
        nodes = np.concatenate([tree.nodes for step in self.original._predictors for tree in step])
        splits = nodes[nodes["is_leaf"] == 0]
        columns = self._columns[splits["feature_idx"]]
        return Impurity.of_splits(columns, splits["gain"], self.n_inputs)
