"""Every error that the product raises on purpose. A message names the cause, then the remedy."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable


class FeatimpError(Exception):
    """The base of all errors; the command line prints these without a stack trace."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class ModelError(FeatimpError):
    """The model cannot be loaded or explained, or it raised an error of its own."""


class DataError(FeatimpError):
    """The data cannot be read, or does not fit the model."""


class OptionError(FeatimpError):
    """An argument, flag or job-file key is wrong."""


class LimitError(FeatimpError):
    """The job is past one of the limits in `spark_featimp.limits`."""


class SetupError(FeatimpError):
    """Java, Spark, a package or storage is missing or unreachable."""


SECRET_NAME = r"(?:password|passwd|pwd|secret|token|credential|signature|sig\b|sas\b|key\b)"
_URI_USER = re.compile(r"(?<=://)[^/\s:@]*:[^\s@]*@")
_URI_SECRET = re.compile(rf"([?&;][\w.-]*{SECRET_NAME}[\w.-]*=)[^&;\s'\"]+", re.IGNORECASE)


def redact(text: str) -> str:
    """Blank the credentials of any URI or connection string in `text`."""
    return _URI_SECRET.sub(r"\1***", _URI_USER.sub("***@", text))


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    quoted = [repr(value.item() if hasattr(value, "item") else value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def near_matches(name: str, known: Iterable[str]) -> str:
    """A ` (did you mean ...?)` clause, or nothing when no known name is close."""
    by_folded = {other.casefold().strip(): other for other in known}
    close = difflib.get_close_matches(name.casefold().strip(), by_folded, n=3)
    return f" (did you mean {listing(by_folded[match] for match in close)}?)" if close else ""
