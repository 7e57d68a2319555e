"""Showing that long work is moving: a bar on a terminal or in a notebook, or else lines of text."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import SparkSession

from spark_featimp.spark.failures import Guard, spark_errors
from spark_featimp.spark.platform import task_counter
from spark_featimp.spelling import duration

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 2.0
_FIRST_LINE_SECONDS, _LINE_SECONDS = 10.0, 30.0
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


@contextmanager
def progress(
    spark: SparkSession, title: str, estimate: float | None = None, guard: Guard | None = None
) -> Iterator[None]:
    """Show the progress of a Spark action, which is expected to take `estimate` seconds.

    `guard` explains its errors, where the usual words would not do.
    """
    start, finished = time.monotonic(), threading.Event()
    watcher = threading.Thread(target=_watch, args=(spark, title, estimate, finished), daemon=True)
    logger.info("%s ...", title)
    watcher.start()
    try:
        with guard() if guard else spark_errors(what=f"{title} failed"):
            yield
    finally:
        finished.set()
        watcher.join()
    logger.info("%s: done in %.1f s", title, time.monotonic() - start)


def _watch(
    spark: SparkSession, title: str, estimate: float | None, finished: threading.Event
) -> None:
    start = time.monotonic()
    if finished.wait(_QUIET_SECONDS):
        return
    from tqdm import tqdm

    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules  # a terminal or a notebook
    bar = tqdm(desc=title, total=1, leave=False, disable=not is_watched, bar_format=_BAR)
    next_line = _FIRST_LINE_SECONDS
    # The action reports its own failure; a session that dies under the watcher is not news.
    with suppress(Exception), bar:
        count = task_counter(spark)
        while not finished.wait(0.5):
            elapsed = time.monotonic() - start
            bar.n, state = _state(*count(), elapsed, estimate)
            bar.set_postfix_str(state)
            if not is_watched and elapsed > next_line:
                next_line += _LINE_SECONDS
                print(f"{title}: {state}", file=sys.stderr, flush=True)


def _state(done: int, total: int, elapsed: float, estimate: float | None) -> tuple[float, str]:
    """Return the share of the work that is done, and the same in words, with the time left."""
    words = [f"{done} of {total} tasks"] if total else ["running"]
    # Finished tasks tell more than the estimate, unless they are a short first stage's.
    expected = estimate or 0.0
    if done and elapsed > 0.1 * expected:
        expected = elapsed * total / done
    if expected > elapsed:
        words.append(f"{duration(expected - elapsed)} left")
    share = elapsed / expected if expected > elapsed else done / (total or 1)
    return share, ", ".join(words)
