"""Stacks neighbouring frames."""

import functools
import math
from typing import Any

import keras

from lingvo_lite import hyperparams
from lingvo_lite.ir.op import Shape
from lingvo_lite.layers.base import BaseLayer

_REDUCTIONS = {"reduce_min": keras.ops.minimum, "reduce_max": keras.ops.maximum}


class StackingOverTime(BaseLayer):
    """Joins each frame of `[batch, time, dim]` with its neighbours, and keeps every `stride`-th.

    Called with `paddings` of shape `[batch, time]` or `[batch, time, 1]`, it returns
    `(output, paddings)`, with as many paddings as there are frames left.
    """

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("left_context", 0, "Earlier frames that are put in front of each frame.")
        p.Define("right_context", 0, "Later frames that are put behind it.")
        p.Define("stride", 1, "Keep one frame out of this many, starting with the first.")
        p.Define("pad_with_left_frame", False, "Repeat the first frame in place of zeros.")
        p.Define("pad_with_right_frame", False, "Repeat the last frame in place of zeros.")
        p.Define(
            "padding_reduce_option",
            "reduce_min",
            "A stack is padded if all its frames are, or with 'reduce_max' if any is.",
        )
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        self._require_count("left_context", least=0)
        self._require_count("right_context", least=0)
        self._require_count("stride")
        self._require_flags("pad_with_left_frame", "pad_with_right_frame")
        self._require_choice("padding_reduce_option", _REDUCTIONS)
        self.window_size = params.left_context + 1 + params.right_context

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != 3:
            self._fail(f"the input {tuple(input_shape)} must be [batch, time, dim]. Reshape it.")
        batch, frames, dim = input_shape
        frames = frames and math.ceil(frames / self.params.stride)
        return batch, frames, dim and dim * self.window_size

    def compute_output_spec(self, inputs: Any, paddings: Any = None) -> Any:
        return self._spec_with_paddings(inputs, paddings, ranks=(2, 3))

    def call(self, inputs: Any, paddings: Any = None) -> Any:
        self.compute_output_spec(inputs, paddings)
        outputs = keras.ops.concatenate(self._shifted(inputs, fill=0), -1)
        if paddings is None:
            return outputs
        reduce = _REDUCTIONS[self.params.padding_reduce_option]
        shifted = self._shifted(keras.ops.cast(paddings, self.compute_dtype), fill=1)
        return outputs, keras.ops.cast(functools.reduce(reduce, shifted), paddings.dtype)

    def _shifted(self, x: Any, fill: int) -> list[Any]:
        """Returns the frames that stand at each place of the window."""
        p = self.params
        left, right = p.left_context, p.right_context
        if left and p.pad_with_left_frame:
            x, left = keras.ops.concatenate([*[x[:, :1]] * left, x], 1), 0
        if right and p.pad_with_right_frame:
            x, right = keras.ops.concatenate([x, *[x[:, -1:]] * right], 1), 0
        pads = [(0, 0), (left, right), (0, 0)][: len(x.shape)]
        x = keras.ops.pad(x, pads, constant_values=fill)
        window = self.window_size
        return [x[:, i : (i + 1 - window) or None : p.stride] for i in range(window)]
