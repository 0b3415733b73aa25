"""Group normalization over time."""

from typing import Any

import keras

from lingvo_lite import hyperparams
from lingvo_lite.ir.op import Shape
from lingvo_lite.layers.base import BaseLayer


class GroupNormLayer(BaseLayer):
    """Normalises groups of channels over the frames of each example, as Lingvo does.

    It takes `[batch, time, dim]` or `[batch, time, frequency, dim]`, and multiplies by `1 + gamma`
    and adds `beta`. Called with `paddings` of shape `[batch, time]`, it returns
    `(output, paddings)`. Padded frames stay out of the moments, but do not come out as zeros.
    """

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("dim", 0, "Size of the last axis. 0 or None infers it.")
        p.Define("num_groups", 32, "Number of groups, unless they would be too small.")
        p.Define("min_group_size", 1, "The fewest channels in a group.")
        p.Define("cumulative", False, "Normalise a frame by the moments of the frames up to it.")
        p.Define("input_rank", 4, "The rank of `gamma` and `beta`: 3 or 4.")
        p.Define("epsilon", 0.001, "Added to the variance.")
        p.Define("enable_cross_replica_sum_on_tpu", False, "Has no effect.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        self._require_count("num_groups")
        self._require_count("min_group_size")
        self._require_flags("cumulative")
        self._require_number("epsilon", 0, float("inf"))
        self._require(params.input_rank in (3, 4), "input_rank", "must be 3 or 4.")

    def build(self, input_shape: Shape) -> None:
        p, dim = self.params, self.compute_output_shape(input_shape)[-1] or 0
        rule = f"must divide the {dim} channels."
        self._require(dim < p.num_groups or dim % p.num_groups == 0, "num_groups", rule)
        self._require(dim % p.min_group_size == 0, "min_group_size", rule)
        self.group_size = max(dim // p.num_groups, p.min_group_size)
        shape = (*[1] * (p.input_rank - 1), dim)
        self.beta = self.add_weight(shape, "zeros", name="beta", autocast=False)
        self.gamma = self.add_weight(shape, "zeros", name="gamma", autocast=False)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) not in (3, 4) or None in input_shape[2:]:
            self._fail(
                f"the input {tuple(input_shape)} must be [batch, time, dim] or [batch, time, "
                "frequency, dim], with known sizes after time. Reshape it."
            )
        self._channels(input_shape, "dim", self.beta.shape[-1] if self.built else self.params.dim)
        return tuple(input_shape)

    def compute_output_spec(self, inputs: Any, paddings: Any = None) -> Any:
        return self._spec_with_paddings(inputs, paddings)

    def call(self, inputs: Any, paddings: Any = None) -> Any:
        self.compute_output_spec(inputs, paddings)
        frames, (*bins, dim) = keras.ops.shape(inputs)[1], inputs.shape[2:]
        # An axis of size 1 is left out, because some kernels of a device take only four axes.
        sizes = (*[size for size in bins if size > 1], dim // self.group_size, self.group_size)
        x = keras.ops.reshape(keras.ops.cast(inputs, self.variable_dtype), (-1, frames, *sizes))
        is_real = None
        if paddings is not None:
            is_real = keras.ops.reshape(paddings, (-1, frames, *[1] * len(sizes)))
            is_real = keras.ops.less_equal(is_real, 0)
        x = x - self._mean(x, is_real)
        x = x * keras.ops.rsqrt(self._mean(keras.ops.square(x), is_real) + self.params.epsilon)
        y = keras.ops.reshape(x, (-1, frames, *bins, dim))
        y = y * (keras.ops.reshape(self.gamma, (dim,)) + 1) + keras.ops.reshape(self.beta, (dim,))
        y = keras.ops.cast(y, self.compute_dtype)
        return y if paddings is None else (y, paddings)

    def _mean(self, x: Any, is_real: Any) -> Any:
        """Averages each group over the real frames, or over those so far."""
        means = keras.ops.mean(x, (*range(2, len(x.shape) - 2), -1), keepdims=True)
        if is_real is None:
            counts = keras.ops.ones_like(means)
        else:
            means, counts = keras.ops.where(is_real, means, 0.0), keras.ops.cast(is_real, x.dtype)
        return self._sum_over_time(means) / keras.ops.maximum(self._sum_over_time(counts), 1.0)

    def _sum_over_time(self, x: Any) -> Any:
        if self.params.cumulative:
            return keras.ops.cumsum(x, axis=1)
        return keras.ops.sum(x, axis=1, keepdims=True)
