"""Kernels for the DSP extension of the Cortex-M4, M7 and M33."""

from lingvo_lite.codegen.dsp.addition import Add
from lingvo_lite.codegen.dsp.convolution import Convolve
from lingvo_lite.codegen.dsp.depthwise import Depthwise
from lingvo_lite.codegen.dsp.depthwise_sliding import SequenceDepthwise, SlidingDepthwise
from lingvo_lite.codegen.dsp.depthwise_small import SmallDepthwise
from lingvo_lite.codegen.dsp.pooling import Pool, PoolGlobally
from lingvo_lite.codegen.dsp.scaling import Scaling
from lingvo_lite.codegen.kernel import Kernel

FAMILIES: tuple[type[Kernel], ...] = (
    Scaling,
    Convolve,
    SmallDepthwise,
    SlidingDepthwise,
    SequenceDepthwise,
    Depthwise,
    Add,
    Pool,
    PoolGlobally,
)
