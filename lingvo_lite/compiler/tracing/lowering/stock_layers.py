"""Lowerings of Keras's own layers: each function expresses one kind of layer in our ops."""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers

from lingvo_lite import ops
from lingvo_lite.compiler.rewrites.offsets import is_large
from lingvo_lite.compiler.tracing.lowering.emitter import (
    Emitter,
    array,
    entry,
    require,
    trained_weight,
    vector,
)
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.ir.origin import Source

LOWERINGS: dict[type, Callable[..., object]] = {}

_ACTIVATIONS = {
    getattr(keras.activations, name): name.upper()
    for name in (
        "relu", "relu6", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "hard_swish",
        "hard_sigmoid", "elu", "softplus", "softmax",
    )
} | {keras.activations.linear: "NONE"}  # fmt: skip


def _in_layout(
    emit: Emitter, layer: layers.Layer, x: Tensor, lower: Callable[[Tensor], Tensor]
) -> Tensor:
    """Applies `lower`, which expects channels last, to `x` in the layer's own data format."""
    return emit.on_axis(x, 1 if layer.data_format == "channels_first" else -1, lower)


def _activate(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    if layer.activation in _ACTIVATIONS:
        return emit.activation(_ACTIVATIONS[layer.activation], x)
    if layer.activation is keras.activations.glu:
        return emit.glu(x, -1)
    return emit.opaque(layers.Activation(layer.activation, dtype="float32"), x)


def _source(layer: layers.Layer) -> Source:
    name = "pointwise_kernel" if hasattr(layer, "pointwise_kernel") else "kernel"
    return Source(layer, {"w": trained_weight(layer, name), "b": layer.bias})


def _linear(emit: Emitter, layer: layers.Layer, x: Tensor, op: ops.Linear) -> Tensor:
    y = _in_layout(emit, layer, x, lambda x: emit.trained(op, _source(layer), x))
    return _activate(emit.within("activation"), layer, y)


def _conv_op(
    layer: layers.Layer, kernel: np.ndarray, bias: keras.Variable | None, groups: int
) -> ops.Conv:
    is_causal = layer.padding == "causal"
    padding = "VALID" if is_causal else layer.padding
    window = ops.Window.of(layer.kernel_size, layer.strides, layer.dilation_rate, padding)
    if is_causal:
        window = window.with_pads(((window.spans[0] - 1, 0),))
    return ops.Conv(
        kernel=kernel, bias=vector(bias, kernel.shape[-1]), window=window, groups=groups
    )


def _depthwise_op(
    layer: layers.Layer, kernel: keras.Variable, bias: keras.Variable | None
) -> ops.Conv:
    *size, channels, _ = kernel.shape
    return _conv_op(layer, array(kernel).reshape(*size, 1, -1), bias, channels)


@entry(LOWERINGS, layers.Conv1D, layers.Conv2D)
def _conv(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    return _linear(emit, layer, x, _conv_op(layer, array(layer.kernel), layer.bias, layer.groups))


@entry(LOWERINGS, layers.DepthwiseConv1D, layers.DepthwiseConv2D)
def _depthwise(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    return _linear(emit, layer, x, _depthwise_op(layer, layer.kernel, layer.bias))


@entry(LOWERINGS, layers.SeparableConv1D, layers.SeparableConv2D)
def _separable(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    first = _depthwise_op(layer, layer.depthwise_kernel, None)
    second = ops.Conv(
        kernel=array(layer.pointwise_kernel),
        bias=vector(layer.bias, layer.filters),
        window=ops.Window.of((1,) * layer.rank),
    )
    source = Source(layer, {"w": layer.depthwise_kernel})
    x = _in_layout(emit, layer, x, lambda x: emit.trained(first, source, x, part="depthwise"))
    return _linear(emit, layer, x, second)


@entry(LOWERINGS, layers.Conv1DTranspose, layers.Conv2DTranspose)
def _deconv(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    require(layer.output_padding is None)
    taps = array(layer.kernel).swapaxes(-1, -2)
    # TFLite's op has no dilation, so the gaps become zeros in the kernel.
    spans = ops.Window.of(layer.kernel_size, dilation=layer.dilation_rate).spans
    kernel = np.zeros(spans + taps.shape[-2:], np.float32)
    kernel[tuple(slice(None, None, gap) for gap in layer.dilation_rate)] = taps
    bias, padding = vector(layer.bias, layer.filters), layer.padding.upper()
    op = ops.Deconv(kernel=kernel, bias=bias, strides=tuple(layer.strides), padding=padding)
    return _linear(emit, layer, x, op)


@entry(LOWERINGS, layers.Dense)
def _dense(emit: Emitter, layer: layers.Dense, x: Tensor) -> Tensor:
    op = ops.Dense(kernel=array(layer.kernel), bias=vector(layer.bias, layer.units))
    return _activate(emit.within("activation"), layer, emit.trained(op, _source(layer), x))


@entry(LOWERINGS, layers.BatchNormalization)
def _batch_norm(emit: Emitter, layer: layers.BatchNormalization, x: Tensor) -> Tensor:
    channels = layer.moving_mean.shape[0]
    op = ops.BatchNorm(
        scale=vector(layer.gamma, channels, 1),
        shift=vector(layer.beta, channels),
        mean=array(layer.moving_mean),
        variance=array(layer.moving_variance),
        epsilon=layer.epsilon,
    )
    source = Source(layer, {"gamma": layer.gamma, "beta": layer.beta})
    return emit.on_axis(x, layer.axis, lambda x: emit.trained(op, source, x))


@entry(LOWERINGS, layers.Rescaling)
def _rescaling(emit: Emitter, layer: layers.Rescaling, x: Tensor) -> Tensor:
    require(keras.config.image_data_format() == "channels_last")
    return emit.affine(x, layer.scale, layer.offset)


@entry(LOWERINGS, layers.Normalization)
def _normalization(emit: Emitter, layer: layers.Normalization, x: Tensor) -> Tensor:
    mean = array(layer.mean)
    deviation = np.maximum(np.sqrt(array(layer.variance)), keras.config.epsilon())
    if layer.invert:
        return emit.affine(x, deviation, mean)
    if is_large(mean / deviation):
        return emit.affine(emit.within("centered").affine(x, 1, -mean), 1 / deviation, 0)
    return emit.affine(x, 1 / deviation, -mean / deviation)


@entry(LOWERINGS, layers.Activation)
def _activation(emit: Emitter, layer: layers.Activation, x: Tensor) -> Tensor:
    require(layer.activation in _ACTIVATIONS or layer.activation is keras.activations.glu)
    return _activate(emit, layer, x)


@entry(LOWERINGS, layers.ReLU)
def _relu(emit: Emitter, layer: layers.ReLU, x: Tensor) -> Tensor:
    require(layer.threshold == 0 and (layer.max_value is None or layer.negative_slope == 0))
    if layer.max_value is None:
        name = "LEAKY_RELU" if layer.negative_slope else "RELU"
        return emit.activation(name, x, layer.negative_slope)
    require(layer.max_value == 6)
    return emit.activation("RELU6", x)


@entry(LOWERINGS, layers.LeakyReLU)
def _leaky_relu(emit: Emitter, layer: layers.LeakyReLU, x: Tensor) -> Tensor:
    return emit.activation("LEAKY_RELU", x, layer.negative_slope)


@entry(LOWERINGS, layers.ELU)
def _elu(emit: Emitter, layer: layers.ELU, x: Tensor) -> Tensor:
    require(layer.alpha == 1)
    return emit.activation("ELU", x)


@entry(LOWERINGS, layers.PReLU)
def _prelu(emit: Emitter, layer: layers.PReLU, x: Tensor) -> Tensor:
    slopes = array(layer.alpha)
    per_channel = slopes.size == slopes.shape[-1]
    op = ops.PRelu(slopes=slopes.ravel() if per_channel else slopes)
    return emit.trained(op, Source(layer, {"slopes": layer.alpha}), x)


@entry(LOWERINGS, layers.Softmax)
def _softmax(emit: Emitter, layer: layers.Softmax, x: Tensor) -> Tensor:
    require(isinstance(layer.axis, int))
    return emit.on_axis(x, layer.axis, lambda x: emit.activation("SOFTMAX", x))


@entry(LOWERINGS, layers.MaxPooling1D, layers.MaxPooling2D)
@entry(LOWERINGS, layers.AveragePooling1D, layers.AveragePooling2D)
def _pool(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    window = ops.Window.of(layer.pool_size, layer.strides, padding=layer.padding)
    op = ops.Pool(kind="MAX" if layer.pool_mode == "max" else "AVG", window=window)
    return _in_layout(emit, layer, x, lambda x: emit(op, x))


@entry(LOWERINGS, layers.GlobalMaxPooling1D, layers.GlobalMaxPooling2D)
@entry(LOWERINGS, layers.GlobalAveragePooling1D, layers.GlobalAveragePooling2D)
def _global_pool(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    is_max = isinstance(layer, layers.GlobalMaxPooling1D | layers.GlobalMaxPooling2D)
    kind = "MAX" if is_max else "AVG"
    op = ops.Reduce(kind=kind, axes=tuple(range(1, x.rank - 1)), keepdims=layer.keepdims)
    if layer.keepdims or layer.data_format == "channels_last":
        return _in_layout(emit, layer, x, lambda x: emit(op, x))
    return emit(op, emit.transpose(x, (0, *range(2, x.rank), 1), "to_last"))


_MERGES = {
    layers.Add: "ADD",
    layers.Average: "ADD",
    layers.Maximum: "MAXIMUM",
    layers.Minimum: "MINIMUM",
    layers.Multiply: "MUL",
    layers.Subtract: "SUB",
}


@entry(LOWERINGS, *_MERGES)
def _merge(emit: Emitter, layer: layers.Layer, parts: list[Tensor]) -> Tensor:
    # Keras broadcasts inputs of different ranks by its own rule, which differs from NumPy's.
    require(all(isinstance(part, Tensor) and part.rank == parts[0].rank for part in parts))
    kind = next(kind for cls, kind in _MERGES.items() if isinstance(layer, cls))
    if isinstance(layer, layers.Average):
        return emit.affine(emit.within("sum").binary(kind, *parts), 1 / len(parts), 0)
    return emit.binary(kind, *parts)


@entry(LOWERINGS, layers.Concatenate)
def _concatenate(emit: Emitter, layer: layers.Concatenate, parts: list[Tensor]) -> Tensor:
    require(all(isinstance(part, Tensor) for part in parts))
    return emit(ops.Concat(axis=layer.axis % parts[0].rank), *parts)


@entry(LOWERINGS, layers.ZeroPadding1D, layers.ZeroPadding2D)
def _zero_padding(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    pads = map(tuple, np.reshape(layer.padding, (-1, 2)).tolist())
    op = ops.Pad(pads=((0, 0), *pads, (0, 0)))
    return _in_layout(emit, layer, x, lambda x: emit(op, x))


@entry(LOWERINGS, layers.Cropping1D, layers.Cropping2D)
def _cropping(emit: Emitter, layer: layers.Layer, x: Tensor) -> Tensor:
    crops = [(0, 0), *np.reshape(layer.cropping, (-1, 2)).tolist(), (0, 0)]
    op = ops.Slice(bounds=tuple((front or None, -back or None, None) for front, back in crops))
    return emit(op, x) if x.rank == 3 else _in_layout(emit, layer, x, lambda x: emit(op, x))


@entry(LOWERINGS, layers.UpSampling1D)
def _upsample_frames(emit: Emitter, layer: layers.UpSampling1D, x: Tensor) -> Tensor:
    return emit(ops.Upsample(method="nearest", factors=(layer.size,)), x)


@entry(LOWERINGS, layers.UpSampling2D)
def _upsample(emit: Emitter, layer: layers.UpSampling2D, x: Tensor) -> Tensor:
    require(layer.interpolation in ("nearest", "bilinear"))
    op = ops.Upsample(method=layer.interpolation, factors=tuple(layer.size))
    return _in_layout(emit, layer, x, lambda x: emit(op, x))


@entry(LOWERINGS, layers.Reshape)
def _reshape(emit: Emitter, layer: layers.Reshape, x: Tensor) -> Tensor:
    return emit.reshape(x, layer.compute_output_shape(x.shape))


@entry(LOWERINGS, layers.Flatten)
def _flatten(emit: Emitter, layer: layers.Flatten, x: Tensor) -> Tensor:
    if layer.data_format == "channels_first" and x.rank > 2:
        x = emit.transpose(x, (0, *range(2, x.rank), 1), "to_last")
    return emit(ops.Reshape(shape=(0, layer.compute_output_shape(x.shape)[1] or -1)), x)


@entry(LOWERINGS, layers.Permute)
def _permute(emit: Emitter, layer: layers.Permute, x: Tensor) -> Tensor:
    return emit.transpose(x, (0, *layer.dims))


@entry(LOWERINGS, layers.Identity)
def _identity(emit: Emitter, layer: layers.Identity, x: object) -> object:
    return x


@entry(LOWERINGS, layers.ActivityRegularization)
@entry(LOWERINGS, layers.Dropout, layers.SpatialDropout1D, layers.SpatialDropout2D)
@entry(LOWERINGS, layers.AlphaDropout, layers.GaussianDropout, layers.GaussianNoise)
@entry(LOWERINGS, layers.RandomFlip, layers.RandomRotation, layers.RandomTranslation)
@entry(LOWERINGS, layers.RandomBrightness, layers.RandomContrast, layers.RandomZoom)
def _training_only(emit: Emitter, layer: layers.Layer, x: object) -> object:
    return emit.training_only(layer, x)
