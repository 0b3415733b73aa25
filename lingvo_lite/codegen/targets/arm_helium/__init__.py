"""Kernels for Helium, the vector extension of the Cortex-M55."""

from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.arm_helium import convolution, depthwise, elementwise, pooling

FAMILIES: tuple[type[Kernel], ...] = (
    depthwise.Depthwise,
    convolution.Convolve,
    elementwise.Add,
    elementwise.LookUp,
    pooling.Pool,
    pooling.PoolGlobally,
)
