"""Read CatBoost models from their JSON export."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import catboost
import numpy as np
import pandas as pd
from scipy.special import logit

from spark_featimp.models.links import Exp, Link, MeanAndVariance, Sigmoid, Softmax
from spark_featimp.models.model import ColumnSpec, Kind
from spark_featimp.models.readers.boosters import BoosterModel, Objective, quantile_names
from spark_featimp.models.structure import Impurity, Inputs, Matrix, NoFastPath, Structure
from spark_featimp.trees.ensemble import Tree

_MOST_LEAVES = 4_000_000
_REGRESSION_LINKS: dict[str, Link] = {
    **dict.fromkeys(["Poisson", "Tweedie"], Exp()),
    "RMSEWithUncertainty": MeanAndVariance(),
}
_PREDICTION_TYPES: dict[Link | None, str] = {
    **dict.fromkeys([Sigmoid(), Softmax()], "Probability"),
    Exp(): "Exponent",
    MeanAndVariance(): "RMSEWithUncertainty",
}


def _loss_of(fitted: Any) -> tuple[str, dict[str, str]]:
    """Return the name and the settings of the loss. A sum of unlike models has neither."""
    metadata = fitted.get_metadata()
    if metadata.get("params"):
        loss = json.loads(metadata["params"]).get("loss_function", {})
    else:  # `sum_models` keeps only this
        loss = json.loads(metadata.get("loss_function", "{}"))
    return loss.get("type", ""), loss.get("params") or {}


def _kind_of(fitted: Any, loss: str) -> Kind:
    if loss in ("MultiLogloss", "MultiCrossEntropy"):
        return "multilabel"
    if len(fitted.classes_) or loss in ("Logloss", "CrossEntropy", "Focal"):
        return "classifier"
    if loss in ("Cox", "SurvivalAft"):
        return "survival"
    ranks = bool(loss) and catboost.core.is_ranking_metric(loss)
    return "ranker" if ranks or isinstance(fitted, catboost.CatBoostRanker) else "regressor"


def objective_of(fitted: Any) -> Objective:
    """Tell from a fitted CatBoost model's loss what its margins mean."""
    loss, settings = _loss_of(fitted)
    kind = _kind_of(fitted, loss)
    n_margins = len(fitted.get_leaf_values()) // int(fitted.get_tree_leaf_counts().sum())
    link = _REGRESSION_LINKS.get(loss, Link()) if kind == "regressor" else Link()
    if kind in ("classifier", "multilabel"):
        is_softmax = kind == "classifier" and n_margins > 1 and loss != "MultiClassOneVsAll"
        link = Softmax() if is_softmax else Sigmoid()
    statistics = ["mean", "variance"] if link == MeanAndVariance() else []
    if loss == "MultiQuantile":
        statistics = quantile_names([float(level) for level in settings["alpha"].split(",")])
    threshold = float(fitted.get_metadata().get("binclass_probability_threshold", 0.5))
    cutoff = float(logit(threshold)) if link == Sigmoid() else threshold
    return Objective(loss, kind, link, n_margins, cutoff, statistics)


class CatBoostModel(BoosterModel):
    """Reads any fitted CatBoost model."""

    def __init__(self, original: Any) -> None:
        super().__init__(original, objective_of(original))
        names = original.feature_names_
        self.n_inputs = len(names)
        self.names = None if names == [str(i) for i in range(len(names))] else names
        self._threads = -1
        self.predicts_labels = self.kind == "classifier"

    def with_threads(self, n_threads: int) -> Self:
        return self.changed(_threads=n_threads)

    def _predict(self, matrix: Matrix, kind: str) -> Any:
        return catboost.CatBoost.predict(self.original, matrix, kind, thread_count=self._threads)

    def predict(self, matrix: Matrix) -> Any:
        return self._predict(matrix, "Class") if self.predicts_labels else self.prediction(matrix)

    def margins(self, matrix: Matrix) -> np.ndarray:
        return self._predict(matrix, "RawFormulaVal")

    def linked(self, matrix: Matrix) -> np.ndarray:
        return self._predict(matrix, _PREDICTION_TYPES.get(self._objective.link, "RawFormulaVal"))

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        fitted = self.original
        return {
            **super().column_specs(sample),
            **dict.fromkeys(fitted.get_cat_feature_indices(), ColumnSpec("code")),
            **dict.fromkeys(fitted.get_text_feature_indices(), ColumnSpec("text")),
            **dict.fromkeys(fitted.get_embedding_feature_indices(), ColumnSpec()),
        }

    def impurity(self) -> Impurity:
        values = self.original.get_feature_importance(type="PredictionValuesChange")
        return Impurity("prediction_values_change", values[None])

    def margin_structure(self, sample: Matrix) -> Structure:
        fitted = self.original
        if fitted.get_text_feature_indices() or fitted.get_embedding_feature_indices():
            raise NoFastPath("it has text or embedding features")
        if fitted.get_tree_leaf_counts().sum() > _MOST_LEAVES:
            raise NoFastPath(f"its trees have more than {_MOST_LEAVES:,} leaves")
        with tempfile.TemporaryDirectory() as folder:
            fitted.save_model(f"{folder}/model.json", format="json")
            dump = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))

        splits = _Splits(dump["features_info"], self.n_inputs)
        scale, bias = dump["scale_and_bias"]
        if "oblivious_trees" in dump:
            trees = [_oblivious(tree, i, splits) for i, tree in enumerate(dump["oblivious_trees"])]
        else:
            trees = [_nested(tree, splits) for tree in dump["trees"]]
        for tree in trees:
            tree.value = tree.value * scale
        derived = list(splits.derived.values())
        categorical = fitted.get_cat_feature_indices()
        return Structure(
            trees=trees,
            base=np.zeros(self._objective.n_margins) + (bias or 0.0),
            link=Link(),
            sources=np.array([*range(self.n_inputs), *(split[0] for split in derived)]),
            inputs=Inputs(float32=True),
            derive=_CategoryDecisions(fitted, categorical, derived) if categorical else None,
        )


