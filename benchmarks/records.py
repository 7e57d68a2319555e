"""A section's rows as a JSON file, which keeps every run's time."""

import json
from dataclasses import is_dataclass

from benchmarks.measure import Comparison, Multiple, Timing

_KINDS = {kind.__name__: kind for kind in (Comparison, Multiple, Timing)}


def save_each(rows, path):
    """Write the file anew after each row that is measured, so that a failure loses no other."""
    path.unlink(missing_ok=True)  # older rows must not pass for this run's
    done = []
    for row in rows:
        done.append(row)
        path.write_text(json.dumps(done, indent=1, default=_encoded))
        print(" ", row, flush=True)


def load(path):
    return json.loads(path.read_text(), object_hook=_decoded)


def _encoded(record):
    if not is_dataclass(record):
        raise TypeError(f"Cannot save {record!r}")
    return {"kind": type(record).__name__, **vars(record)}


def _decoded(fields):
    return _KINDS[fields.pop("kind")](**fields) if "kind" in fields else fields
