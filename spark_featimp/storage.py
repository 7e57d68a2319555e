"""Spells a path or URI as the driver (through `pyarrow.fs`) and as Spark each need it."""

from __future__ import annotations

import atexit
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from spark_featimp.errors import OptionError, SetupError
from spark_featimp.redaction import redact

PathLike = str | os.PathLike[str]

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)
_PARTS = re.compile(r"(?P<root>[^:]+:(?://[^/?]*)?)(?P<path>[^?]*)(?P<query>.*)", re.DOTALL)
_OBJECT_STORES = ("s3", "gcs")
_HOSTLESS_HDFS = re.compile(r"(?:hdfs|viewfs):/+(?:\?(?P<query>.*))?")
_SPLIT_PASSWORD = re.compile(r"[^:]+://[^/?:@\[]*:(?!\d+[/?])[^/?@]*[/?].*@")
_MLFLOW_ONLY = re.compile(r"dbfs:(//[^/]*)?/databricks/mlflow-(tracking|registry)/")
SHARE_OUTPUT = (
    "Set output to storage that the driver and all executors share, such as a Volume or an "
    "s3:// path."
)
_DBFS_MOUNT = "/dbfs"
_DBFS_FOLDERS = re.compile(r"/(mnt|FileStore|databricks-datasets|user/hive)(/|$)")


def on_databricks() -> bool:
    """Tell whether this process runs on Databricks."""
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def is_mlflow_only(uri: str) -> bool:
    """Tell whether `uri` is in a part of DBFS that neither Spark nor the mount may read."""
    return _MLFLOW_ONLY.match(uri) is not None


def new_staging_name() -> str:
    """Return a name for a folder of files that a run needs only while it lasts."""
    return f"_staging-{uuid.uuid4().hex}"


