"""Turns Spark's pages of Java into the one message that matters."""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import FrameType

from pyspark.sql import Column
from pyspark.sql import functions as F

from spark_featimp import errors
from spark_featimp.errors import DataError, FeatimpError, SetupError
from spark_featimp.jvm import java_cause
from spark_featimp.redaction import redact

Guard = Callable[[], AbstractContextManager[None]]
"""Explains the errors of any step that may be the first to touch the data's bytes."""

_RELAYED = re.compile(r"featimp-error:(\w+Error):([0-9a-fA-F]*):")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_PYTHON_CAUSE = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE)
_DAMAGED = "The compressed file is cut off or damaged. Copy or download it again."
_NOT_UTF8 = "The file is not UTF-8, which JSON must be. Save it as UTF-8, for example with iconv."
_KNOWN_FAILURES = {
    "Python worker exited unexpectedly": "A Python worker died, most often for lack of memory or "
    "in a model's native code. Raise spark.executor.memoryOverhead, or run fewer tasks at once.",
    "java.lang.OutOfMemoryError": "Raise spark.driver.memory (in local mode) or "
    "spark.executor.memory.",
    "FileNotFoundException: File file:": "The file is gone, or only the driver has it. On a "
    "cluster, keep data on storage that all machines share.",
    "Unexpected end of input stream": _DAMAGED,
    "CBZip2InputStream": _DAMAGED,
    "gzip stream CRC failure": _DAMAGED,
    "not a gzip file": "Its name ends in .gz, but it is not compressed. Rename it.",
    "Invalid UTF-8 ": _NOT_UTF8,
    "(CTRL-CHAR, code 0)": _NOT_UTF8,
    "JSONOptionsInRead": _NOT_UTF8,
}
_secrets: set[str] = set()
"""The secrets of all data that this process has opened. Any later Spark job may quote them."""


def without_secrets(said: str) -> str:
    """Blank the secrets of the data's options and condition in what Spark said."""
    return redact(said, _secrets)


@contextmanager
def relayed_errors() -> Iterator[None]:
    """Spell this package's errors on a worker so that `spark_errors` can raise them again.

    Only an error's text reaches the driver, so its type and message are encoded in that.
    """
    try:
        yield
    except FeatimpError as error:
        text = f"featimp-error:{type(error).__name__}:{str(error).encode().hex()}:"
        raise RuntimeError(f"{error} [{text}]") from error


def raised(*parts: str | Column) -> Column:
    """Return a SQL expression that fails, on the driver, with a `DataError` made of `parts`."""
    message = F.concat_ws("", *(F.lit(part) for part in parts))
    marked = F.concat(message, F.lit(" [featimp-error:DataError:"), F.hex(message), F.lit(":]"))
    return F.raise_error(marked)


@contextmanager
def spark_errors(
    kind: type[FeatimpError] = SetupError,
    what: str = "Spark failed",
    remedy: str = "",
    secrets: Sequence[str] = (),
) -> Iterator[None]:
    """Turn the failure of a Spark action into an error of `kind`, with its cause and remedy.

    Errors that a worker relayed keep their own type and message. From this call on, no text from
    Spark shows `secrets`.
    """
    _secrets.update(secrets)
    try:
        with _interruptible(), _quiet_queries():
            yield
    except FeatimpError:
        raise
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("pyspark", "py4j", "grpc"):
            raise
        said = str(error)
        text = without_secrets(said)
        remedy = next((fix for sign, fix in _KNOWN_FAILURES.items() if sign in said), remedy)
        explained = _ours(said) or _explained(text, kind, what, remedy)
        # A chained error is printed with the stack trace, credentials and all.
        raise explained from (error if text == said and not secrets else None)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Make Ctrl-C cancel Spark's jobs and end in `KeyboardInterrupt`.

    pyspark's own handler cancels them over the connection on which this thread waits, which breaks
    it, and then the error of the broken call or of the cancelled job replaces the interrupt.
    """
    cancel_jobs = signal.getsignal(signal.SIGINT)
    is_pysparks = getattr(cancel_jobs, "__module__", "").startswith("pyspark.")
    if not is_pysparks or threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = threading.Event()

    def cancel_quietly() -> None:
        with suppress(Exception, KeyboardInterrupt):
            cancel_jobs(signal.SIGINT, None)  # type: ignore[misc, operator]

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        pressed.set()
        canceller = threading.Thread(target=cancel_quietly, daemon=True)  # has its own connection
        canceller.start()
        canceller.join()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, cancel_jobs)
        if pressed.is_set():
            raise KeyboardInterrupt from None


@contextmanager
def _quiet_queries() -> Iterator[None]:
    """Keep Spark 4 from logging a failed query as a page of JSON, besides raising its error."""
    with ExitStack() as undo:
        with suppress(ImportError):
            from pyspark.logger import PySparkLogger

            for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
                logger = PySparkLogger.getLogger(name)
                undo.callback(setattr, logger, "disabled", logger.disabled)
                logger.disabled = True
        yield


def _ours(text: str) -> FeatimpError | None:
    """Rebuild the error that `relayed_errors` or `raised` encoded in `text`, if there is one."""
    relayed = _RELAYED.search(text)
    if relayed is None:
        return None
    kind = getattr(errors, relayed[1], DataError)
    return kind(bytes.fromhex(relayed[2]).decode(errors="replace"))


def _explained(text: str, kind: type[FeatimpError], what: str, remedy: str) -> FeatimpError:
    if missing := _MISSING_MODULE.search(text):
        return SetupError(
            f"The Spark workers cannot import {missing[1]!r}. Install it on every node, or ship "
            "the environment with --archives; PYSPARK_PYTHON names the workers' interpreter."
        )
    lines = text.strip().splitlines() or [""]
    if "Traceback (most recent call last)" in text:
        cause = (_PYTHON_CAUSE.findall(text.partition("\tat ")[0]) or lines)[-1]
    else:
        cause = java_cause(text) or lines[0]
    cause = re.split(r" SQLSTATE| \(start marker", cause)[0].strip()[:600].rstrip(".;")
    return kind(f"{what}: {cause}. {remedy}".strip())
