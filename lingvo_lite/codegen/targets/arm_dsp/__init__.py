"""Kernels for the DSP extension of the Cortex-M4, M7 and M33."""

from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.arm_dsp import products
from lingvo_lite.codegen.targets.arm_dsp.addition import Add
from lingvo_lite.codegen.targets.arm_dsp.convolution import Convolve, ConvolveFromRam
from lingvo_lite.codegen.targets.arm_dsp.depthwise import Depthwise
from lingvo_lite.codegen.targets.arm_dsp.depthwise_sliding import (
    SequenceDepthwise,
    SlidingDepthwise,
)
from lingvo_lite.codegen.targets.arm_dsp.depthwise_small import SmallDepthwise
from lingvo_lite.codegen.targets.arm_dsp.pooling import Pool, PoolGlobally
from lingvo_lite.codegen.targets.arm_dsp.scaling import Scaling
from lingvo_lite.codegen.targets.arm_dsp.wide_tiles import Float, Int16
from lingvo_lite.codegen.targets.arm_dsp.winograd import Winograd
from lingvo_lite.codegen.targets.drivers import transposed
from lingvo_lite.codegen.targets.reference.program import TunedEmitters


class Transposed(transposed.Transposed):
    families = Convolve, Int16, Float


FAMILIES: tuple[type[Kernel], ...] = (
    Transposed,
    Scaling,
    Convolve,
    SmallDepthwise,
    SlidingDepthwise,
    SequenceDepthwise,
    Depthwise,
    Int16,
    Float,
    Add,
    Pool,
    PoolGlobally,
)
COSTLY_FAMILIES: tuple[type[Kernel], ...] = (Winograd, ConvolveFromRam)
EMITTERS: TunedEmitters = {"BATCH_MATMUL": products.batch_matmul}
