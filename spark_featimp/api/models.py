"""Loading a model, and adding a family of models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spark_featimp.errors import OptionError
from spark_featimp.models import loading
from spark_featimp.models.model import Model
from spark_featimp.models.readers.registry import REGISTERED
from spark_featimp.storage import PathLike


def load_model(path: PathLike) -> Any:
    """Load a saved model, whatever its library.

    The format is told from the content; docs/loading.md lists the formats. Loading a pickle, a
    joblib file or an MLflow model runs code from it, so load only what you trust.

    Parameters
    ----------
    path : str or path
        A model file, a Spark ML or MLflow folder, or an MLflow URI such as `models:/churn/3`.

    Returns
    -------
    model
        The library's own object, which every other function takes.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> import joblib
    >>> files = joblib.dump(model, "model.joblib")
    >>> sfi.load_model("model.joblib")
    Ridge(alpha=0.1)
    """
    return loading.load_model(path, session=_session)


def register_reader(model_class: type, reader: Callable[[Any], Model]) -> None:
    """Have `reader` describe every model of a class, so that it can take a fast path.

    Any model with `predict` works without a reader, as a black box. A reader hands over its trees
    or coefficients, which each run compares with the model's own predictions before it uses them.

    Parameters
    ----------
    model_class : type
        The class of the fitted models. The reader also gets subclasses, unless they define their
        own way to predict.
    reader : callable
        A function or class that turns a fitted model into a `spark_featimp.readers.Model`.

    Returns
    -------
    None
        The reader stays registered for the life of this process.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import spark_featimp as sfi
    >>> from spark_featimp.readers import Link, Model, Structure
    >>> class Scorecard:
    ...     feature_names_in_, n_features_in_ = ["age", "debt"], 2
    ...     points = np.array([2.0, -5.0])
    ...
    ...     def predict(self, rows):
    ...         return 600 + np.asarray(rows) @ self.points
    >>> class ScorecardReader(Model):
    ...     def structure(self, sample):
    ...         return Structure(
    ...             coefficients=self.original.points[:, None],
    ...             base=np.array([600.0]),
    ...             link=Link(),
    ...             sources=np.arange(2),
    ...         )
    >>> sfi.register_reader(Scorecard, ScorecardReader)
    >>> people = pd.DataFrame({"age": [30.0, 50.0], "debt": [4.0, 1.0]})
    >>> sfi.shap_values(Scorecard(), people, background=people).made.path
    'linear'
    """
    if not (isinstance(model_class, type) and callable(reader)):
        raise OptionError(
            "register_reader takes a class, and a function or class that turns its fitted "
            "instances into a spark_featimp.readers.Model."
        )
    REGISTERED[model_class] = reader


def _session() -> Any:
    from spark_featimp.spark.session import get_session  # most models load without pyspark

    return get_session()
