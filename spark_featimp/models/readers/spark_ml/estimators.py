"""Read the stage that predicts: what its output columns mean, and its trees or coefficients."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import logit

from spark_featimp.models.links import Exp, Link, Sigmoid, Softmax
from spark_featimp.models.model import Kind, Model, Response
from spark_featimp.models.readers.spark_ml import frames
from spark_featimp.models.readers.spark_ml.saved_trees import read_trees
from spark_featimp.models.readers.spark_ml.stages import Stage, inputs_of, kind_of, param, quoted
from spark_featimp.models.structure import Impurity, Inputs, Matrix, NoFastPath, Structure
from spark_featimp.models.wrapper import delegated
from spark_featimp.storage import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# How each output column is called in the SQL of `Estimator.responses`.
_OUTPUTS = {
    "predictionCol": "predicted",
    "linkPredictionCol": "linear",
    "probabilityCol": "probability",
    "rawPredictionCol": "margin",
}
_STATE = ("toDebugString", "coefficientMatrix", "coefficients", "weights", "theta", "linear")


class Estimator(Model):
    """Describes any fitted Spark ML predictor, whose input is the assembled matrix."""

    runs_in_spark = True
    precision: ClassVar[type] = np.float64

    def __init__(self, stage: Stage) -> None:
        # A user may have switched an output column off.
        unnamed = [name for name in _OUTPUTS if stage.hasParam(name) and not param(stage, name)]
        named = {stage.getParam(name): f"featimp_{_OUTPUTS[name]}" for name in unnamed}
        super().__init__(stage.copy(named) if named else stage)
        self.staging: Location | None = None
        if n_classes := self._n_classes():
            self.classes, self.predicts_labels = list(range(n_classes)), True
            self.has_probability = stage.hasParam("probabilityCol")
            self.has_decision = stage.hasParam("rawPredictionCol") and not self.has_probability

    @property
    def kind(self) -> Kind:
        if kind_of(self.original) == "AFTSurvivalRegressionModel":
            return "survival"
        return "clusterer" if self.classes and self.original.hasParam("k") else super().kind

    @property
    def prediction_scale(self) -> str:
        return "survival_time" if self.kind == "survival" else super().prediction_scale

    def _n_classes(self) -> int:
        stage = self.original
        if kind_of(stage) == "OneVsRestModel":
            return len(stage.models)
        # A clustering model's prediction is a label too, and its mean would say nothing.
        return int(stage.numClasses if hasattr(type(stage), "numClasses") else param(stage, "k", 0))

    @property
    def width(self) -> int | None:
        """How many columns its matrix has, if it can tell."""
        width = self.original.numFeatures if hasattr(type(self.original), "numFeatures") else -1
        return width if width > 0 else None

    def state(self) -> Any:
        """Return something that differs between two fits of one estimator, for a fingerprint."""
        name = next((name for name in _STATE if hasattr(type(self.original), name)), "uid")
        return getattr(self.original, name)

    def _each_output(self, sql: str) -> list[str]:
        """Fill in `sql` with the position of each class that is an output."""
        n_classes = len(self.classes or [])
        return [sql.format(i) for i in ([1] if n_classes == 2 else range(n_classes))]

    def responses(self) -> dict[Response, list[str]]:
        """Return SQL for each output of each response, in the model's own order of classes."""
        if self.classes is None:
            return {"prediction": ["predicted"], "raw": ["predicted"]}
        found: dict[Response, list[str]] = {"label": ["predicted"]}
        if self.has_probability:
            found["prediction"] = self._each_output("probability[{}]")
        elif self.has_decision:
            found["prediction"] = found["decision"] = self._each_output("margin[{}]")
        else:
            found["prediction"] = self._each_output("predicted = {}")
        return found | {"raw": found["prediction"]}

    def _for_positive_class(self, sql: str, response: Response) -> str:
        own = f"CAST({sql} AS DOUBLE)"
        return f"{self.sum_of_both_classes(response)} - {own}" if self.is_mirrored else own

    def answers(self, transformed: DataFrame, carried: list[str]) -> DataFrame:
        """Select the `carried` columns, and the responses as `frames.response_in` reads them."""
        from pyspark.ml.functions import vector_to_array
        from pyspark.sql import functions as F

        responses = [
            f"{self._for_positive_class(sql, response)} AS {response}_{i}"
            for response, outputs in self.responses().items()
            for i, sql in enumerate(outputs)
        ]
        outputs = []
        for name, alias in _OUTPUTS.items():
            if any(alias in sql for sql in responses):
                column = F.col(quoted(param(self.original, name)))
                is_vector = alias in ("probability", "margin")
                outputs.append((vector_to_array(column) if is_vector else column).alias(alias))
        return transformed.select(*carried, *outputs).selectExpr(*carried, *responses)

    def respond(self, matrix: Matrix, response: Response) -> np.ndarray:
        from pyspark.sql import functions as F

        def answers(rows: DataFrame) -> DataFrame:
            array = F.expr("transform(row, x -> coalesce(x, double('NaN')))")  # 3.5 makes NaN null
            vector = frames.as_vector(array, inputs_of(self.original)[0], matrix.shape[1])
            transformed = self.original.transform(rows.select(frames.POSITION, vector))
            return self.answers(transformed, [frames.POSITION])

        table = pa.table({"row": list(np.ascontiguousarray(matrix))})
        return frames.response_in(frames.transform_on_driver(table, answers), response)

    def _structure(self, width: int, **parts: Any) -> Structure:
        """Complete a structure with the link, and the thresholds that turn it into labels."""
        assert self.link is not None
        if self.classes is not None and len(self.classes) == 2:
            parts["cutoff"] = self._cutoff()
        elif self.classes is not None and (thresholds := param(self.original, "thresholds")):
            parts["class_thresholds"] = np.array(thresholds)
        return Structure(link=self.link, sources=np.arange(width), **parts)

    def _least_probability(self) -> float:
        """Return the probability above which a binary model picks its second class.

        Spark picks the class with the largest probability / threshold.
        """
        negative, positive = param(self.original, "thresholds") or (0.5, 0.5)
        return float(positive / (negative + positive))

    def _cutoff(self) -> float:
        """Return the raw output above which a binary model picks its second class."""
        least = self._least_probability()
        return logit(least) / self.link.steepness if isinstance(self.link, Sigmoid) else least


