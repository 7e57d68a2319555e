"""Timing, and the record of one comparison."""

import statistics
import time
from dataclasses import dataclass, field
from functools import partial

import numpy as np

LONG_SECONDS = 15
SCIKIT_LEARN_ROWS = 100_000
"""The fewest rows that scikit-learn is timed on. It pays for checks in every call of `predict`."""


@dataclass(frozen=True)
class Effort:
    runs: int = 3
    scale: float = 1.0
    """Multiplies every number of rows."""

    def rows(self, n_rows):
        return max(int(n_rows * self.scale), min(n_rows, 1_000))

    def seconds(self, work, warm_up=None):
        """The median time of `work`. A long run averages the noise out by itself."""
        if warm_up is not None:
            warm_up()
        times = []
        for _ in range(self.runs):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
            if times[0] > LONG_SECONDS:
                break
        return statistics.median(times)

    def peer_seconds(self, work, n_rows, fewest=None):
        """Return the seconds of `work(n_rows)`, and the numbers of rows that it was timed on.

        A slow peer is timed on `fewest` rows and on twice as many. The two times give its fixed
        cost and its cost per row, and only the second grows with the rows.
        """
        sizes = [n_rows] if fewest is None or 2 * fewest >= n_rows else [fewest, 2 * fewest]
        times = [self.seconds(partial(work, size)) for size in sizes]
        if len(sizes) == 1:
            return times[0], sizes
        per_row = max(times[1] - times[0], 0) / (sizes[1] - sizes[0])
        return times[1] + per_row * (n_rows - sizes[1]), sizes


ONCE = Effort(runs=1)


@dataclass
class Comparison:
    work: str
    n_rows: int
    seconds: float
    must_reach: float | None = None
    aim: float | None = None
    peers: dict = field(default_factory=dict)
    """By name: the seconds for `n_rows`, and the numbers of rows that were timed to find that."""

    def beside(self, peer, seconds, sizes=None):
        self.peers[peer] = seconds, sizes or [self.n_rows]
        ratio = seconds / self.seconds
        print(
            f"  {self.work}: {self.seconds:.2f} s, {ratio:.1f}x {peer}",
            flush=True,
        )
        return self


def require_equal(ours, theirs, share=1e-4):
    """Values come before times. The default allows for peers that sum in float32."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(np.asarray(theirs)).max())
