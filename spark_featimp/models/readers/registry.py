"""Choose the reader for an object. Both go by name, so that no library is imported needlessly."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from spark_featimp.errors import ModelError
from spark_featimp.models.ancestry import library_of
from spark_featimp.models.model import Model
from spark_featimp.models.readers.text import TextModel, takes_text

# (library, a base class of the object) -> "module:Reader". The object's nearest base wins.
_READERS = {
    ("sklearn", "Pipeline"): "pipeline:PipelineModel",
    ("sklearn", "BaseSearchCV"): "wrappers:read_search",
    ("sklearn", "FrozenEstimator"): "wrappers:read_frozen",
    ("sklearn", "StackingClassifier"): "wrappers:StackModel",
    ("sklearn", "BaseDecisionTree"): "sklearn_trees:ForestModel",
    ("sklearn", "ForestClassifier"): "sklearn_trees:ForestModel",
    ("sklearn", "ForestRegressor"): "sklearn_trees:ForestModel",
    ("sklearn", "BaseGradientBoosting"): "sklearn_trees:GradientBoostingModel",
    ("sklearn", "BaseHistGradientBoosting"): "hist_gradient_boosting:HistModel",
    ("sklearn", "LinearModel"): "linear:LinearModel",
    ("sklearn", "LinearClassifierMixin"): "linear:LinearModel",
    ("sklearn", "BaseSGDRegressor"): "linear:LinearModel",
    ("sklearn", "_GeneralizedLinearRegressor"): "linear:LinearModel",
    ("xgboost", "XGBModel"): "xgboost:XGBoostModel",
    ("xgboost", "Booster"): "xgboost:XGBoostModel",
    ("lightgbm", "LGBMModel"): "lightgbm:LightGBMModel",
    ("lightgbm", "Booster"): "lightgbm:LightGBMModel",
    ("catboost", "CatBoost"): "catboost:CatBoostModel",
    ("mlflow", "PyFuncModel"): "mlflow:read_pyfunc",
    ("pyspark", "Transformer"): "spark_ml:SparkModel",
    ("builtins", "method"): "wrappers:read_method",
}
PREDICTING = ("predict", "predict_proba", "decision_function")

Reader = Callable[[Any], Model]
REGISTERED: dict[type, Reader] = {}
"""The readers that users have added, which come before ours."""


def read(original: Any) -> Model:
    """Describe the user's fitted object with the reader that knows it best."""
    if isinstance(original, Model):
        return original
    if isinstance(original, type):
        raise ModelError(f"The model is the class {original.__name__}. Pass a fitted instance.")
    if not is_fitted(original):
        raise ModelError(
            f"This {type(original).__name__} is not fitted. Call fit on it first, and pass or "
            "save the fitted model."
        )
    model = _reader_of(type(original))(original)
    if not isinstance(model, Model):
        raise ModelError(
            f"The reader of {type(original).__name__} returned a {type(model).__name__}. It must "
            "return a spark_featimp.readers.Model."
        )
    return TextModel(model) if takes_text(model.original) and model.n_inputs is None else model


def _reader_of(kind: type) -> Reader:
    for base in kind.__mro__:
        if base in REGISTERED:
            return REGISTERED[base]
        library = library_of(base)
        if name := _READERS.get((library, base.__name__)):
            return resolve_name(f"{__package__}.{name}")
        # A subclass that predicts in its own way is no longer the model that its base describes.
        is_foreign = all(library != known for known, _ in _READERS)
        if is_foreign and any(method in vars(base) for method in PREDICTING):
            break
    return resolve_name(f"{__package__}.kinds:read_by_kind")


def is_fitted(original: Any) -> bool:
    """Tell whether an object is fitted.

    Where there is no telling it counts as fitted, and its own error follows on first use.
    """
    libraries = {library_of(base) for base in type(original).__mro__}
    if isinstance(original, type) or not hasattr(original, "fit"):
        return True
    if "catboost" in libraries:
        return bool(original.is_fitted())
    if "pyspark" in libraries:
        return hasattr(original, "transform")
    if "sklearn" in libraries and hasattr(original, "steps"):
        return is_fitted(original.steps[-1][1])
    if type(original).__module__.startswith(("sklearn", "xgboost", "lightgbm")):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(original)
        except NotFittedError:
            return False
    return True
