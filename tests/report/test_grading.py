"""A grade sees what one large value hides, and passes over what is harmless."""

import numpy as np
import pytest

from lingvo_lite.metrics.grading import grade


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def rounded(want):
    step = (max(want.max(), 0) - min(want.min(), 0)) / 255
    return np.round(want / step) * step


@pytest.mark.parametrize("examples", [8, 64])
@pytest.mark.parametrize("classes", [1, 10])
def test_scores_that_are_lost_beside_boxes_are_seen(examples, classes):
    want = 1 / (1 + np.exp(-normal(examples, 4 + classes))) * ([640] * 4 + [1] * classes)
    result = grade(rounded(want), want)
    assert result.snr_db > 45 and result.weakest_db < 4
    assert result.weak_channels == tuple(range(4, 4 + classes))


def test_channels_may_come_first():
    want = np.abs(normal(2, 6, 100)) * np.array([200] * 4 + [0.2] * 2)[:, None]
    assert grade(rounded(want), want).weak_channels == (4, 5)


def test_a_large_mean_is_no_signal():
    want = 1013 + normal(64, 1)
    result = grade(want + normal(64, 1, seed=1) / 2, want)
    assert result.snr_db > 60 and result.weakest_db == pytest.approx(6, abs=1.5)


def test_one_large_example_hides_nothing():
    want = normal(32, 4)
    want[0] *= 1e4
    result = grade(rounded(want), want)
    assert result.snr_db > 30 and result.typical_example_db < 3


def test_one_spoilt_example_is_seen():
    want = normal(64, 10)
    got = np.concatenate([want[:-1], -want[-1:]])
    result = grade(got, want)
    assert result.worst_example_db < 0 and result.agreement == 63 / 64


def harmless_outputs():
    steady = normal(64, 4) * [1, 1, 0, 1e-3] + [0, 0, 0, 2]
    odds = np.exp(normal(64, 10) * 2 - np.arange(10))
    return [steady, odds / odds.sum(1, keepdims=True), normal(8, 1000)]


@pytest.mark.parametrize("want", harmless_outputs(), ids=["steady", "rare classes", "logits"])
def test_harmless_channels_do_not_lower_the_grade(want):
    result = grade(want + normal(*want.shape, seed=1) / 100, want)
    assert result.weakest_db > result.snr_db - 4
