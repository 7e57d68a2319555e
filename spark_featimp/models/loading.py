"""Loading a saved model."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import joblib

from spark_featimp.errors import ModelError
from spark_featimp.storage import Location, PathLike


def load_model(path: PathLike, *, session: Callable[[], Any] | None = None) -> Any:
    location = Location.of(path)
    if not location.exists():
        raise ModelError(f"There is no model at {location}. Check the path.")
    return joblib.load(io.BytesIO(location.read_bytes()))
