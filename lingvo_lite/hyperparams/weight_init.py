"""How a weight starts out, as Params."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lingvo_lite.hyperparams import keys
from lingvo_lite.hyperparams.params import Params


class _Fans(NamedTuple):
    first: float
    inward: float
    outward: float

    @property
    def mean(self) -> float:
        return (self.inward + self.outward) / 2


_Spread = Callable[[float, _Fans], float]
_GAUSSIANS: dict[str, _Spread] = {
    "gaussian": lambda s, fans: s,
    "gaussian_sqrt_dim": lambda s, fans: s / math.sqrt(fans.first),
    "gaussian_sqrt_fanin": lambda s, fans: s / math.sqrt(fans.inward),
    "gaussian_sqrt_fanout": lambda s, fans: s / math.sqrt(fans.outward),
    "gaussian_sqrt_fanavg": lambda s, fans: s / math.sqrt(fans.mean),
}
_UNIFORMS: dict[str, _Spread] = {
    "uniform": lambda s, fans: s,
    "uniform_sqrt_dim": lambda s, fans: s / math.sqrt(fans.first),
    "xavier": lambda s, fans: s * math.sqrt(3 / fans.mean),
    "geo_mean_xavier": lambda s, fans: s * math.sqrt(3 / math.sqrt(fans.inward * fans.outward)),
    "uniform_unit_scaling": lambda s, fans: s * math.sqrt(3 / fans.inward),
    "uniform_unit_scaling_fan_avg": lambda s, fans: math.sqrt(3 * s / fans.mean),
    "kaiming_uniform_fanin_relu": lambda s, fans: math.sqrt(6 / fans.inward),
    "kaiming_uniform_fanin_leakyrelu": lambda s, fans: math.sqrt(6 / (1 + s * s) / fans.inward),
}
_METHODS: dict[str, tuple[str, _Spread]] = {
    "constant": ("constant", lambda s, fans: s),
    "uniform_positive": ("positive", lambda s, fans: s),
    **{name: ("uniform", width_of) for name, width_of in _UNIFORMS.items()},
    **{name: ("gaussian", width_of) for name, width_of in _GAUSSIANS.items()},
    **{f"truncated_{name}": ("truncated", width_of) for name, width_of in _GAUSSIANS.items()},
}


def distribution(init: Params, shape: Sequence[int]) -> tuple[str, float]:
    """Returns the family of distribution for a weight of `shape`, and its bound or deviation."""
    if init.method not in _METHODS:
        raise ValueError(
            f"params_init.method={init.method!r} is unknown. "
            f"{keys.suggest(str(init.method), _METHODS)}"
        )
    if init.custom_v_init is not None:
        raise ValueError("params_init.custom_v_init is not supported. Assign the weight instead.")
    if not isinstance(init.scale, numbers.Real):
        raise ValueError(f"params_init.scale={init.scale!r} must be a number.")
    if init.seed is not None and not isinstance(init.seed, numbers.Integral):
        raise ValueError(f"params_init.seed={init.seed!r} must be a whole number, or None.")
    *leading, inputs, outputs = (1, *shape)
    field = math.prod(leading)
    family, width_of = _METHODS[init.method]
    return family, width_of(float(init.scale), _Fans(shape[0], inputs * field, outputs * field))


def _maker(method: str, default_scale: float = 1.0) -> Any:
    def make(scale: float = default_scale, seed: int | None = None) -> Params:
        p = Params()
        p.Define("method", method, "The distribution; see WeightInit.")
        p.Define("scale", scale, "Scale of the distribution.")
        p.Define("seed", seed, "Seed for this weight. None derives one from random_seed.")
        p.Define("custom_v_init", None, "Kept for Lingvo dumps; must be None.")
        p.Freeze()
        return p

    make.__doc__ = f"Returns frozen Params for the method {method!r}."
    return staticmethod(make)


class WeightInit:
    """Values for a layer's `params_init`. Each method takes `scale` and `seed`.

    Example:
        >>> WeightInit.Gaussian(0.02).method
        'gaussian'
    """

    Constant = _maker("constant")
    Gaussian = _maker("gaussian")
    GaussianSqrtDim = _maker("gaussian_sqrt_dim")
    GaussianSqrtFanAvg = _maker("gaussian_sqrt_fanavg")
    GaussianSqrtFanIn = _maker("gaussian_sqrt_fanin")
    GaussianSqrtFanOut = _maker("gaussian_sqrt_fanout")
    GeoMeanXavier = _maker("geo_mean_xavier")
    KaimingUniformFanInLeakyRelu = _maker("kaiming_uniform_fanin_leakyrelu", math.sqrt(5))
    KaimingUniformFanInRelu = _maker("kaiming_uniform_fanin_relu")
    TruncatedGaussian = _maker("truncated_gaussian")
    TruncatedGaussianSqrtDim = _maker("truncated_gaussian_sqrt_dim")
    TruncatedGaussianSqrtFanIn = _maker("truncated_gaussian_sqrt_fanin")
    TruncatedGaussianSqrtFanOut = _maker("truncated_gaussian_sqrt_fanout")
    Uniform = _maker("uniform")
    UniformPositive = _maker("uniform_positive")
    UniformSqrtDim = _maker("uniform_sqrt_dim")
    UniformUnitScaling = _maker("uniform_unit_scaling")
    UniformUnitScalingFanAvg = _maker("uniform_unit_scaling_fan_avg")
    Xavier = _maker("xavier")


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
        shape: Its sizes.
        init: A WeightInit. By default, Xavier's.
        dtype: Its type. By default, that of the layer's other weights.
        collections: No effect; for Lingvo's layers.
    """
    p = Params()
    p.Define("shape", shape, "The sizes of the weight.")
    p.Define("init", WeightInit.Xavier() if init is None else init, "How it starts out.")
    p.Define("dtype", dtype, "Its type.")
    return p
