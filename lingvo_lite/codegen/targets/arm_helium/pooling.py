"""Pooling over a sliding window, and over all pixels."""

import math

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.kernel import Kernel, function
from lingvo_lite.codegen.targets.arm_helium import vectors
from lingvo_lite.codegen.targets.arm_helium.channelwise import MOST_TAPS, PARAMETERS, Channelwise
from lingvo_lite.codegen.targets.drivers.sliding import Sliding
from lingvo_lite.codegen.targets.portable.pooling import pooled
from lingvo_lite.codegen.targets.thumb2 import Assembly

# The sum of this many int8 values fits in 16 bits.
_PIXELS_A_CALL = 256


class Pool(Kernel[layers.Pooling]):
    computes = layers.Pooling
    stack_bytes = 184

    def applies(self) -> bool:
        return math.prod(self.layer.geometry.size) <= min(MOST_TAPS, _PIXELS_A_CALL)

    @property
    def _sliding(self) -> Sliding:
        return Sliding.like_input(self.layer.geometry, -128 if self.layer.is_max else 0)

    @property
    def scratch_bytes(self) -> int:
        return self._sliding.border_bytes

    def emit(self, section: Section, name: str) -> None:
        layer, code = self.layer, Assembly()
        loops = Channelwise(code, self._sliding, 16 if layer.is_max else 8)
        code("push {r4-r6, lr}", "ldr r5, [sp, #16]")
        with loops.pixels(), loops.blocks():
            loops.load_tap("q0", 0)
            for tap in range(1, math.prod(layer.geometry.size)):
                loops.load_tap("q1", tap)
                code(f"{'vmax.s8' if layer.is_max else 'vadd.i16'} q0, q0, q1")
            if not layer.is_max:
                code.comment("The reciprocal is a little too large, so ties go away from zero.")
                code("vmovlb.s16 q1, q0", "vqrdmulh.s32 q1, q1, r5", "vmovlt.s16 q2, q0")
                code("vqrdmulh.s32 q2, q2, r5", "vmovnb.i32 q0, q1", "vmovnt.i32 q0, q2")
            vectors.clamp_bytes(code, "q0", layer.output, "q1")
            loops.store("q0")
        code("pop {r4-r6, pc}")
        kernel = code.share(section, "pool", *PARAMETERS, "uint32_t reciprocal")
        reciprocal = "0" if layer.is_max else "taps > 1 ? 0x80000000u / taps + 1 : 0x7FFFFFFFu"
        self._sliding.emit(section, name, f"{kernel}(x, y, pixels, row_step, {reciprocal});")


class PoolGlobally(Kernel[layers.GlobalPooling]):
    """Keeps a total for each channel. Of every 8, the even channels come first."""

    computes = layers.GlobalPooling
    stack_bytes = 112

    @property
    def scratch_bytes(self) -> int:
        return 32 * math.ceil(self.layer.geometry.in_channels / 8)

    def emit(self, section: Section, name: str) -> None:
        layer, g = self.layer, self.layer.geometry
        section.include("targets/drivers/sliding")
        # Bytes of -128 make a word below every input.
        start = -128 if layer.is_max else 0
        body = f"""\
  int32_t *totals = (int32_t *)band->scratch;
  const int32_t pixels = band->in_rows * {g.in_width};
  if (!band->first_row) fill_bytes((int8_t *)totals, {start}, {self.scratch_bytes});
  for (int32_t done = 0; done < pixels; done += {_PIXELS_A_CALL})
    {self._define_reduction(section)}(
        band->x + done * {g.in_channels}, totals, at_most(pixels - done, {_PIXELS_A_CALL}));
  if (band->first_row + band->in_rows < {g.in_height}) return;
  int8_t *y = band->y;
  for (int32_t c = 0; c < {g.in_channels}; c++) {{
    const int32_t total = totals[(c & ~7) + (c & 1) * 4 + (c & 7) / 2];
    y[c] = {pooled(section, layer, "total")};
  }}
"""
        section.code(function(name, body), 240)

    def _define_reduction(self, section: Section) -> str:
        """Returns the name of a function that takes some pixels into the totals."""
        code, channels = Assembly(), self.layer.geometry.in_channels
        combine, is_masked = "vmax.s" if self.layer.is_max else "vadd.i", channels % 8 != 0
        code.roles(x="r0", totals="r1", pixels="r2", pixel="r3", channels_left="r4")
        code("push {r4, lr}")
        code.constant("r4", channels)
        with code.loop("bgt"):
            code("vctp.16 r4", "mov r3, r0", "dls lr, r2")
            code(f"vmov.i16 q0, #{0x8000 if self.layer.is_max else 0}")
            with code.loop("le lr,"):
                load = vectors.masked(code, "vldrb.s16 q1", is_masked)
                vectors.access(code, load, "r3", channels)
                code(f"{combine}16 q0, q0, q1")
            for half in "bt":
                code(f"vmovl{half}.s16 q1, q0", "vldrw.32 q2, [r1]", f"{combine}32 q1, q1, q2")
                code("vstrw.32 q1, [r1], #16")
            code("adds r0, #8", "subs r4, #8")
        code("pop {r4, pc}")
        parameters = "const int8_t *x", "int32_t *totals", "int32_t pixels"
        return code.share(section, "reduce_pixels", *parameters)
