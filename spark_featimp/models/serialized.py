"""Call the user's own model, and carry it to workers."""

from __future__ import annotations

import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from spark_featimp import limits
from spark_featimp.errors import FeatimpError, ModelError
from spark_featimp.models.columns import Column
from spark_featimp.models.model import Model, Response
from spark_featimp.models.structure import Matrix, are_doubles
from spark_featimp.models.suspects import naming_suspects

Predict = Callable[[pd.DataFrame, Response], np.ndarray]
"""A function that gives one response for a frame of the model's columns."""


@contextmanager
def models_own_errors(who: str = "The model") -> Iterator[None]:
    """Report whatever the user's code raises as a `ModelError` that quotes its message."""
    try:
        with warnings.catch_warnings():
            # Pipelines warn about names that their own steps dropped, on every call.
            warnings.filterwarnings("ignore", message=".*feature names.*")
            yield
    except (FeatimpError, MemoryError):
        raise
    except Exception as error:
        lines = str(error).split("Stack trace:")[0].strip().splitlines()
        own = "\n".join(lines[:6])[:1500]
        raise ModelError(f"{who} raised {type(error).__name__}: {own}") from error


def model_input(frame: pd.DataFrame, names: Sequence[str] | None) -> Matrix:
    """Return the frame under the model's own column names, or as an array if it has none.

    It is always a copy, since a step such as `StandardScaler(copy=False)` changes its input.
    """
    if names is None:
        return frame.to_numpy().copy("K")
    copy = frame.copy()
    copy.columns = names
    return copy


class SerializedModel:
    """Carries the user's model to the workers, and calls it.

    It travels pickled and is opened only when a worker needs its predictions, so workers on a fast
    path do not even import its library.
    """

    def __init__(self, model: Model, columns: Sequence[Column]) -> None:
        self.names = [column.model_name for column in columns] if model.takes_frame else None
        self._model: Model | None = model
        sklearn = sys.modules.get("sklearn")
        self._sklearn_config = sklearn.get_config() if sklearn else {}
        self._fetch: Callable[[], Model] | None = None
        self.n_threads = 1
        """The cores that a worker's copy may use."""

    def fetched_by(self, fetch: Callable[[], Model] | None, n_threads: int = 1) -> SerializedModel:
        """Return a copy without the model, which travels by itself and which `fetch` gets."""
        copy = object.__new__(SerializedModel)
        vars(copy).update(vars(self), _model=None, pickled=b"", _fetch=fetch, n_threads=n_threads)
        return copy

    @cached_property
    def n_bytes(self) -> int:
        """The size of the model's pickle, which is found without holding it."""
        sizes: list[int] = []
        self.pickle_to(lambda piece: sizes.append(len(piece)))
        return sum(sizes)

    @cached_property
    def pickled(self) -> bytes:
        """The model as bytes, made once and checked against the size limit."""
        limits.MODEL_BYTES.check(self.n_bytes)
        return cloudpickle.dumps(self._model)

    def pickle_to(self, write: Callable[[memoryview], Any]) -> None:
        """Pass the model's pickle to `write`, piece by piece."""

        def write_flat(piece: Any) -> None:
            write(pickle.PickleBuffer(piece).raw())  # an array comes as it is, in any order

        try:
            cloudpickle.dump(self.model, SimpleNamespace(write=write_flat))
        except Exception as error:
            raise ModelError(
                f"The model cannot be pickled for the workers: {error}. Keep connections, locks "
                "and Spark objects out of it, or open them on first use."
            ) from error

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None, "_fetch": None, "pickled": self.pickled}

    @property
    def model(self) -> Model:
        """The model, which a worker fetches or unpickles on first use."""
        if not self.is_within_reach:
            raise ModelError(
                "A worker asked for the model itself, which stays on the driver since it is large "
                "or a Spark ML model. Ask the predictor instead, or pass the model's predict "
                "function with feature_cols=."
            )
        if self._model is None:
            model = self._fetch() if self._fetch else cloudpickle.loads(self.pickled)
            self._model = model.with_threads(self.n_threads)
        return self._model

    @property
    def is_within_reach(self) -> bool:
        """Whether this process can get the model. A worker cannot if it stays on the driver."""
        return bool(self._model or self._fetch or self.pickled)

    @contextmanager
    def calling(self, who: str = "The model") -> Iterator[None]:
        """Run the user's code under the driver's scikit-learn settings, and report its errors.

        A setting such as `transform_output` changes predictions, and belongs to one thread.
        """
        configured: Any = nullcontext()
        if sklearn := sys.modules.get("sklearn"):  # unpickling has imported it if it matters
            known = self._sklearn_config.keys() & sklearn.get_config().keys()
            configured = sklearn.config_context(**{key: self._sklearn_config[key] for key in known})
        with configured, models_own_errors(who):
            yield

    def predict(self, frame: pd.DataFrame, response: Response) -> np.ndarray:
        """Return the user's own object's response for conformed rows, as (rows, outputs)."""
        model = self.model
        names = None if model.prefers_arrays and are_doubles(frame) else self.names
        with naming_suspects(frame), self.calling():
            return model.respond(model_input(frame, names), response)
