"""Compute a digest of a fitted model that is the same each time that the model is loaded."""

from __future__ import annotations

from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher


class _Hasher(NumpyHasher):
    """Hashes as joblib does, but takes an array of records field by field."""

    def save(self, value: Any) -> None:
        # The bytes between a record's fields, as in scikit-learn's tree nodes, are arbitrary.
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = [(name, value[name].copy()) for name in value.dtype.names]
        super().save(value)


def fingerprint_of(model: Any) -> str:
    """Return a digest of everything that a fitted object would pickle."""
    return str(_Hasher().hash(model))
