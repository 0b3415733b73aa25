"""Primitive operations. Each states in one place how it computes, converts and shapes tensors."""

from lingvo_lite.ops.base import Op, Shape
from lingvo_lite.ops.elementwise import (
    ACTIVATIONS,
    BYTES,
    FUSIBLE,
    SCALE_FREE,
    Activation,
    BatchNorm,
    Binary,
    Cast,
    Constant,
    PRelu,
    Requantize,
    activate,
)
from lingvo_lite.ops.layout import Concat, Pad, Reshape, Shuffle, Slice, Transpose
from lingvo_lite.ops.linear import ChannelScale, Conv, Deconv, Dense, Linear, pad_for
from lingvo_lite.ops.paddings import LOWEST, Mask, PoolPaddings, mask
from lingvo_lite.ops.pooling import ArgExtreme, Pool, Reduce, Resize, Upsample
from lingvo_lite.tflite.window import Window

__all__ = [
    "ACTIVATIONS", "BYTES", "FUSIBLE", "LOWEST", "SCALE_FREE",
    "Activation", "ArgExtreme", "BatchNorm", "Binary", "Cast", "ChannelScale", "Concat",
    "Constant", "Conv", "Deconv", "Dense", "Linear", "Mask", "Op", "PRelu", "Pad", "Pool",
    "PoolPaddings", "Reduce", "Requantize", "Reshape", "Resize", "Shape", "Shuffle", "Slice",
    "Transpose", "Upsample", "Window", "activate", "mask", "pad_for",
]  # fmt: skip
