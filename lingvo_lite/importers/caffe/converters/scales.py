"""Layers with a weight for each channel or position: BatchNorm, Scale, Bias and PReLU."""

from typing import Any

import keras
import numpy as np

from lingvo_lite import layers, ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.caffe.call import Blob, Call, stored
from lingvo_lite.importers.caffe.converters.table import converts, filler
from lingvo_lite.importers.caffe.weights import FILLER, Sizes

# Caffe corrects its moving averages for starting at zero. Ours need a faster decay instead.
_DECAY = 0.9
_SPAN = {"axis": 1, "num_axes": 1, "filler": FILLER}
_BATCH_NORM = {"use_global_stats": True, "moving_average_fraction": 0.999, "eps": 1e-5}


def can_follow_batch_norm(norm: Any, layer: Any) -> bool:
    """Whether `layer` can merge into the BatchNorm `norm`, given that nothing else reads it."""
    p = layer.spec.scale_param
    return (
        (norm.type, layer.type) == ("BatchNorm", "Scale")
        and norm.spec.batch_norm_param.use_global_stats
        and (len(layer.spec.bottom), len(layer.spec.top), p.axis, p.num_axes) == (1, 1, 1, 1)
    )


@converts("BatchNorm", batch_norm_param=_BATCH_NORM)
def _batch_norm(call: Call, blob: Blob) -> Blob:
    p, size = call.spec.batch_norm_param, (*blob.shape, 1)[1:2]
    mean, variance, factor = call.blobs((size, 0.0), (size, 1.0), ((1,), 1.0))
    if not p.use_global_stats:
        call.require_fixed_batch()
        axes = [blob.stored_axis(axis) for axis in range(blob.rank) if axis != 1]
        return blob.holding(call.function("standardize", blob.x, axes=axes, inner=p.eps, outer=0.0))
    statistics = [total / factor if factor[0] else 0 * total for total in (mean, variance)]
    is_frozen = p.HasField("use_global_stats")
    if call.follower:
        gain, offset = _gain_and_offset(Call(call.context, call.follower), size)
        settings = {"epsilon": p.eps, "decay": _DECAY, "freeze_bn_stats": is_frozen}
        layer = call.own(layers.BatchNormLayer, gamma_one_init=True, **settings)
        statistics = [offset, gain, *statistics]
    else:
        options = {"name": call.name(), "trainable": not is_frozen, "dtype": "float32"}
        layer = keras.layers.BatchNormalization(-1, _DECAY, p.eps, False, False, **options)
    result = call.on_channels(blob, layer)
    layer.set_weights(statistics)
    return result


def _gain_and_offset(call: Call, shape: Sizes) -> list[np.ndarray]:
    p = call.spec.scale_param
    wanted = [(shape, filler(p, "filler", 1.0)), (shape, filler(p, "bias_filler", 0.0))]
    try:
        return [*call.blobs(*wanted[: 1 + p.bias_term]), np.zeros(shape, np.float32)][:2]
    except UserError as error:
        raise UserError(f"in the Scale {call.spec.name!r}, {error}") from None


def _span(call: Call, p: Any, blob: Blob, other: Blob | None) -> tuple[int, Sizes]:
    """Returns the first axis that a weight or a second bottom lines up with, and its shape."""
    count = other.rank if other else p.num_axes
    axis = call.axis(p.axis, blob, mixes=not other) if count else 0
    shape = blob.shape[axis:] if count == -1 else blob.shape[axis : axis + count]
    holds = shape == other.shape if other else count in (-1, len(shape))
    given = f"its second bottom {other.shape}" if other else f"num_axes {count}"
    call.require(holds, f"{given} does not fit {blob.shape} from axis {axis}.")
    return axis, shape


def _combined(call: Call, kind: str, blob: Blob, axis: int, other: Any, suffix: str = "") -> Blob:
    """`other` is a blob or an array, which lines up with `blob` from `axis`."""
    shape = (1,) * axis + other.shape + (1,) * (blob.rank - axis - len(other.shape))
    if isinstance(other, Blob):
        if axis:
            call.require_fixed_batch()
        x = call.reshape(other, shape).x
    else:
        if axis == 0 and other.shape:
            call.require_fixed_batch()
        value = other.reshape(shape).transpose(stored(range(blob.rank)))
        x = call.op(ops.Constant(value=value), blob.x, suffix=f"{kind.lower()}_weights")
    return blob.holding(call.op(ops.Binary(kind=kind), blob.x, x, suffix=suffix))


def _by_channel(call: Call, blob: Blob, gain: np.ndarray, offset: np.ndarray) -> Blob:
    return call.on_channels(blob, lambda x: call.op(ops.ChannelScale(kernel=gain, bias=offset), x))


@converts("Scale", scale_param={**_SPAN, "bias_term": False, "bias_filler": FILLER})
def _scale(call: Call, blob: Blob, other: Blob | None = None) -> Blob:
    p = call.spec.scale_param
    axis, shape = _span(call, p, blob, other)
    if other:
        gain: Any = other
        offset: Any = p.bias_term and call.blobs((shape, filler(p, "bias_filler", 0.0)))[0]
    else:
        gain, offset = _gain_and_offset(call, shape)
        if (axis, len(shape)) == (1, 1):
            return _by_channel(call, blob, gain, offset)
    y = _combined(call, "MUL", blob, axis, gain, "product" if p.bias_term else "")
    return _combined(call, "ADD", y, axis, offset) if p.bias_term else y


@converts("Bias", bias_param=_SPAN)
def _bias(call: Call, blob: Blob, other: Blob | None = None) -> Blob:
    p = call.spec.bias_param
    axis, shape = _span(call, p, blob, other)
    offset: Any = other or call.blobs((shape, filler(p, "filler", 0.0)))[0]
    if not other and (axis, len(shape)) == (1, 1):
        return _by_channel(call, blob, np.ones_like(offset), offset)
    return _combined(call, "ADD", blob, axis, offset)


@converts("Axpy")
def _axpy(call: Call, gain: Blob, blob: Blob, other: Blob) -> Blob:
    holds = blob.shape == other.shape and gain.shape in (blob.shape[:2], (*blob.shape[:2], 1, 1))
    shapes = [gain.shape, blob.shape, other.shape]
    call.require(holds and gain.rank <= blob.rank, f"its bottoms {shapes} must be a, x and y.")
    return _combined(call, "ADD", _combined(call, "MUL", blob, 0, gain, "product"), 0, other)


@converts("PReLU", prelu_param={"filler": FILLER, "channel_shared": False})
def _prelu(call: Call, blob: Blob) -> Blob:
    p = call.spec.prelu_param
    (slopes,) = call.blobs((() if p.channel_shared else blob.shape[1:2], filler(p, "filler", 0.25)))
    return call.on_channels(blob, lambda x: call.op(ops.PRelu(slopes=slopes.ravel()), x))


_NORMALIZE = {"across_spatial": True, "channel_shared": True, "eps": 1e-10, "scale_filler": FILLER}


@converts("Normalize", norm_param=_NORMALIZE)
def _normalize(call: Call, blob: Blob) -> Blob:
    p = call.spec.norm_param
    channels = blob.shape[call.axis(1, blob)]
    shape = () if p.channel_shared else (channels,)
    (gain,) = call.blobs((shape, filler(p, "scale_filler", 1.0)))
    axes = list(range(1, blob.rank)) if p.across_spatial else [blob.stored_axis(1)]
    unit = blob.holding(call.function("unit_length", blob.x, "unit", axes=axes, eps=p.eps))
    return _combined(call, "MUL", unit, 0 if p.channel_shared else 1, gain)
