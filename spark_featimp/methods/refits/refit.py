"""The description of one refit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Refit(NamedTuple):
    """Says which columns a fit does without, and which repeat it is."""

    group: str | None
    """None for the baseline, which keeps every column."""
    dropped: tuple[str, ...]
    repeat: int

    def seed(self, random_state: int) -> int | None:
        """Return its seed, or None for the first repeat, which keeps the estimator's own."""
        seeds = np.random.SeedSequence([random_state, self.repeat]).generate_state(1)
        return int(seeds[0] >> 1) if self.repeat else None
