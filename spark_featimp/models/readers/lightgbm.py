"""Read LightGBM's scikit-learn estimators and native boosters from the booster's text form."""

from __future__ import annotations

from typing import Any, Self

import lightgbm
import numpy as np

from spark_featimp.models.links import Exp, Link, Sigmoid, Softmax
from spark_featimp.models.model import ColumnSpec, Kind
from spark_featimp.models.readers.boosters import BoosterModel, Objective
from spark_featimp.models.readers.lightgbm_levels import StoredLevels
from spark_featimp.models.structure import Impurity, Inputs, Matrix, NoFastPath, Structure
from spark_featimp.trees.ensemble import Tree

_RANKING = ("lambdarank", "rank_xendcg")
_LINKS: dict[str, Link] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], Link()),
    **dict.fromkeys([*_RANKING, "custom"], Link()),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], Exp()),
    "cross_entropy": Sigmoid(),
    "multiclass": Softmax(),
}
_ZERO_RADIUS = float(np.float32(1e-35))
# A split's `decision_type` packs these flags, and above them which values count as missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NO_MISSING, _ZERO_MISSING = 0, 1


def _fields(section: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in section.splitlines())


def _kind_of(original: Any, name: str, n_margins: int) -> Kind:
    # A regressor's user takes the probability as a number, and has no classes to name.
    is_binary = name == "binary" and not isinstance(original, lightgbm.LGBMRegressor)
    if is_binary or n_margins > 1 or isinstance(original, lightgbm.LGBMClassifier):
        return "classifier"
    is_ranker = name in _RANKING or isinstance(original, lightgbm.LGBMRanker)
    return "ranker" if is_ranker else "regressor"


def _objective_of(original: Any, header: dict[str, str]) -> Objective:
    name, *words = header.get("objective", "custom").split()
    settings = dict(word.partition(":")[::2] for word in words)
    n_margins = int(header["num_tree_per_iteration"])
    link = None if "sqrt" in settings else _LINKS.get(name)
    if name in ("binary", "multiclassova"):
        link = Sigmoid(float(settings["sigmoid"]))
    # LGBMClassifier takes a built-in objective's prediction for a probability, whatever it is.
    cutoff = 0.5 if link == Link() and name != "custom" else 0.0
    return Objective(name, _kind_of(original, name, n_margins), link, n_margins, cutoff)


class LightGBMModel(BoosterModel):
    """Reads a LightGBM estimator or native booster."""

    def __init__(self, original: Any) -> None:
        is_native = isinstance(original, lightgbm.Booster)
        self._booster = original if is_native else original.booster_
        self._header = _fields(self._booster.model_to_string(1).partition("\nTree=")[0])
        super().__init__(original, _objective_of(original, self._header))
        self._options: dict[str, Any] = {}
        names = self._booster.feature_name()
        self.n_inputs = len(names)
        self.names = None if names == [f"Column_{i}" for i in range(len(names))] else names
        # Under a custom objective LGBMClassifier returns margins, and version 4.3 garbles two.
        self._uses_classifier = (
            isinstance(original, lightgbm.LGBMClassifier)
            and self._objective.name != "custom"
            and self._objective.n_margins != 2
        )
        self.predicts_labels = self._uses_classifier
        self.specs_need_rows = bool(self._booster.pandas_categorical)
        if self.has_probability and "average_output" in self._header:
            self.has_decision = False  # its decision values sum the trees that it averages

    @property
    def _divisor(self) -> int:
        """What the sum of trees is divided by: the rounds of a random forest, or else 1."""
        if "average_output" not in self._header:
            return 1
        return max(self._booster.best_iteration, 0) or self._booster.current_iteration()

    def with_threads(self, n_threads: int) -> Self:
        return super().with_threads(n_threads).changed(_options={"num_threads": n_threads})

    def predict(self, matrix: Matrix) -> Any:
        return self.original.predict(matrix, **self._options)

    def margins(self, matrix: Matrix) -> Any:
        return self._booster.predict(matrix, raw_score=True, **self._options) / self._divisor

    def linked(self, matrix: Matrix) -> np.ndarray:
        if not isinstance(self.original, lightgbm.LGBMClassifier):
            return self.predict(matrix)
        predict = self.original.predict_proba if self._uses_classifier else self._booster.predict
        return np.asarray(predict(matrix, **self._options))

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        return super().column_specs(sample) | self._stored_levels.column_specs(sample)

    @property
    def _stored_levels(self) -> StoredLevels:
        return StoredLevels(self._booster, self._header["feature_infos"].split())

    def margin_structure(self, sample: Matrix) -> Structure:
        text = self._booster.model_to_string().partition("\nend of trees")[0]
        dumps = [_fields(section) for section in text.split("\nTree=")[1:]]
        if any(dump.get("is_linear") == "1" for dump in dumps):
            raise NoFastPath("its leaves hold linear models")
        n_outputs = self._objective.n_margins
        zero_is_missing: set[int] = set()
        trees = [_tree(dump, i % n_outputs, zero_is_missing) for i, dump in enumerate(dumps)]
        return Structure(
            trees=trees,
            base=np.zeros(n_outputs),
            divisor=self._divisor,
            link=Link(),
            sources=np.arange(self.n_inputs),
            inputs=Inputs(
                zero_is_missing=frozenset(zero_is_missing),
                zero_radius=_ZERO_RADIUS,
                levels=self._stored_levels.by_column(sample),
            ),
        )

    def impurity(self) -> Impurity:
        return Impurity("total_gain", self._booster.feature_importance("gain")[None])


def _tree(dump: dict[str, str], output: int, zero_is_missing: set[int]) -> Tree:
    """Read one tree, numbering its splits first and then its leaves.

    The columns in which it takes zero as missing are added to `zero_is_missing`.
    """

    def numbers(key: str, dtype: type = int) -> np.ndarray:
        return np.array(dump.get(key, "").split(), dtype)

    leaf_value, columns = numbers("leaf_value", float), numbers("split_feature")
    kind, threshold = numbers("decision_type"), numbers("threshold", float)
    n_splits, n_leaves = len(columns), len(leaf_value)

    def padded(of_splits: np.ndarray) -> np.ndarray:
        return np.concatenate([of_splits, np.full(n_leaves, -1, of_splits.dtype)])

    def children(key: str) -> np.ndarray:
        child = numbers(key)
        return padded(np.where(child < 0, n_splits + ~child, child))

    is_categorical = kind & _CATEGORICAL > 0
    missing_left = np.where(kind >> 2 == _NO_MISSING, threshold >= 0, kind & _DEFAULT_LEFT > 0)
    zero_is_missing.update(columns[(kind >> 2 == _ZERO_MISSING) & ~is_categorical].tolist())
    bounds, words = numbers("cat_boundaries"), numbers("cat_threshold", np.uint32)
    categories = {}
    for node in np.flatnonzero(is_categorical):
        start, stop = bounds[int(threshold[node]) :][:2]
        bits = np.unpackbits(words[start:stop].view(np.uint8), bitorder="little")
        categories[int(node)] = np.flatnonzero(bits)
    counts = np.concatenate([numbers("internal_count"), numbers("leaf_count")])
    return Tree(
        left=children("left_child"),
        right=children("right_child"),
        feature=padded(columns),
        threshold=padded(threshold),
        missing_left=padded(missing_left & ~is_categorical),
        cover=counts if n_splits else np.ones(1),
        value=np.concatenate([np.zeros(n_splits), leaf_value]),
        output=output,
        categories=categories,
    )
