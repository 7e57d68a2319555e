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
    """Load a saved model, whatever its library. docs/loading.md lists the formats.

    Loading a pickle, a joblib file or an MLflow model runs code from it: load only what you trust.
    """
    return loading.load_model(path, session=_session)


def register_reader(model_class: type, reader: Callable[[Any], Model]) -> None:
    """Have `reader` describe every model of a class, so that it can take a fast path."""
    if not (isinstance(model_class, type) and callable(reader)):
        raise OptionError(
            "register_reader takes a class, and a function or class that turns its fitted "
            "instances into a spark_featimp.readers.Model."
        )
    REGISTERED[model_class] = reader


def _session() -> Any:
    from spark_featimp.spark.session import get_session  # most models load without pyspark

    return get_session()
