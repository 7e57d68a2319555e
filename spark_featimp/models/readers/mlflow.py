"""Read MLflow's pyfunc models: unwrap a known flavour, and treat any other as a black box."""

from __future__ import annotations

import io
import sys
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from spark_featimp.errors import DataError, ModelError
from spark_featimp.models.model import ColumnSpec, Model
from spark_featimp.models.readers.black_box import BlackBoxModel
from spark_featimp.models.readers.registry import read
from spark_featimp.models.structure import Impurity, Matrix, Structure
from spark_featimp.models.wrapper import Wrapper
from spark_featimp.storage import temporary_folder

# By loader module, the attribute in which its wrapper keeps the library's own model.
_FLAVOURS = {
    "mlflow.sklearn": "sklearn_model",
    "mlflow.xgboost": "xgb_model",
    "mlflow.lightgbm": "lgb_model",
    "mlflow.catboost": "cb_model",
    "mlflow.spark": "spark_model",
}
_FOLDER = "_featimp_folder"


def remember_folder(pyfunc: Any, folder: Path) -> Any:
    """Note the folder that a pyfunc model was loaded from, and return the model.

    Workers load such a model from its files, which hold its code and artifacts too.
    """
    setattr(pyfunc, _FOLDER, folder)
    for module in list(sys.modules.values()):  # for a flavour that is unwrapped and pickled
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(f"{folder}/code/"):
            cloudpickle.register_pickle_by_value(module)
    return pyfunc


def folder_of(pyfunc: Any) -> Path | None:
    """Return the folder whose files travel with this model, if `load_model` loaded it."""
    return getattr(pyfunc, _FOLDER, None)


def read_pyfunc(pyfunc: Any) -> Model:
    """Read the library's own model inside a pyfunc, or else the pyfunc as a black box."""
    signature = Signature.of(pyfunc.metadata.get_input_schema())
    loader = pyfunc.metadata.flavors["python_function"].get("loader_module")
    own = getattr(pyfunc._model_impl, _FLAVOURS.get(loader, ""), None)
    if own is None:
        return PyfuncModel(pyfunc, signature)
    model = read(own)
    return model if model.runs_in_spark or not signature.dtypes else Signed(model, signature)


@dataclass(frozen=True)
class Signature:
    """Holds the names and types of the inputs that an MLflow model was logged with."""

    names: list[str] | None
    dtypes: list[np.dtype]
    """The type of each input; empty for a model without a signature."""
    is_array: bool = False

    @staticmethod
    def of(schema: Any) -> Signature:
        """Read MLflow's input schema, which may be None."""
        if schema is None:
            return Signature(None, [])
        names = [str(name) for name in schema.input_names()] if schema.has_input_names() else None
        if not schema.is_tensor_spec():
            types = (getattr(spec.type, "to_numpy", lambda: object)() for spec in schema.inputs)
            return Signature(names, list(map(np.dtype, types)))
        first = schema.inputs[0]
        if names is None:
            width = first.shape[1] if len(first.shape) == 2 else 0
            return Signature(None, [first.type] * width, is_array=True)
        return Signature(names, [spec.type for spec in schema.inputs])

    def column_specs(self) -> dict[int, ColumnSpec]:
        """Describe each input by its type, keyed by position."""
        # MLflow's objects may be anything, and its booleans are cast from numbers too.
        types = enumerate(self.dtypes)
        return {i: ColumnSpec() if t.kind in "bO" else ColumnSpec.of_dtype(t) for i, t in types}

    def enforced(self, matrix: Matrix) -> Matrix:
        """Cast the input to these types, since MLflow refuses most casts, even long to double."""
        if self.is_array:
            array = np.asarray(matrix)
            return array.astype(self.dtypes[0]) if self.dtypes else array
        if not self.dtypes:
            return matrix
        frame = pd.DataFrame(matrix)
        typed = (_cast(frame.iloc[:, i], dtype) for i, dtype in enumerate(self.dtypes))
        return pd.DataFrame(dict(zip(frame.columns, typed, strict=True)))


def _cast(values: pd.Series, dtype: np.dtype) -> pd.Series:
    """Cast a column if its values fit the type, and otherwise leave it for MLflow to refuse."""
    if dtype.kind == "U":
        return values.astype(object).where(values.notna(), None)
    if dtype.kind == "M" and values.dtype.kind != "M":
        return pd.to_datetime(values)
    if dtype.kind not in "biuf" or values.dtype == dtype:
        return values
    if dtype.kind == "f":
        return pd.Series(values.to_numpy(dtype, na_value=np.nan), values.index)
    if values.hasnans:
        return values
    cast = values.astype(dtype)
    return cast if (cast == values).all() else values


