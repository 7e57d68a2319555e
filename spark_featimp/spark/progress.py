"""Showing that long work is moving: a bar on a terminal or in a notebook, and lines in a log."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import SparkSession

from spark_featimp.spark.failures import spark_errors
from spark_featimp.spark.platform import task_counter

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 2.0
_LOG_SECONDS = 30.0


@contextmanager
def progress(spark: SparkSession, title: str) -> Iterator[None]:
    """Around a Spark action."""
    start, finished = time.monotonic(), threading.Event()
    watcher = threading.Thread(target=_watch, args=(spark, title, finished), daemon=True)
    logger.info("%s ...", title)
    watcher.start()
    try:
        with spark_errors(what=f"{title} failed"):
            yield
    finally:
        finished.set()
        watcher.join()
    logger.info("%s: done in %.1f s", title, time.monotonic() - start)


def _watch(spark: SparkSession, title: str, finished: threading.Event) -> None:
    if finished.wait(_QUIET_SECONDS):
        return
    from tqdm.auto import tqdm

    next_line = time.monotonic() + _LOG_SECONDS
    # The action reports its own failure; a session that dies under the watcher is not news.
    with suppress(Exception), tqdm(desc=title, unit=" tasks", leave=False, disable=None) as bar:
        count = task_counter(spark)
        while not finished.wait(0.5):
            done, total = count()
            if not bar.disable:
                bar.n, bar.total = done, total or None
                bar.refresh()
            elif time.monotonic() > next_line:
                next_line += _LOG_SECONDS
                logger.info("%s: %s", title, f"{done} of {total} tasks" if total else "running")