class _Splits:
    """Reads the splits of a JSON export, and gives each split on a category a 0/1 column."""

    def __init__(self, features: dict[str, Any], n_inputs: int) -> None:
        self._floats = features.get("float_features", [])
        self._categories = features.get("categorical_features", [])
        self._n_inputs = n_inputs
        # Splits are numbered over all float borders, then one-hot values, then statistics.
        n_borders = sum(len(one.get("borders") or []) for one in self._floats)
        n_one_hot = sum(len(one.get("values") or []) for one in self._categories)
        self._first_statistic = n_borders + n_one_hot
        self._statistics = [ctr for ctr in features.get("ctrs", []) for _ in ctr["borders"]]
        self.derived: dict[int, tuple[int, int, int]] = {}
        """The splits on categories by number, as (source column, a tree with it, at which bit)."""
        self._column_of: dict[int, int] = {}

    def read(self, split: dict[str, Any], place: tuple[int, int] | None) -> tuple[int, float, bool]:
        """Return a split as (column, threshold, whether missing goes left).

        `place` is its tree's number and its bit there, or None if the tree is not symmetric.
        """
        if split["split_type"] == "FloatFeature":
            feature = self._floats[split["float_feature_index"]]
            missing_left = feature["nan_value_treatment"] != "AsTrue"
            return feature["flat_feature_index"], float(np.float32(split["border"])), missing_left
        if place is None:
            raise NoFastPath("it splits on categories in trees that are not symmetric")
        number, element = split["split_index"], split
        if split["split_type"] == "OnlineCtr":
            element, *others = self._statistics[number - self._first_statistic]["elements"]
            if others:
                raise NoFastPath(
                    "it splits on combinations of columns (fit with max_ctr_complexity=1 to avoid "
                    "them)"
                )
        source = self._categories[element["cat_feature_index"]]["flat_feature_index"]
        self.derived.setdefault(number, (source, *place))
        column = self._column_of.setdefault(number, self._n_inputs + len(self._column_of))
        return column, 0.5, True


@dataclass
class _CategoryDecisions:
    """Adds a 0/1 column for each split on a category.

    CatBoost hashes a category and looks up its statistics. Rather than redo that, ask the model
    where each distinct value goes: in a symmetric tree, each bit of a leaf's number is one split.
    """

    fitted: Any
    categorical: list[int]
    splits: list[tuple[int, int, int]]

    def __call__(self, matrix: Matrix) -> np.ndarray:
        frame = pd.DataFrame(matrix)
        n_inputs = frame.shape[1]
        out = np.zeros((len(frame), n_inputs + len(self.splits)), np.float32, order="F")
        for column in set(range(n_inputs)) - set(self.categorical):
            out[:, column] = Inputs(float32=True).numbers(frame, column)
        for source in self.categorical:
            codes, _ = pd.factorize(frame.iloc[:, source], use_na_sentinel=False)
            examples = frame.iloc[np.unique(codes, return_index=True)[1]]
            leaves = self.fitted.calc_leaf_indexes(examples, thread_count=1)
            for column, (owner, tree, bit) in enumerate(self.splits, n_inputs):
                if owner == source:
                    out[:, column] = (leaves[:, tree] >> bit & 1)[codes]
        return out


def _oblivious(dump: dict[str, Any], number: int, splits: _Splits) -> Tree:
    """Write a symmetric tree out in full, as a heap. Its last split is the root."""
    levels = [splits.read(split, (number, bit)) for bit, split in enumerate(dump["splits"] or [])]
    n_leaves = 1 << len(levels)
    width = 1 << np.arange(len(levels) + 1)
    column, threshold, missing_left = (
        np.repeat(field, width) for field in zip(*reversed(levels), (-1, 0.0, False), strict=True)
    )
    weights = np.array(dump["leaf_weights"], float)
    values = np.reshape(dump["leaf_values"], (n_leaves, -1))
    node = np.arange(2 * n_leaves - 1)
    return Tree(
        left=np.where(column >= 0, 2 * node + 1, -1),
        right=2 * node + 2,
        feature=column,
        threshold=threshold,
        missing_left=missing_left,
        cover=np.concatenate([weights.reshape(n, -1).sum(axis=1) for n in width]),
        value=np.concatenate([np.zeros((n_leaves - 1, values.shape[1])), values]),
    )


def _nested(root: dict[str, Any], splits: _Splits) -> Tree:
    """Read a tree of the Depthwise or Lossguide policy."""
    nodes, rows = [root], []
    for node in nodes:  # grows as children are found
        if "split" in node:
            rows.append((len(nodes), len(nodes) + 1, *splits.read(node["split"], None)))
            nodes += [node["left"], node["right"]]
        else:
            rows.append((-1, -1, -1, 0.0, False))
    left, right, column, threshold, missing_left = map(np.array, zip(*rows, strict=True))
    cover = np.array([node.get("weight", 0.0) for node in nodes], float)
    for index in np.flatnonzero(left >= 0)[::-1]:
        cover[index] = cover[left[index]] + cover[right[index]]
    zero = np.zeros(np.size(nodes[-1]["value"]))
    value = np.array([zero + node.get("value", 0.0) for node in nodes])
    return Tree(left, right, column, threshold, missing_left, cover, value)
