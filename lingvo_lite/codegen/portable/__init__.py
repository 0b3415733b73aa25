"""Kernels in C99, for any core."""

from lingvo_lite.codegen.kernel import Kernel

FAMILIES: tuple[type[Kernel], ...] = ()
