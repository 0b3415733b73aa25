"""Addition and table lookup. Their loops are tail-predicated, so they take any count."""

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.fixed_point import ONE_HALF, rescale_by
from lingvo_lite.codegen.lower.kernel import Kernel, function
from lingvo_lite.codegen.targets.arm_helium import vectors
from lingvo_lite.codegen.targets.thumb2 import Assembly

_STORED_BYTES = np.arange(256).astype(np.int8).astype(np.int64)
"""The int8 values, in the order of their bytes."""


class Add(Kernel[layers.Addition]):
    """The input with the larger scale is only shifted. A table rescales the other one."""

    computes = layers.Addition
    stack_bytes = 56

    def applies(self) -> bool:
        return ONE_HALF in self.layer.factors[:2]

    def emit(self, section: Section, name: str) -> None:
        coarse, inputs = self.layer.factors.index(ONE_HALF), ("band->x", "band->other")
        table = section.array(f"{name}_table", self._table(coarse))
        count = f"band->out_rows * {self.layer.geometry.out_row_bytes}"
        arguments = f"{inputs[coarse]}, {inputs[1 - coarse]}, band->y, {count}, {table}"
        section.code(function(name, f"  {self._define(section)}({arguments});\n"), 40)

    def _table(self, coarse: int) -> np.ndarray:
        """Returns the finer input's share of the sum, with the zero points of both."""
        zero_points, fine = self.layer.zero_points, 1 - coarse
        shares = rescale_by((_STORED_BYTES - zero_points[fine]) << 20, *self.layer.factors[fine])
        return np.asarray(shares - (zero_points[coarse] << 19), np.int32)

    def _define(self, section: Section) -> str:
        code, output, (multiplier, shift) = Assembly(), self.layer.output, self.layer.factors[2]
        code.roles(coarse="r0", fine="r1", y="r2", table="r12", multiplier="r5", zero_point="r6")
        code("push {r4-r6, lr}", "ldr r12, [sp, #16]")
        vectors.broadcast(code, "q2", output.low - output.zero_point, "r4")
        vectors.broadcast(code, "q3", output.high - output.zero_point, "r4")
        for register, value in ("r4", 2**19), ("r5", multiplier), ("r6", output.zero_point):
            code.constant(register, value)
        code("dlstp.32 lr, r3")
        with code.loop("letp lr,"):
            code("vldrb.u32 q1, [r1], #4", "vldrw.u32 q0, [r12, q1, uxtw #2]")
            code("vldrb.s32 q1, [r0], #4", "vmla.s32 q0, q1, r4")
            code("vqrdmulh.s32 q0, q0, r5")
            if shift < 0 and output.low < output.zero_point:
                code.comment("VRSHR rounds ties up, so negative values first lose 1.")
                code("vshr.s32 q1, q0, #31", "vadd.i32 q0, q0, q1")
            if shift < 0:
                code(f"vrshr.s32 q0, q0, #{-shift}")
            code("vmax.s32 q0, q0, q2", "vmin.s32 q0, q0, q3", "vadd.i32 q0, q0, r6")
            code("vstrb.32 q0, [r2], #4")
        code("pop {r4-r6, pc}")
        inputs = "const int8_t *coarse", "const int8_t *fine"
        rest = "int8_t *y", "int32_t count", "const int32_t *table"
        return code.share(section, "add_vectors", *inputs, *rest)


class LookUp(Kernel[layers.Lookup]):
    computes = layers.Lookup
    stack_bytes = 16

    def emit(self, section: Section, name: str) -> None:
        code = Assembly()
        code.roles(x="r0", y="r1", count="r2", table="r3")
        code("push {lr}", "dlstp.8 lr, r2")
        with code.loop("letp lr,"):
            code("vldrb.8 q0, [r0], #16", "vldrb.u8 q1, [r3, q0]", "vstrb.8 q1, [r1], #16")
        code("pop {pc}")
        parameters = "const int8_t *x", "int8_t *y", "int32_t count", "const int8_t *table"
        kernel = code.share(section, "look_up_vectors", *parameters)
        table = section.array(f"{name}_table", self.layer.table[_STORED_BYTES + 128])
        count = f"band->out_rows * {self.layer.geometry.out_row_bytes}"
        section.code(function(name, f"  {kernel}(band->x, band->y, {count}, {table});\n"), 24)
