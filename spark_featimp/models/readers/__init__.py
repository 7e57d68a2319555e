"""One reader per library. `read` picks by class name, so no library is imported needlessly."""

from __future__ import annotations

import inspect
from importlib import import_module
from typing import Any

from spark_featimp.errors import ModelError
from spark_featimp.models.model import Model
from spark_featimp.models.readers.text import TextModel, takes_text

# (library, a base class of the object) -> "module.Reader". The object's nearest base wins.
_READERS = {
    ("sklearn", "Pipeline"): "pipeline.PipelineModel",
    ("sklearn", "BaseSearchCV"): "wrappers.read_search",
    ("sklearn", "FrozenEstimator"): "wrappers.read_frozen",
    ("sklearn", "StackingClassifier"): "wrappers.StackModel",
    ("sklearn", "BaseDecisionTree"): "sklearn_trees.ForestModel",
    ("sklearn", "ForestClassifier"): "sklearn_trees.ForestModel",
    ("sklearn", "ForestRegressor"): "sklearn_trees.ForestModel",
    ("sklearn", "BaseGradientBoosting"): "sklearn_trees.GradientBoostingModel",
    ("sklearn", "BaseHistGradientBoosting"): "hist_gradient_boosting.HistModel",
    ("sklearn", "LinearModel"): "linear.LinearModel",
    ("sklearn", "LinearClassifierMixin"): "linear.LinearModel",
    ("sklearn", "BaseSGDRegressor"): "linear.LinearModel",
    ("sklearn", "_GeneralizedLinearRegressor"): "linear.LinearModel",
    ("xgboost", "XGBModel"): "xgboost.XGBoostModel",
    ("xgboost", "Booster"): "xgboost.XGBoostModel",
    ("lightgbm", "LGBMModel"): "lightgbm.LightGBMModel",
    ("lightgbm", "Booster"): "lightgbm.LightGBMModel",
    ("catboost", "CatBoost"): "catboost.CatBoostModel",
    ("mlflow", "PyFuncModel"): "mlflow.read_pyfunc",
    ("pyspark", "Transformer"): "spark_ml.SparkModel",
}
_PREDICTING = ("predict", "predict_proba", "decision_function")


def read(original: Any) -> Model:
    """Put the user's object behind the reader that knows it best."""
    if isinstance(original, Model):
        return original
    if isinstance(original, type):
        raise ModelError(f"The model is the class {original.__name__}. Pass a fitted instance.")
    if not is_fitted(original):
        raise ModelError(
            f"This {type(original).__name__} is not fitted. Call fit on it first, and pass or "
            "save the fitted model."
        )
    model = _read_fitted(original)
    return TextModel(model) if takes_text(model.original) and model.n_inputs is None else model


def _read_fitted(original: Any) -> Model:
    # These readers call `read` for the estimators inside, so they cannot be imported at the top.
    from spark_featimp.models.readers.black_box import BlackBoxModel
    from spark_featimp.models.readers.kinds import read_by_kind
    from spark_featimp.models.readers.wrappers import read_method

    is_method = inspect.ismethod(original) and not isinstance(original.__self__, type)
    if is_method and original.__name__ in _PREDICTING:
        return read_method(original)
    for base in type(original).__mro__:
        library = base.__module__.partition(".")[0]
        if target := _READERS.get((library, base.__name__)):
            module, name = target.split(".")
            return getattr(import_module(f"{__name__}.{module}"), name)(original)
        # A subclass that predicts in its own way is no longer the model that its base describes.
        is_foreign = all(library != known for known, _ in _READERS)
        if is_foreign and any(name in vars(base) for name in _PREDICTING):
            break
    if model := read_by_kind(original):
        return model
    if not (callable(original) or any(hasattr(original, name) for name in _PREDICTING)):
        raise ModelError(
            f"The model is a {type(original).__name__}, which has no predict or predict_proba. "
            "Pass a fitted model or a function; load a saved one with load_model(path)."
        )
    return BlackBoxModel(original)


def is_fitted(original: Any) -> bool:
    """True also where there is no telling; the model's own error then follows on first use."""
    libraries = {base.__module__.partition(".")[0] for base in type(original).__mro__}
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
