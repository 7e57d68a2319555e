"""What Spark ML's reader and the Spark engine both need to know about the JVM."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ARROW = "spark.sql.execution.arrow.pyspark.enabled"
_CAUSE = re.compile(
    r"^(?:Caused by: |: )?(?:[\w$]+\.)+[\w$]*(?:Exception|Error): (.+)", re.MULTILINE
)
_NATIVE_PREFIX = re.compile(r"^\[[\d:]+\] \S+:\d+: |^\S+\.(?:cpp|h):\d+: ")


def java_cause(text: str) -> str | None:
    """Return the message of the innermost exception in a Java stack trace, if `text` has one."""
    causes = _CAUSE.findall(text)
    return causes[-1] if causes else None


def first_cause(error: Exception) -> str:
    """Return the line of a Java, C++ or Python error that says what went wrong."""
    lines = (java_cause(str(error)) or str(error)).strip().splitlines()
    return _NATIVE_PREFIX.sub("", lines[0])[:400].rstrip(" .:") if lines else type(error).__name__


@contextmanager
def arrow_transfers(spark: Any) -> Iterator[None]:
    """Send pandas frames through Arrow, which classic Spark 3.5 does only when told to."""
    before = spark.conf.get(_ARROW)
    spark.conf.set(_ARROW, "true")
    try:
        yield
    finally:
        spark.conf.set(_ARROW, before)
