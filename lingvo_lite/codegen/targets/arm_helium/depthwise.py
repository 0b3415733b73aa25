"""Depthwise convolution, with a channel in each lane.

Helium cannot multiply two vectors and accumulate in one instruction. Products are therefore added
in 16 bits for as many taps as cannot overflow, and only then widened.
"""

import math
from collections.abc import Iterator

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import ConvolutionKernel
from lingvo_lite.codegen.targets.arm_helium import vectors
from lingvo_lite.codegen.targets.arm_helium.channelwise import MOST_TAPS, PARAMETERS, Channelwise
from lingvo_lite.codegen.targets.drivers.sliding import Sliding
from lingvo_lite.codegen.targets.thumb2 import Assembly

_STREAM, _TOP_HALF, _STREAM_START, _ZERO_POINT = "r5", "r7", "lr", "r12"
_SUMS, _PRODUCTS, _INPUTS, _WEIGHTS = ("q0", "q1", "q2", "q3"), ("q4", "q5"), "q6", "q7"
_OFFSETS = "q2"
"""This register is free with 8 lanes, which need only two vectors of sums."""
# Weights whose magnitudes add up to no more than this keep a sum of products within 16 bits.
_LARGEST_WEIGHT_SUM = 255


class Depthwise(ConvolutionKernel):
    stack_bytes = 256

    def applies(self) -> bool:
        g = self.layer.geometry
        return self.layer.is_depthwise and math.prod(g.size) <= MOST_TAPS and g.in_channels <= 2**16

    @property
    def scratch_bytes(self) -> int:
        return self._sliding.border_bytes

    @property
    def _sliding(self) -> Sliding:
        return Sliding.like_input(self.layer.geometry, self.layer.input_zero_point)

    @property
    def _lanes(self) -> int:
        """A block of 16 costs a little less than two of 8, so it wins unless it wastes lanes."""
        g = self.layer.geometry
        is_cheaper = 7 * math.ceil(g.out_channels / 16) < 4 * math.ceil(g.out_channels / 8)
        can_be_wide = g.in_channels == g.out_channels >= 16 and self.layer.weight_bits == 8
        return 16 if can_be_wide and is_cheaper else 8

    @property
    def _sum_lanes(self) -> list[slice]:
        """The channels of a block that each vector of 32-bit sums holds."""
        if self._lanes == 8:
            return [slice(first, None, 2) for first in (0, 1)]
        return [slice(first, None, 4) for first in (0, 2, 1, 3)]

    def _tap_groups(self) -> list[list[int]]:
        """Returns runs of taps whose products can be added in 16 bits."""
        magnitudes = np.abs(self.channels.weights).reshape(len(self.channels.bias), -1)
        groups = [[0]]
        for tap in range(1, magnitudes.shape[1]):
            if magnitudes[:, [*groups[-1], tap]].sum(1).max() > _LARGEST_WEIGHT_SUM:
                groups.append([])
            groups[-1].append(tap)
        return groups

    def emit(self, section: Section, name: str) -> None:
        loops = Channelwise(Assembly(), self._sliding, self._lanes)
        stream = section.array(f"{name}_stream", vectors.stream_of(self._constants(loops)))
        self._write(loops)
        kernel = loops.code.share(section, "depthwise", *PARAMETERS, "const int32_t *stream")
        self._sliding.emit(section, name, f"{kernel}(x, y, pixels, row_step, {stream});")

    def _constants(self, loops: Channelwise) -> Iterator[np.ndarray]:
        g, channels = self.layer.geometry, self.channels
        for start in loops.block_starts:
            lanes = np.arange(start, start + self._lanes).clip(max=g.out_channels - 1)
            if loops.repeats_inputs:
                yield (lanes // self.layer.depth_multiplier).astype(np.uint16)
            yield from (channels.bias[lanes[part]].astype(np.int32) for part in self._sum_lanes)
            by_tap = channels.weights[lanes].reshape(self._lanes, -1).T
            if self.layer.weight_bits == 4:
                by_tap = np.pad(by_tap, [(0, len(by_tap) % 2), (0, 0)])
                by_tap = vectors.pack_halves(by_tap[::2], by_tap[1::2])
            yield by_tap.astype(np.int8)
            yield from (vectors.Rescaler(channels).constants(lanes[p]) for p in self._sum_lanes)

    def _write(self, loops: Channelwise) -> None:
        code = loops.code
        code.roles(stream=_STREAM, start_of_the_stream=_STREAM_START, zero_point=_ZERO_POINT)
        code("push {r3-r7, lr}", "vpush {d8-d15}", f"ldr {_STREAM_START}, [sp, #88]")
        code.constant(_TOP_HALF, 2**15)
        code.constant(_ZERO_POINT, self.layer.output.zero_point)
        with loops.pixels():
            code(f"mov {_STREAM}, {_STREAM_START}")
            with loops.blocks():
                firsts = [_OFFSETS] if loops.repeats_inputs else []
                for vector in [*firsts, *_SUMS[: self._lanes // 4]]:
                    code(f"vldrw.32 {vector}, [{_STREAM}], #16")
                multiply = self._multiply_16 if self._lanes == 16 else self._multiply_8
                for group in self._tap_groups():
                    for tap in group:
                        loops.load_tap(_INPUTS, tap, _OFFSETS)
                        multiply(code, tap, is_first=tap == group[0])
                    self._widen(code)
                loops.store(self._requantize(code))
        code("vpop {d8-d15}", "pop {r3-r7, pc}")

    def _multiply_16(self, code: Assembly, tap: int, is_first: bool) -> None:
        """The products of the even channels go to one vector, and the odd ones to another."""
        even, odd = _PRODUCTS
        code(f"vldrw.32 {_WEIGHTS}, [{_STREAM}], #16")
        if is_first:
            code(f"vmullb.s8 {even}, {_INPUTS}, {_WEIGHTS}")
            code(f"vmullt.s8 {odd}, {_INPUTS}, {_WEIGHTS}")
            return
        # No register is free, so the products replace the weights, which are loaded again.
        code(f"vmullb.s8 {_WEIGHTS}, {_INPUTS}, {_WEIGHTS}", f"vadd.i16 {even}, {even}, {_WEIGHTS}")
        code(f"vldrw.32 {_WEIGHTS}, [{_STREAM}, #-16]")
        code(f"vmullt.s8 {_WEIGHTS}, {_INPUTS}, {_WEIGHTS}", f"vadd.i16 {odd}, {odd}, {_WEIGHTS}")

    def _multiply_8(self, code: Assembly, tap: int, is_first: bool) -> None:
        """With int4, two taps share a byte."""
        products, packed = _PRODUCTS
        if self.layer.weight_bits == 8:
            code(f"vldrb.s16 {_WEIGHTS}, [{_STREAM}], #8")
        elif tap % 2:
            code(f"vshr.s16 {_WEIGHTS}, {packed}, #4")
        else:
            code(f"vldrb.s16 {packed}, [{_STREAM}], #8", f"vshl.i16 {_WEIGHTS}, {packed}, #12")
            code(f"vshr.s16 {_WEIGHTS}, {_WEIGHTS}, #12")
        code(f"vmul.i16 {products if is_first else _INPUTS}, {_INPUTS}, {_WEIGHTS}")
        if not is_first:
            code(f"vadd.i16 {products}, {products}, {_INPUTS}")

    def _widen(self, code: Assembly) -> None:
        code.comment("Widen the products. VQDMLAH by 2^15 adds the top half of each word.")
        for index, products in enumerate(_PRODUCTS[: self._lanes // 8]):
            bottom, top = _SUMS[2 * index : 2 * index + 2]
            code(f"vmovlb.s16 {_INPUTS}, {products}")
            code(f"vqdmlah.s32 {top}, {products}, {_TOP_HALF}")
            code(f"vadd.i32 {bottom}, {bottom}, {_INPUTS}")

    def _requantize(self, code: Assembly) -> str:
        """Returns the vector that holds the results, in the order of their channels."""
        rescaler, result = vectors.Rescaler(self.channels), _INPUTS
        for index, narrow in enumerate(_PRODUCTS[: self._lanes // 8]):
            for half, sums in zip("bt", _SUMS[2 * index :], strict=False):
                rescaler.emit(code, [sums], _STREAM, _WEIGHTS)
                code(f"vqmovn{half}.s32 {narrow}, {sums}")
            code(f"vqadd.s16 {narrow}, {narrow}, {_ZERO_POINT}")
            code(f"vqmovn{'bt'[index]}.s16 {result}, {narrow}")
        vectors.clamp_bytes(code, result, self.layer.output, _WEIGHTS)
        return result