def temporary_folder() -> Path:
    """Make a folder that lasts as long as the process, since a model may read it at any time."""
    folder = tempfile.mkdtemp(prefix="featimp-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@lru_cache(maxsize=16)
def _open_root(root: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of a URI's root, and the root's path in it.

    It is cached, since opening a bucket may cost requests for its region and for credentials.
    """
    if hostless := _HOSTLESS_HDFS.fullmatch(root):
        # `from_uri` needs a host. This one stands for fs.defaultFS, which is what Spark uses.
        options = {k: int(v) if v.isdigit() else v for k, v in parse_qsl(hostless["query"] or "")}
        return fs.HadoopFileSystem("default", 0, **options), ""
    return fs.FileSystem.from_uri(re.sub(r"^s3[an]:", "s3:", root))


@dataclass(frozen=True, repr=False)
class Location:
    """Names a file or folder on any file system, and reads and writes it without Spark."""

    uri: str
    """An absolute local path, or a URI of any other scheme. A URI's path is taken literally, as
    Spark takes it; its query holds pyarrow's options."""

    @staticmethod
    def of(path: PathLike) -> Location:
        """Turn a user's path or URI into a location.

        Relative paths start at the working directory.
        """
        text = os.fspath(path)
        if is_mlflow_only(text):
            raise OptionError(
                f"Only MLflow can reach {text}. Use a folder on a Volume, and copy files there "
                "with mlflow.artifacts.download_artifacts."
            )
        if _SPLIT_PASSWORD.match(text):  # a parser would quote its first half as a wrong port
            raise OptionError(
                "The password in a URI holds a / or a ?. Write these as %2F and %3F, or give the "
                "credentials in the environment."
            )
        if on_databricks() and _DBFS_FOLDERS.match(text):  # as Spark takes such a path there
            text = f"dbfs:{text}"
        if text.startswith("file:"):
            text = unquote(urlsplit(text).path)
        elif text.startswith("dbfs:/"):  # Databricks mounts both Volumes and DBFS on the driver
            text = "/" + text.removeprefix("dbfs:").lstrip("/")
            text = text if text.startswith("/Volumes/") else _DBFS_MOUNT + text
        return Location(text if _SCHEME.match(text) else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return redact(self.uri)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __truediv__(self, name: str) -> Location:
        root, path, query = self._parts
        return Location(f"{root}{path.rstrip('/')}/{name}{query}")

    @property
    def is_local(self) -> bool:
        return not _SCHEME.match(self.uri)

    @property
    def is_on_driver_disk(self) -> bool:
        """Whether Spark takes it as a plain file, which executors see only on a shared mount."""
        return self.for_spark.startswith("file:")

    @property
    def _is_on_dbfs(self) -> bool:
        return f"{self.uri}/".startswith(f"{_DBFS_MOUNT}/")

    @property
    def name(self) -> str:
        return self._parts[1].rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> Location:
        root, path, query = self._parts
        return Location(f"{root}{path.rstrip('/').rpartition('/')[0] or '/'}{query}")

    @property
    def _parts(self) -> tuple[str, ...]:
        """The scheme and authority, the path, and the query."""
        parts = None if self.is_local else _PARTS.fullmatch(self.uri)
        return parts.groups() if parts else ("", self.uri, "")

    @property
    def for_spark(self) -> str:
        """The path as Spark's writers take it.

        A bare local path would mean Spark's default file system, such as HDFS.
        """
        if not self.is_local:
            root, path, _ = self._parts
            # Hadoop does not take keys from a URI, and Spark would print them in its log.
            return re.sub(r"//[^:@]*:[^@]*@", "//", root) + path
        if self._is_on_dbfs:
            return "dbfs:" + self.uri.removeprefix(_DBFS_MOUNT)
        return self.uri if self.uri.startswith("/Volumes/") else "file:" + self.uri

    @property
    def for_spark_reading(self) -> str:
        """The path as Spark's readers take it: escaped, since they read it as a glob pattern."""
        return re.sub(r"([\\*?\[\]{}])", r"\\\1", self.for_spark)

    @property
    def _opened(self) -> tuple[fs.FileSystem, str]:
        if self.is_local:
            return fs.LocalFileSystem(), self.uri
        root, path, query = self._parts
        try:
            files, bucket = _open_root(f"{root}/{query}")
        except (OSError, TypeError, pa.ArrowException) as error:
            raise SetupError(
                f"The driver cannot open {self}: {error}. Check the URI, or use a mounted path "
                "such as a Volume."
            ) from None
        return files, (bucket.rstrip("/") + path).rstrip("/")

    @property
    def _files(self) -> fs.FileSystem:
        return self._opened[0]

    @property
    def _path(self) -> str:
        return self._opened[1]

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise SetupError(
                f"Cannot {action} {self}: {error}. Check the path, and this process's access to it."
            ) from None

    def _type(self) -> fs.FileType:
        with self._errors("reach"):
            return self._files.get_file_info(self._path).type

    def exists(self) -> bool:
        return bool(self._type() != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._type() == fs.FileType.Directory)

    def children(self) -> list[str]:
        """Return the sorted names in this folder; none if it does not exist."""
        with self._errors("list"):
            entries = self._files.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def open(self) -> Any:
        """Open the file as a binary stream to read from."""
        with self._errors("read"):
            return self._files.open_input_stream(self._path, None)

    def read_bytes(self) -> bytes:
        with self._errors("read"), self.open() as stream:
            return bytes(stream.read())

    def make_folder(self) -> None:
        """Create this folder and those above it, where the file system has folders."""
        if self._is_on_dbfs and not os.path.isdir(_DBFS_MOUNT):  # or it would go to the own disk
            raise SetupError(
                f"The driver cannot write to {self.for_spark}, since it has no /dbfs mount. "
                "Use a folder on a Volume."
            )
        # An object store needs no folders, and a mount may refuse to create one that it has.
        if self._files.type_name not in _OBJECT_STORES and not self.is_folder():
            with self._errors("write"):
                self._files.create_dir(self._path)

    @contextmanager
    def created(self) -> Iterator[Any]:
        """Open a new file as a binary stream to write to. Its folder must exist."""
        with self._errors("write"), self._files.open_output_stream(self._path, None) as stream:
            yield stream

    def move_to(self, target: Location) -> None:
        """Move a file into an existing folder of the same file system."""
        with self._errors("move"):
            self._files.move(self._path, target._path)

    @contextmanager
    def created_whole(self) -> Iterator[Any]:
        """Open a file as a binary stream to write to, so that it appears whole or not at all."""
        # An object store publishes a file when it is closed; other file systems need a rename.
        is_atomic = self._files.type_name in _OBJECT_STORES
        draft = self._path if is_atomic else (self.parent / f".{uuid.uuid4().hex}.tmp")._path
        with self._errors("write"):
            self.parent.make_folder()
            with self._files.open_output_stream(draft, None) as stream:
                yield stream
            if not is_atomic:
                self._files.move(draft, self._path)

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        """Write the file, so that it appears whole or not at all."""
        with self.created_whole() as stream:
            stream.write(content)

    def parquet_files(self) -> list[str]:
        """Return the names of the files that make up the table in this folder."""
        names = self.children()
        files = [name for name in names if name.endswith(".parquet") and name[0] not in "._"]
        # Databricks leaves a lost task's files in place, and lists the valid ones in a manifest.
        manifests = [self / name for name in names if name.startswith("_committed_")]
        with suppress(ValueError, KeyError):  # a form of manifest that we do not know
            valid = {name for one in manifests for name in json.loads(one.read_bytes())["added"]}
            return sorted(valid.intersection(files)) or files
        return files

    def _dataset(self) -> Any:
        import pyarrow.dataset as ds

        parts = [(self / name)._path for name in self.parquet_files()] if self.is_folder() else []
        return ds.dataset(parts or self._path, filesystem=self._files)

    def count_rows(self) -> int:
        """Count the rows of the table in this folder, from its files' footers."""
        if not (self.is_folder() and self.parquet_files()):
            return 0
        with self._errors("read"):
            return int(self._dataset().count_rows())

    def require_rows(self, n_rows: int) -> None:
        """Fail unless the table in this folder holds exactly the rows that were written to it."""
        if (found := self.count_rows()) != n_rows:
            raise SetupError(
                f"{self} holds {found:,} rows, though {n_rows:,} were written, so the run is not "
                f"complete. {SHARE_OUTPUT}"
            )

    def read_table(self, where: tuple[str, object] | None = None) -> pa.Table:
        """Read a Parquet folder, or with `where` its rows in which one column has one value."""
        with self._errors("read"):
            files = self._dataset()
            if where is None:
                return files.to_table()
            column, value = where
            wanted = pa.scalar(value).cast(files.schema.field(column).type)
            return files.to_table(filter=pc.field(column) == wanted)

    def write_table(self, table: pa.Table) -> None:
        """Write a table as a Parquet folder of one file."""
        with (self / "part-00000.parquet").created_whole() as stream:
            pq.write_table(table, stream, **parquet_options(table.schema))
        self.require_rows(len(table))

    def copy_to(self, target: Location) -> None:
        """Copy a file, or a folder with all that is in it."""
        if self.is_folder():
            for name in self.children():
                (self / name).copy_to(target / name)
            return
        with self._errors("copy"):
            target.parent.make_folder()
            systems = {"source_filesystem": self._files, "destination_filesystem": target._files}
            fs.copy_files(self._path, target._path, **systems)

    def delete(self) -> None:
        """Delete the file, or the folder with all that is in it, if it exists."""
        with self._errors("delete"):
            if self.is_folder():
                self._files.delete_dir(self._path)
            elif self.exists():
                self._files.delete_file(self._path)

    def check_writable(self) -> None:
        """Fail unless the driver can write a file in this folder."""
        probe = self / f".{uuid.uuid4().hex}.probe"
        try:
            probe.write_bytes(b"")
        except SetupError as error:
            cause = str(error).rpartition(".probe: ")[2]
            raise SetupError(f"Cannot write in {self}: {cause}") from None
        probe.delete()

    def refuse_workspace_files(self) -> None:
        """Refuse a folder that executors must write in, if Databricks lets only the driver."""
        if on_databricks() and f"{self.uri}/".startswith("/Workspace/"):
            raise SetupError(
                f"Spark's executors cannot write to {self}, which is among the workspace's files, "
                "as a relative path in a notebook is. Set output to a folder on a Volume, such as "
                "/Volumes/<catalog>/<schema>/<volume>/runs."
            )


def parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """Return the writer's options for a table whose first column is the one to search by."""
    # Dictionaries and statistics of distinct doubles would take most of the time.
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    return {"use_dictionary": texts, "write_statistics": [*schema.names[:1], *texts]}
