"""Builds generated C for a microcontroller, and runs it under QEMU."""

from lingvo_lite.codegen.emulation.boards import CORES
from lingvo_lite.codegen.emulation.running import Measurement, missing_tools, run

__all__ = ["CORES", "Measurement", "missing_tools", "run"]