class PyfuncModel(BlackBoxModel):
    """Describes a pyfunc model of an unknown flavour, which is called through MLflow."""

    description = "MLflow pyfunc model"

    def __init__(self, pyfunc: Any, signature: Signature) -> None:
        super().__init__(pyfunc)
        self._signature = signature
        self.names, self.n_inputs = signature.names, len(signature.dtypes) or None

    @property
    def takes_frame(self) -> bool:
        return not self._signature.is_array

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        return self._signature.column_specs()

    def fingerprint(self) -> str | None:
        return getattr(self.original.metadata, "model_uuid", None)

    def predict(self, matrix: Matrix) -> Any:
        try:
            answer = self.original.predict(self._signature.enforced(matrix))
        except Exception as error:
            if not str(error).startswith("Failed to enforce schema"):
                raise
            reason = str(error).rpartition("Error: ")[2].partition(" Hint:")[0]  # after the rows
            raise DataError(
                f"The data does not fit the model's signature: {reason} Correct the column, or log "
                "the model with a wider signature."
            ) from None
        if isinstance(answer, Mapping):
            return np.column_stack(list(answer.values()))
        is_records = isinstance(answer, list) and isinstance(answer[0], Mapping)
        return pd.DataFrame(answer) if is_records else answer

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"original": _Portable(self.original)}


@dataclass
class _Portable:
    """Stands for a pyfunc model in a pickle, and unpickles as that model.

    Many pyfuncs hold things that do not pickle, so the model is loaded afresh from its files
    wherever its folder is known.
    """

    pyfunc: Any

    def __reduce__(self) -> tuple[Any, ...]:
        if folder := folder_of(self.pyfunc):
            return _load_packed, (_packed(folder),)
        try:
            return cloudpickle.loads, (cloudpickle.dumps(self.pyfunc),)
        except Exception as error:
            raise ModelError(
                f"{error}. Load it with spark_featimp.load_model(uri), which ships its files"
            ) from error


def _packed(folder: Path) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            if "__pycache__" not in path.parts:
                archive.write(path, path.relative_to(folder))
    return packed.getvalue()


def _load_packed(packed: bytes) -> Any:
    import mlflow.pyfunc

    folder = temporary_folder()
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder)
    return remember_folder(mlflow.pyfunc.load_model(str(folder), suppress_warnings=True), folder)


@dataclass
class _Feeds:
    """Turns a frame under the signature's names into what the library's own model takes."""

    singles: list[int]
    """The positions of the float32 inputs. Wider types hold the data's values as they are."""
    as_array: bool
    then: Callable[[Matrix], Matrix] | None = None

    def __call__(self, matrix: Matrix) -> Matrix:
        if self.singles and isinstance(matrix, pd.DataFrame):
            matrix = matrix.astype(dict.fromkeys(matrix.columns[self.singles], np.float32))
        elif self.singles:
            matrix = matrix.astype(np.float32)
        matrix = np.asarray(matrix) if self.as_array else matrix
        return matrix if self.then is None else self.then(matrix)


class Signed(Wrapper):
    """Describes a library's own model, with the names and types that its signature adds."""

    def __init__(self, model: Model, signature: Signature) -> None:
        super().__init__(model.original, model)
        self.n_inputs = model.n_inputs or len(signature.dtypes)
        fits = len(signature.dtypes) == self.n_inputs
        self.names = model.names or (signature.names if fits else None)
        dtypes = signature.dtypes if fits else []
        if signature.names and self.names and set(self.names) <= set(signature.names):
            dtypes = [signature.dtypes[signature.names.index(name)] for name in self.names]
        self._signature = Signature(self.names, dtypes)
        singles = [i for i, dtype in enumerate(dtypes) if dtype == np.float32]
        self._feeds = _Feeds(singles, as_array=not model.takes_frame)

    @property
    def takes_frame(self) -> bool:
        return self.names is not None or self.inner.takes_frame

    def inner_input(self, matrix: Matrix) -> Matrix:
        return self._feeds(matrix)

    def own_input(self, matrix: Matrix) -> Matrix:
        return self.inner.own_input(self._feeds(matrix))

    def column_specs(self, sample: Matrix | None) -> dict[int, ColumnSpec]:
        own = self.inner.column_specs(None if sample is None else self._feeds(sample))
        says_more = {
            i: spec
            for i, spec in own.items()
            if spec.kind != "any" or spec.unused or spec.as_category or spec.levels is not None
        }
        return own | self._signature.column_specs() | says_more

    def structure(self, sample: Matrix) -> Structure:
        inner = self.inner.structure(self._feeds(sample))
        return replace(inner, transform=replace(self._feeds, then=inner.transform))

    def impurity(self) -> Impurity:
        return self.inner.impurity()

    def fingerprint(self) -> str | None:
        return self.inner.fingerprint()