class Forest(Estimator):
    """Reads a random forest, or a single tree as a forest of one."""

    _is_boosted = False

    def structure(self, sample: Matrix) -> Structure:
        with_votes = self.classes is not None and not self._is_boosted
        saved, n_levels = read_trees(self.original, self.staging, with_votes=with_votes)
        # As levels, so that a value such as 0.5 is outside them rather than truncated.
        levels = {column: pd.Index(np.arange(n, dtype=float)) for column, n in n_levels.items()}
        trees, divisor = self._weighted(saved)
        return self._structure(
            sample.shape[1],
            trees=trees,
            divisor=divisor,
            base=np.zeros(trees[0].value[0].size),
            inputs=Inputs(levels=levels),
        )

    def _weighted(self, trees: list[Any]) -> tuple[list[Any], int]:
        """Return the trees with their final leaf values, and the divisor of their sum."""
        if len(self.classes or []) == 2:
            trees = [replace(tree, value=tree.value[:, 1:]) for tree in trees]
        return trees, len(trees)

    @cached_property
    def _importances(self) -> np.ndarray:
        is_forest = kind_of(self.original).startswith("RandomForest")
        members = self.original.trees if is_forest else [self.original]
        return np.array([member.featureImportances.toArray() for member in members])

    def impurity(self) -> Impurity:
        return Impurity(param(self.original, "impurity"), self._importances)


class Boosted(Forest):
    """Reads gradient-boosted trees."""

    _is_boosted = True

    @property
    def link(self) -> Link:
        return Link() if self.classes is None else Sigmoid(2.0)

    def responses(self) -> dict[Response, list[str]]:
        found = super().responses()
        return found if self.classes is None else found | {"raw": ["margin[1]"]}

    def _weighted(self, trees: list[Any]) -> tuple[list[Any], int]:
        weighted = zip(trees, self.original.treeWeights, strict=True)
        return [replace(tree, value=tree.value * weight) for tree, weight in weighted], 1


