"""XGBoost's scikit-learn estimators and native boosters, read from the booster's JSON."""

from __future__ import annotations

import json
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import xgboost
from scipy.special import logit

from spark_featimp.errors import DataError
from spark_featimp.models.links import Exp, Link, Sigmoid, Softmax
from spark_featimp.models.model import NUMBER, Hint, Model, most_likely
from spark_featimp.models.structure import (
    Impurity,
    Inputs,
    Matrix,
    NoFastPath,
    Structure,
    summed_gains,
)
from spark_featimp.trees.ensemble import Tree

_LINKS: dict[str, Link] = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], Sigmoid()),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Softmax()),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"], Exp()),
    **dict.fromkeys(
        [
            "reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror",
            "reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map",
        ],
        Link(),
    ),
}  # fmt: skip


class XGBoostModel(Model):
    n_inputs: int

    def __init__(self, original: Any, missing: float = np.nan) -> None:
        super().__init__(original)
        self._is_native = isinstance(original, xgboost.Booster)
        self._booster = original if self._is_native else original.get_booster()
        self._missing = getattr(original, "missing", missing)
        learner = json.loads(self._booster.save_config())["learner"]
        self._objective = learner["objective"]["name"]
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        self.names, self.n_inputs = self._booster.feature_names, self._booster.num_features()
        parameters = learner["learner_model_param"]
        if int(parameters.get("num_target", 1)) > 1:  # several labels are several numeric outputs
            self.classes = None
        elif self._is_native and self._objective.startswith(("binary:logistic", "multi:")):
            self.classes = list(range(max(2, int(parameters["num_class"]))))
            self.has_probability = True

    @property
    def link(self) -> Link | None:
        return _LINKS.get(self._objective)

    def use_threads(self, n_threads: int) -> None:
        super().use_threads(n_threads)
        self._booster.set_param("nthread", n_threads)

    def predict(self, matrix: Matrix, **options: Any) -> Any:
        if self._is_native:
            matrix = xgboost.DMatrix(
                matrix, missing=self._missing, enable_categorical=True, nthread=1
            )
            return self._booster.predict(matrix, **options)
        return self.original.predict(matrix, **options)

    def raw(self, matrix: Matrix) -> Any:
        return self.predict(matrix, output_margin=True)

    def prediction(self, matrix: Matrix) -> Any:
        if not self._is_native:
            return super().prediction(matrix)
        is_softmax = self._objective == "multi:softmax"  # its own `predict` gives labels only
        return Softmax()(self.raw(matrix)) if is_softmax else self.predict(matrix)

    def labels(self, matrix: Matrix) -> np.ndarray:
        if self._is_native:
            return most_likely(self.respond(matrix, "prediction"), 0.5)
        return super().labels(matrix)

    def hints(self, sample: Matrix | None) -> dict[int, Hint]:
        hints = dict.fromkeys(range(self.n_inputs), NUMBER)
        for column, levels in self._levels(sample).items():
            hints[column] = Hint() if levels is None else Hint.of_levels(levels, as_category=True)
        return hints

    def _levels(self, sample: Matrix | None) -> dict[int, pd.Index | None]:
        """The levels of the columns that were pandas categories, or None where not yet known."""
        columns = [i for i, kind in enumerate(self._booster.feature_types or []) if kind == "c"]
        if not columns or self.names is None:
            return {}
        stored = None
        if hasattr(self._booster, "get_categories"):  # XGBoost keeps the levels since 3.1
            stored = self._booster.get_categories(export_to_arrow=True)
            stored = None if stored.empty() else stored.to_arrow()
        levels: dict[int, pd.Index | None] = {}
        for column in columns:
            if stored and stored[column][1] is not None:
                levels[column] = pd.Index(stored[column][1].to_pylist())
            elif sample is None:
                levels[column] = None
            elif isinstance(dtype := sample.dtypes.iloc[column], pd.CategoricalDtype):
                levels[column] = dtype.categories
            else:
                raise DataError(
                    f"Column {self.names[column]!r} is a category, and a model saved by XGBoost "
                    "before 3.1 does not keep its levels. List them in their training order: "
                    f"dtypes={{{self.names[column]!r}: [...]}}."
                )
        return levels

    def _dump(self) -> tuple[dict[str, Any], list[tuple[dict[str, Any], int, float]]]:
        """The parameters, and (tree, output, weight) for the trees that it predicts with."""
        learner = msgspec.json.decode(
            bytes(self._booster.save_raw("json")).replace(b"NaN", b"null")
        )
        learner = learner["learner"]
        booster = learner["gradient_booster"]
        model = booster.get("gbtree", booster)["model"]
        n_trees = len(model["trees"])
        best = self._booster.attr("best_iteration")
        if best is not None and not self._is_native:  # a native booster predicts with every tree
            n_trees = model["iteration_indptr"][int(best) + 1]
        weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * n_trees
        trees = list(zip(model["trees"], model["tree_info"], weights, strict=False))
        return learner["learner_model_param"], trees[:n_trees]

    def structure(self, sample: Matrix) -> Structure:
        if self._is_linear or self.link is None:
            unknown = "booster gblinear" if self._is_linear else f"objective {self._objective}"
            raise NoFastPath(f"the reader does not know XGBoost's {unknown}")
        parameters, trees = self._dump()
        base = np.array(parameters["base_score"].strip("[]").split(","), np.float32).astype(float)
        base = {Sigmoid(): logit, Exp(): np.log}.get(self.link, np.asarray)(base)
        n_outputs = max(int(parameters["num_class"]), int(parameters.get("num_target", 1)))
        levels = {i: known for i, known in self._levels(sample).items() if known is not None}
        return Structure(
            trees=[_tree(*tree) for tree in trees],
            base=base + np.zeros(n_outputs),
            link=self.link,
            sources=np.arange(self.n_inputs),
            inputs=Inputs(
                float32=True,
                missing_marker=float(np.float32(self._missing)),
                absent_is_missing=True,
                levels=levels,
                unseen_is_missing=False,
            ),
        )

    def impurity(self) -> Impurity:
        if self._is_linear:
            return super().impurity()
        trees = [tree for tree, _, _ in self._dump()[1]]
        left, columns, gains = (
            np.concatenate([tree[key] for tree in trees])
            for key in ("left_children", "split_indices", "loss_changes")
        )
        return summed_gains("total_gain", columns[left >= 0], gains[left >= 0], self.n_inputs)


