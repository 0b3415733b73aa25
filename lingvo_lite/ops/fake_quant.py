"""TFLite's quantization. Training and the file both take their scales from here."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from lingvo_lite.ir.quant_params import NARROWEST_RANGE, QuantParams

Value: TypeAlias = tf.Tensor | np.ndarray

_BIAS_LIMIT = 2.0**30  # Half of int32, which leaves room for the sum of products.
_IS_ROUNDING = contextvars.ContextVar("is_rounding", default=True)
_IS_IN_FLOAT = contextvars.ContextVar("is_in_float", default=False)


@contextlib.contextmanager
def rounding(is_on: bool) -> Iterator[None]:
    """Decides for the block whether activations are fake-quantized. Kernels stay so."""
    token = _IS_ROUNDING.set(is_on)
    try:
        yield
    finally:
        _IS_ROUNDING.reset(token)


@contextlib.contextmanager
def in_float() -> Iterator[None]:
    """Turns off all fake quantization for the block, that of weights too."""
    token = _IS_IN_FLOAT.set(True)
    try:
        with rounding(False):
            yield
    finally:
        _IS_IN_FLOAT.reset(token)


def is_rounding() -> bool:
    return _IS_ROUNDING.get()


def is_in_float() -> bool:
    return _IS_IN_FLOAT.get()


def int8_params(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the scale and zero point for a range, widened to hold an exact 0."""
    low, high = tf.minimum(low, 0.0), tf.maximum(high, 0.0)
    is_empty = high - low < NARROWEST_RANGE
    low, high = tf.where(is_empty, -1.0, low), tf.where(is_empty, 1.0, high)
    scale = (high - low) / 255
    return scale, tf.round(-low / scale) - 128


def round_activations(
    x: tf.Tensor, scale: Any, zero_point: Any, bits: int = 8, halves_away: bool = False
) -> tf.Tensor:
    """Fake-quantizes `x`. The gradient passes unchanged inside the range, and is 0 outside.

    `halves_away` sends ties away from the integer 0, as TFLite's averaging does.
    """
    half = 2.0 ** (bits - 1)
    low, high = (-half - zero_point) * scale, (half - 1 - zero_point) * scale
    if halves_away:
        x += tf.stop_gradient(tf.sign(x + zero_point * scale)) * (scale / 1024)
    return tf.quantization.fake_quant_with_min_max_vars(x, low, high, bits)


def round_to(quant: QuantParams, x: tf.Tensor, halves_away: bool = False) -> tf.Tensor:
    """Returns the nearest values that `quant` can store."""
    return round_activations(x, quant.scale, float(quant.zero_point), quant.bits, halves_away)


def round_constant(value: Any) -> tf.Tensor:
    """Fake-quantizes `value` with its own min/max range. The gradient passes unchanged."""
    x = tf.convert_to_tensor(value)
    if _IS_IN_FLOAT.get():
        return x
    rounded = round_activations(x, *int8_params(tf.reduce_min(x), tf.reduce_max(x)))
    return x + tf.stop_gradient(rounded - x)


def weight_scales(kernel: Any, bias: Any, input_scale: Any, bits: int) -> tf.Tensor:
    """Returns a scale for each output channel, the last axis, at which the bias fits int32."""
    largest = tf.reduce_max(tf.abs(tf.reshape(kernel, [-1, kernel.shape[-1]])), 0)
    scales = tf.maximum(largest / (2 ** (bits - 1) - 1), 1e-20)
    if bias is None or input_scale is None:
        return scales
    return tf.maximum(scales, tf.abs(bias) / (input_scale * _BIAS_LIMIT))


def round_to_step(x: Value, step: Value) -> tf.Tensor:
    """Returns the nearest multiples of `step`. Training and the file both round weights so."""
    return tf.round(x / step) * step


def round_weights(kernel: Any, bias: Any, input_scale: Any, bits: int) -> tuple[Any, Any]:
    """Returns the kernel and bias as the file will hold them. Gradients pass unchanged."""
    if _IS_IN_FLOAT.get():
        return kernel, bias

    def rounded(x: Any, step: tf.Tensor) -> tf.Tensor:
        return x + tf.stop_gradient(round_to_step(x, step) - x)

    scales = weight_scales(kernel, bias, input_scale, bits)
    if bias is not None and input_scale is not None:
        bias = rounded(bias, scales * input_scale)
    return rounded(kernel, scales), bias
