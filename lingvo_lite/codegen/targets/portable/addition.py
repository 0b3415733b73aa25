"""Addition, with every factor a constant and no shift wider than 32 bits."""

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.fixed_point import ONE_HALF
from lingvo_lite.codegen.lower.kernel import Kernel, function
from lingvo_lite.codegen.targets.portable.requantizing import LONGEST_SHIFT, rounded


class Add(Kernel[layers.Addition]):
    computes = layers.Addition
    stack_bytes = 32

    def emit(self, section: Section, name: str) -> None:
        layer, output = self.layer, self.layer.output
        section.include("targets/portable/requantize")
        multiplier, shift = layer.factors[2]
        offset = output.zero_point - output.low
        result = _rounded("fine", shift, offset, ignores_negative_ties=offset <= 0)
        body = f"""\
  const int8_t *x = band->x, *other = band->other;
  int8_t *y = band->y;
  for (const int8_t *end = x + band->out_rows * {layer.geometry.out_row_bytes}; x != end;) {{
{self._rescaled_input(0, "a", "*x++")}\
{self._rescaled_input(1, "b", "*other++")}\
    const int32_t fine = scale_finely(a + b, {multiplier});
    *y++ = above_low({result}, {output.low}, {output.high});
  }}
"""
        section.code(function(name, body), 140)

    def _rescaled_input(self, index: int, name: str, stored: str) -> str:
        steps, factor = f"({stored} - ({self.layer.zero_points[index]}))", self.layer.factors[index]
        # The input with the larger scale is only halved.
        if factor == ONE_HALF:
            return f"    const int32_t {name} = {steps} * (INT32_C(1) << 19);\n"
        multiplier, shift = factor
        return (
            f"    const int32_t fine_{name} = "
            f"scale_finely({steps} * (INT32_C(1) << 20), {multiplier});\n"
            f"    const int32_t {name} = {_rounded(f'fine_{name}', shift, 0)};\n"
        )


def _rounded(fine: str, shift: int, offset: int, ignores_negative_ties: bool = False) -> str:
    """Returns C for `offset` plus the rounded value of `fine`, which is below 2**29."""
    # Any shift from 30 bits on leaves 0. Without a shift, Micro rounds once, and ties go up.
    right = min(-shift, 30)
    ties_go_up = ignores_negative_ties or right == 0
    if right > LONGEST_SHIFT:
        return (
            f"({rounded(fine, f'rounding_addend({right}, 0)', right + 1, ties_go_up)}) + {offset}"
        )
    addend = f"rounding_addend({right}, {offset})" if right else str(1 + 2 * offset)
    return rounded(fine, addend, right + 1, ties_go_up)
