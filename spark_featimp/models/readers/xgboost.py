"""Read XGBoost's scikit-learn estimators and native boosters from the booster's JSON."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
import xgboost
from scipy.special import logit

from spark_featimp.errors import DataError
from spark_featimp.models.links import Exp, Link, Sigmoid, Softmax
from spark_featimp.models.model import ColumnSpec, Kind
from spark_featimp.models.readers.boosters import BoosterModel, Objective, quantile_names
from spark_featimp.models.structure import Impurity, Inputs, Matrix, NoFastPath, Structure
from spark_featimp.trees.ensemble import Tree

# How XGBoost turns margins into what it predicts.
_TRANSFORMS: dict[str, Link] = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], Sigmoid()),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], Softmax()),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], Exp()),
    **dict.fromkeys(["survival:cox", "survival:aft"], Exp()),
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror"], Link()),
    **dict.fromkeys(["reg:absoluteerror", "reg:quantileerror", "reg:expectileerror"], Link()),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], Link()),
    **dict.fromkeys(["binary:logitraw", "binary:hinge"], Link()),
}
_VERSION = tuple(map(int, xgboost.__version__.split(".")[:2]))


def _kind_of(original: Any, name: str, n_classes: int, n_targets: int) -> Kind:
    # The logistic loss also fits shares between 0 and 1, which is what a regressor asks of it.
    fits_shares = name == "binary:logistic" and isinstance(original, xgboost.XGBRegressor)
    classifies = n_classes > 1 or (name.startswith("binary:") and not fits_shares)
    if classifies or isinstance(original, xgboost.XGBClassifier):
        return "multilabel" if n_targets > 1 else "classifier"
    if name.startswith("rank:"):
        return "ranker"
    return "survival" if name.startswith("survival:") else "regressor"


def _statistics(settings: dict[str, Any]) -> list[str]:
    """Name the outputs of a quantile or expectile objective. Others have no such names."""
    if quantiles := settings.get("quantile_loss_param"):
        return quantile_names(json.loads(quantiles["quantile_alpha"]))
    if expectiles := settings.get("expectile_loss_param"):
        levels = json.loads(expectiles["expectile_alpha"])
        return ["mean" if level == 0.5 else f"expectile {level:g}" for level in levels]
    return []


def _objective_of(original: Any, learner: dict[str, Any]) -> Objective:
    name, parameters = learner["objective"]["name"], learner["learner_model_param"]
    n_classes, n_targets = int(parameters["num_class"]), int(parameters["num_target"])
    link, cutoff = _TRANSFORMS.get(name), 0.0
    if link == Link() and name != "binary:hinge":
        cutoff = 0.5  # XGBClassifier takes whatever is predicted for a probability
    if name == "binary:logitraw":
        link = Sigmoid()
        cutoff = cutoff if isinstance(original, xgboost.XGBClassifier) else 0.0
    return Objective(
        name=name,
        kind=_kind_of(original, name, n_classes, n_targets),
        link=link,
        n_margins=max(n_classes, n_targets),
        cutoff=cutoff,
        statistics=_statistics(learner["objective"]),
    )


class XGBoostModel(BoosterModel):
    """Reads an XGBoost estimator or native booster."""

    def __init__(self, original: Any) -> None:
        self._is_native = isinstance(original, xgboost.Booster)
        self._booster = original if self._is_native else original.get_booster()
        learner = json.loads(self._booster.save_config())["learner"]
        super().__init__(original, _objective_of(original, learner))
        self._missing = getattr(original, "missing", np.nan)
        self._base_score = learner["learner_model_param"]["base_score"]
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        self.names, self.n_inputs = self._booster.feature_names, self._booster.num_features()
        # On a wide frame, XGBoost's look at each column's dtype takes longer than predicting.
        has_categories = "c" in (self._booster.feature_types or [])
        is_tree = learner["gradient_booster"]["name"] == "gbtree"
        self.prefers_arrays = is_tree and not (self._is_native or has_categories)
        # For two classes under multi:softprob, XGBClassifier predicts a 0 or 1 for each class.
        is_classifier = isinstance(original, xgboost.XGBClassifier)
        self.predicts_labels = is_classifier and self._objective.n_margins != 2

    def with_threads(self, n_threads: int) -> Self:
        self._booster.set_param("nthread", n_threads)
        return super().with_threads(n_threads)

    @property
    def _orders_outputs(self) -> bool:
        """Whether it may keep quantiles from crossing. XGBoost 3.0 does not, and 3.4 does."""
        return len(self._objective.statistics) > 1 and _VERSION > (3, 0)

    def predict(self, matrix: Matrix, **options: Any) -> Any:
        if self._is_native:
            matrix = xgboost.DMatrix(
                matrix, missing=self._missing, enable_categorical=True, nthread=1
            )
        return self.original.predict(matrix, **options)

    def margins(self, matrix: Matrix) -> np.ndarray:
        return self.predict(matrix, output_margin=not self._orders_outputs)

    def linked(self, matrix: Matrix) -> np.ndarray:
        if self._objective.name == "binary:logitraw":
            return Sigmoid()(self.margins(matrix))
        if self._objective.name == "multi:softmax":  # it predicts labels only
            return Softmax()(self.margins(matrix))
        return getattr(self.original, "predict_proba", self.predict)(matrix)

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        specs = super().column_specs(sample)
        for column, levels in self._levels(sample).items():
            spec = ColumnSpec() if levels is None else ColumnSpec.of_levels(levels)
            specs[column] = replace(spec, as_category=True)
        return specs

    def _levels(self, sample: Matrix | None) -> dict[int, pd.Index | None]:
        """Return the levels of each column that was a pandas category; None if not yet known."""
        columns = [i for i, kind in enumerate(self._booster.feature_types or []) if kind == "c"]
        if not columns or self.names is None:
            return {}
        stored = None
        if hasattr(self._booster, "get_categories"):  # XGBoost keeps the levels since 3.1
            stored = self._booster.get_categories(export_to_arrow=True)
            stored = None if stored.empty() else stored.to_arrow()
        levels: dict[int, pd.Index | None] = {}
        for column in columns:
            if stored:
                if stored[column][1] is not None:  # otherwise it was fitted on codes
                    levels[column] = pd.Index(stored[column][1].to_pylist())
            elif sample is None:
                levels[column] = None
            elif isinstance(dtype := sample.dtypes.iloc[column], pd.CategoricalDtype):
                levels[column] = dtype.categories
            elif not (dtype.kind in "iuf" and self._has_declared_types):
                name = self.names[column]
                raise DataError(
                    f"Column {name!r} is a category, and the model does not keep its levels, as "
                    "XGBoost before 3.1 never does. List them all in their training order: "
                    f"dtypes={{{name!r}: [...]}}. If it was fitted on integer codes, list 0, 1, 2 "
                    "and so on, up to the largest."
                )
        return levels

    @property
    def _has_declared_types(self) -> bool:
        """Whether its user passed `feature_types`, which is how integer codes become categories."""
        if "q" in self._booster.feature_types:  # a type that XGBoost never infers from a frame
            return True
        # Loading a file sets both of these parameters, whatever its estimator was given.
        return (
            not self._is_native
            and self.original.feature_types is not None
            and (self.original.base_score is None or self.original.booster is None)
        )

    @property
    def base_margin(self) -> np.ndarray:
        base = np.array(self._base_score.strip("[]").split(","), np.float32).astype(float)
        link = _TRANSFORMS.get(self._objective.name, Link())
        inverse = {Sigmoid(): logit, Exp(): np.log}.get(link)
        return np.zeros(self._objective.n_margins) + (base if inverse is None else inverse(base))

    def _dump(self) -> list[tuple[dict[str, Any], int, float]]:
        """Return (tree, output, weight) for the trees that it predicts with."""
        text = bytes(self._booster.save_raw("json")).replace(b"NaN", b"null")
        booster = msgspec.json.decode(text)["learner"]["gradient_booster"]
        model = booster.get("gbtree", booster)["model"]
        n_trees = len(model["trees"])
        best = self._booster.attr("best_iteration")
        if best is not None and not self._is_native:  # a native booster predicts with every tree
            n_trees = model["iteration_indptr"][int(best) + 1]
        weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * n_trees
        return list(zip(model["trees"], model["tree_info"], weights, strict=False))[:n_trees]

    def margin_structure(self, sample: Matrix) -> Structure:
        transform = _TRANSFORMS.get(self._objective.name)
        if self._is_linear or transform is None:
            unknown = "booster gblinear" if self._is_linear else f"objective {self._objective.name}"
            raise NoFastPath(f"the reader does not know XGBoost's {unknown}")
        if self._orders_outputs:
            raise NoFastPath("it puts its outputs in order after adding up its trees")
        levels = {i: known for i, known in self._levels(sample).items() if known is not None}
        return Structure(
            trees=[_tree(*tree) for tree in self._dump()],
            base=self.base_margin,
            link=Link(),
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
        trees = [tree for tree, _, _ in self._dump()]
        left, columns, gains = (
            np.concatenate([tree[key] for tree in trees])
            for key in ("left_children", "split_indices", "loss_changes")
        )
        return Impurity.of_splits(columns[left >= 0], gains[left >= 0], self.n_inputs)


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
    spans = zip(dump["categories_segments"], dump["categories_sizes"], strict=True)
    for node, (start, size) in zip(dump["categories_nodes"], spans, strict=True):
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
