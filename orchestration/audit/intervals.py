"""Every share that the audit shows comes with its interval."""

import math
from functools import lru_cache
from typing import NamedTuple

from scipy import stats

CONFIDENCE = 0.95

Interval = tuple[float, float]


class Share(NamedTuple):
    """This is a fraction with its 95% interval."""

    value: float
    low: float
    high: float
    blind: float | None = None

    @classmethod
    def exact(cls, hits: int, count: int) -> "Share":
        return cls(hits / count, *exact_bounds(hits, count))

    @classmethod
    def around(cls, value: float, error: float) -> "Share":
        return cls(value, max(value - error, 0), min(value + error, 1))

    @property
    def interval(self) -> str:
        """It is rounded outward."""
        return f"{math.floor(round(100 * self.low, 6))}–{math.ceil(round(100 * self.high, 6))}%"

    def __str__(self) -> str:
        return f"{percent(self.value)} ({self.interval})"


@lru_cache(4096)  # An audit of thousands of short runs asks for the same few.
def exact_bounds(hits: int, count: int, confidence: float = CONFIDENCE) -> Interval:
    interval = stats.binomtest(hits, count).proportion_ci(confidence)
    return float(interval.low), float(interval.high)


def percent(fraction: float) -> str:
    """A little is never rounded to nothing, nor nearly all to all."""
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"
