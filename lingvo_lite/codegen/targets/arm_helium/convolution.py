"""Convolutions and dense layers, with windows that are gathered a vector at a time."""

import itertools

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.targets.arm_helium import vectors
from lingvo_lite.codegen.targets.arm_helium.matrix import MatrixProduct
from lingvo_lite.codegen.targets.arm_helium.vectors import VECTOR_BYTES
from lingvo_lite.codegen.targets.drivers import convolution
from lingvo_lite.codegen.targets.thumb2 import Assembly


class Convolve(convolution.Convolve):
    @property
    def stack_bytes(self) -> int:
        return 152 if self.layer.geometry.is_pointwise else 288

    @property
    def capacity(self) -> int:
        """More patches share the cost of a call."""
        g, budget = self.layer.geometry, 256 if self.is_frugal else 1024
        return min(2 * max(budget // (2 * self.patch_step), 1), g.out_height * g.out_width)

    @property
    def scratch_bytes(self) -> int:
        """The copy of a short run spills over, into what is written next or behind the patches."""
        spill = 0 if self.reads_in_place else max(VECTOR_BYTES - self.sliding.run_bytes, 0)
        return super().scratch_bytes + spill

    def multiply(self, section: Section, name: str, pixel_step: int) -> str:
        product = MatrixProduct(self.layer, self.channels, pixel_step)
        words = product.stream()
        stream = section.array(f"{name}_stream", words)
        step = len(words) // self.layer.groups
        return f"{product.define(section)}(x, y, pixels, {stream} + group * {step});"

    def _pieces(self) -> list[tuple[int, int]]:
        """Returns where each vector of a patch lies in the input, and where in the patch."""
        g, sliding = self.layer.geometry, self.sliding
        last = max(sliding.run_bytes - VECTOR_BYTES, 0)
        starts = [
            row * g.dilation[0] * g.in_row_bytes + run * g.dilation[1] * g.in_channels
            for row in range(g.size[0])
            for run in range(sliding.runs)
        ]
        return [
            (start + offset, index * sliding.run_bytes + offset)
            for index, start in enumerate(starts)
            for offset in [*range(0, last, VECTOR_BYTES), last]
        ]

    def gather(self, section: Section) -> str:
        code, sliding = Assembly(), self.sliding
        code.roles(x="r0", patches="r1", pixels_left="r2")
        if sliding.run_bytes < VECTOR_BYTES:
            code.comment("A run is copied as a whole vector, unless that would leave the window.")
            code(f"movs r3, #{sliding.run_bytes}", "vctp.8 r3")
        pieces = self._pieces()
        window_end = pieces[-1][0] + min(sliding.run_bytes, VECTOR_BYTES)
        pieces.append((sliding.pixel_step, sliding.patch_bytes))
        with code.loop():
            for (source, target), (next_source, next_target) in itertools.pairwise(pieces):
                load = vectors.masked(code, "vldrb.8 q0", source + VECTOR_BYTES > window_end)
                vectors.access(code, load, "r0", next_source - source)
                vectors.access(code, "vstrb.8 q0", "r1", next_target - target)
            code("subs r2, #1")
        code("bx lr")
        parameters = "const int8_t *x", "int8_t *patches", "int32_t pixels"
        return f"{code.share(section, 'gather', *parameters)}(corner, patch, count);"
