"""Writes the C that turns the sums of a tile into stored results."""

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.lower.layers import OutputRange

LONGEST_SHIFT = 21
"""Up to this shift, `rounding_addend` and a scaled sum together fit 32 bits."""
_FILTER_BYTES = 12


def stored(section: Section, steps: str, output: OutputRange) -> str:
    """Returns C for the stored value, from C for its steps from the zero point."""
    section.include("targets/arithmetic/clip")
    section.include("targets/arithmetic/fixed_point")
    low, high = output.low - output.zero_point, output.high - output.zero_point
    return f"(clip({steps}, {low}, {high}) + {output.zero_point})"


def fits_filter_table(channels: Channels) -> bool:
    """Whether every place fits 16 bits, and no sum without its bias can overflow."""
    return len(channels.bias) <= 2**16 and channels.weights[0].size < 2**17


def filter_table(
    section: Section, name: str, channels: Channels, places: np.ndarray, groups: int = 1
) -> str:
    """Defines a `struct filter` for each of the output channels `places`, and returns the name."""
    section.include("targets/portable/requantize")
    shifts = channels.shifts
    is_short = (channels.reach < 2**28) & (shifts < 0) & (shifts >= -LONGEST_SHIFT)
    in_group = np.arange(len(shifts)) % (len(shifts) // groups)
    columns = channels.bias, channels.multipliers, in_group, shifts, is_short
    records = np.stack(columns, 1)[places].tolist()
    rows = "".join(f"  {{{', '.join(map(str, record))}}},\n" for record in records)
    section.code(f"static const struct filter {name}_filters[] = {{\n{rows}}};\n", 0)
    section.constant_bytes += _FILTER_BYTES * len(records)
    return f"{name}_filters"


def rounded(fine: str, addend: str, shift: str | int, ignores_negative_ties: bool) -> str:
    """Returns C that rounds a result of `scale_finely`."""
    tie = "" if ignores_negative_ties else f" - 2 * ({fine} < 0)"
    return f"({fine}{tie} + {addend}) >> {shift}"


def store_function(section: Section, pixels: int, output: OutputRange) -> str:
    """Returns the name of a function that stores the results of `count` filters on some pixels.

    The sums come filter by filter. The output's pixels are `stride` bytes apart.
    """
    section.include("targets/portable/requantize")
    result = rounded("fine", "addend", "shift", output.low >= output.zero_point)
    stores = "".join(
        f"      fine = scale_finely(sums[{pixel}] + bias, multiplier);\n"
        f"      out[{pixel} * stride] = above_low({result}, {output.low}, {output.high});\n"
        for pixel in range(pixels)
    )
    any_scale = section.shared(
        "store_at_any_scale",
        f"""\
static NOINLINE void $NAME(int32_t sum, const struct filter *filter, int8_t *y) {{
  const int32_t total = (int32_t)((uint32_t)sum + (uint32_t)filter->bias);
  *y = (int8_t){stored(section, "rescale(total, filter->multiplier, filter->shift)", output)};
}}
""",
        190,
    )
    text = f"""\
static NOINLINE void $NAME(const int32_t *sums, const struct filter *filter, int count, int8_t *y,
                           int32_t stride) {{
  for (const struct filter *end = filter + count; filter != end; filter++, sums += {pixels}) {{
    int8_t *out = y + filter->place;
    if (filter->is_short) {{
      const int32_t bias = filter->bias, multiplier = filter->multiplier;
      const int32_t addend = rounding_addend(-filter->shift, {output.zero_point - output.low});
      const int shift = 1 - filter->shift;
      int32_t fine;
{stores}\
    }} else {{
      for (int i = 0; i < {pixels}; i++) {any_scale}(sums[i], filter, out + i * stride);
    }}
  }}
}}
"""
    return section.shared(f"store_{pixels}_pixels", text, 90 + 50 * pixels)
