"""Adds two tensors.

The input with the coarser scale always has a factor of one half, which is a shift. The other input
is rescaled by a table, or by arithmetic where the tensor is too small to be worth a table's flash.
"""

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.fixed_point import ONE_HALF, rescale_by
from lingvo_lite.codegen.lower.kernel import Kernel, function
from lingvo_lite.codegen.lower.layers import Addition
from lingvo_lite.codegen.targets.arm_dsp.requantize import clamp
from lingvo_lite.codegen.targets.thumb2 import Assembly

COARSE, FINE, Y, COUNT, TOTAL, TERM = "r0", "r1", "r2", "r3", "r4", "r5"
MULTIPLIER, ADDEND, TABLE, SPARE = "r6", "r7", "r8", "r9"
# These serve only the arithmetic that stands in for the table.
FINE_MULTIPLIER, FINE_HALF, FINE_OFFSET, COARSE_OFFSET = "r8", "r10", "r11", "r12"
INPUT_SHIFT = 20
LEAST_SIZE_FOR_TABLE = 1024
# Up to this shift, the output's zero point fits into the addend that rounds.
MOST_FOLDED_SHIFT = 23


class Add(Kernel[Addition]):
    computes = Addition
    stack_bytes = 64

    def applies(self) -> bool:
        *inputs, (_, total_shift) = self.layer.factors
        return ONE_HALF in inputs and total_shift < 0

    @property
    def _coarse(self) -> int:
        return self.layer.factors.index(ONE_HALF)

    @property
    def _has_table(self) -> bool:
        g = self.layer.geometry
        return g.out_height * g.out_row_bytes >= LEAST_SIZE_FOR_TABLE

    def emit(self, section: Section, name: str) -> None:
        inputs = "band->other, band->x" if self._coarse else "band->x, band->other"
        table = f"{section.array(f'{name}_table', self._table())} + 128" if self._has_table else "0"
        parameters = "const int8_t *coarse", "const int8_t *fine", "int8_t *y", "int32_t count"
        add = self._elements().share(section, "add_elements", *parameters, "const int32_t *table")
        count = f"band->out_rows * {self.layer.geometry.out_row_bytes}"
        section.code(function(name, f"  {add}({inputs}, band->y, {count}, {table});\n"), 40)

    def _table(self) -> np.ndarray:
        """Returns twice the sum for each value of the fine input, if the coarse one stores 0."""
        zero_points, fine = self.layer.zero_points, 1 - self._coarse
        steps = np.arange(-128, 128, dtype=np.int64) - zero_points[fine]
        rescaled = rescale_by(steps << INPUT_SHIFT, *self.layer.factors[fine])
        doubled = 2 * rescaled - (zero_points[self._coarse] << INPUT_SHIFT)
        return np.asarray(doubled, np.int32)

    def _elements(self) -> Assembly:
        code, unrolled = Assembly(), 8 if self._has_table else 2
        singly, done = code.new_label(), code.new_label()
        code.roles(coarse_input=COARSE, fine_input=FINE, y=Y, count=COUNT, doubled_sum=TOTAL)
        code("push {r4-r11}")
        self._load_constants(code)
        code(f"subs {COUNT}, #{unrolled}", f"blt {singly}f")
        with code.loop("bge"):
            for _ in range(unrolled):
                self._element(code)
            code(f"subs {COUNT}, #{unrolled}")
        code.place(singly)
        code(f"adds {COUNT}, #{unrolled}", f"beq {done}f")
        with code.loop():
            self._element(code)
            code(f"subs {COUNT}, #1")
        code.place(done)
        code("pop {r4-r11}", "bx lr")
        return code

    def _load_constants(self, code: Assembly) -> None:
        layer, fine, (multiplier, shift) = self.layer, 1 - self._coarse, self.layer.factors[2]
        folded = layer.output.zero_point << -shift if -shift <= MOST_FOLDED_SHIFT else 0
        code.constant(MULTIPLIER, multiplier)
        code.constant(ADDEND, (1 << -shift >> 1) + folded)
        if self._has_table:
            code(f"ldr {TABLE}, [sp, #32]")
            return
        code.constant(FINE_MULTIPLIER, layer.factors[fine][0])
        code.constant(FINE_HALF, 1 << -layer.factors[fine][1] >> 1)
        code.constant(FINE_OFFSET, -layer.zero_points[fine] << INPUT_SHIFT + 1)
        code.constant(COARSE_OFFSET, -layer.zero_points[self._coarse] << INPUT_SHIFT)

    def _element(self, code: Assembly) -> None:
        code(f"ldrsb {TERM}, [{FINE}], #1", f"ldrsb {TOTAL}, [{COARSE}], #1")
        if self._has_table:
            code(f"ldr {TERM}, [{TABLE}, {TERM}, lsl #2]")
        else:
            self._rescale_fine(code)
        code(f"add {TOTAL}, {TERM}, {TOTAL}, lsl #{INPUT_SHIFT}")
        self._requantize(code)
        code(f"strb {TOTAL}, [{Y}], #1")

    def _rescale_fine(self, code: Assembly) -> None:
        right = -self.layer.factors[1 - self._coarse][1]
        code(f"add {TERM}, {FINE_OFFSET}, {TERM}, lsl #{INPUT_SHIFT + 1}")
        if right:
            code(f"add {SPARE}, {FINE_HALF}, {TERM}, asr #31")
            code(f"smmlar {TERM}, {TERM}, {FINE_MULTIPLIER}, {SPARE}", f"asr {TERM}, #{right}")
        else:
            code(f"smmulr {TERM}, {TERM}, {FINE_MULTIPLIER}")
        code(f"add {TERM}, {COARSE_OFFSET}, {TERM}, lsl #1")

    def _requantize(self, code: Assembly) -> None:
        output, right, addend = self.layer.output, -self.layer.factors[2][1], ADDEND
        if output.low < output.zero_point:
            # Taking one from a negative sum makes its ties round away from zero.
            code(f"add {SPARE}, {ADDEND}, {TOTAL}, asr #31")
            addend = SPARE
        code(f"smmlar {TOTAL}, {TOTAL}, {MULTIPLIER}, {addend}")
        if right <= MOST_FOLDED_SHIFT:
            code(f"ssat {TOTAL}, #8, {TOTAL}, asr #{right}")
        else:
            code(f"asr {TOTAL}, #{right}")
            code.add(TOTAL, TOTAL, output.zero_point)
            code(f"ssat {TOTAL}, #8, {TOTAL}")
        clamp(code, TOTAL, output)
