"""Runs the command line: `spark-featimp run | check | report`."""

from __future__ import annotations

import logging
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name

from spark_featimp.cli.parser import parse_flags
from spark_featimp.errors import FeatimpError
from spark_featimp.redaction import redact


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command that `argv` names, by default that of this process.

    It returns on success and raises on failure, which is what a Databricks wheel task expects.
    """
    flags = parse_flags(list(sys.argv[1:] if argv is None else argv))
    try:
        with _messages(flags["verbose"]):
            # Imported only now, since `--help` needs none of it and `report` needs no Spark.
            module = "publishing" if flags["command"] == "report" else "run"
            resolve_name(f"{__name__}.{module}:{flags['command']}")(flags)
    except KeyboardInterrupt:
        raise SystemExit("Interrupted.") from None
    except Exception as error:
        raise SystemExit(redact(_described(error, flags["verbose"]))) from None
    finally:
        if session := sys.modules.get("spark_featimp.spark.session"):
            session.stop_our_session()


def _described(error: Exception, verbose: bool) -> str:
    if verbose:
        return traceback.format_exc()
    if isinstance(error, FeatimpError):
        return f"error: {error}"
    return f"error: {type(error).__name__}: {redact(str(error))[:600]} (--verbose shows where)"


def _is_not_interrupt(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[0] is KeyboardInterrupt)


@contextmanager
def _messages(verbose: bool) -> Iterator[None]:
    """Show this package's log on standard error, and Spark's only if `verbose`.

    All is undone afterwards, so that a host process gets its own settings back.
    """
    logger, handler = logging.getLogger("spark_featimp"), logging.StreamHandler()
    with ExitStack() as undo, warnings.catch_warnings():
        undo.callback(logger.setLevel, logger.level)
        undo.callback(setattr, logger, "propagate", logger.propagate)
        undo.callback(logger.removeHandler, handler)
        logger.setLevel(logging.DEBUG if verbose else logging.INFO)
        logger.propagate = False
        logger.addHandler(handler)
        # py4j logs Ctrl-C with a stack trace, on the root logger.
        logging.root.addFilter(_is_not_interrupt)
        undo.callback(logging.root.removeFilter, _is_not_interrupt)
        if not verbose:
            warnings.filterwarnings("ignore", module="pyspark")
        yield
