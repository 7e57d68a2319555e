"""Asks the workers, before the long work, whether they have its packages and reach its output."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
from pyspark.sql import SparkSession

from spark_featimp.errors import SetupError, listing
from spark_featimp.models.model import Model
from spark_featimp.models.readers.mlflow import folder_of
from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.platform import is_local, n_cores
from spark_featimp.spark.progress import progress
from spark_featimp.storage import SHARE_OUTPUT, Location, new_staging_name

logger = logging.getLogger(__name__)

_OURS = "spark_featimp"
_ALWAYS = frozenset(
    {_OURS, "cloudpickle", "msgspec", "numba", "numpy", "pandas", "sklearn", "threadpoolctl"}
)


def check_workers(spark: SparkSession, model: Model) -> None:
    """Require that the workers can import this package and all that the model needs.

    Otherwise a missing package would show only after the data had been counted and profiled.
    """
    if not is_local(spark):
        _check(spark, _ALWAYS | (set() if model.runs_in_spark else modules_of_model(model)))


def check_output(spark: SparkSession, output: Location) -> bool:
    """Require that executors can write under `output`, and tell whether their Python workers can.

    A worker may lack the file system, the credentials or the right to write that Spark has.
    """
    output.refuse_workspace_files()
    if _workers_reach(spark, output):
        return True
    _require_spark_to_reach(spark, output)
    return False


def _workers_reach(spark: SparkSession, output: Location) -> bool:
    """Have a Python worker on every core write a file, and tell whether the driver finds all."""
    if is_local(spark) and output.is_local:
        return True
    if str(output) != output.uri:  # it holds a secret, which must not travel with the job
        return False
    folder, n_tasks = output / new_staging_name(), n_cores(spark)

    def write(batches: Any) -> Iterator[Any]:
        for batch in batches:
            with suppress(SetupError), (folder / str(batch["id"][0])).created() as stream:
                stream.write(b"0")
            yield batch

    try:
        folder.make_folder()
        with progress(spark, "checking the output"):
            spark.range(0, n_tasks, 1, n_tasks).mapInPandas(write, "id long").collect()
        return len(folder.children()) == n_tasks
    finally:
        with suppress(SetupError):  # which would hide the reason
            folder.delete()


def _require_spark_to_reach(spark: SparkSession, output: Location) -> None:
    """Have Spark's writer store a row from every core, and require that the driver finds all."""
    folder, n_tasks = output / new_staging_name(), n_cores(spark)
    remedy = (
        f"{SHARE_OUTPUT} A relative path, or one on the driver's own disk, works only in local "
        "mode."
    )
    try:
        with (
            progress(spark, "checking the output"),
            spark_errors(SetupError, f"Spark's executors cannot write in {output}", remedy),
        ):
            spark.range(0, n_tasks, 1, n_tasks).write.parquet(folder.for_spark)
        n_found = folder.count_rows()
    finally:
        with suppress(SetupError):  # which would hide the reason
            folder.delete()
    if n_found != n_tasks:
        raise SetupError(
            f"Spark's executors wrote {n_tasks} files in {output}, and the driver finds {n_found}. "
            f"{remedy}"
        )


def modules_of_model(model: Model) -> set[str]:
    """Return the modules that a worker imports to open and to call the model.

    An MLflow pyfunc travels as bytes or files, so its own object is looked into as well. Code among
    those files travels with them, and only what it imports is needed.
    """
    folder, needed = folder_of(model.original), set()
    for name in modules_of([model, model.original]):
        module = sys.modules[name]
        if folder is not None and Path(getattr(module, "__file__", "")).is_relative_to(folder):
            imported = (one for one in vars(module).values() if isinstance(one, ModuleType))
            needed |= modules_of(list(imported))
        else:
            needed.add(name)
    return needed


def modules_of(value: Any) -> set[str]:
    """Return the modules that unpickling `value` imports, and those of parts that do not pickle."""
    found: set[str | None] = set()
    by_value = cloudpickle.list_registry_pickle_by_value()

    class Recorder(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            reduced = super().reducer_override(part)
            if reduced is not NotImplemented:
                return reduced
            if isinstance(part, ModuleType) and part.__name__ not in by_value:
                found.add(part.__name__)
            elif callable(part) and hasattr(part, "__qualname__"):  # so it is pickled by name
                found.add(getattr(part, "__module__", None))
            elif type(part) not in self.dispatch_table:
                try:
                    return part.__reduce_ex__(cloudpickle.DEFAULT_PROTOCOL)
                except Exception:  # go on past a lock or a native session, noting its class
                    return type(part), ()
            return NotImplemented

    # Shipping says why a model cannot be pickled.
    with open(os.devnull, "wb") as nowhere, suppress(Exception):
        Recorder(nowhere).dump(value)
    imported = (name for name in sys.modules.copy() if name in found)
    return {name for name in imported if name.partition(".")[0] not in sys.stdlib_module_names}


@lru_cache(maxsize=8)
def _check(spark: SparkSession, modules: frozenset[str]) -> None:
    cores, schema = n_cores(spark), "package string, version string, python string"
    with progress(spark, "checking the workers"):
        found = spark.range(0, cores, 1, cores).mapInPandas(_probe(modules), schema).collect()
    if missing := [row for row in found if row.version is None]:
        raise SetupError(
            f"The Spark workers cannot import {listing(sorted({row.package for row in missing}))}; "
            f"they run {missing[0].python}. Install what is missing on every node, or ship it with "
            "--py-files (a .zip) or --archives. PYSPARK_PYTHON names the workers' interpreter."
        )
    for package, version in sorted({(row.package, row.version) for row in found}):
        here = str(getattr(sys.modules.get(package), "__version__", version))
        if here != version:
            problem = f"The driver has {package} {here}, and a worker has {version}."
            if package == _OURS:
                raise SetupError(f"{problem} Install the same release on both.")
            logger.warning("%s Pickled models and results may not load, or may differ.", problem)


def _probe(modules: frozenset[str]) -> Callable[[Any], Iterator[Any]]:
    # A nested function is pickled by value, so it runs where this package is missing.
    def probe(_batches: Any) -> Iterator[Any]:
        import importlib
        import sys

        import pandas as pd

        rows = []
        for name in modules:
            package = name.partition(".")[0]
            try:
                version = str(getattr(importlib.import_module(package), "__version__", ""))
                # Private modules move between versions, and then unpickling fails.
                importlib.import_module(name)
            except ImportError as error:
                package, version = error.name or name, None
            rows.append((package, version, sys.executable))
        yield pd.DataFrame(rows, columns=["package", "version", "python"])

    return probe
