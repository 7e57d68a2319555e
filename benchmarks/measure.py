"""Timing, the range that a time may lie in, and the records of what was compared."""

import math
import statistics
import time
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

LONG_SECONDS = 15
SCIKIT_LEARN_ROWS = 100_000
"""The rows that scikit-learn's cost per row is taken from. It pays for checks in every call."""
NOISE_OF_ONE_RUN, LEAST_NOISE = 0.15, 0.05
"""The shares of a time that its range spans to each side: if timed once, and otherwise at least."""


@dataclass(frozen=True)
class Timing:
    """Seconds, and the range from `low` to `high` that noise leaves them in."""

    seconds: float
    low: float
    high: float
    runs: list
    """The measured seconds: one list of runs for each piece of work that was timed."""
    scaled_from: str | None = None
    """What was timed, if that was less than the whole work."""

    @classmethod
    def of(cls, runs):
        """Return the median of some runs, with a range that holds them all."""
        median = statistics.median(runs)
        noise = median * (NOISE_OF_ONE_RUN if len(runs) == 1 else LEAST_NOISE)
        return cls(median, min(*runs, median - noise), max(*runs, median + noise), [list(runs)])

    def minus(self, other):
        """Return how much longer this takes than `other`, which is never less than nothing."""
        gaps = self.seconds - other.seconds, self.low - other.high, self.high - other.low
        return Timing(*(max(gap, 0) for gap in gaps), other.runs + self.runs)

    def per(self, count):
        """Return the time of one of `count` equal parts."""
        return Timing(self.seconds / count, self.low / count, self.high / count, self.runs)


class Ratio(NamedTuple):
    """One time divided by another, and the range that their own ranges allow."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, above, below):
        pairs = (above.seconds, below.seconds), (above.low, below.high), (above.high, below.low)
        return cls(*(top / bottom if bottom else math.inf for top, bottom in pairs))

    @property
    def is_level(self):
        """Whether noise could account for the difference between the two times."""
        return self.low <= 1 <= self.high

    def against_target(self, least):
        """Say how the ratio stands to the least that it must reach."""
        if self.value < least:
            return "missed"
        return "met" if self.low >= least else "met within noise"

    def against_limit(self, most):
        """Say how the ratio stands to the most that it may be."""
        if self.value > most:
            return "missed"
        return "met" if self.high <= most else "met within noise"


@dataclass(frozen=True)
class Effort:
    runs: int = 3
    scale: float = 1.0
    """Multiplies every number of rows."""

    def rows(self, n_rows):
        return max(int(n_rows * self.scale), min(n_rows, 1_000))

    def time(self, work, warm_up=None):
        """Return the `Timing` of `work`. Long work is run only once."""
        if warm_up is not None:
            warm_up()
        times = []
        for _ in range(self.runs):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
            if times[0] > LONG_SECONDS:
                break
        return Timing.of(times)

    def time_peer(self, work, size, samples=None, unit="rows"):
        """Return the `Timing` of `work(size)`, measured whole or scaled from two `samples`.

        A slow peer is timed once at each of two smaller sizes. They give its fixed cost and its
        cost per unit, and only the second grows with the size. The peer must be warm already.
        """
        if samples is None or samples[1] >= size:
            return self.time(partial(work, size))
        few, more = samples
        small, large = ONCE.time(partial(work, few)), ONCE.time(partial(work, more))
        step, n_steps = large.minus(small), (size - more) / (more - few)
        return Timing(
            large.seconds + n_steps * step.seconds,
            large.low + n_steps * step.low,
            large.high + n_steps * step.high,
            step.runs,
            f"{few:,} and {more:,} {unit}",
        )

    @property
    def scikit_learn_samples(self):
        """A size that shows scikit-learn's fixed cost, and one that shows its cost per row."""
        n_rows = self.rows(SCIKIT_LEARN_ROWS)
        return max(n_rows // 100, 100), n_rows


ONCE = Effort(runs=1)


@dataclass
class Comparison:
    """Our time for some work beside its peers' times."""

    work: str
    n_rows: int
    ours: Timing
    must_reach: float | None = None
    aim: float | None = None
    n_cores: int = 2
    peers: dict[str, Timing] = field(default_factory=dict)

    def beside(self, peer, timing):
        self.peers[peer] = timing
        return self

    def ratio_to(self, peer):
        return Ratio.of(self.peers[peer], self.ours)

    @property
    def fastest(self):
        return min(self.peers, key=lambda name: self.peers[name].seconds)

    @property
    def ratio(self):
        return self.ratio_to(self.fastest)

    @property
    def verdict(self):
        """How the target fares. A ratio that is level with the peer does not meet one of 1."""
        verdict = self.ratio.against_target(self.must_reach)
        is_undecided = self.ratio.is_level and self.must_reach >= 1 and verdict != "missed"
        return "level" if is_undecided else verdict

    def __str__(self):
        ratios = ", ".join(f"{self.ratio_to(name).value:.3g}x {name}" for name in self.peers)
        verdict = f"; {self.must_reach}x {self.verdict}" if self.must_reach else ""
        return f"{self.work}: {self.ours.seconds:.2f} s, {ratios}{verdict}"


@dataclass
class Multiple:
    """Our time for some work as a multiple of a base, such as the floor."""

    work: str
    ours: Timing
    base: Timing
    most: float
    aim: float | None = None

    @property
    def ratio(self):
        return Ratio.of(self.ours, self.base)

    @property
    def verdict(self):
        return self.ratio.against_limit(self.most)

    def __str__(self):
        times = f"{self.ours.seconds:.3g} s, {self.ratio.value:.2f} times {self.base.seconds:.3g} s"
        return f"{self.work}: {times}; {self.most} {self.verdict}"


def require_equal(ours, theirs, share=1e-4):
    """Values come before times. The default allows for peers that sum in float32."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(np.asarray(theirs)).max())
