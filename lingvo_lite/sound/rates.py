"""A count of false accepts, with the time that it took and what that proves."""

from typing import NamedTuple

import scipy

CONFIDENCE = 0.95


class Rate(NamedTuple):
    """Events that are taken to come independently of each other.

    Example:
        >>> print(Rate(0, 0.05))
        0 in 3.0 minutes; at most 60 an hour, with 95% confidence
        >>> print(Rate(3, 2.0))
        3 in 2.0 hours, or 1.5 an hour; at most 3.9 an hour, with 95% confidence
    """

    events: int
    hours: float

    @property
    def an_hour(self) -> float:
        return self.events / self.hours

    @property
    def upper_bound(self) -> float:
        """The highest rate of a Poisson process that could plausibly have given so few events."""
        return float(scipy.special.gammaincinv(self.events + 1, CONFIDENCE)) / self.hours

    def __str__(self) -> str:
        seen = f", or {_rounded(self.an_hour)} an hour" if self.events else ""
        bound = f"at most {_rounded(self.upper_bound)} an hour, with {CONFIDENCE:.0%} confidence"
        return f"{self.events:,} in {duration(self.hours)}{seen}; {bound}"


def duration(hours: float) -> str:
    if hours >= 1.5:
        return f"{hours:,.1f} hours"
    return f"{60 * hours:.1f} minutes" if hours >= 1 / 60 else f"{3600 * hours:.1f} seconds"


def _rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
