"""Rounds activations as an int8 file will, on grids that follow them in training."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite.layers import replicas
from lingvo_lite.layers.base import PlainLayer
from lingvo_lite.ops.fake_quant import int8_params, round_activations
from lingvo_lite.tflite.quant_params import QuantParams

_IS_ROUNDING = contextvars.ContextVar("is_rounding", default=True)


@contextlib.contextmanager
def rounding(is_on: bool) -> Iterator[None]:
    """Decides for the block whether activations are rounded. Weights always are."""
    token = _IS_ROUNDING.set(is_on)
    try:
        yield
    finally:
        _IS_ROUNDING.reset(token)


def is_rounding() -> bool:
    return _IS_ROUNDING.get()


def grid_of(x: Any) -> Any:
    """Returns the scale and zero point that `x` lies on, or None.

    They travel on the tensor, as a Keras mask does, since a bias is rounded by its input's scale.
    """
    return getattr(x, "_lingvo_lite_grid", None)


def on_grid(x: tf.Tensor, grid: Any) -> tf.Tensor:
    if grid is not None:
        x._lingvo_lite_grid = grid
    return x


@keras.saving.register_keras_serializable("lingvo_lite")
class RangeLayer(PlainLayer):
    """Rounds the tensors that share one grid. Each is a `site`, with a range of its own.

    Args:
        sites: How many tensors there are. The grid covers them all.
        decay: Share of a range that a training step keeps.
        delay: Training steps that run without rounding.
        freeze: The step from which the ranges stay, or None.
        fixed: A scale and zero point, in place of learning them.
        in_training: Whether to round in training too.
    """

    def __init__(
        self,
        sites: int = 1,
        decay: float = 0.99,
        delay: int = 0,
        freeze: int | None = None,
        fixed: Sequence[float] | None = None,
        in_training: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sites, self.decay, self.delay, self.freeze = sites, decay, delay, freeze
        self.fixed, self.in_training = fixed and tuple(fixed), in_training
        self.low, self.high, self.seen, self.steps = (
            self.add_weight((sites,), "zeros", name=name, trainable=False, aggregation="mean")
            for name in ("low", "high", "seen", "steps")
        )

    def settings(self) -> dict[str, Any]:
        names = ("sites", "decay", "delay", "freeze", "fixed", "in_training")
        return {name: getattr(self, name) for name in names}

    def calibrate(self, extremes: Sequence[tuple[float, float]]) -> None:
        """Starts from each site's least and greatest value."""
        lows, highs = np.array(extremes, np.float32).T
        self.low.assign(lows)
        self.high.assign(highs)
        self.seen.assign(np.full(self.sites, 1 / (1 - self.decay), np.float32))

    def has_range(self) -> tf.Tensor:
        return tf.constant(True) if self.fixed else tf.reduce_max(self.seen) > 0

    def quant(self) -> QuantParams | None:
        """Returns the grid, or None if the layer has seen nothing yet."""
        scale, zero_point = self._scale_and_zero_point()
        return QuantParams(float(scale), int(zero_point)) if self.has_range() else None

    def _scale_and_zero_point(self) -> tuple[tf.Tensor, tf.Tensor]:
        if self.fixed:
            return tf.constant(self.fixed[0], tf.float32), tf.constant(self.fixed[1], tf.float32)
        return int8_params(tf.reduce_min(self.low), tf.reduce_max(self.high))

    def compute_output_spec(self, inputs: Any, **_: Any) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape)

    def call(
        self, inputs: tf.Tensor, site: int = 0, averaged: bool = False, training: bool | None = None
    ) -> tf.Tensor:
        """`averaged` says that the inputs are means of points on this grid."""
        if not is_rounding():
            return inputs
        if training:
            self._observe(tf.stop_gradient(inputs), site)
        grid = self._scale_and_zero_point()
        if training and not self.in_training:
            return on_grid(inputs, grid)

        def rounded() -> tf.Tensor:
            return round_activations(inputs, *grid, halves_away=averaged)

        if not self.delay if training else self.fixed:
            return on_grid(rounded(), grid)
        is_on = self.steps[site] > self.delay if training else self.has_range()
        return on_grid(tf.cond(is_on, rounded, lambda: tf.identity(inputs)), grid)

    def _observe(self, x: tf.Tensor, site: int) -> None:
        own = tf.one_hot(site, self.sites)
        steps, seen = tf.convert_to_tensor(self.steps), tf.convert_to_tensor(self.seen)
        self.steps.assign(steps + own)
        if self.fixed:
            return
        low, high = replicas.extremes(x)
        is_open = self.trainable and (self.freeze is None or steps < self.freeze)
        moves = (own > 0) & tf.math.is_finite(high - low) & ((seen == 0) | is_open)
        # Dividing by the weight of all steps so far keeps the first ones from being pulled to 0.
        weight = self.decay * seen + 1
        for variable, value in ((self.low, low), (self.high, high)):
            old = tf.convert_to_tensor(variable)
            variable.assign(tf.where(moves, old + (value - old) / weight, old))
        self.seen.assign(tf.where(moves, weight, seen))


@keras.saving.register_keras_serializable("lingvo_lite")
class FloatMark(PlainLayer):
    """Passes its input on, and tells `export` that the layer before it stays in float."""

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs
