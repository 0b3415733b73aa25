"""The numbers of a convolution's output channels, in the form that fast kernels want."""

import dataclasses

import numpy as np

from lingvo_lite.codegen.lower.fixed_point import rescale_by
from lingvo_lite.codegen.lower.layers import Convolution, OutputRange


@dataclasses.dataclass(frozen=True, eq=False)
class Channels:
    """A channel's sum is `sum(x * weights) + bias`, where padding holds the input's zero point.

    All arrays are int64, with the output channel first. A channel whose result is the same for
    every input has weights of zero and ordinary numbers otherwise, whatever its scale was.

    Attributes:
        weights: `[out, height, width, in / groups]`.
        bias: With the input's zero point folded in.
        multipliers: From 2**30 to 2**31 - 1.
        shifts: A positive one shifts to the left.
        reach: No sum is larger than this in magnitude, with the bias.
        is_constant: Which channels were replaced, as booleans.
    """

    weights: np.ndarray
    bias: np.ndarray
    multipliers: np.ndarray
    shifts: np.ndarray
    reach: np.ndarray
    is_constant: np.ndarray
    output: OutputRange

    @classmethod
    def of(cls, layer: Convolution) -> "Channels":
        weights, multipliers, shifts = (
            np.array(a, np.int64) for a in (layer.weights, layer.multipliers, layer.shifts)
        )
        flat = weights.reshape(len(weights), -1)
        bias = layer.bias.astype(np.int64) - layer.input_zero_point * flat.sum(1)
        positive, negative = flat.clip(min=0).sum(1), flat.clip(max=0).sum(1)
        sums = bias + np.stack([127 * negative - 128 * positive, 127 * positive - 128 * negative])
        reach = np.abs(sums).max(0)
        least, most = requantize(sums, multipliers, shifts, layer.output)
        # The result grows with the sum, unless the sum wraps around.
        can_wrap = reach >= 2**31 >> shifts.clip(min=0)
        is_constant = (least == most) & (~can_wrap | (positive == negative) | (multipliers == 0))
        weights[is_constant], multipliers[is_constant], shifts[is_constant] = 0, 2**30, -1
        bias = np.where(is_constant, 4 * (least - layer.output.zero_point), _wrapped(bias))
        reach = np.where(is_constant, np.abs(bias), reach)
        return cls(weights, bias, multipliers, shifts, reach, is_constant, layer.output)

    @property
    def constant_results(self) -> np.ndarray:
        """The stored result of each channel. It holds only where `is_constant` is true."""
        return requantize(self.bias, self.multipliers, self.shifts, self.output)

    @property
    def ignores_negative_ties(self) -> bool:
        """Whether the activation clamps all that is below zero, however that was rounded."""
        return self.output.low >= self.output.zero_point


def requantize(
    sums: np.ndarray, multipliers: np.ndarray, shifts: np.ndarray, output: OutputRange
) -> np.ndarray:
    """Returns the stored results of int64 sums, as TFLite Micro computes them."""
    shifted = _wrapped(_wrapped(sums) << shifts.clip(min=0))
    steps = rescale_by(shifted, multipliers, shifts.clip(max=0))
    return np.asarray((steps + output.zero_point).clip(output.low, output.high))


def _wrapped(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int32).astype(np.int64)
