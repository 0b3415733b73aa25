"""Addition, with every factor a constant and no shift wider than 32 bits."""

from lingvo_lite.codegen import layers
from lingvo_lite.codegen.kernel import Kernel
from lingvo_lite.codegen.portable.plain import function
from lingvo_lite.codegen.portable.requantizing import LONGEST_SHIFT, rounded
from lingvo_lite.codegen.section import Section


class Add(Kernel[layers.Addition]):
    computes = layers.Addition

    def applies(self) -> bool:
        *inputs, (_, shift) = self.layer.factors
        return shift < 0 and all(shift <= 0 for _, shift in inputs)

    @property
    def stack_bytes(self) -> int:
        return 56

    def emit(self, section: Section, name: str) -> None:
        layer, output = self.layer, self.layer.output
        section.include("portable/requantize")
        multiplier, shift = layer.factors[2]
        result = _rounded("fine", shift, output.zero_point, output.low >= output.zero_point)
        body = f"""\
  const int8_t *x = band->x, *other = band->other;
  int8_t *y = band->y;
  for (const int8_t *end = x + band->out_rows * {layer.geometry.out_row_bytes}; x != end;) {{
{self._rescaled_input(0, "a", "*x++")}\
{self._rescaled_input(1, "b", "*other++")}\
    const int32_t fine = scale_finely(a + b, {multiplier});
    *y++ = limit({result}, {output.low}, {output.high});
  }}
"""
        section.code(function(name, body), 140)

    def _rescaled_input(self, index: int, name: str, stored: str) -> str:
        steps, factor = f"({stored} - ({self.layer.zero_points[index]}))", self.layer.factors[index]
        # The input with the larger scale is only halved.
        if factor == (2**30, 0):
            return f"    const int32_t {name} = {steps} * (INT32_C(1) << 19);\n"
        multiplier, shift = factor
        return (
            f"    const int32_t fine_{name} = "
            f"scale_finely({steps} * (INT32_C(1) << 20), {multiplier});\n"
            f"    const int32_t {name} = {_rounded(f'fine_{name}', shift, 0, shift == 0)};\n"
        )


def _rounded(fine: str, shift: int, zero_point: int, ignores_negative_ties: bool) -> str:
    """Returns C for the rounded value of `fine`, which is below 2**29, plus a zero point."""
    right = -shift
    if right == 0:
        return f"(({fine} + 1) >> 1) + ({zero_point})"
    if right > LONGEST_SHIFT:
        # Any shift from 30 bits on leaves 0.
        right = min(right, 30)
        steps = rounded(fine, str(1 + 2**right), right + 1, ignores_negative_ties)
        return f"({steps}) + ({zero_point})"
    addend = f"rounding_addend({right}, {zero_point})"
    return rounded(fine, addend, right + 1, ignores_negative_ties)
