"""Turning Spark's pages of Java into the one message that matters."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from spark_featimp import errors
from spark_featimp.errors import FeatimpError, SetupError

_RELAYED = re.compile(r"featimp-error:(\w+):([0-9a-f]*):")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_JAVA_CAUSE = re.compile(
    r"^(?:Caused by: |: )?(?:[\w$]+\.)+[\w$]*(?:Exception|Error): (.+)", re.MULTILINE
)


@contextmanager
def relayed_errors() -> Iterator[None]:
    """On a worker: only text reaches the driver, so spell our errors in a form that survives."""
    try:
        yield
    except FeatimpError as error:
        text = f"featimp-error:{type(error).__name__}:{str(error).encode().hex()}:"
        raise RuntimeError(f"{error} [{text}]") from error


@contextmanager
def spark_errors(
    kind: type[FeatimpError] = SetupError, what: str = "Spark failed"
) -> Iterator[None]:
    """On the driver, around a Spark action."""
    try:
        yield
    except FeatimpError:
        raise
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("pyspark", "py4j", "grpc"):
            raise
        raise _explained(str(error), kind, what) from error


def _explained(text: str, kind: type[FeatimpError], what: str) -> FeatimpError:
    if relayed := _RELAYED.search(text):
        return getattr(errors, relayed[1])(bytes.fromhex(relayed[2]).decode())
    if missing := _MISSING_MODULE.search(text):
        return SetupError(
            f"The Spark workers cannot import {missing[1]!r}. Install it on every node, or ship "
            "the environment with --archives; PYSPARK_PYTHON names the workers' interpreter."
        )
    if "Traceback (most recent call last)" in text:
        python = re.findall(
            r"^[\w.]+(?:Error|Exception)\b.*", text.partition("\tat ")[0], re.MULTILINE
        )
        causes = python or text.strip().splitlines()
    else:
        causes = _JAVA_CAUSE.findall(text) or text.strip().splitlines()[:1] or [""]
    return kind(f"{what}: {causes[-1].strip()[:600]}")
