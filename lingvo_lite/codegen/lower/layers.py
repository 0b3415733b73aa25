"""The layers that take most of the time, as a core's kernels see them.

A tensor is `[height, width, channels]`, and a row is all of one height. A sequence has its frames
as rows and a width of 1, and so do the examples of a dense layer.
"""

import dataclasses
from typing import Any

import numpy as np

DTYPES = ("int8", "int16", "float32")
"""The element types of convolutions and of `Pooling`. The other layers are int8."""


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A window that slides over one image. Pairs are height first."""

    in_height: int
    in_width: int
    in_channels: int
    out_height: int
    out_width: int
    out_channels: int
    size: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pad_top: int = 0
    pad_left: int = 0
    """The padding may be of any size, and what is needed below and to the right follows."""
    spacing: tuple[int, int] = (1, 1)
    """A transposed convolution spreads its input pixels this far apart, with padding between."""
    dtype: str = "int8"
    """The element type of the input and the output."""

    @property
    def spans(self) -> tuple[int, int]:
        height, width = ((k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True))
        return height, width

    @property
    def in_pixel_bytes(self) -> int:
        return self.in_channels * np.dtype(self.dtype).itemsize

    @property
    def out_pixel_bytes(self) -> int:
        return self.out_channels * np.dtype(self.dtype).itemsize

    @property
    def in_row_bytes(self) -> int:
        return self.in_width * self.in_pixel_bytes

    @property
    def out_row_bytes(self) -> int:
        return self.out_width * self.out_pixel_bytes

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads the input pixel in the same place, and nothing else."""
        same_size = (self.in_height, self.in_width) == (self.out_height, self.out_width)
        is_unpadded = not self.pad_top and not self.pad_left
        return self.size == self.strides == self.spacing == (1, 1) and same_size and is_unpadded

    @property
    def reads_padding(self) -> bool:
        """Whether any window reaches outside the image, or between its pixels."""
        bottom = (self.out_height - 1) * self.strides[0] + self.spans[0]
        right = (self.out_width - 1) * self.strides[1] + self.spans[1]
        starts_outside = bool(self.pad_top or self.pad_left) or self.spacing != (1, 1)
        return starts_outside or bottom > self.in_height or right > self.in_width

    def rows_read(self, first: int, count: int) -> tuple[int, int, int]:
        """Returns what `count` output rows from `first` on read.

        That is the first input row, the number of input rows, and the rows of padding above them.
        """
        top = first * self.strides[0] - self.pad_top
        bottom = top + (count - 1) * self.strides[0] + self.spans[0]
        spacing = self.spacing[0]
        start, stop = (min(max(-(-row // spacing), 0), self.in_height) for row in (top, bottom))
        return start, stop - start, max(start * spacing - top, 0)


@dataclasses.dataclass(frozen=True)
class OutputRange:
    """The zero point of an output, and its limits after a fused activation, in its own type."""

    zero_point: int
    low: Any
    high: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    geometry: Geometry


@dataclasses.dataclass(frozen=True, eq=False)
class Convolution(Layer):
    """`clamp(rescale(sum((x - input_zero_point) * w) + bias) + zero_point)`, as in TFLite Micro.

    A float32 layer has zero points of 0, and is not rescaled.

    Attributes:
        weights: int8 values or floats, as `[out, height, width, in / groups]`.
        weight_bits: 4 if they lie from -8 to 7, and should take half a byte each in flash.
        bias: One for each output channel.
        multipliers: One for each output channel. `fixed_point.rescale_by` shows how they apply.
        shifts: One for each multiplier. A positive one shifts to the left.
        sum_dtype: The type of the bias, and of the sum. With int64, `rescale_wide` rescales it.
    """

    weights: np.ndarray
    weight_bits: int
    input_zero_point: int
    bias: np.ndarray
    multipliers: np.ndarray
    shifts: np.ndarray
    output: OutputRange
    sum_dtype: str = "int32"

    @property
    def groups(self) -> int:
        return self.geometry.in_channels // self.weights.shape[-1]

    @property
    def depth_multiplier(self) -> int:
        """In a depthwise layer, how many output channels read each input channel."""
        return self.geometry.out_channels // self.geometry.in_channels

    @property
    def is_depthwise(self) -> bool:
        """Whether output channel `c` reads only input channel `c // depth_multiplier`."""
        return self.groups > 1 and self.weights.shape[-1] == 1


@dataclasses.dataclass(frozen=True, eq=False)
class Addition(Layer):
    """Adds two tensors of one shape. The output may be in the very place of either input.

    Each input, less its zero point, is shifted left by 20 bits and rescaled by its own factor. The
    third factor rescales the sum. A factor is a multiplier and a shift of 0 or less.
    """

    zero_points: tuple[int, int]
    factors: tuple[tuple[int, int], ...]
    output: OutputRange


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup(Layer):
    """Replaces each value `x` by `table[x + 128]`. The output may be in the place of the input."""

    table: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Pooling(Layer):
    """The maximum or the mean of the stored values inside the image. Ties go away from zero."""

    is_max: bool
    output: OutputRange


@dataclasses.dataclass(frozen=True, eq=False)
class GlobalPooling(Layer):
    """Reduces all pixels to one. It takes its input a band at a time, so nothing need store that.

    The geometry is that of the input. The kernel's scratch memory stays its own from the band with
    `first_row` 0 to the last one, and only the last writes to the output.

    Attributes:
        is_max: Whether it takes the maximum.
        mean_factor: For MEAN, the multiplier and shift that turn the sum of `x - input_zero_point`
            into the output. With None, the mean is that of `Pooling`.
    """

    is_max: bool
    input_zero_point: int
    mean_factor: tuple[int, int] | None
    output: OutputRange
