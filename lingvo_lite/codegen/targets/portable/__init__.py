"""Kernels in C99, for any core."""

from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.portable.addition import Add
from lingvo_lite.codegen.targets.portable.convolution import Convolve
from lingvo_lite.codegen.targets.portable.depthwise import ConvolveDepthwise
from lingvo_lite.codegen.targets.portable.pooling import Pool, PoolGlobally

FAMILIES: tuple[type[Kernel], ...] = (ConvolveDepthwise, Convolve, Add, Pool, PoolGlobally)
