"""Lowerings of this package's layers."""

import functools
from typing import Any

from lingvo_lite import layers, ops
from lingvo_lite.compiler.tracing.lowering.emitter import Emitter, array, entry, require, vector
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.ir.origin import Source
from lingvo_lite.layers.conformer import MaskLayer
from lingvo_lite.layers.rebuilt.masked_output import MaskedOutput
from lingvo_lite.layers.rebuilt.op_layer import OpLayer

LOWERINGS: dict[type, Any] = {}


def _mask(emit: Emitter, x: Tensor, paddings: Tensor | None, fill: float = 0.0) -> Tensor:
    return x if paddings is None else emit(ops.Mask(fill=fill), x, paddings, part="mask")


def _pool_paddings(emit: Emitter, op: ops.PoolPaddings | None, paddings: Tensor) -> Tensor:
    return paddings if op is None else emit(op, paddings, part="paddings")


def _child(emit: Emitter, name: str, layer: Any, x: Tensor, paddings: Tensor | None) -> Any:
    require(type(layer) in LOWERINGS)
    return LOWERINGS[type(layer)](emit.within(name), layer, x, paddings)


@entry(LOWERINGS, layers.BatchNormLayer)
def _batch_norm(emit: Emitter, layer: Any, x: Tensor, paddings: Tensor | None = None) -> Tensor:
    y = _normalise(emit, layer, x, paddings)
    return _mask(emit, y, paddings if layer.params.set_padded_output_to_zero else None)


def _normalise(emit: Emitter, layer: Any, x: Tensor, paddings: Tensor | None) -> Tensor:
    scale, shift = layer.scale_and_shift()
    op = ops.BatchNorm(
        scale=array(scale),
        shift=array(shift),
        mean=array(layer.moving_mean),
        variance=array(layer.moving_variance),
        epsilon=layer.params.epsilon,
    )
    source = Source(layer, {name: getattr(layer, name, None) for name in ("gamma", "beta")})
    return emit.trained(op, source, x, *([paddings] if paddings else []))


@entry(LOWERINGS, layers.LayerNorm)
def _layer_norm(emit: Emitter, layer: layers.LayerNorm, x: Tensor) -> Tensor:
    op = ops.Normalize(
        scale=array(layer.factor()),
        shift=None if layer.bias is None else array(layer.bias),
        epsilon=layer.params.epsilon,
        centers=layer.params.center,
    )
    return emit.composite(op, Source(layer, {"scale": layer.scale, "shift": layer.bias}), x)[0]


@entry(LOWERINGS, MaskLayer)
def _mask_layer(emit: Emitter, layer: MaskLayer, x: Tensor, paddings: Tensor) -> Tensor:
    return _mask(emit, x, paddings)


def lower_kernel_layer(
    emit: Emitter,
    layer: Any,
    make_op: Any,
    x: Tensor,
    paddings: Tensor | None = None,
    output_paddings: Tensor | None = None,
    masks_output: bool = True,
) -> Tensor:
    """Appends a KernelLayer, whose op `make_op` makes from `kernel` and `bias`."""
    require(layer.bn is None or type(layer.bn) is layers.BatchNormLayer)
    quantizer = None if emit.graph.for_training else layer.quantizer
    is_folded = quantizer and not layer.normalises_first

    def normalise(y: Tensor, paddings: Tensor | None, place: str) -> Tensor:
        if layer.bn is not None and not is_folded:
            y = _normalise(emit.within("bn"), layer.bn, y, paddings)
        y = emit.observed(quantizer, "linear", y)
        y = emit.within("activation").activation(layer.activation, y)
        return emit.observed(quantizer, place, y)

    kernel, bias = layer.quantized_weights() if quantizer else layer.effective_weights(fold=False)
    op = make_op(kernel=array(kernel), bias=vector(bias, layer.output_channels))
    op = op.replace(weight_bits=layer.weight_bits)
    x = emit.observed(quantizer, "input", x)
    if layer.normalises_first:
        x = normalise(x, paddings, "middle")
    if isinstance(op, ops.Conv) and not op.window.is_pointwise:
        x = _mask(emit, x, paddings)
    y = emit.trained(op, Source(layer, {"w": layer.w, "b": layer.b, "g": layer.g}), x)
    if y.producer and not layer.quantizes_output and (quantizer or emit.graph.for_training):
        y.producer.rounds_output = False
    if layer.normalises_first:
        return _mask(emit, emit.observed(quantizer, "output", y), output_paddings)
    y = normalise(y, output_paddings, "output")
    return _mask(emit, y, output_paddings) if masks_output else y


