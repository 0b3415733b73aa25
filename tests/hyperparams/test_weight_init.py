import math

import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.hyperparams.weight_init import distribution
from tests.helpers import make

FAN_IN, FAN_OUT = 9 * 40, 9 * 60
UNIFORM = 1 / math.sqrt(3)  # The deviation of a uniform distribution on -1..1.
TRUNCATED = 0.8796  # That of a unit normal one cut at -2..2.


def kernel(init, **settings):
    layer = make(ll.layers.Conv2DLayer, filter_shape=(3, 3, 40, 60), params_init=init, **settings)
    layer.build((1, 4, 4, 40))
    return layer.w.numpy()


@pytest.mark.parametrize(
    ("method", "deviation"),
    [
        ("Gaussian", 2),
        ("GaussianSqrtDim", 2 / math.sqrt(3)),
        ("GaussianSqrtFanOut", 2 / math.sqrt(FAN_OUT)),
        ("GaussianSqrtFanAvg", 2 * math.sqrt(2 / (FAN_IN + FAN_OUT))),
        ("TruncatedGaussianSqrtFanIn", TRUNCATED * 2 / math.sqrt(FAN_IN)),
        ("UniformPositive", UNIFORM),
        ("Xavier", UNIFORM * 2 * math.sqrt(6 / (FAN_IN + FAN_OUT))),
        ("GeoMeanXavier", UNIFORM * 2 * math.sqrt(3 / math.sqrt(FAN_IN * FAN_OUT))),
        ("UniformUnitScalingFanAvg", UNIFORM * math.sqrt(12 / (FAN_IN + FAN_OUT))),
        ("KaimingUniformFanInLeakyRelu", UNIFORM * math.sqrt(6 / (5 * FAN_IN))),
    ],
)
def test_spread(method, deviation):
    assert kernel(getattr(ll.WeightInit, method)(2.0)).std() == pytest.approx(deviation, rel=0.02)


def test_a_seed_repeats_weights_but_not_between_layers():
    first, again, other = (kernel(ll.WeightInit.Xavier(), name=n, random_seed=1) for n in "aab")
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", [name for name in vars(ll.WeightInit) if name[0].isupper()])
def test_the_formula_in_a_docstring_is_the_one_that_is_used(name):
    method = getattr(ll.WeightInit, name)
    terms = {"scale": 0.7, "dim": 3, "fan_in": 30, "fan_out": 42, "fan_avg": 36, "sqrt": np.sqrt}
    _, spread = distribution(method(0.7), (3, 2, 5, 7))
    assert spread == pytest.approx(eval(method.__doc__.split("`")[1], terms))
