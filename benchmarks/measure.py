"""Timing, and the record of one comparison."""

import statistics
import time
from dataclasses import dataclass, field

import numpy as np

LONG_SECONDS = 15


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


ONCE = Effort(runs=1)


@dataclass
class Comparison:
    work: str
    n_rows: int
    seconds: float
    must_reach: float | None = None
    aim: float | None = None
    peers: dict = field(default_factory=dict)
    """By name: the seconds for `n_rows`, and the rows that were timed to find that."""

    def beside(self, peer, n_rows, seconds):
        self.peers[peer] = seconds * self.n_rows / n_rows, n_rows
        ratio = self.peers[peer][0] / self.seconds
        print(
            f"  {self.work}: {self.seconds:.2f} s, {ratio:.1f}x {peer}",
            flush=True,
        )
        return self


def require_equal(ours, theirs, share=1e-4):
    """Values come before times. The default allows for peers that sum in float32."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(np.asarray(theirs)).max())
