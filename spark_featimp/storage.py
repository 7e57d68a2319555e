"""A path or URI, as the driver (through `pyarrow.fs`) and as Spark each need it spelled."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from spark_featimp.errors import SetupError, redact

PathLike = str | os.PathLike[str]

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)
_PARTS = re.compile(r"(?P<root>[^:]+:(?://[^/?]*)?)(?P<path>[^?]*)(?P<query>.*)", re.DOTALL)
_OBJECT_STORES = ("s3", "gcs")


@lru_cache(maxsize=16)
def _open_root(root: str) -> tuple[fs.FileSystem, str]:
    """Once per bucket, since opening one may cost requests for its region and for credentials."""
    return fs.FileSystem.from_uri(re.sub(r"^s3[an]:", "s3:", root))


@dataclass(frozen=True)
class Location:
    uri: str
    """An absolute local path, or a URI of any other scheme. A URI's path is taken literally, as
    Spark takes it; its query holds pyarrow's options."""

    @staticmethod
    def of(path: PathLike) -> Location:
        text = os.fspath(path)
        if text.startswith("file:"):
            text = unquote(urlsplit(text).path)
        elif text.startswith("dbfs:/"):  # Databricks mounts both of these on the driver
            text = text[5:] if text.startswith("dbfs:/Volumes/") else "/dbfs" + text[5:]
        return Location(text if _SCHEME.match(text) else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return redact(self.uri)

    def __truediv__(self, name: str) -> Location:
        root, path, query = self._parts
        return Location(f"{root}{path.rstrip('/')}/{name}{query}")

    @property
    def is_local(self) -> bool:
        return not _SCHEME.match(self.uri)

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
        """For writing. A bare local path would mean Spark's default file system, such as HDFS."""
        if not self.is_local:
            root, path, _ = self._parts
            # Hadoop does not take keys from a URI, and Spark would print them in its log.
            return re.sub(r"//[^:@]*:[^@]*@", "//", root) + path
        if self.uri.startswith("/dbfs/"):
            return "dbfs:" + self.uri[5:]
        return self.uri if self.uri.startswith("/Volumes/") else "file:" + self.uri

    @property
    def for_spark_reading(self) -> str:
        """Spark reads a path as a glob pattern."""
        return re.sub(r"([\\*?\[\]{}])", r"\\\1", self.for_spark)

    @property
    def _opened(self) -> tuple[fs.FileSystem, str]:
        if self.is_local:
            return fs.LocalFileSystem(), self.uri
        root, path, query = self._parts
        try:
            files, bucket = _open_root(f"{root}/{query}")
        except (OSError, pa.ArrowException) as error:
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
        with self._errors("list"):
            entries = self._files.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def open(self) -> Any:
        """A binary stream to read from."""
        with self._errors("read"):
            return self._files.open_input_stream(self._path, None)

    def read_bytes(self) -> bytes:
        with self._errors("read"), self.open() as stream:
            return bytes(stream.read())

    def _make_parent(self) -> None:
        # An object store needs no folders, and a mount may refuse to create one that it has.
        if self._files.type_name not in _OBJECT_STORES and not self.parent.is_folder():
            self._files.create_dir(self.parent._path)

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        """The file appears whole or not at all."""
        # An object store publishes a file when it is closed; other file systems need a rename.
        is_atomic = self._files.type_name in _OBJECT_STORES
        draft = self._path if is_atomic else (self.parent / f".{uuid.uuid4().hex}.tmp")._path
        with self._errors("write"):
            self._make_parent()
            with self._files.open_output_stream(draft, None) as stream:
                stream.write(content)
            if not is_atomic:
                self._files.move(draft, self._path)

    def parquet_files(self) -> list[str]:
        """The names of the files that make up the table in this folder."""
        names = self.children()
        files = [name for name in names if name.endswith(".parquet") and name[0] not in "._"]
        # Databricks leaves a lost task's files in place, and lists the valid ones in a manifest.
        manifests = [self / name for name in names if name.startswith("_committed_")]
        with suppress(ValueError, KeyError):  # a form of manifest that we do not know
            valid = {name for one in manifests for name in json.loads(one.read_bytes())["added"]}
            return sorted(valid.intersection(files)) or files
        return files

    def read_table(self, where: tuple[str, object] | None = None) -> pa.Table:
        """A Parquet folder, or its rows in which one column has one value."""
        import pyarrow.dataset as ds

        with self._errors("read"):
            parts = (
                [(self / name)._path for name in self.parquet_files()] if self.is_folder() else []
            )
            files = ds.dataset(parts or self._path, filesystem=self._files)
            if where is None:
                return files.to_table()
            column, value = where
            wanted = pa.scalar(value).cast(files.schema.field(column).type)
            return files.to_table(filter=ds.field(column) == wanted)

    def write_table(self, table: pa.Table) -> None:
        """As a Parquet folder of one file."""
        sink = pa.BufferOutputStream()
        # Trying a dictionary on columns of distinct numbers takes most of the time.
        text = [field.name for field in table.schema if pa.types.is_string(field.type)]
        pq.write_table(table, sink, use_dictionary=text)
        (self / "part-00000.parquet").write_bytes(sink.getvalue())

    def copy_to(self, target: Location) -> None:
        """A file, or a folder with all that is in it."""
        if self.is_folder():
            for name in self.children():
                (self / name).copy_to(target / name)
            return
        with self._errors("copy"):
            target._make_parent()
            fs.copy_files(
                self._path, target._path, source_filesystem=self._files,
                destination_filesystem=target._files,
            )  # fmt: skip

    def delete(self) -> None:
        with self._errors("delete"):
            if self.is_folder():
                self._files.delete_dir(self._path)
            elif self.exists():
                self._files.delete_file(self._path)

    def check_writable(self) -> None:
        probe = self / f".{uuid.uuid4().hex}.probe"
        try:
            probe.write_bytes(b"")
        except SetupError as error:
            cause = str(error).partition(".probe: ")[2]
            raise SetupError(f"Cannot write in {self}: {cause}") from None
        probe.delete()
