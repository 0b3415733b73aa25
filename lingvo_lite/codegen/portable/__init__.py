"""Kernels in C99, for any core."""

from lingvo_lite.codegen.kernel import Kernel
from lingvo_lite.codegen.portable.addition import Add
from lingvo_lite.codegen.portable.convolution import Convolve
from lingvo_lite.codegen.portable.depthwise import ConvolveDepthwise
from lingvo_lite.codegen.portable.pooling import Pool, PoolGlobally

FAMILIES: tuple[type[Kernel], ...] = (ConvolveDepthwise, Convolve, Add, Pool, PoolGlobally)
