"""Pooling, with four channels in a word. A last, partial group overlaps the one before it."""

import math
import textwrap

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import Kernel, function
from lingvo_lite.codegen.lower.layers import GlobalPooling, OutputRange, Pooling
from lingvo_lite.codegen.targets.drivers.sliding import each_window
from lingvo_lite.codegen.targets.portable.pooling import pooled

LANES = 4
# The sum of this many int8 values fits into a halfword.
MOST_SUMMED = 256
MOST_UNROLLED_TAPS = 9
_LANE_SUMS = "(int16_t)even", "(int16_t)odd", "(int32_t)even >> 16", "(int32_t)odd >> 16"


def _in_every_byte(value: int) -> str:
    return f"{(value & 255) * 0x01010101:#x}u"


def _clamped(word: str, output: OutputRange) -> str:
    if output.low > -128:
        word = f"max_of_bytes({word}, {_in_every_byte(output.low)})"
    if output.high < 127:
        word = f"min_of_bytes({word}, {_in_every_byte(output.high)})"
    return word


def _each_group(channels: int) -> str:
    """Opens a loop in which `c` is the first channel of a group."""
    first = f"next < {channels - LANES} ? next : {channels - LANES}" if channels % LANES else "next"
    return (
        f"for (int32_t next = 0; next < {channels}; next += 4) {{\n    const int32_t c = {first};"
    )


def _start(is_max: bool) -> str:
    return f"uint32_t most = {_in_every_byte(-128)};" if is_max else "uint32_t even = 0, odd = 0;"


def _take(is_max: bool, address: str) -> str:
    word = f"*(const unaligned_word *)({address})"
    return f"most = max_of_bytes(most, {word});" if is_max else f"add_bytes(&even, &odd, {word});"


class Pool(Kernel[Pooling]):
    computes = Pooling
    stack_bytes = 112
    frugal_pixels = 1

    def applies(self) -> bool:
        g = self.layer.geometry
        return g.in_channels >= LANES and (self.layer.is_max or math.prod(g.size) <= MOST_SUMMED)

    def emit(self, section: Section, name: str) -> None:
        g = self.layer.geometry
        section.include("targets/arm_dsp/simd")
        (height, width), taps = g.size, math.prod(g.size)
        whole = self._whole_window(section)
        if g.reads_padding:
            cut = self._pixel(section, self._loops(), None, 3)
            pixel = f"""\
      const int32_t first_row = top < 0 ? 0 : top, first_column = left < 0 ? 0 : left;
      const int32_t bottom = top + {height} < band->in_rows ? top + {height} : band->in_rows;
      const int32_t right = left + {width} < {g.in_width} ? left + {width} : {g.in_width};
      const int32_t rows = bottom - first_row, columns = right - first_column;
      const int8_t *x = image + (first_row * {g.in_width} + first_column) * {g.in_channels};
      if (rows * columns == {taps}) {whole}(x, y);
      else {cut}(x, y, rows, columns);
"""
        else:
            pixel = f"      {whole}(image + (top * {g.in_width} + left) * {g.in_channels}, y);\n"
        body = "  const int8_t *image = band->x;\n" + each_window(g, pixel)
        section.code(function(name, body), 190 if g.reads_padding else 80)

    def _whole_window(self, section: Section) -> str:
        g, is_max = self.layer.geometry, self.layer.is_max
        (height, width), taps = g.size, math.prod(g.size)
        if width > MOST_UNROLLED_TAPS:
            return self._pixel(section, self._loops(height, width), taps, 3)
        if taps > MOST_UNROLLED_TAPS:
            row = [f"      {_take(is_max, f'line + {j * g.in_channels}')}\n" for j in range(width)]
            window = f"{self._each_line(height)} {{\n{''.join(row)}    }}\n"
            return self._pixel(section, window, taps, width + 2)
        pixels = [i * g.in_width + j for i in range(height) for j in range(width)]
        takes = [f"    {_take(is_max, f'x + c + {p * g.in_channels}')}\n" for p in pixels]
        if is_max:
            takes[0] = "    most = *(const unaligned_word *)(x + c);\n"
        return self._pixel(section, "".join(takes), taps, taps)

    def _each_line(self, rows: int | str) -> str:
        return f"""\
    const int8_t *line = x + c;
    for (int32_t i = {rows}; i > 0; i--, line += {self.layer.geometry.in_row_bytes})"""

    def _loops(self, rows: int | str = "rows", columns: int | str = "columns") -> str:
        return f"""\
{self._each_line(rows)}
      for (int32_t j = 0; j < {columns}; j++)
        {_take(self.layer.is_max, f"line + j * {self.layer.geometry.in_channels}")}
"""

    def _pixel(self, section: Section, window: str, taps: int | None, unrolled: int) -> str:
        """Defines a function that computes one pixel, given C that takes in a group's window.

        Without a number of `taps`, the function is told the window's rows and columns.
        """
        layer, parameters = self.layer, "" if taps else ", int32_t rows, int32_t columns"
        if layer.is_max:
            store = f"    *(unaligned_word *)(y + c) = {_clamped('most', layer.output)};\n"
        elif taps and taps > 1 and taps.bit_count() == 1:
            shift = taps.bit_length() - 1
            means = f"shifted_means(even, {shift}) | shifted_means(odd, {shift}) << 8"
            store = f"    *(unaligned_word *)(y + c) = {_clamped(means, layer.output)};\n"
        else:
            store = "".join(
                f"    y[c + {lane}] = mean_byte({total}, {taps or 'rows * columns'});\n"
                for lane, total in enumerate(_LANE_SUMS)
            )
            word = "*(unaligned_word *)(y + c)"
            if (clamped := _clamped(word, layer.output)) != word:
                store += f"    {word} = {clamped};\n"
        text = f"""\
static inline void $NAME(const int8_t *x, int8_t *y{parameters}) {{
  {_each_group(layer.geometry.in_channels)}
    {_start(layer.is_max)}
{window}{store}  }}
}}
"""
        return section.shared("pool_pixel", text, (50 if layer.is_max else 150) + 12 * unrolled)


