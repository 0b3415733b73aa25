"""Kernels for Helium, the vector extension of the Cortex-M55."""

from lingvo_lite.codegen.kernel import Kernel

FAMILIES: tuple[type[Kernel], ...] = ()
