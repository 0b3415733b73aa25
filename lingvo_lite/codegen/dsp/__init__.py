"""Kernels for the DSP extension of the Cortex-M4, M7 and M33."""

from lingvo_lite.codegen.kernel import Kernel

FAMILIES: tuple[type[Kernel], ...] = ()
