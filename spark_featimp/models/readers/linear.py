"""Read scikit-learn's linear, logistic and generalised linear models."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from spark_featimp.models.links import Exp, Link, OneVersusRest, Sigmoid, Softmax
from spark_featimp.models.model import Margin, NumericModel
from spark_featimp.models.structure import Matrix, NoFastPath, Structure


class LinearModel(NumericModel):
    """Reads a scikit-learn estimator that has `coef_` and `intercept_`."""

    margin = Margin()

    @property
    def link(self) -> Link | None:
        fitted = self.original
        if self.kind == "regressor":
            link_name = type(getattr(getattr(fitted, "_base_loss", None), "link", None)).__name__
            return Exp() if link_name == "LogLink" else Link()
        if self.classes is None or not self.has_probability:
            return Link()
        if getattr(fitted, "loss", "") == "modified_huber":
            return None
        multi_class = getattr(fitted, "multi_class", "")
        if len(self.classes) == 2:
            return Sigmoid(2.0 if multi_class == "multinomial" else 1.0)
        is_ovr = multi_class == "ovr" or getattr(fitted, "solver", "") == "liblinear"
        return OneVersusRest() if is_ovr or hasattr(fitted, "loss") else Softmax()

    def raw(self, matrix: Matrix) -> Any:
        if self.has_decision:
            return self.decision(matrix)
        return np.log(self.predict(matrix)) if self.link == Exp() else self.predict(matrix)

    def structure(self, sample: Matrix) -> Structure:
        if self.link is None:
            raise NoFastPath("its probabilities are not a known function of its decision values")
        weights = self.original.coef_
        weights = np.atleast_2d(weights.toarray() if sparse.issparse(weights) else weights)
        return Structure(
            coefficients=weights.T.astype(float),
            base=np.zeros(len(weights)) + np.ravel(self.original.intercept_),
            link=self.link,
            sources=np.arange(self.n_inputs),
        )
