"""Activations, and layers that combine or reduce values without weights."""

import enum
import math
from typing import Any

import keras

from lingvo_lite import layers, ops
from lingvo_lite.importers.caffe.call import Blob, Call
from lingvo_lite.importers.caffe.converters.table import converts
from lingvo_lite.importers.caffe.schema import Count

_ACTIVATIONS = {"BNLL": "SOFTPLUS", "ReLU6": "RELU6", "Sigmoid": "SIGMOID", "TanH": "TANH"}
_AFFINE = {"scale": 1.0, "shift": 0.0}
_LONGEST_LRN = 1023


class Combination(enum.IntEnum):
    PROD = 0
    SUM = 1
    MAX = 2


class Reduction(enum.IntEnum):
    SUM = 1
    ASUM = 2
    SUMSQ = 3
    MEAN = 4


class Region(enum.IntEnum):
    ACROSS_CHANNELS = 0
    WITHIN_CHANNEL = 1


def _activation(call: Call, blob: Blob, name: str) -> Blob:
    return blob.holding(call.own(layers.ActivationLayer, activation=name)(blob.x))


def _affine(call: Call, x: Any, scale: float, shift: float = 0.0, suffix: str = "affine") -> Any:
    if (scale, shift) == (1, 0):
        return x
    return keras.layers.Rescaling(scale, shift, name=call.name(suffix), dtype="float32")(x)


@converts(*_ACTIVATIONS, sigmoid_param={}, tanh_param={})
def _plain(call: Call, blob: Blob) -> Blob:
    return _activation(call, blob, _ACTIVATIONS[call.layer.type])


@converts("ReLU", relu_param={"negative_slope": 0.0})
def _relu(call: Call, blob: Blob) -> Blob:
    if slope := call.spec.relu_param.negative_slope:
        return blob.holding(call.op(ops.Activation(name="LEAKY_RELU", slope=slope), blob.x))
    return _activation(call, blob, "RELU")


@converts("ELU", elu_param={"alpha": 1.0})
def _elu(call: Call, blob: Blob) -> Blob:
    if (alpha := call.spec.elu_param.alpha) != 1:
        return blob.holding(call.function("elu", blob.x, alpha=alpha))
    return _activation(call, blob, "ELU")


@converts("Swish", swish_param={"beta": 1.0})
def _swish(call: Call, blob: Blob) -> Blob:
    if (beta := call.spec.swish_param.beta) != 1:
        return blob.holding(call.function("swish", blob.x, beta=beta))
    return _activation(call, blob, "SWISH")


@converts("Clip", clip_param={"min": 0.0, "max": 0.0})
def _clip(call: Call, blob: Blob) -> Blob:
    p = call.spec.clip_param
    call.require(p.HasField("min") and p.HasField("max"), "it needs both min and max.")
    if (p.min, p.max) == (0, 6):
        return _activation(call, blob, "RELU6")
    return blob.holding(call.function("clip", blob.x, low=p.min, high=p.max))


@converts("AbsVal")
def _abs(call: Call, blob: Blob) -> Blob:
    return blob.holding(call.function("abs", blob.x))


@converts("Threshold", threshold_param={"threshold": 0.0})
def _threshold(call: Call, blob: Blob) -> Blob:
    limit = call.spec.threshold_param.threshold
    return blob.holding(call.function("threshold", blob.x, limit=limit))


@converts("Power", power_param={"power": 1.0, **_AFFINE})
def _power(call: Call, blob: Blob) -> Blob:
    p = call.spec.power_param
    x = _affine(call, blob.x, p.scale, p.shift, "" if p.power == 1 else "affine")
    return blob.holding(x if p.power == 1 else call.function("power", x, power=p.power))


def _log_of_base(call: Call, base: float) -> float:
    call.require(base == -1 or 0 < base != 1, f"base is {base}. Use -1 for e, or a positive one.")
    return 1.0 if base == -1 else math.log(base)


