"""Depthwise convolution with any window, for four channels at a time.

It reads the input where it lies, through a table with the offset of each tap. It therefore needs
no preparation, and is as fast for one output pixel as for many.
"""

import functools
import math

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import ConvolutionKernel, function
from lingvo_lite.codegen.targets.arm_dsp.requantize import Requantizer
from lingvo_lite.codegen.targets.drivers.sliding import each_window
from lingvo_lite.codegen.targets.thumb2 import Assembly

OFFSETS, X, STREAM, Y = "r0", "r1", "r2", "r3"
SUMS = "r4", "r5", "r6", "r7"
SPARE = "r8", "r9", "r10", "r11", "r12", "lr"
FIRST, SECOND, MIXED, WIDE_WEIGHTS, *WEIGHTS = SPARE
MOST_UNROLLED_PAIRS, PAIRS_PER_LOOP = 8, 4
# An int4 weight is used where it lies in the top of a halfword, so the sums are 2**12 too large.
INT4_SHIFT, MOST_INT4_TAPS = 12, 511


class Depthwise(ConvolutionKernel):
    """The channels that are computed together are a group, and each has a lane in it."""

    stack_bytes = 144
    frugal_pixels = 1

    def applies(self) -> bool:
        return self.layer.is_depthwise

    @property
    def scratch_bytes(self) -> int:
        return 4 * self._taps if self.layer.geometry.reads_padding else 0

    @property
    def _taps(self) -> int:
        return math.prod(self.layer.geometry.size)

    @property
    def _lanes(self) -> int:
        return 2 if self.layer.geometry.in_channels in (2, 3, 5, 6) else 4

    @property
    def _is_int4(self) -> bool:
        return self.layer.weight_bits == 4 and self._taps <= MOST_INT4_TAPS

    @functools.cached_property
    def _requantizer(self) -> Requantizer:
        return Requantizer(self.channels)

    def emit(self, section: Section, name: str) -> None:
        g = self.layer.geometry
        down, across = np.indices(g.size)
        offsets = (down * g.dilation[0] * g.in_width + across * g.dilation[1]) * g.in_channels
        inner = section.array(f"{name}_offsets", offsets.astype(np.int32))
        calls = self._calls(section, name)
        border = self._border(section, name, inner) if g.reads_padding else ""
        body = f"""\
      uintptr_t x = (uintptr_t)band->x + (top * {g.in_width} + left) * {g.in_channels};
      const int32_t *offsets = {inner};
{border}{"".join(calls)}"""
        size = 90 + 170 * g.reads_padding + 28 * len(calls)
        section.code(function(name, each_window(g, body)), size)

    def _border(self, section: Section, name: str, inner: str) -> str:
        g, zero_point = self.layer.geometry, self.layer.input_zero_point
        padding = section.array(f"{name}_padding", np.full(g.in_channels, zero_point, np.int8))
        return f"""\
      if (top < 0 || top + {g.spans[0]} > band->in_rows ||
          left < 0 || left + {g.spans[1]} > {g.in_width}) {{
        /* Taps outside the image read a pixel of padding. */
        const int32_t outside = (int32_t)((uintptr_t){padding} - x);
        int32_t *own = (int32_t *)band->scratch;
        const uint32_t rows = band->in_rows;
        for (int32_t i = 0; i < {g.size[0]}; i++) {{
          const uint32_t width = (uint32_t)(top + i * {g.dilation[0]}) < rows ? {g.in_width} : 0;
          for (int32_t j = 0, tap = i * {g.size[1]}; j < {g.size[1]}; j++, tap++)
            own[tap] = (uint32_t)(left + j * {g.dilation[1]}) < width ? {inner}[tap] : outside;
        }}
        offsets = own;
      }}
"""

    def _calls(self, section: Section, name: str) -> list[str]:
        """Returns the C that computes one pixel. A last, partial group overlaps the one before."""
        channels, lanes = self.layer.geometry.in_channels, self._lanes
        multiplier = self.layer.depth_multiplier
        parameters = "const int32_t *offsets", "uintptr_t x", "const int32_t *stream", "int8_t *y"
        pixel = self._pixel().share(section, "depthwise_pixel", *parameters, "uintptr_t end")
        runs = [(0, channels - channels % lanes)]
        if channels % lanes:
            runs.append((channels - lanes, channels))
        calls = []
        for start, stop in runs:
            inputs = np.arange(start, stop).reshape(-1, lanes)
            groups = [group * multiplier + m for m in range(multiplier) for group in inputs]
            words = np.concatenate([*map(self._group_words, groups)])
            stream = section.array(f"{name}_stream", words)
            calls.append(f"""\
      for (int32_t m = 0; m < {multiplier}; m++)
        {pixel}(offsets, x + {start}, {stream} + m * {words.size // multiplier},
            y + {start * multiplier} + m, x + {stop});
""")
        return calls

    def _group_words(self, outputs: np.ndarray) -> np.ndarray:
        """Returns a group's biases, weights and factors, in the order in which they are read."""
        channels, lanes = self._requantizer.channels, self._lanes
        weights = channels.weights[outputs].reshape(lanes, -1)
        bias = channels.bias[outputs].astype(np.int32)
        pairs = np.pad(weights, [(0, 0), (0, self._taps % 2)]).reshape(lanes, -1, 2)
        if self._is_int4:
            # Each tap is a halfword, with lane 0 in its top four bits.
            places = INT4_SHIFT - 4 * np.arange(lanes).reshape(-1, 1, 1)
            halves = ((pairs & 15) << places).sum(0).astype(np.uint16)
            parts = [halves.ravel().view(np.int32), bias]
        else:
            # A word holds two lanes of one tap, and then the same lanes of the next tap.
            paired = pairs[:, : self._taps // 2].reshape(lanes // 2, 2, -1, 2).transpose(2, 0, 3, 1)
            single = np.pad(weights[:, -1], (0, 4 - lanes))[: self._taps % 2 * 4]
            parts = [bias, np.append(paired, single).astype(np.int8).view(np.int32)]
        return np.concatenate([*parts, self._requantizer.factors[outputs].ravel()])

    def _pixel(self) -> Assembly:
        """Returns a function that computes one pixel, for the channels from `x` to `end`."""
        code, sums = Assembly(), SUMS[: self._lanes]
        code.roles(offsets=OFFSETS, x=X, stream=STREAM, y=Y, sums=", ".join(sums))
        code("push {r3-r11, lr}")
        with code.loop():
            if self._is_int4:
                code(f"mov {WEIGHTS[1]}, #0xf000f000", *(f"movs {total}, #0" for total in sums))
            else:
                code.comment("The sums start at the biases.")
                code(f"ldm {STREAM}!, {{{', '.join(sums)}}}")
            self._accumulate(code)
            self._store(code)
            code(f"adds {X}, #{self._lanes}", f"ldr {FIRST}, [sp, #40]", f"cmp {X}, {FIRST}")
        code("pop {r3-r11, pc}")
        return code

    def _accumulate(self, code: Assembly) -> None:
        pairs = self._taps // 2
        looped = pairs - pairs % PAIRS_PER_LOOP if pairs > MOST_UNROLLED_PAIRS else 0
        if looped:
            code.add(FIRST, OFFSETS, 8 * looped)
            code(f"str {FIRST}, [sp]")
            with code.loop():
                for _ in range(PAIRS_PER_LOOP):
                    self._two_taps(code, f"[{OFFSETS}], #8")
                code(f"ldr {FIRST}, [sp]", f"cmp {OFFSETS}, {FIRST}")
        for pair in range(pairs - looped):
            self._two_taps(code, f"[{OFFSETS}, #{8 * pair}]")
        if self._taps % 2:
            self._last_tap(code, f"[{OFFSETS}, #{8 * (pairs - looped)}]")
        code.add(OFFSETS, OFFSETS, -8 * looped)

    def _load_inputs(self, code: Assembly, *registers: str) -> None:
        """Replaces each offset by the group's inputs there, which need not be aligned."""
        load = "ldr" if self._lanes == 4 else "ldrh"
        code(*(f"{load} {register}, [{X}, {register}]" for register in registers))

    def _int4_weights(self, code: Assembly, lane: int) -> None:
        packed, mask = WEIGHTS
        code(f"and {WIDE_WEIGHTS}, {mask}, {packed}, lsl #{4 * lane}")

    def _two_taps(self, code: Assembly, offsets: str) -> None:
        code.comment("Two taps are interleaved, so that one SMLAD serves a channel.")
        code(f"ldrd {FIRST}, {SECOND}, {offsets}")
        self._load_inputs(code, FIRST, SECOND)
        if self._lanes == 4 and not self._is_int4:
            code(f"ldrd {WEIGHTS[0]}, {WEIGHTS[1]}, [{STREAM}], #8")
        else:
            code(f"ldr {WEIGHTS[0]}, [{STREAM}], #4")
        code(f"pkhbt {MIXED}, {FIRST}, {SECOND}, lsl #16")
        if self._lanes == 4:
            code(f"pkhtb {SECOND}, {SECOND}, {FIRST}, asr #16")
        for lane, total in enumerate(SUMS[: self._lanes]):
            rotation = ", ror #8" if lane % 2 else ""
            code(f"sxtb16 {FIRST}, {MIXED if lane < 2 else SECOND}{rotation}")
            if self._is_int4:
                self._int4_weights(code, lane)
            else:
                code(f"sxtb16 {WIDE_WEIGHTS}, {WEIGHTS[lane // 2]}{rotation}")
            code(f"smlad {total}, {FIRST}, {WIDE_WEIGHTS}, {total}")

    def _last_tap(self, code: Assembly, offset: str) -> None:
        code.comment("The last tap has no partner.")
        code(f"ldr {SECOND}, {offset}", f"ldr {WEIGHTS[0]}, [{STREAM}], #4")
        self._load_inputs(code, SECOND)
        for parity, rotation in enumerate(["", ", ror #8"]):
            code(f"sxtb16 {FIRST}, {SECOND}{rotation}")
            if not self._is_int4:
                code(f"sxtb16 {WIDE_WEIGHTS}, {WEIGHTS[0]}{rotation}")
            for lane, half in zip(range(parity, self._lanes, 2), "bt", strict=False):
                if self._is_int4:
                    self._int4_weights(code, lane)
                halves = half + ("b" if self._is_int4 else half)
                code(f"smla{halves} {SUMS[lane]}, {FIRST}, {WIDE_WEIGHTS}, {SUMS[lane]}")

    def _store(self, code: Assembly) -> None:
        sums, count = SUMS[: self._lanes], self._requantizer.factors.shape[1]
        if self._is_int4:
            code.comment("The sums return to their true scale, and get their biases.")
            code(f"ldm {STREAM}!, {{{', '.join(SPARE[: self._lanes])}}}")
            for total, bias in zip(sums, SPARE, strict=False):
                code(f"add {total}, {bias}, {total}, asr #{INT4_SHIFT}")
        code.comment("One load brings the factors of two channels.")
        for lane, total in enumerate(sums):
            if lane % 2 == 0:
                code(f"ldm {STREAM}!, {{{', '.join(SPARE[: 2 * count])}}}")
            self._requantizer.emit(code, total, SPARE[lane % 2 * count :][:count])
            if self.layer.depth_multiplier < 256:
                code(f"strb {total}, [{Y}], #{self.layer.depth_multiplier}")
            else:
                code(f"strb {total}, [{Y}]")
                code.add(Y, Y, self.layer.depth_multiplier)
