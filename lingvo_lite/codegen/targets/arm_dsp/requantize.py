"""Turns a convolution's sums into int8 results, exactly for every scale."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.lower.layers import OutputRange
from lingvo_lite.codegen.targets.thumb2 import Assembly


@dataclasses.dataclass(frozen=True)
class Requantizer:
    channels: Channels

    @property
    def _only_shifts_right(self) -> bool:
        return bool((self.channels.shifts < 0).all())

    @property
    def factors(self) -> np.ndarray:
        """The two or three words that each channel needs, as `[channel, word]`."""
        shifts = self.channels.shifts
        # Twice the multiplier wraps to itself less 2**32. Adding the sum once makes up for that.
        columns = [2 * self.channels.multipliers, (-shifts).clip(min=0)]
        if not self._only_shifts_right:
            columns.append(shifts.clip(min=0))
        return np.stack(columns, 1).astype(np.int32)

    def emit(self, code: Assembly, total: str, factors: Sequence[str]) -> None:
        """Replaces the sum in `total` by its result. The registers `factors` are only read."""
        output, (multiplier, right, *left) = self.channels.output, factors
        round_away = f"{total}, {total}, {total}, asr #31"
        if left:
            code(f"lsl {total}, {total}, {left[0]}")
        code(f"smmlar {total}, {total}, {multiplier}, {total}")
        if left:
            # A shift by zero keeps the carry, which this comparison then clears.
            code(f"cmp {right}, #1", "it cs", f"addcs {round_away}")
        elif not self.channels.ignores_negative_ties:
            code(f"add {round_away}")
        # The carry takes the last bit that is shifted out, so adding it rounds the result.
        code(f"asrs {total}, {total}, {right}")
        if output.zero_point < 0:
            code(f"sbc {total}, {total}, #{~output.zero_point}")
        else:
            code(f"adc {total}, {total}, #{output.zero_point}")
        code(f"ssat {total}, #8, {total}")
        clamp(code, total, output)


def clamp(code: Assembly, register: str, output: OutputRange) -> None:
    """Limits an int8 value to the range of a fused activation."""
    for limit, free, beyond in (output.low, -128, "lt"), (output.high, 127, "gt"):
        if limit != free:
            code(f"cmp {register}, #{limit}", f"it {beyond}", f"mov{beyond} {register}, #{limit}")