class PoolGlobally(Kernel[GlobalPooling]):
    """Between bands, scratch memory holds a word for each lane of each group."""

    computes = GlobalPooling
    stack_bytes = 96

    def applies(self) -> bool:
        return self.layer.geometry.in_channels >= LANES

    @property
    def scratch_bytes(self) -> int:
        return 4 * LANES * math.ceil(self.layer.geometry.in_channels / LANES)

    def emit(self, section: Section, name: str) -> None:
        layer, g = self.layer, self.layer.geometry
        section.include("targets/arm_dsp/simd")
        if layer.is_max:
            before = f"uint32_t most = is_first ? {_in_every_byte(-128)} : (uint32_t)totals[0];"
            take = f"    {before}\n{self._take_pixels('pixels')}    totals[0] = (int32_t)most;\n"
            total = "(int8_t)(totals[0] >> 8 * lane)"
        else:
            additions = "".join(f"      totals[{i}] += {s};\n" for i, s in enumerate(_LANE_SUMS))
            count = f"(left < {MOST_SUMMED} ? left : {MOST_SUMMED})"
            take = f"""\
    if (is_first) totals[0] = totals[1] = totals[2] = totals[3] = 0;
    for (int32_t left = pixels; left > 0; left -= {MOST_SUMMED}) {{
      {_start(is_max=False)}
{textwrap.indent(self._take_pixels(count), "  ")}{additions}    }}
"""
            total = "totals[lane]"
        body = f"""\
  const int32_t pixels = band->in_rows * {g.in_width};
  const int is_first = !band->first_row, is_last = band->first_row + band->in_rows == {g.in_height};
  {_each_group(g.in_channels)}
    int32_t *totals = (int32_t *)band->scratch + next;
    const int8_t *x = band->x + c;
{take}    for (int32_t lane = 0; is_last && lane < 4; lane++) {{
      const int32_t total = {total};
      band->y[c + lane] = {pooled(section, layer, "total")};
    }}
  }}
"""
        section.code(function(name, body), 240 if layer.is_max else 380)

    def _take_pixels(self, count: str) -> str:
        """Returns C that takes in `count` pixels from `x` on, and moves `x` past them."""
        is_max, step = self.layer.is_max, self.layer.geometry.in_channels
        four = "".join(f"      {_take(is_max, f'x + {i * step}')}\n" for i in range(4))
        return f"""\
    const int32_t count = {count};
    for (int32_t i = count >> 2; i > 0; i--, x += {4 * step}) {{
{four}    }}
    for (int32_t i = count & 3; i > 0; i--, x += {step}) {_take(is_max, "x")}
"""
