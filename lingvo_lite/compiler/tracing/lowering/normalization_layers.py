"""Lowerings of the Keras layers that normalize each frame by its own statistics."""

import math

import numpy as np
from keras import layers

from lingvo_lite import ops
from lingvo_lite.compiler.tracing.lowering.emitter import Emitter, array, entry, require, vector
from lingvo_lite.compiler.tracing.lowering.stock_layers import LOWERINGS
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.ir.origin import Source

_SHORTEST_LENGTH = 1e-12
"""UnitNormalization divides by at least this."""


@entry(LOWERINGS, layers.LayerNormalization)
def _layer_norm(emit: Emitter, layer: layers.LayerNormalization, x: Tensor) -> Tensor:
    require(not layer.rms_scaling)
    ones = np.ones(_sizes(layer, x), np.float32)
    op = ops.Normalize(
        scale=ones if layer.gamma is None else array(layer.gamma),
        shift=None if layer.beta is None else array(layer.beta),
        epsilon=layer.epsilon,
    )
    return _append(emit, op, Source(layer, {"scale": layer.gamma, "shift": layer.beta}), x)


@entry(LOWERINGS, layers.RMSNormalization)
def _rms_norm(emit: Emitter, layer: layers.RMSNormalization, x: Tensor) -> Tensor:
    # Keras broadcasts the scale from the last axis, whichever axes it normalizes.
    require(_axes(layer, x)[0] == x.rank - len(_sizes(layer, x)) and layer.epsilon is not None)
    op = ops.Normalize(scale=array(layer.scale), epsilon=layer.epsilon, centers=False)
    return _append(emit, op, Source(layer, {"scale": layer.scale}), x)


@entry(LOWERINGS, layers.UnitNormalization)
def _unit_norm(emit: Emitter, layer: layers.UnitNormalization, x: Tensor) -> Tensor:
    sizes = _sizes(layer, x)
    count = math.prod(sizes)
    scale = np.full(sizes, count**-0.5, np.float32)
    op = ops.Normalize(scale=scale, epsilon=_SHORTEST_LENGTH**2 / count, centers=False)
    return _append(emit, op, Source(layer, {}), x)


@entry(LOWERINGS, layers.GroupNormalization)
def _group_norm(emit: Emitter, layer: layers.GroupNormalization, x: Tensor) -> Tensor:
    """Normalizes over the positions and the channels of a group, with the groups in front."""
    sizes = [size or 0 for size in x.shape[1:]]
    require(all(sizes) and _axes(layer, x) == [x.rank - 1])
    grouped = (0, math.prod(sizes[:-1]), layer.groups, sizes[-1] // layer.groups)
    y = emit.transpose(emit(ops.Reshape(shape=grouped), x, part="group"), [0, 2, 1, 3], "to_last")
    op = ops.Normalize(scale=np.ones((1, 1), np.float32), epsilon=layer.epsilon)
    (y,) = emit.within("normalize").composite(op, Source(layer, {}), y)
    y = emit(ops.Reshape(shape=(0, *sizes)), emit.transpose(y, [0, 2, 1, 3], "back"), part="join")
    gamma, beta = vector(layer.gamma, sizes[-1], 1), vector(layer.beta, sizes[-1])
    source = Source(layer, {"w": layer.gamma, "b": layer.beta})
    return emit.trained(ops.ChannelScale(kernel=gamma, bias=beta), source, y)


def _axes(layer: layers.Layer, x: Tensor) -> list[int]:
    return sorted(int(axis) % x.rank for axis in np.ravel(layer.axis))


def _sizes(layer: layers.Layer, x: Tensor) -> list[int]:
    sizes = [x.shape[axis] or 0 for axis in _axes(layer, x)]
    require(all(sizes))
    return sizes


def _append(emit: Emitter, op: ops.Normalize, source: Source, x: Tensor) -> Tensor:
    axes = _axes(source.layer, x)
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    (y,) = emit.composite(op, source, emit.transpose(x, order, "to_last"))
    return emit.transpose(y, np.argsort(order).tolist(), "back")
