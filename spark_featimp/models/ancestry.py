"""Recognise a class by the names of its bases, so that its library need not be imported."""

from __future__ import annotations

from typing import Any


def library_of(cls: type) -> str:
    """Return the top-level package that defines a class, such as "sklearn"."""
    return cls.__module__.partition(".")[0]


def base_names(instance: Any) -> set[str]:
    """Return the names of an object's class and of all its base classes."""
    return {base.__name__ for base in type(instance).__mro__}
