"""Asking the workers, before any data is read, whether they have the packages that a run needs."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import cloudpickle
from pyspark.sql import SparkSession

from spark_featimp.errors import SetupError, listing
from spark_featimp.models.model import Model
from spark_featimp.spark.platform import is_local, n_cores
from spark_featimp.spark.progress import progress

logger = logging.getLogger(__name__)

_OURS = "spark_featimp"
_ALWAYS = frozenset(
    {_OURS, "cloudpickle", "msgspec", "numba", "numpy", "pandas", "sklearn", "threadpoolctl"}
)


def check_workers(spark: SparkSession, model: Model) -> None:
    """Otherwise a missing package would show only after the data had been counted and surveyed."""
    if not is_local(spark):
        _check(spark, _ALWAYS | (set() if model.runs_in_spark else modules_of(model)))


def modules_of(value: Any) -> set[str]:
    """The modules that unpickling `value` imports."""
    found = set()

    class Recorder(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            reduced = super().reducer_override(part)
            is_definition = callable(part) and hasattr(part, "__qualname__")
            if is_definition and reduced is NotImplemented:  # so it is pickled by name
                found.add(getattr(part, "__module__", None))
            return reduced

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
