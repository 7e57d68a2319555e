"""Every error that the product raises on purpose. A message names the cause, then the remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from spark_featimp.redaction import redact


class FeatimpError(Exception):
    """Every error that the package raises on purpose derives from this one.

    The message names the cause and then the remedy. The command line prints it without a stack
    trace.

    Attributes
    ----------
    problems : sequence of str
        Each message, if this error reports several. Otherwise it is empty.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> try:
    ...     sfi.impurity_importance(DecisionTreeRegressor())
    ... except sfi.FeatimpError as error:
    ...     print(type(error).__name__, str(error).split(". ")[0], sep=": ")
    ModelError: This DecisionTreeRegressor is not fitted
    """

    problems: Sequence[str] = ()
    """Each message, if this error reports several."""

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


@dataclass
class Problems:
    """Collects errors that do not depend on each other, to report them all at once."""

    found: list[FeatimpError] = field(default_factory=list)

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except FeatimpError as error:
            self.found.append(error)

    @contextmanager
    def fatal(self) -> Iterator[None]:
        """For a step that the later ones cannot do without."""
        n_known = len(self.found)
        with self.noted():
            yield
        if len(self.found) > n_known:
            self.raise_any()

    def raise_any(self) -> None:
        listed = (error.problems or [str(error)] for error in self.found)
        messages = list(dict.fromkeys(message for some in listed for message in some))
        if len(messages) == 1:
            raise self.found[0]
        if messages:
            lines = "".join(f"\n- {message}" for message in messages)
            error = type(self.found[0])(f"{len(messages)} problems:{lines}")
            error.problems = messages
            raise error


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    quoted = [repr(value.item() if hasattr(value, "item") else value) for value in values]
    quoted = [text if len(text) <= 120 else f"{text[:117]}..." for text in quoted]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def near_matches(name: str, known: Iterable[str]) -> str:
    """Return a ` (did you mean ...?)` clause, or nothing when no known name is close."""
    by_folded = {other.casefold().strip(): other for other in known}
    close = difflib.get_close_matches(name.casefold().strip(), by_folded, n=3)
    return f" (did you mean {listing(by_folded[match] for match in close)}?)" if close else ""
