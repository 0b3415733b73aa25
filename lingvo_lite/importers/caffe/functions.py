"""The Caffe computations that no other layer has. Export passes them through as they are."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from lingvo_lite.layers.base import PlainLayer


def _standardize(x: tf.Tensor, axes: Sequence[int], inner: float | None, outer: float) -> tf.Tensor:
    """`inner` is added to the variance and `outer` to its root. No `inner` means no scaling."""
    x = x - tf.reduce_mean(x, axes, keepdims=True)
    if inner is None:
        return x
    return x / (tf.sqrt(tf.reduce_mean(x * x, axes, keepdims=True) + inner) + outer)


def _lrn_within(x: tf.Tensor, size: int, alpha: float, beta: float) -> tf.Tensor:
    squares = tf.pad(x * x, [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    return x * _inverse_power(1 + alpha * tf.nn.avg_pool2d(squares, size, 1, "VALID"), beta)


def _lrn_across(x: tf.Tensor, size: int, alpha: float, beta: float, k: float) -> tf.Tensor:
    # TFLite's own op for this is several times slower than a matrix product and two roots.
    band = tf.linalg.band_part(tf.ones([x.shape[-1]] * 2), *[min(size // 2, x.shape[-1] - 1)] * 2)
    sums = tf.nn.conv2d(x * x, band[None, None] * (alpha / size), 1, "VALID")
    return x * _inverse_power(k + sums, beta)


def _inverse_power(x: tf.Tensor, power: float) -> tf.Tensor:
    if power != 0.75:
        return x**-power
    root = tf.math.rsqrt(x)
    return root * tf.sqrt(root)


def _top_k(x: tf.Tensor, count: int, parts: Sequence[str]) -> tf.Tensor:
    values, places = tf.math.top_k(tf.reverse(x, [-1]), count)  # In a tie, the last index must win.
    found = {"values": values, "indices": x.shape[-1] - 1 - tf.cast(places, tf.float32)}
    return tf.concat([found[part] for part in parts], -1)


def _reduce(x: tf.Tensor, operation: str, axes: Sequence[int], coeff: float) -> tf.Tensor:
    terms = tf.abs(x) if operation == "ASUM" else x * x if operation == "SUMSQ" else x
    return coeff * (tf.reduce_mean if operation == "MEAN" else tf.reduce_sum)(terms, axes)


_FUNCTIONS: dict[str, Callable[..., tf.Tensor]] = {
    "abs": tf.abs,
    "clip": lambda x, low, high: tf.minimum(tf.maximum(x, low), high),
    "elu": lambda x, alpha: tf.nn.relu(x) + alpha * tf.nn.elu(-tf.nn.relu(-x)),
    "exp": tf.exp,
    "log": lambda x, factor: tf.math.log(x) * factor,
    "lrn_across": _lrn_across,
    "lrn_within": _lrn_within,
    "power": lambda x, power: x * x if power == 2 else x**power,
    "reduce": _reduce,
    "resize": lambda x, size: tf.raw_ops.ResizeBilinear(images=x, size=size, align_corners=True),
    "standardize": _standardize,
    "swish": lambda x, beta: x * tf.sigmoid(beta * x),
    "threshold": lambda x, limit: tf.cast(x > limit, x.dtype),
    "tile": lambda x, counts: tf.tile(x, counts),
    "top_k": _top_k,
    "unit_length": lambda x, axes, eps: x * tf.math.rsqrt(tf.reduce_sum(x * x, axes, True) + eps),
}
NEED_FLOAT = ("lrn_across", "lrn_within", "standardize", "unit_length")
"""These stay in float, because their squares and roots span too wide a range for 8 bits."""


@keras.saving.register_keras_serializable("lingvo_lite")
class Function(PlainLayer):
    """Applies one of this module's functions, by name."""

    def __init__(self, kind: str, arguments: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind, self.arguments = kind, arguments

    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, "arguments": self.arguments}

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return _FUNCTIONS[self.kind](inputs, **self.arguments)
