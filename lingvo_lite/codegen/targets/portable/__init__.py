"""Kernels in C99, for any core."""

from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.portable import (
    addition,
    convolution,
    depthwise,
    plain,
    pooling,
    tiles,
    wide_depthwise,
)

FALLBACKS: tuple[type[Kernel], ...] = (
    plain.Convolve,
    plain.LookUp,
    addition.Add,
    pooling.Pool,
    pooling.PoolGlobally,
)
"""They take every layer, within the scratch memory of any other kernel for it."""
FAMILIES: tuple[type[Kernel], ...] = (
    depthwise.ConvolveDepthwise,
    convolution.Convolve,
    wide_depthwise.Depthwise,
    tiles.Convolve,
    *FALLBACKS,
)
