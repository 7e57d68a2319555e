"""Shares data that came with `spark-submit --files`, whose path only the driver has."""

from __future__ import annotations

import atexit

import msgspec

from spark_featimp.options import DataSpec
from spark_featimp.spark.platform import is_connect, is_local
from spark_featimp.spark.session import get_session
from spark_featimp.storage import Location, new_staging_name


def shared_with_executors(data: DataSpec, staging: Location | None) -> DataSpec:
    """Return `data`, or for a file sent with `--files`, a copy of it in `staging`.

    Each executor has such a file too, but in a folder of its own, whereas Spark's readers open one
    path on every machine. The copy lasts as long as this process, since lazy tables read it.
    """
    if staging is None or data.path is None:
        return data
    file = Location.of(data.path)
    if not (file.is_on_driver_disk and file.exists() and file.name in _sent_names()):
        return data
    folder = staging / new_staging_name()
    atexit.register(folder.delete)
    file.copy_to(folder / file.name)
    return msgspec.structs.replace(data, path=(folder / file.name).uri)


def _sent_names() -> set[str]:
    spark = get_session()
    if is_connect(spark) or is_local(spark):
        return set()
    lists = (spark.conf.get(key, "") or "" for key in ("spark.files", "spark.yarn.dist.files"))
    uris = [uri for listed in lists for uri in listed.split(",") if uri]
    return {uri.partition("#")[2] or Location.of(uri).name for uri in uris}  # YARN renames by #