class Linear(Estimator):
    """Reads a linear regression or a linear support vector machine."""

    _coefficients_name = "coefficients"

    @cached_property
    def _stored(self) -> Any:
        """The coefficients as Spark holds them, fetched from the JVM once."""
        return getattr(self.original, self._coefficients_name)

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, of shape (outputs, columns), and the intercepts, (outputs,)."""
        return self._stored.toArray()[None], np.array([self.original.intercept])

    def _cutoff(self) -> float:
        return super()._cutoff() if self.has_probability else self.original.getThreshold()

    def structure(self, sample: Matrix) -> Structure:
        weights, base = self._coefficients()
        structure = self._structure(sample.shape[1], coefficients=weights.T, base=base)
        used = np.flatnonzero(weights.any(axis=0))
        if not type(self._stored).__name__.startswith("Sparse") or not len(used):
            return structure
        # Spark skips a coefficient that it does not store, even where the value is NaN.
        derive = itemgetter((slice(None), used))
        return replace(structure, coefficients=weights.T[used], sources=used, derive=derive)


class Logistic(Linear):
    """Reads a binomial or multinomial logistic regression."""

    _coefficients_name = "coefficientMatrix"

    @property
    def link(self) -> Link:
        return Sigmoid() if len(self.classes or []) == 2 else Softmax()

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        weights, base = self._stored.toArray(), self.original.interceptVector.toArray()
        # A softmax over two classes is the sigmoid of their difference.
        return (np.diff(weights, axis=0), np.diff(base)) if len(base) == 2 else (weights, base)

    def responses(self) -> dict[Response, list[str]]:
        raw = "margin[1] - margin[0]" if self._stored.numRows == 2 else "margin[{}]"
        return super().responses() | {"raw": self._each_output(raw)}

    def _least_probability(self) -> float:
        is_binomial = self._stored.numRows == 1
        return self.original.getThreshold() if is_binomial else super()._least_probability()


class Generalized(Linear):
    """Reads a generalised linear regression."""

    @property
    def link(self) -> Link | None:
        stage = self.original
        family = stage.getFamily().lower()
        if family == "tweedie":
            power = param(stage, "linkPower", 1 - stage.getVariancePower())
            return {0: Exp(), 1: Link()}.get(power)
        usual = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}.get(family, "")
        links = {"identity": Link(), "log": Exp(), "logit": Sigmoid()}
        return links.get(param(stage, "link", usual).lower())

    @property
    def prediction_scale(self) -> str:
        is_binomial = self.original.getFamily().lower() == "binomial"  # under any link
        return "probability" if is_binomial else super().prediction_scale

    def responses(self) -> dict[Response, list[str]]:
        return super().responses() | {"raw": ["linear"]}

    def structure(self, sample: Matrix) -> Structure:
        if self.link is None or param(self.original, "offsetCol"):
            raise NoFastPath("it has an offset, or a link other than identity, log or logit")
        return super().structure(sample)


class XGBoost(Estimator):
    """Reads a model of `xgboost.spark` through the ordinary XGBoost estimator that it holds."""

    precision = np.float32
    width = delegated("_inner.n_inputs")
    kind = delegated("_inner.kind")
    link = delegated("_inner.link")

    def __init__(self, stage: Stage) -> None:
        from spark_featimp.models.readers.xgboost import XGBoostModel

        self._inner = XGBoostModel(stage._xgb_sklearn_model)
        super().__init__(stage)

    def _n_classes(self) -> int:
        return len(self._inner.classes or [])

    def mirrored(self) -> Self:
        return super().mirrored().changed(_inner=self._inner.mirrored())

    def state(self) -> Any:
        return bytes(self.original.get_booster().save_raw("json"))

    def responses(self) -> dict[Response, list[str]]:
        if self.classes is not None:
            return super().responses() | {"raw": self._each_output("margin[{}]")}
        inverse = {Exp(): "ln(predicted)", Sigmoid(): "ln(predicted) - log1p(-predicted)"}
        return super().responses() | {"raw": [inverse.get(self.link or Link(), "predicted")]}

    def respond(self, matrix: Matrix, response: Response) -> np.ndarray:
        return self._inner.respond(matrix, response)

    def structure(self, sample: Matrix) -> Structure:
        if param(self.original, "base_margin_col"):
            raise NoFastPath("it adds a base margin")
        return self._inner.structure(sample)

    def impurity(self) -> Impurity:
        return self._inner.impurity()


_READERS: dict[str, type[Estimator]] = {
    "DecisionTreeClassificationModel": Forest,
    "DecisionTreeRegressionModel": Forest,
    "RandomForestClassificationModel": Forest,
    "RandomForestRegressionModel": Forest,
    "GBTClassificationModel": Boosted,
    "GBTRegressionModel": Boosted,
    "LinearRegressionModel": Linear,
    "LinearSVCModel": Linear,
    "LogisticRegressionModel": Logistic,
    "GeneralizedLinearRegressionModel": Generalized,
    "SparkXGBClassifierModel": XGBoost,
    "SparkXGBRegressorModel": XGBoost,
    "SparkXGBRankerModel": XGBoost,
}


def read_estimator(stage: Stage) -> Estimator:
    """Describe a predicting stage with the reader of its class, or else as a black box."""
    return _READERS.get(kind_of(stage), Estimator)(stage)
