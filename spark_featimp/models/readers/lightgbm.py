"""LightGBM's scikit-learn estimators and native boosters, read from the booster's text form."""

from __future__ import annotations

from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from spark_featimp.errors import DataError, listing
from spark_featimp.models.links import Exp, Link, Sigmoid, Softmax
from spark_featimp.models.model import NUMBER, Hint, Model, most_likely
from spark_featimp.models.structure import Impurity, Inputs, Matrix, NoFastPath, Structure
from spark_featimp.trees.ensemble import Tree

_LINKS: dict[str, Link] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], Link()),
    **dict.fromkeys(["lambdarank", "rank_xendcg"], Link()),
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


class LightGBMModel(Model):
    n_inputs: int

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self._is_native = isinstance(original, lightgbm.Booster)
        self._booster = original if self._is_native else original.booster_
        self._options: dict[str, Any] = {}
        self._header = _fields(self._booster.model_to_string(1).partition("\nTree=")[0])
        self._objective, *settings = self._header.get("objective", "custom").split()
        self._settings = dict(setting.partition(":")[::2] for setting in settings)
        names = self._booster.feature_name()
        self.n_inputs = len(names)
        self.names = None if names == [f"Column_{i}" for i in range(len(names))] else names
        if self._is_native and self._objective.startswith(("binary", "multiclass")):
            self.classes = list(range(max(2, int(self._header["num_class"]))))
            self.has_probability = True
        # Its decision values are the raw scores, but summed where the trees are averaged.
        self.has_decision &= "average_output" not in self._header

    @property
    def link(self) -> Link | None:
        if self._objective in ("binary", "multiclassova"):
            return Sigmoid(float(self._settings["sigmoid"]))
        return None if "sqrt" in self._settings else _LINKS.get(self._objective)

    @property
    def _divisor(self) -> int:
        if "average_output" not in self._header:
            return 1
        return max(self._booster.best_iteration, 0) or self._booster.current_iteration()

    def use_threads(self, n_threads: int) -> None:
        super().use_threads(n_threads)
        self._options = {"num_threads": n_threads}

    def predict(self, matrix: Matrix) -> Any:
        return self.original.predict(matrix, **self._options)

    def raw(self, matrix: Matrix) -> Any:
        return self._booster.predict(matrix, raw_score=True, **self._options) / self._divisor

    def prediction(self, matrix: Matrix) -> Any:
        return self.predict(matrix) if self._is_native else super().prediction(matrix)

    def labels(self, matrix: Matrix) -> np.ndarray:
        if self._is_native:
            return most_likely(self.respond(matrix, "prediction"), 0.5)
        return super().labels(matrix)

    def hints(self, sample: Matrix | None) -> dict[int, Hint]:
        levels = self._levels(sample)
        if levels is None:
            return {}
        categories = {i: Hint.of_levels(known, as_category=True) for i, known in levels.items()}
        return dict.fromkeys(range(self.n_inputs), NUMBER) | categories

    def _levels(self, sample: Matrix | None) -> dict[int, pd.Index] | None:
        """LightGBM keeps the levels of its pandas categories in order, but not whose they are."""
        stored = [pd.Index(levels) for levels in self._booster.pandas_categorical or []]
        declared = self._booster.params.get("categorical_column") or self._booster.params.get(
            "categorical_feature"
        )
        columns = {column for column in declared or [] if isinstance(column, int)}
        infos = self._header["feature_infos"].split()
        columns |= {i for i, info in enumerate(infos) if info != "none" and info[0] != "["}
        choices = [columns]
        if isinstance(sample, pd.DataFrame):
            not_numbers = {i for i, dtype in enumerate(sample.dtypes) if dtype.kind == "O"}
            choices = [not_numbers, not_numbers | columns, columns]
        for choice in choices if stored else [set()]:
            if len(choice) == len(stored):
                return dict(zip(sorted(choice), stored, strict=True))
        if sample is None:
            return None
        raise DataError(
            f"The model was fitted on {len(stored)} pandas category columns, whose levels start "
            f"with {listing(levels[0] for levels in stored)}, and LightGBM does not keep their "
            "names. Mark exactly those columns, as in dtypes={'city': 'category'}."
        )

    def structure(self, sample: Matrix) -> Structure:
        if self.link is None:
            raise NoFastPath(f"the reader does not know LightGBM's objective {self._objective}")
        text = self._booster.model_to_string().partition("\nend of trees")[0]
        dumps = [_fields(section) for section in text.split("\nTree=")[1:]]
        if any(dump.get("is_linear") == "1" for dump in dumps):
            raise NoFastPath("its leaves hold linear models")
        n_outputs = int(self._header["num_tree_per_iteration"])
        zero_is_missing: set[int] = set()
        trees = [_tree(dump, i % n_outputs, zero_is_missing) for i, dump in enumerate(dumps)]
        return Structure(
            trees=trees,
            base=np.zeros(n_outputs),
            divisor=self._divisor,
            link=self.link,
            sources=np.arange(self.n_inputs),
            inputs=Inputs(
                zero_is_missing=frozenset(zero_is_missing),
                zero_radius=_ZERO_RADIUS,
                levels=self._levels(sample) or {},
            ),
        )

    def impurity(self) -> Impurity:
        return Impurity("total_gain", self._booster.feature_importance("gain")[None])


def _tree(dump: dict[str, str], output: int, zero_is_missing: set[int]) -> Tree:
    """Splits come first, then leaves. Adds to `zero_is_missing` the columns where it is so."""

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
