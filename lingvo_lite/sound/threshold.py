"""Chooses a detector's threshold from what it made of held-out sound."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from lingvo_lite.sound.rates import CONFIDENCE, Rate
from lingvo_lite.sound.trial import Tally

LEAST_SHARE_OF_HITS = 0.5
"""No threshold gives up more of the hits than this leaves, so a weak model is not made deaf."""
_COST_OF_ALL_HITS = 10
_ENOUGH_EVENTS = 10
_STEPS = np.arange(2, 100) / 100
_LEAST_FOR_A_RATE = 0.5


def by_cost(tallies: Sequence[Tally], false_accept_cost: float) -> float:
    """Returns the threshold with the most hits, after paying for each false accept with hits.

    A short stream has few errors, so neighbouring thresholds count too, and the middle one of
    equals wins. That keeps the choice away from the edge of a cliff.

    A weak model would gain most by hearing nothing. So for each unit of the cost, the threshold
    may give up only a tenth of the hits that are possible.
    """
    gains = np.pad(_gains(tallies, false_accept_cost), 2, "edge")
    smoothed = np.convolve(gains, [1, 2, 3, 2, 1], "valid")
    allowed = _hears(tallies, max(LEAST_SHARE_OF_HITS, 1 - false_accept_cost / _COST_OF_ALL_HITS))
    best = np.flatnonzero(allowed & (smoothed == smoothed[allowed].max()))
    return tallies[best[len(best) // 2]].threshold


def lowest_by_cost(tallies: Sequence[Tally], false_accept_cost: float) -> float:
    """Returns the threshold below which the false accepts cost more than the hits gain."""
    return tallies[int(np.argmax(_gains(tallies, false_accept_cost)))].threshold


def highest_that_hears(tallies: Sequence[Tally]) -> float:
    """Returns the highest threshold that is not deaf, or the lowest of all if none has a hit."""
    allowed = _hears(tallies, LEAST_SHARE_OF_HITS)
    heard = [x.threshold for x, passes in zip(tallies, allowed, strict=True) if passes and x.hits]
    return max(heard, default=tallies[0].threshold)


def by_rate(rate_at: Callable[[float], Rate], an_hour: float) -> float:
    """Returns the lowest threshold at which false accepts should stay within the wanted rate.

    Held-out sound has too few false accepts at that rate to count them. So this takes the upper
    bound of the rate at a lower threshold, where there are enough. From there, the false accepts
    of a calibrated model fall at least as fast as the threshold's odds rise. The counts at the
    result must not contradict that. If no threshold will do, the result is 1.
    """
    rates = [rate_at(threshold) for threshold in _STEPS.tolist()]
    events, expected = np.array([rate.events for rate in rates]), an_hour * rates[0].hours
    anchor = np.flatnonzero(events >= max(_ENOUGH_EVENTS, expected)).max(initial=0)
    odds = _STEPS / (1 - _STEPS)
    fits = rates[anchor].upper_bound * odds[anchor] / odds <= an_hour
    # A low threshold is seldom released, which can make its count small too.
    most_from_here = np.maximum.accumulate(events[::-1])[::-1]
    fits &= most_from_here <= scipy.stats.poisson.ppf(CONFIDENCE, expected)
    return float(_STEPS[fits & (_STEPS >= _LEAST_FOR_A_RATE)].min(initial=1))


def _gains(tallies: Sequence[Tally], false_accept_cost: float) -> list[float]:
    return [tally.hits - false_accept_cost * tally.false_accepts for tally in tallies]


def _hears(tallies: Sequence[Tally], share: float) -> np.ndarray:
    hits = np.array([tally.hits for tally in tallies])
    return np.asarray(hits >= share * hits.max())
