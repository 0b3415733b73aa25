"""How a weight starts out, as Params."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams.params import Params


class _Fans(NamedTuple):
    first: float
    inward: float
    outward: float

    @property
    def mean(self) -> float:
        return (self.inward + self.outward) / 2


_Width = Callable[[float, _Fans], float]
_GAUSSIANS: dict[str, _Width] = {
    "gaussian": lambda s, fans: s,
    "gaussian_sqrt_dim": lambda s, fans: s / math.sqrt(fans.first),
    "gaussian_sqrt_fanin": lambda s, fans: s / math.sqrt(fans.inward),
    "gaussian_sqrt_fanout": lambda s, fans: s / math.sqrt(fans.outward),
    "gaussian_sqrt_fanavg": lambda s, fans: s / math.sqrt(fans.mean),
}
_UNIFORMS: dict[str, _Width] = {
    "uniform": lambda s, fans: s,
    "uniform_sqrt_dim": lambda s, fans: s / math.sqrt(fans.first),
    "xavier": lambda s, fans: s * math.sqrt(3 / fans.mean),
    "geo_mean_xavier": lambda s, fans: s * math.sqrt(3 / math.sqrt(fans.inward * fans.outward)),
    "uniform_unit_scaling": lambda s, fans: s * math.sqrt(3 / fans.inward),
    "uniform_unit_scaling_fan_avg": lambda s, fans: math.sqrt(3 * s / fans.mean),
    "kaiming_uniform_fanin_relu": lambda s, fans: math.sqrt(6 / fans.inward),
    "kaiming_uniform_fanin_leakyrelu": lambda s, fans: math.sqrt(6 / (1 + s * s) / fans.inward),
}
_METHODS: dict[str, tuple[str, _Width]] = {
    "constant": ("constant", lambda s, fans: s),
    "uniform_positive": ("positive", lambda s, fans: s),
    **{name: ("uniform", width_of) for name, width_of in _UNIFORMS.items()},
    **{name: ("gaussian", width_of) for name, width_of in _GAUSSIANS.items()},
    **{f"truncated_{name}": ("truncated", width_of) for name, width_of in _GAUSSIANS.items()},
}
_FAMILY_DOCS = {
    "constant": "Every value is",
    "positive": "Uniform from 0 to",
    "uniform": "Uniform, with the bound",
    "gaussian": "Gaussian, with the standard deviation",
    "truncated": "Truncated Gaussian, with the standard deviation",
}


def distribution(init: Params, shape: Sequence[int]) -> tuple[str, float]:
    """Returns the family of distribution for a weight of `shape`, and its bound or deviation."""
    if init.method not in _METHODS:
        raise UserError(
            f"params_init.method={init.method!r} is unknown. "
            f"{wording.suggest(str(init.method), _METHODS)}"
        )
    if init.custom_v_init is not None:
        raise UserError("params_init.custom_v_init is not supported. Assign the weight instead.")
    if not isinstance(init.scale, numbers.Real):
        raise UserError(f"params_init.scale={init.scale!r} must be a number.")
    if init.seed is not None and not isinstance(init.seed, numbers.Integral):
        raise UserError(f"params_init.seed={init.seed!r} must be a whole number, or None.")
    *leading, inputs, outputs = (1, *shape)
    field = math.prod(leading)
    family, width_of = _METHODS[init.method]
    return family, width_of(float(init.scale), _Fans(shape[0], inputs * field, outputs * field))


def _maker(method: str, formula: str, default_scale: float = 1.0) -> Any:
    def make(scale: float = default_scale, seed: int | None = None) -> Params:
        p = Params()
        p.Define("method", method, "The distribution; see WeightInit.")
        p.Define("scale", scale, "Scale of the distribution.")
        p.Define("seed", seed, "Seed for this weight. None derives one from random_seed.")
        p.Define("custom_v_init", None, "Kept for Lingvo dumps; must be None.")
        p.Freeze()
        return p

    make.__doc__ = f"{_FAMILY_DOCS[_METHODS[method][0]]} `{formula}`."
    return staticmethod(make)


class WeightInit:
    """The ways to initialize a weight. Assign the result of a method to a layer's `params_init`.

    A uniform distribution reaches as far as its bound on both sides of 0. A truncated Gaussian
    draws a value again if it lies beyond two standard deviations.

    In the formulas, `dim` is the size of the weight's first axis. `fan_in` and `fan_out` are the
    sizes of its last two axes, each times the size of the window. `fan_avg` is their mean.

    Example:
        >>> WeightInit.Gaussian(0.02).method
        'gaussian'
    """

    Constant = _maker("constant", "scale")
    Gaussian = _maker("gaussian", "scale")
    GaussianSqrtDim = _maker("gaussian_sqrt_dim", "scale / sqrt(dim)")
    GaussianSqrtFanAvg = _maker("gaussian_sqrt_fanavg", "scale / sqrt(fan_avg)")
    GaussianSqrtFanIn = _maker("gaussian_sqrt_fanin", "scale / sqrt(fan_in)")
    GaussianSqrtFanOut = _maker("gaussian_sqrt_fanout", "scale / sqrt(fan_out)")
    GeoMeanXavier = _maker("geo_mean_xavier", "scale * sqrt(3 / sqrt(fan_in * fan_out))")
    KaimingUniformFanInLeakyRelu = _maker(
        "kaiming_uniform_fanin_leakyrelu", "sqrt(6 / (1 + scale**2) / fan_in)", math.sqrt(5)
    )
    KaimingUniformFanInRelu = _maker("kaiming_uniform_fanin_relu", "sqrt(6 / fan_in)")
    TruncatedGaussian = _maker("truncated_gaussian", "scale")
    TruncatedGaussianSqrtDim = _maker("truncated_gaussian_sqrt_dim", "scale / sqrt(dim)")
    TruncatedGaussianSqrtFanIn = _maker("truncated_gaussian_sqrt_fanin", "scale / sqrt(fan_in)")
    TruncatedGaussianSqrtFanOut = _maker("truncated_gaussian_sqrt_fanout", "scale / sqrt(fan_out)")
    Uniform = _maker("uniform", "scale")
    UniformPositive = _maker("uniform_positive", "scale")
    UniformSqrtDim = _maker("uniform_sqrt_dim", "scale / sqrt(dim)")
    UniformUnitScaling = _maker("uniform_unit_scaling", "scale * sqrt(3 / fan_in)")
    UniformUnitScalingFanAvg = _maker("uniform_unit_scaling_fan_avg", "sqrt(3 * scale / fan_avg)")
    Xavier = _maker("xavier", "scale * sqrt(3 / fan_avg)")


def default_init() -> Params:
    """Returns the default `params_init`. A child layer that still has it inherits its parent's."""
    init: Params = WeightInit.Xavier(1.000001)
    return init


def WeightParams(
    shape: Sequence[int],
    init: Params | None = None,
    dtype: object = None,
    collections: Sequence[str] | None = None,
) -> Params:
    """Describes a weight for `BaseLayer.CreateVariable`.

    Args:
        shape: The shape of the weight.
        init: Its initial values, as a `WeightInit`. The default is `WeightInit.Xavier()`.
        dtype: Its type. The default is that of the layer's other weights.
        collections: Has no effect. It is accepted so that layers from Lingvo need no change.
    """
    p = Params()
    p.Define("shape", shape, "The sizes of the weight.")
    p.Define("init", WeightInit.Xavier() if init is None else init, "How it starts out.")
    p.Define("dtype", dtype, "Its type.")
    return p
