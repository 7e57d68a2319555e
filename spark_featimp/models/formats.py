"""Load a model file by its content, since extensions such as .model and .bin tell no format."""

from __future__ import annotations

import io
import json
import logging
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spark_featimp.errors import FeatimpError, ModelError
from spark_featimp.jvm import first_cause

logger = logging.getLogger(__name__)

_PACKAGES = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}
# How a binary pickle starts, a text one, and each of joblib's compressors.
_PICKLE = re.compile(
    rb"\x80|c[\w.]+\n\w+\n|x[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\x00|\x04\x22M\x18"
)
_DAMAGED = "The file may be damaged, or from a newer version of its library. Save it again."


@contextmanager
def load_errors(shown: str, remedy: str) -> Iterator[None]:
    """Report a failure to load the model at `shown` as a `ModelError` that names a remedy."""
    try:
        yield
    except (FeatimpError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            raise ModelError(
                f"The model at {shown} needs the module {error.name!r}. Install it (pip install "
                f"{_PACKAGES.get(error.name, error.name)}) or, if it is your own code, put it on "
                "PYTHONPATH, here and on the workers."
            ) from error
        raise ModelError(f"Cannot load {shown}: {first_cause(error)}. {remedy}") from error


def load_file(content: bytes, shown: str) -> Any:
    """Load a pickle or a booster's own file from its bytes. `shown` names it in messages."""
    start = content[:64].lstrip()
    with load_errors(shown, _DAMAGED):
        if start.startswith(b"CBM1"):
            return _catboost(content, "cbm")
        if start.startswith((b"tree\n", b"tree\r\n")):
            return _lightgbm(content)
        if start.startswith(b"{") and b'"features_info"' in content:
            return _catboost(content, "json")
        if start.startswith(b"binf") or (start.startswith(b"{") and b"learner" in start):
            return _xgboost(content)
    if _PICKLE.match(content):
        return _unpickled(content, shown)
    raise ModelError(
        f"{shown} is {'not a model file that can be loaded' if content else 'empty'}. Give a "
        "joblib or pickle file, a file from XGBoost's, LightGBM's or CatBoost's save_model, a "
        "Spark ML folder or an MLflow model."
    )


def _xgboost(content: bytes) -> Any:
    """Load XGBoost's own format, as an estimator if it was saved from one.

    Unlike a booster, an estimator predicts with its best iteration.
    """
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(content))
    kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    estimators = {
        "classifier": xgboost.XGBClassifier,
        "regressor": xgboost.XGBRegressor,
        "ranker": xgboost.XGBRanker,
    }
    if kind not in estimators:
        return booster
    estimator = estimators[kind]()
    estimator.load_model(bytearray(content))
    return estimator


def _lightgbm(content: bytes) -> Any:
    import lightgbm

    if b"end of trees" not in content:  # LightGBM would abort the process
        raise ValueError("it ends in the middle of its trees")
    return lightgbm.Booster(model_str=content.decode().replace("\r\n", "\n"))


def _catboost(content: bytes, file_format: str) -> Any:
    """Load the estimator that fits the loss, since each has its own default for `predict`."""
    import catboost

    from spark_featimp.models.readers.catboost import objective_of

    if file_format == "json":
        json.loads(content)  # CatBoost would take half a file, as a model of fewer trees
    estimators = {
        "classifier": catboost.CatBoostClassifier,
        "multilabel": catboost.CatBoostClassifier,
        "ranker": catboost.CatBoostRanker,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(content)
        model = catboost.CatBoost().load_model(str(path), format=file_format)
        if not model.get_metadata().get("params"):  # from `sum_models`, which gives no estimator
            return model
        # It is loaded again, since `to_classifier` and its like refuse a custom loss.
        estimator = estimators.get(objective_of(model).kind, catboost.CatBoostRegressor)()
        return estimator.load_model(str(path), format=file_format)


def _unpickled(content: bytes, shown: str) -> Any:
    import joblib

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model = joblib.load(io.BytesIO(content))
        except Exception as error:
            with load_errors(shown, _version_advice(caught) or _remedy_for(error)):
                raise
    if advice := _version_advice(caught):
        logger.warning("%s may not predict as it did. %s", shown, advice)
    return model


def _version_advice(caught: list[warnings.WarningMessage]) -> str | None:
    for warning in caught:
        if saved := getattr(warning.message, "original_sklearn_version", None):
            return (
                f"It was saved by scikit-learn {saved}, and this is another version. Run: pip "
                f"install scikit-learn=={saved}"
            )
    return None


def _remedy_for(failure: Exception) -> str:
    if "__main__" in str(failure):
        return (
            "It uses code from the script that saved it. Move that code to a module, or save the "
            "model with cloudpickle."
        )
    if isinstance(failure, AttributeError | ImportError):
        return "Install the library versions that saved it."
    return _DAMAGED
