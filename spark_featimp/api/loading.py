"""`load_model`, with a Spark session for the models and the storage that need one."""

from __future__ import annotations

from typing import Any

from spark_featimp.models import loading
from spark_featimp.storage import PathLike


def load_model(path: PathLike) -> Any:
    """Load a saved model, whatever its library. docs/loading.md lists the formats.

    Loading a pickle, a joblib file or an MLflow model runs code from it: load only what you trust.
    """
    return loading.load_model(path, session=_session)


def _session() -> Any:
    from spark_featimp.spark.session import get_session  # most models load without pyspark

    return get_session()
