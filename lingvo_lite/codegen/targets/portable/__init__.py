"""Kernels in C99, for any core."""

from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.drivers import transposed
from lingvo_lite.codegen.targets.portable import (
    addition,
    convolution,
    depthwise,
    plain,
    pooling,
    tiles,
    wide_depthwise,
)


class Transposed(transposed.Transposed):
    families = convolution.Convolve, tiles.Convolve


FAMILIES: tuple[type[Kernel], ...] = (
    Transposed,
    depthwise.ConvolveDepthwise,
    convolution.Convolve,
    wide_depthwise.Depthwise,
    tiles.Convolve,
    plain.Convolve,
    plain.LookUp,
    addition.Add,
    pooling.Pool,
    pooling.PoolGlobally,
)
"""Together they take every layer."""
