"""Carrying a large object to the workers, to be unpacked once per process."""

from __future__ import annotations

import atexit
import io
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
from pyspark.sql import SparkSession

from spark_featimp.errors import OptionError, SetupError
from spark_featimp.spark.platform import broadcast, is_local
from spark_featimp.storage import Location, new_staging_name

MOST_INLINE_BYTES = 96_000_000
"""Of all of a task's shipments together: a Connect message may hold 128 MiB."""
_LEAST_STAGED_BYTES = 10_000_000  # an inline shipment is sent again with every task
_LEAST_BROADCAST_BYTES = 100_000
_MOST_LOCAL_BROADCAST_BYTES = 50_000_000

_unpacked: dict[str, Any] = {}


@dataclass
class _Unpickles:
    """Arrives as the object inside, so that a worker does not keep the bytes as well."""

    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self.pickled,)


@dataclass
class Shipment:
    key: str
    """New for each shipment, not a digest of its content: the predictors of two models can pickle
    alike, and a worker's copy stays bound to the first model that it was given."""
    carrier: Any
    """The pickled bytes, a file that holds them, or a broadcast variable."""

    def get(self) -> Any:
        """Return the value. All tasks of this process share it, so do not change it."""
        if self.key not in _unpacked:
            if isinstance(self.carrier, Location):
                _unpacked[self.key] = _read_staged(self.carrier)
            elif isinstance(self.carrier, bytes):
                _unpacked[self.key] = cloudpickle.loads(self.carrier)
            else:
                _unpacked[self.key] = self.carrier.value
        return _unpacked[self.key]


def _read_staged(file: Location) -> Any:
    if not file.exists():
        raise SetupError(
            f"A Spark worker cannot find {file}, which the driver wrote. Set staging_dir to "
            "storage that all machines share, such as a Volume."
        )
    with io.BufferedReader(file.open()) as stream:  # so that the bytes are never held whole
        return cloudpickle.load(stream)


def local_folder() -> Location:
    """Return a classic session's own folder, which only its user can read and which it deletes."""
    from pyspark import SparkFiles  # a client for Connect alone lacks it

    return Location.of(SparkFiles.getRootDirectory())


def keep_only(shipments: Collection[Shipment | None]) -> None:
    """Free what earlier runs left in this worker."""
    for key in set(_unpacked) - {shipment.key for shipment in shipments if shipment}:
        del _unpacked[key]


class Shipper:
    """Broadcasts on classic Spark. On Connect, small objects go inline and large ones as files.

    In local mode the largest go as files too, since a broadcast must fit the JVM's heap.
    """

    def __init__(self, session: Callable[[], SparkSession], staging_dir: Location | None) -> None:
        self._session, self.staging_dir = session, staging_dir
        self._shipped: dict[str, tuple[Any, Shipment]] = {}
        self._folders: set[Location] = set()
        self.folder_name = new_staging_name()
        """Where in `staging_dir` its files go. Each run has its own, so that runs can share one."""

    def ship(self, role: str, value: Any, pickle: Callable[[Any], bytes] | None = None) -> Shipment:
        """Pack the latest value of each role once, however many passes use it."""
        if role not in self._shipped or self._shipped[role][0] is not value:
            self._shipped[role] = value, self._pack(role, (pickle or cloudpickle.dumps)(value))
        return self._shipped[role][1]

    def _pack(self, role: str, pickled: bytes) -> Shipment:
        key = uuid.uuid4().hex
        if len(pickled) > _MOST_LOCAL_BROADCAST_BYTES and is_local(self._session()):
            return self._stage(key, pickled, local_folder())
        is_large = len(pickled) >= _LEAST_BROADCAST_BYTES
        if is_large and (variable := broadcast(self._session(), _Unpickles(pickled))) is not None:
            return Shipment(key, variable)
        if len(pickled) < _LEAST_STAGED_BYTES:
            return Shipment(key, pickled)
        if self.staging_dir is None:
            self._require_room(role, len(pickled))
            return Shipment(key, pickled)
        return self._stage(key, pickled, self.staging_dir)

    def _stage(self, key: str, pickled: bytes, parent: Location) -> Shipment:
        folder = parent / self.folder_name
        if folder not in self._folders:
            self._folders.add(folder)
            atexit.register(_delete_quietly, folder)  # a lazy table may need it until then
        (folder / key).write_bytes(pickled)
        return Shipment(key, folder / key)

    def _require_room(self, role: str, size: int) -> None:
        others = (
            shipment.carrier for other, (_, shipment) in self._shipped.items() if other != role
        )
        total = size + sum(len(carrier) for carrier in others if isinstance(carrier, bytes))
        if total > MOST_INLINE_BYTES:
            raise OptionError(
                f"With the {role}, each task carries {total / 1e6:,.0f} MB, too much to send "
                "through Spark Connect. Set staging_dir= to a folder that workers can read, such "
                "as a Volume."
            )

    def clean_up(self) -> None:
        """Delete the staged files. Anything needed again is shipped again."""
        for folder in self._folders:
            folder.delete()
        if self._folders:
            self._shipped, self._folders = {}, set()

    def leave_to_lazy_table(self) -> None:
        """Keep what has been staged until the process ends, since a lazy table outlives its run."""
        self.folder_name, self._folders = new_staging_name(), set()


def _delete_quietly(folder: Location) -> None:
    with suppress(SetupError):
        folder.delete()
