"""Operations with a kernel: convolution, its transpose, dense, and a scale for each channel."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite.ir import time_use
from lingvo_lite.ir.op import Op, Shape, is_lifting
from lingvo_lite.ir.quant_params import RoundedKernel
from lingvo_lite.ir.stage import Stage
from lingvo_lite.ir.window import Window
from lingvo_lite.ops.elementwise import activate
from lingvo_lite.ops.folding import fold_affine


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Op):
    """Kernel, bias and a fused activation. Output channels are the kernel's last axis."""

    kernel: np.ndarray
    bias: np.ndarray
    activation: str = "NONE"
    weight_bits: int = 8
    """The width of the kernel's values in an integer file."""
    rounded: RoundedKernel | None = None
    """The integers that a file stores for the kernel. The op itself computes without them."""

    def apply(self, x: tf.Tensor, kernel: Any) -> tf.Tensor:
        """Returns the linear part alone, for any kernel of this op's shape."""
        raise NotImplementedError

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        return activate(self.activation, self.apply(inputs[0], self.kernel) + self.bias)

    def as_stored(self) -> "Linear":
        """Returns the op with the weights that its integers stand for, if it has any."""
        if not (rounded := self.rounded):
            return self
        kernel = rounded.quant.dequantize(rounded.steps).reshape(self.kernel.shape)
        return self.replace(kernel=kernel, bias=rounded.bias, rounded=None)

    @property
    def channels(self) -> int:
        return int(self.kernel.shape[-1])

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.channels)

    def mixed_axes(self, rank: int) -> set[int]:
        return {rank - 1}

    @property
    def is_dense(self) -> bool:
        """Whether every output channel reads every input channel."""
        return True

    def reads_border(self, shape: Shape) -> bool:
        """Whether some outputs see less of the input than others."""
        return False

    def per_weight(self, by_input: np.ndarray) -> np.ndarray:
        """Arranges a value for each input channel so that it broadcasts against the kernel."""
        return by_input[:, None]

    def response(self, by_input: np.ndarray) -> np.ndarray:
        """Returns what the kernel makes of constant channels, away from any border."""
        terms = self.kernel * self.per_weight(by_input)
        return np.asarray(terms.reshape(-1, self.channels).sum(0, np.float64), np.float32)

    def scaling_outputs(self, factor: np.ndarray, offset: Any = 0) -> "Linear":
        kernel, bias = fold_affine(self.kernel, self.bias, factor, offset)
        return self.replace(kernel=kernel, bias=bias)

    def scaling_inputs(self, factor: np.ndarray) -> "Linear":
        return self.replace(kernel=self.kernel * self.per_weight(factor))

    def with_channels(self, inputs: np.ndarray, outputs: np.ndarray) -> "Linear":
        kernel = self.kernel[..., inputs, :] if self.is_dense else self.kernel
        return self.replace(kernel=kernel[..., outputs], bias=self.bias[outputs])

    def on_axes(self, places: Sequence[int], rank: int) -> Op | None:
        return self if places[-1] == rank - 1 else None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ChannelScale(Linear):
    """Multiplies each channel by its entry of the kernel, `[channels]`."""

    last_stage = Stage.ANNOTATED
    builtin = "DEPTHWISE_CONV_2D"  # In float it becomes MUL and ADD.

    @classmethod
    def identity(cls, channels: int) -> "ChannelScale":
        return cls(kernel=np.ones(channels, np.float32), bias=np.zeros(channels, np.float32))

    def apply(self, x: tf.Tensor, kernel: Any) -> tf.Tensor:
        return x * kernel

    @property
    def is_dense(self) -> bool:
        return False

    def per_weight(self, by_input: np.ndarray) -> np.ndarray:
        return by_input

    def channel_sources(self, *shapes: Shape) -> list[np.ndarray]:
        return [np.arange(self.channels)]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Linear):
    """Multiplies the last axis by the kernel, `[in, out]`."""

    builtin = "FULLY_CONNECTED"

    def apply(self, x: tf.Tensor, kernel: Any) -> tf.Tensor:
        return multiply_last_axis(x, kernel)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Linear):
    """A 1-D or 2-D convolution. The kernel is `[*window.size, in / groups, out]`."""

    window: Window
    groups: int = 1

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.kernel.shape[-2] == 1

    @property
    def builtin(self) -> str:
        return "DEPTHWISE_CONV_2D" if self.is_depthwise else "CONV_2D"

    def apply(self, x: tf.Tensor, kernel: Any) -> tf.Tensor:
        if len(self.window.size) == 1:
            y = convolve(tf.expand_dims(x, 1), kernel[None], self.window.lifted(), self.groups)
            return tf.squeeze(y, 1)
        return convolve(x, kernel, self.window, self.groups)

    def lifted(self) -> "Conv":
        return self.replace(kernel=self.kernel[None], window=self.window.lifted())

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.window.output_shape(shapes[0], self.channels)

    def mixed_axes(self, rank: int) -> set[int]:
        return self.window.mixed_axes() | {rank - 1}

    def in_time(self, shapes: Sequence[Shape], moving: Sequence[bool]) -> time_use.TimeUse:
        return time_use.of_window(self.window, shapes[0])

    def in_step(self, shape: Shape) -> Op | None:
        window = self.window.in_step(shape)
        return self.replace(window=window) if window else None

    @property
    def is_dense(self) -> bool:
        return self.groups == 1

    def reads_border(self, shape: Shape) -> bool:
        pads = self.window.pads_for(shape)
        return pads is None or any(map(any, pads))

    def per_weight(self, by_input: np.ndarray) -> np.ndarray:
        return by_input.reshape(self.groups, -1).T.repeat(self.channels // self.groups, 1)

    def channel_sources(self, *shapes: Shape) -> list[np.ndarray] | None:
        multiplier = self.channels // self.groups
        return [np.arange(self.channels) // multiplier] if self.is_depthwise else None

    def with_channels(self, inputs: np.ndarray, outputs: np.ndarray) -> Linear:
        groups = len(inputs) if self.is_depthwise else self.groups
        return super().with_channels(inputs, outputs).replace(groups=groups)

    def on_axes(self, places: Sequence[int], rank: int) -> Op | None:
        return self.lifted() if is_lifting(places) else None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Deconv(Linear):
    """A 1-D or 2-D transposed convolution. The kernel is `[*size, in, out]`."""

    strides: tuple[int, ...]
    padding: str

    builtin = "TRANSPOSE_CONV"

    def apply(self, x: tf.Tensor, kernel: Any) -> tf.Tensor:
        if len(self.strides) == 1:
            y = deconvolve(tf.expand_dims(x, 1), kernel[None], (1, *self.strides), self.padding)
            return tf.squeeze(y, 1)
        return deconvolve(x, kernel, self.strides, self.padding)

    def lifted(self) -> "Deconv":
        return self.replace(kernel=self.kernel[None], strides=(1, *self.strides))

    def output_shape(self, *shapes: Shape) -> Shape:
        batch, *sizes, _ = shapes[0]
        grown = _grown_sizes(sizes, self.kernel.shape[:-2], self.strides, self.padding)
        return (batch, *grown, self.channels)

    def mixed_axes(self, rank: int) -> set[int]:
        return Window.of(self.kernel.shape[:-2], self.strides).mixed_axes() | {rank - 1}

    def reads_border(self, shape: Shape) -> bool:
        return True

    def on_axes(self, places: Sequence[int], rank: int) -> Op | None:
        return self.lifted() if is_lifting(places) else None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SizedDeconv(Deconv):
    """A transposed convolution whose second input is the shape of its output."""

    shape: Shape

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        kernel = self.kernel.swapaxes(2, 3)
        y = tf.nn.conv2d_transpose(inputs[0], kernel, inputs[1], self.strides, self.padding)
        return activate(self.activation, y + self.bias)

    @property
    def is_dense(self) -> bool:
        return False  # Its channels cannot be pruned, since the second input counts them.

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape

    def on_axes(self, places: Sequence[int], rank: int) -> None:
        return None


def pad_for(window: Window, x: tf.Tensor) -> tf.Tensor:
    """Applies the window's explicit padding, if it has any."""
    if window.pads is None or window.is_valid:
        return x
    return tf.pad(x, [(0, 0), *window.pads, (0, 0)])


def sizes_of(x: tf.Tensor) -> list[Any]:
    """Returns each axis's size: a number where it is known, else a tensor."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def reshape(x: tf.Tensor, sizes: list[Any]) -> tf.Tensor:
    """Reshapes with a constant shape where one will do, so that the result's shape stays known."""
    constant = [size if isinstance(size, int) else -1 for size in sizes]
    return tf.reshape(x, constant if constant.count(-1) <= 1 else sizes)


def multiply_last_axis(x: tf.Tensor, kernel: Any) -> tf.Tensor:
    return tf.matmul(x[None], kernel)[0] if x.shape.rank == 1 else tf.matmul(x, kernel)


def convolve(x: tf.Tensor, kernel: Any, window: Window, groups: int) -> tf.Tensor:
    """A 2-D convolution whose gradient exists on the CPU, with oneDNN or without."""
    depthwise = groups > 1 and kernel.shape[2] == 1
    if groups > 1 and not depthwise:
        pairs = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
        return tf.concat([convolve(part, weights, window, 1) for part, weights in pairs], -1)
    (down, across), is_dilated = window.strides, max(window.dilation) > 1
    if max(down, across) > 1 and window.size == (1, 1):
        # oneDNN's gradient for a strided 1x1 kernel writes out of bounds on a few channels.
        return convolve(pad_for(window, x)[:, ::down, ::across], kernel, Window.of((1, 1)), groups)
    if max(down, across) > 1 and (is_dilated or (depthwise and down != across)):
        # The CPU kernels lack these strides, so compute every position and keep some.
        x = pad_for(window, x) if window.pads else tf.pad(x, _same_pads(x, window))
        dense = Window.of(window.size, dilation=window.dilation)
        return convolve(x, kernel, dense, groups)[:, ::down, ::across]
    x, dilations = pad_for(window, x), list(window.dilation)
    if depthwise:
        kernel = tf.reshape(kernel, [*window.size, groups, -1])
        strides = [1, down, across, 1]
        return tf.nn.depthwise_conv2d(x, kernel, strides, window.algorithm, dilations=dilations)
    if window.pads and x.shape[2] == window.size[1] > 1:
        # The kernel spans the whole width, which can then count as channels. With one channel,
        # as a spectrum has, that makes oneDNN's gradient about 40 times as fast.
        x = reshape(x, [*sizes_of(x)[:2], 1, kernel.shape[1] * kernel.shape[2]])
        kernel = tf.reshape(kernel, [window.size[0], 1, -1, kernel.shape[3]])
    if is_dilated:
        return tf.nn.convolution(x, kernel, padding=window.algorithm, dilations=dilations)
    return tf.nn.conv2d(x, kernel, [down, across], window.algorithm)


def _same_pads(x: tf.Tensor, window: Window) -> list[Any]:
    if known := window.pads_for(tuple(x.shape)):
        return [(0, 0), *known, (0, 0)]
    axes = zip(sizes_of(x)[1:3], window.spans, window.strides, strict=True)
    totals = [tf.maximum(span - 1 - (size - 1) % stride, 0) for size, span, stride in axes]
    return [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]


def deconvolve(x: tf.Tensor, kernel: Any, strides: tuple[int, ...], padding: str) -> tf.Tensor:
    batch, *sizes, _ = sizes_of(x)
    shape = [batch, *_grown_sizes(sizes, kernel.shape[:2], strides, padding), kernel.shape[-1]]
    return tf.nn.conv2d_transpose(x, tf.transpose(kernel, (0, 1, 3, 2)), shape, strides, padding)


def _grown_sizes(sizes: Any, kernel_size: Any, strides: Any, padding: str) -> list[Any]:
    return [
        None if size is None else size * stride + (max(k - stride, 0) if padding == "VALID" else 0)
        for size, k, stride in zip(sizes, kernel_size, strides, strict=True)
    ]
