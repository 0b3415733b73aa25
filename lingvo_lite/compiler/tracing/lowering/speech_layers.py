"""Lowerings for the speech layers. The tracer opens those that are not listed here."""

import math

from lingvo_lite import layers, ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.tracing.lowering.emitter import (
    Emitter,
    NoLowering,
    array,
    entry,
    require,
    vector,
)
from lingvo_lite.compiler.tracing.lowering.own_layers import LOWERINGS
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.ir.origin import Source
from lingvo_lite.layers.speech.positions import RelativePositionLayer


@entry(LOWERINGS, layers.MultiHeadedProjectionLayer)
def _projection(emit: Emitter, layer: layers.MultiHeadedProjectionLayer, x: Tensor) -> Tensor:
    require(isinstance(x, Tensor))
    kernel, sizes = array(layer.matrix()), layer.compute_output_shape(x.shape)[2:]
    op = ops.Dense(kernel=kernel, bias=vector(layer.b, math.prod(filter(None, sizes))))
    source = Source(layer, {"w": layer.w, "b": layer.b})
    if layer.params.is_output_projection:
        frames = emit(ops.Reshape(shape=(0, 0, len(kernel))), x, part="frames")
        return emit.trained(op, source, frames)
    heads = ops.Reshape(shape=(0, 0, *filter(None, sizes)))
    return emit(heads, emit.trained(op, source, x), part="heads")


@entry(LOWERINGS, RelativePositionLayer)
def _positions(emit: Emitter, layer: RelativePositionLayer, query: Tensor, key: Tensor) -> Tensor:
    require(query.shape[1] and key.shape[1])
    return emit.constant(layer.sinusoids(query.shape[1], key.shape[1]))


@entry(LOWERINGS, layers.SpectrumAugmenter)
def _augmenter(
    emit: Emitter, layer: layers.SpectrumAugmenter, x: Tensor, paddings: Tensor | None = None
) -> object:
    if paddings is None:
        return emit.training_only(layer, x)
    require(not emit.graph.for_training)
    return x, paddings


@entry(
    LOWERINGS,
    layers.GroupNormLayer,
    layers.LocalSelfAttention,
    layers.LocalSelfAttentionXL,
    layers.MultiHeadedAttention,
    layers.MultiHeadedAttentionXL,
)
def _across_frames(emit: Emitter, layer: layers.BaseLayer, *args: object, **kwargs: object) -> None:
    if emit.graph.is_streamed:
        raise UserError(
            f"{type(layer).__name__} {'/'.join(emit.graph.path[1:])!r} cannot be streamed: it "
            "reads other frames, and a stream keeps no state for it. Export whole clips, without "
            "stream_frames."
        )
    raise NoLowering