def _tree(dump: dict[str, Any], output: int, weight: float) -> Tree:
    left, right = np.array(dump["left_children"]), np.array(dump["right_children"])
    missing_left = np.array(dump["default_left"], bool)
    conditions = np.array(dump["split_conditions"], np.float32)
    if len(dump.get("sum_hessian", ())) != len(left):
        raise NoFastPath("this version of XGBoost saves no node weights for vector leaves")
    value = conditions
    if (width := int(dump["tree_param"]["size_leaf_vector"])) > 1:
        value = np.zeros((len(left), width), np.float32)
        value[left < 0] = np.reshape(dump["leaf_weights"], (-1, width))[right[left < 0]]

    categories = {}
    for node, start, size in zip(
        dump["categories_nodes"], dump["categories_segments"], dump["categories_sizes"], strict=True
    ):
        if left[node] >= 0:  # XGBoost lists the categories that go right, so the sides swap
            categories[node] = dump["categories"][start : start + size]
            left[node], right[node] = right[node], left[node]
            missing_left[node] = not missing_left[node]
    return Tree(
        left=left,
        right=right,
        feature=np.array(dump["split_indices"]),
        threshold=np.nextafter(conditions, np.float32(-np.inf)),  # XGBoost tests `<`
        missing_left=missing_left,
        cover=np.array(dump["sum_hessian"], np.float32),
        value=value.astype(float) * weight,
        output=output,
        categories=categories,
    )
