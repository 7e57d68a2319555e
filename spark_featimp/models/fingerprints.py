"""Compute a digest of a fitted model that is the same each time that the model is loaded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher


@dataclass
class _Field:
    """Stands for one field of some records. The hasher keeps what it is given, so not a copy."""

    records: np.ndarray
    name: str


class _Hasher(NumpyHasher):
    """Hashes as joblib does, but takes an array of records field by field."""

    def save(self, value: Any) -> None:
        # The bytes between a record's fields, as in scikit-learn's tree nodes, are arbitrary.
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = [(name, _Field(value, name)) for name in value.dtype.names]
        elif isinstance(value, _Field):
            value = value.records[value.name].copy()
        super().save(value)


def fingerprint_of(model: Any) -> str:
    """Return a digest of everything that a fitted object would pickle."""
    return str(_Hasher().hash(model))