@converts("Exp", exp_param={"base": -1.0, **_AFFINE})
def _exp(call: Call, blob: Blob) -> Blob:
    p = call.spec.exp_param
    factor = _log_of_base(call, p.base)
    exponent = _affine(call, blob.x, p.scale * factor, p.shift * factor)
    return blob.holding(call.function("exp", exponent))


@converts("Log", log_param={"base": -1.0, **_AFFINE})
def _log(call: Call, blob: Blob) -> Blob:
    p = call.spec.log_param
    x = _affine(call, blob.x, p.scale, p.shift)
    return blob.holding(call.function("log", x, factor=1 / _log_of_base(call, p.base)))


@converts("Softmax", softmax_param={"axis": 1})
def _softmax(call: Call, blob: Blob) -> Blob:
    axis = call.axis(call.spec.softmax_param.axis, blob)
    layer = call.own(layers.ActivationLayer, activation="SOFTMAX")
    return blob.holding(call.on_axis(blob, axis, layer))


@converts("Eltwise", eltwise_param={"operation": Combination.SUM, "coeff": [0.0]})
def _eltwise(call: Call, first: Blob, second: Blob, *others: Blob) -> Blob:
    p, bottoms = call.spec.eltwise_param, (first, second, *others)
    shapes, parts = [blob.shape for blob in bottoms], [blob.x for blob in bottoms]
    call.require(len(set(shapes)) == 1, f"its bottoms {shapes} must have one shape.")
    if p.coeff:
        holds = len(p.coeff) == len(parts) and p.operation != Combination.PROD
        call.require(
            holds, f"coeff is {list(p.coeff)}. Give one for each bottom, and none for PROD."
        )
    if p.coeff and p.operation == Combination.SUM:
        parts = [_affine(call, x, coeff) for x, coeff in zip(parts, p.coeff, strict=True)]
    merge = (keras.layers.Multiply, keras.layers.Add, keras.layers.Maximum)[p.operation]
    return first.holding(merge(name=call.name(), dtype="float32")(parts))


@converts("Reduction", reduction_param={"operation": Reduction.SUM, "axis": 0, "coeff": 1.0})
def _reduction(call: Call, blob: Blob) -> Blob:
    p = call.spec.reduction_param
    axis = call.axis(p.axis, blob)
    x, axes = blob.x, [blob.stored_axis(i) for i in range(axis, blob.rank)]
    if axis > 2:
        x, axes = call.in_caffe_order(blob), list(range(axis, blob.rank))
    y = call.function("reduce", x, operation=Reduction(p.operation).name, axes=axes, coeff=p.coeff)
    return call.from_caffe_order(y, blob.shape[:axis])


_LRN = {"local_size": Count(5), "alpha": 1.0, "beta": 0.75, "k": 1.0, "norm_region": Region(0)}


@converts("LRN", lrn_param=_LRN)
def _lrn(call: Call, blob: Blob) -> Blob:
    p = call.spec.lrn_param
    call.require_images(blob)
    holds = p.local_size % 2 and p.local_size <= _LONGEST_LRN
    call.require(holds, f"local_size is {p.local_size}, and must be odd, up to {_LONGEST_LRN}.")
    settings = {"size": p.local_size, "alpha": p.alpha, "beta": p.beta}
    if p.norm_region == Region.WITHIN_CHANNEL:
        y = call.function("lrn_within", blob.x, **settings)
    else:
        call.context.weights.reserve(blob.shape[1] ** 2)
        y = call.function("lrn_across", blob.x, k=p.k, **settings)
    return blob.holding(y)


@converts("MVN", mvn_param={"normalize_variance": True, "across_channels": False, "eps": 1e-9})
def _mvn(call: Call, blob: Blob) -> Blob:
    p = call.spec.mvn_param
    blob = call.reshape(blob, blob.shape + (1,) * (4 - blob.rank))
    call.require_images(blob)
    axes, inner = [1, 2, 3][: 2 + p.across_channels], 0.0 if p.normalize_variance else None
    return blob.holding(call.function("standardize", blob.x, axes=axes, inner=inner, outer=p.eps))