@entry(LOWERINGS, layers.Conv2DLayer, layers.ConvNN2DLayer, layers.DepthwiseConv2DLayer)
def _conv(emit: Emitter, layer: Any, x: Tensor, paddings: Tensor | None = None) -> Any:
    def make_op(kernel: Any, bias: Any) -> ops.Conv:
        kernel = kernel.reshape(*layer.window.size, -1, layer.output_channels)
        groups = x.shape[-1] // kernel.shape[2]
        return ops.Conv(kernel=kernel, bias=bias, window=layer.window, groups=groups)

    if paddings is None:
        return lower_kernel_layer(emit, layer, make_op, x)
    output_paddings = _pool_paddings(emit, layer.paddings_op(), paddings)
    return lower_kernel_layer(emit, layer, make_op, x, paddings, output_paddings), output_paddings


@entry(LOWERINGS, layers.SeparableConv2DLayer)
def _separable(emit: Emitter, layer: Any, x: Tensor, paddings: Tensor | None = None) -> Any:
    middle = _child(emit, layer.depthwise_conv.name, layer.depthwise_conv, x, paddings)
    return _conv(emit, layer, *(middle if paddings else (middle,)))


@entry(LOWERINGS, layers.DeconvLayer)
def _deconv(emit: Emitter, layer: Any, x: Tensor) -> Tensor:
    make_op = functools.partial(ops.Deconv, strides=layer.strides, padding="SAME")
    return lower_kernel_layer(emit, layer, make_op, x)


@entry(LOWERINGS, layers.ProjectionLayer, layers.FCLayer)
def _projection(emit: Emitter, layer: Any, x: Tensor, paddings: Tensor | None = None) -> Tensor:
    return lower_kernel_layer(emit, layer, ops.Dense, x, paddings, paddings)


@entry(LOWERINGS, layers.InnerProductLayer)
def _inner_product(emit: Emitter, layer: Any, x: Tensor) -> Tensor:
    flat = emit(layer.flatten_op(x.shape), x, part="flatten")
    return lower_kernel_layer(emit, layer, ops.Dense, flat)


@entry(LOWERINGS, layers.FeedForwardNet)
def _feed_forward(emit: Emitter, layer: Any, x: Tensor, paddings: Tensor | None = None) -> Tensor:
    for index, (fc, dropout) in enumerate(zip(layer.fc, layer.dropout, strict=True)):
        x = _child(emit, f"fc{index}", fc, x, paddings)
        x = _dropout(emit.within(f"dropout{index}"), dropout, x)
    return x


@entry(LOWERINGS, layers.DropoutLayer)
def _dropout(emit: Emitter, layer: Any, x: Tensor) -> Tensor:
    require(not layer.params.dropout_at_eval)
    return emit.training_only(layer, x) if layer.params.keep_prob < 1 else x


@entry(LOWERINGS, layers.ActivationLayer)
def _activation(emit: Emitter, layer: Any, x: Tensor) -> Tensor:
    return emit.activation(layer.params.activation, x)


@entry(LOWERINGS, layers.PoolingLayer)
def _pooling(emit: Emitter, layer: Any, x: Tensor, paddings: Tensor | None = None) -> Any:
    require(paddings is None or layer.op.builtin == "MAX_POOL_2D")
    x = emit.observed(layer.quantizer, "input", x)
    if paddings is None:
        return emit.observed(layer.quantizer, "output", emit(layer.op, x))
    output_paddings = _pool_paddings(emit, layer.paddings_op(), paddings)
    pooled = emit(layer.op, _mask(emit, x, paddings, ops.LOWEST))
    return _mask(emit, pooled, output_paddings), output_paddings


@entry(LOWERINGS, layers.ConcatLayer)
def _concat(emit: Emitter, layer: Any, parts: Any) -> Tensor:
    parts = [parts] if isinstance(parts, Tensor) else parts
    require(all(isinstance(part, Tensor) for part in parts))
    return emit(layer.concat_op([part.shape for part in parts]), *parts)


@entry(LOWERINGS, layers.SliceLayer)
def _slice(emit: Emitter, layer: Any, x: Tensor) -> list[Tensor]:
    cuts = layer.slice_ops(x.shape)
    require(cuts)
    return [emit(cut, x, part=str(index)) for index, cut in enumerate(cuts)]


@entry(LOWERINGS, layers.ChannelShuffleLayer)
def _shuffle(emit: Emitter, layer: Any, x: Tensor) -> Tensor:
    return emit(ops.Shuffle(groups=layer.params.groups), x)


@entry(LOWERINGS, MaskedOutput)
def _masked_output(
    emit: Emitter, layer: MaskedOutput, x: Tensor, mask: Tensor | None = None
) -> Tensor:
    """The tracer follows the mask itself."""
    return x


@entry(LOWERINGS, OpLayer)
def _op_layer(emit: Emitter, layer: OpLayer, inputs: Any) -> Tensor | list[Tensor]:
    op, tensors = layer.op, [inputs] if isinstance(inputs, Tensor) else inputs
    if isinstance(op, ops.Composite):
        return emit.composite(op, Source(layer, dict(layer.arrays)), *tensors)
    if isinstance(op, ops.Constant):
        return emit(op)
    weights = {{"kernel": "w", "bias": "b"}.get(k, k): v for k, v in layer.arrays.items()}
    return emit.trained(op, Source(layer, weights), *tensors)
