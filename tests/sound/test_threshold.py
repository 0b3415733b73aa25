"""Rates of false accepts, and the thresholds that follow from them."""

import numpy as np
import pytest
import scipy

from lingvo_lite.sound import threshold
from lingvo_lite.sound.rates import Rate
from lingvo_lite.sound.trial import Tally


@pytest.mark.parametrize("events", [0, 1, 40])
def test_the_upper_bound_gives_so_few_events_one_time_in_twenty(events):
    assert scipy.stats.poisson.cdf(events, 3 * Rate(events, 3).upper_bound) == pytest.approx(0.05)


def test_the_threshold_keeps_away_from_both_kinds_of_error():
    hits, false_accepts = [50] * 10 + [40, 20, 0], [9, 4, 1] + [0] * 10
    tallies = [Tally(n, *pair) for n, pair in enumerate(zip(hits, false_accepts, strict=True))]
    assert [threshold.by_cost(tallies, cost) for cost in (3, 0)] == [6, 4]
    assert (threshold.lowest_by_cost(tallies, 3), threshold.highest_that_hears(tallies)) == (3, 10)


def test_no_cost_makes_a_weak_model_deaf():
    """Each hit comes with a false accept, so hearing nothing would gain most."""
    tallies = [Tally(n / 10, 100 - 11 * n, 100 - 11 * n) for n in range(10)]
    assert [threshold.by_cost(tallies, cost) for cost in (0, 3, 1000)] == [0, 0.2, 0.4]


def chosen(peaks, hours, an_hour):
    return threshold.by_rate(lambda t: Rate(int(np.sum(np.array(peaks) >= t)), hours), an_hour)


@pytest.mark.parametrize("hours, an_hour", [(1, 1), (1, 0.3), (10, 2)])
def test_a_wanted_rate_is_kept_and_not_by_far(hours, an_hour):
    """The model has 4 false accepts an hour at even odds, and half as many at twice the odds."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(40):
        odds = 0.01 / rng.random(rng.poisson(400 * hours))
        found = chosen(odds / (1 + odds), hours, an_hour)
        rates.append(4 * (1 - found) / found)
    assert np.mean(np.array(rates) <= an_hour) >= 0.85 and np.median(rates) > an_hour / 3


def test_less_evidence_calls_for_a_higher_threshold():
    assert (
        chosen([], 1, 1)
        == 0.5
        < chosen([], 0.02, 1)
        < chosen([], 0.005, 1)
        < chosen([], 0.005, 0.001)
        == 1
    )


def test_a_few_confident_false_accepts_are_not_explained_away():
    assert chosen([0.05] * 20, 1, 1) < 0.9 < chosen([0.05] * 20 + [0.905] * 5, 1, 1)
