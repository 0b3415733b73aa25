"""A scale and an offset for each channel, which a file holds as a 1x1 depthwise convolution."""

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import ConvolutionKernel, function
from lingvo_lite.codegen.targets.arm_dsp.requantize import Requantizer
from lingvo_lite.codegen.targets.thumb2 import Assembly

X, Y, STREAM, PIXELS, LEFT_OVER = "r0", "r1", "r2", "r3", "r4"
VALUE, WEIGHT, BIAS, FACTORS = "r5", "r7", "r8", ("r9", "r10", "r11")
AT, CHANNELS_LEFT = "r12", "lr"
UNROLLED = 4


class Scaling(ConvolutionKernel):
    """Takes one channel at a time, whose numbers stay in registers."""

    stack_bytes = 56

    def applies(self) -> bool:
        g = self.layer.geometry
        keeps_shape = g.is_pointwise and g.in_channels == g.out_channels
        return self.layer.is_depthwise and keeps_shape and g.out_height * g.out_width >= UNROLLED

    def emit(self, section: Section, name: str) -> None:
        channels, requantizer = self.channels, Requantizer(self.channels)
        words = np.column_stack([channels.weights.ravel(), channels.bias, requantizer.factors])
        stream = section.array(f"{name}_stream", words.astype(np.int32))
        parameters = "const int8_t *x", "int8_t *y", "const int32_t *stream", "int32_t pixels"
        scale = self._channels(requantizer).share(section, "scale_channels", *parameters)
        pixels = f"band->out_rows * {self.layer.geometry.out_width}"
        section.code(function(name, f"  {scale}(band->x, band->y, {stream}, {pixels});\n"), 28)

    def _channels(self, requantizer: Requantizer) -> Assembly:
        code, factors = Assembly(), FACTORS[: requantizer.factors.shape[1]]
        singly, done = code.new_label(), code.new_label()
        code.roles(x=X, y=Y, stream=STREAM, pixels_left=LEFT_OVER, offset=AT, weight=WEIGHT)
        code("push {r3-r11, lr}")
        code.constant(CHANNELS_LEFT, self.layer.geometry.in_channels)
        with code.loop():
            code(f"ldm {STREAM}!, {{{', '.join([WEIGHT, BIAS, *factors])}}}", f"mov {AT}, #0")
            code(f"subs {LEFT_OVER}, {PIXELS}, #{UNROLLED}", f"blt {singly}f")
            with code.loop("bge"):
                for _ in range(UNROLLED):
                    self._pixel(code, requantizer, factors)
                code(f"subs {LEFT_OVER}, #{UNROLLED}")
            code.place(singly)
            code(f"adds {LEFT_OVER}, #{UNROLLED}", f"beq {done}f")
            with code.loop():
                self._pixel(code, requantizer, factors)
                code(f"subs {LEFT_OVER}, #1")
            code.place(done)
            code(f"adds {X}, #1", f"adds {Y}, #1", f"subs {CHANNELS_LEFT}, #1")
        code("pop {r3-r11, pc}")
        return code

    def _pixel(self, code: Assembly, requantizer: Requantizer, factors: tuple[str, ...]) -> None:
        code(f"ldrsb {VALUE}, [{X}, {AT}]", f"smlabb {VALUE}, {VALUE}, {WEIGHT}, {BIAS}")
        requantizer.emit(code, VALUE, factors)
        code(f"strb {VALUE}, [{Y}, {AT}]")
        code.add(AT, AT, self.layer.geometry.in_channels)
