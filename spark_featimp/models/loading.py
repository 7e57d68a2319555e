"""Find and load a saved model: a file, a Spark ML folder or an MLflow model, on any storage."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from spark_featimp.errors import ModelError, SetupError, listing
from spark_featimp.models.formats import load_errors, load_file
from spark_featimp.storage import (
    Location,
    PathLike,
    environment,
    is_mlflow_only,
    new_staging_name,
    temporary_folder,
)

Session = Callable[[], Any]
"""A function that gives the Spark session, called only if the model or its storage needs one."""

_MLFLOW_SCHEMES = ("models:/", "runs:/", "mlflow-artifacts:/")
_MLFLOW_TMP = "MLFLOW_DFS_TMP"
_CATALOG_NAME = re.compile(r"models:/[^/.@]+\.[^/.@]+\.[^/.@]+[/@]")


def load_model(path: PathLike, *, session: Session, staging: PathLike | None = None) -> Any:
    """Load the model at `path`. `staging` is shared storage that MLflow may copy it through."""
    if (uri := os.fspath(path)).startswith(_MLFLOW_SCHEMES) or is_mlflow_only(uri):
        with load_errors(uri, "Check the URI, and MLFLOW_TRACKING_URI."):
            copy = _downloaded(uri)
        if copy.is_file():  # logged as a plain artifact
            return load_file(copy.read_bytes(), uri)
        return _load_mlflow(copy, uri, session, staging)

    location = Location.of(path)
    seen = location if _driver_sees(location) else _fetched_by_spark(location, session)
    if not seen.is_folder():
        return load_file(seen.read_bytes(), str(location))
    children = seen.children()
    if "MLmodel" in children:
        if not seen.is_local:
            remote, seen = seen, Location.of(temporary_folder())
            remote.copy_to(seen)
        return _load_mlflow(Path(seen.uri), str(location), session, staging)
    if "metadata" in children and (seen / "metadata").is_folder():
        return _load_spark_ml(location, seen / "metadata", session)
    raise ModelError(
        f"{location} is a folder, but neither a Spark ML model nor an MLflow one. It holds "
        f"{listing(children) or 'nothing'}. Give the path of the model's own file or folder."
    )


def _driver_sees(location: Location) -> bool:
    """Tell whether the driver can read the location without Spark."""
    if location.is_on_driver_disk:
        if not location.exists():
            raise ModelError(f"There is no model at {location}. Check the path.")
        return True
    try:
        return location.exists()
    except SetupError:  # Spark has file systems and credentials of its own
        return False


def _fetched_by_spark(location: Location, session: Session) -> Location:
    """Copy a saved model to the driver's disk through Spark.

    Of a Spark ML model only the metadata is copied, since Spark loads the rest in place.
    """
    spark, copy = session(), Location.of(temporary_folder()) / location.name
    with load_errors(str(location), "Check the path, and Spark's access to it."):
        reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        files = reader.load(location.for_spark_reading)
        paths = [row.path for row in files.select("path").collect()]
        inside = {path: _path_inside(location, path) for path in paths}
        metadata = [path for path in paths if inside[path].startswith("metadata/part-")]
        wanted = files.where(files.path.isin(metadata or paths)).select("path", "content")
        for path, content in wanted.toLocalIterator():
            (copy / inside[path] if inside[path] else copy).write_bytes(content)
    if not paths:
        raise ModelError(f"There is no model at {location}. Check the path.")
    return copy


def _path_inside(root: Location, path: str) -> str:
    """Return `path` relative to `root`, whose scheme and host Spark may spell in another way."""
    own, found = (re.sub(r"^\w[\w+.-]*:(//[^/]*)?", "", uri) for uri in (root.for_spark, path))
    return found.removeprefix(own.rstrip("/")).strip("/")


def _load_spark_ml(location: Location, metadata: Location, session: Session) -> Any:
    remedy = "Save it again with model.write().save(path), in a Spark no newer than this one."
    with load_errors(str(location), remedy):
        parts = [name for name in metadata.children() if name.startswith("part-")]
        content = b"".join((metadata / name).read_bytes() for name in parts)
        saved_class = json.loads(content)["class"]
        session()
        module, _, name = saved_class.replace("org.apache.spark.", "pyspark.").rpartition(".")
        return getattr(import_module(module), name).load(location.for_spark)


def _downloaded(uri: str) -> Path:
    """Download an MLflow URI to a temporary folder."""
    import mlflow.artifacts

    # MLflow 2 looks in a workspace's own registry unless told, even for a Unity Catalog name.
    registry = mlflow.get_registry_uri()
    is_misdirected = _CATALOG_NAME.match(uri) and registry.partition(":")[0] == "databricks"
    try:
        if is_misdirected:
            mlflow.set_registry_uri(registry.replace("databricks", "databricks-uc", 1))
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(temporary_folder())))
    finally:
        if is_misdirected:
            mlflow.set_registry_uri(registry)


def _load_mlflow(folder: Path, shown: str, session: Session, staging: PathLike | None) -> Any:
    with load_errors(shown, "Install what its requirements.txt lists, in those versions."):
        import mlflow.pyfunc

        from spark_featimp.models.readers.mlflow import remember_folder

        if "spark" in mlflow.models.Model.load(str(folder)).flavors:
            session()  # or else MLflow would start one of its own, on one core
        with _volume_for_mlflow(staging):
            return remember_folder(mlflow.pyfunc.load_model(str(folder)), folder)


@contextmanager
def _volume_for_mlflow(staging: PathLike | None) -> Iterator[None]:
    """Set MLFLOW_DFS_TMP to a scratch Volume, where MLflow needs one for a Spark ML model.

    A serverless job cannot set variables, and MLflow would leave its copy behind.
    """
    location = None if staging is None or _MLFLOW_TMP in os.environ else Location.of(staging)
    if location is None or not location.uri.startswith("/Volumes/") or not _mlflow_needs_volume():
        yield
        return
    folder = location / new_staging_name()
    try:
        with environment({_MLFLOW_TMP: folder.uri}):
            yield
    finally:
        folder.delete()


def _mlflow_needs_volume() -> bool:
    """Tell whether this is a serverless or a shared Databricks cluster.

    On a dedicated cluster, MLflow 2.13 and 3.0 would look for the Volume under /dbfs.
    """
    from mlflow.utils import databricks_utils

    # MLflow 2.13 has neither question, and uses no Volume anywhere.
    questions = ("is_in_databricks_serverless_runtime", "is_in_databricks_shared_cluster_runtime")
    return any(getattr(databricks_utils, name, lambda: False)() for name in questions)
