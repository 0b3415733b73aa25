"""Convolutions in which one 32-bit multiplication serves two pixels.

A word holds `first - 65536 * second`. Its products over two taps add up to `a - 65536 * b`, where
`a` and `b` lie from -32512 to 32768. So adding 32767 and shifting right by 16 gives exactly `-b`.
A tile sums both that and the whole words, which may wrap, and takes the two apart at its end.
"""

import math
import textwrap
from typing import ClassVar

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.targets.portable import convolution, requantizing, weights

PARAMETERS = "const int32_t *words", "const int8_t *weights", "int32_t taps", "int32_t *sums"
"""Those of a tile. Its sums come filter by filter."""
_TILE_PIXELS = 6
_MOST_TAPS = 1200
"""Longer patches go two at a time, since each pixel takes 3 bytes of scratch memory a tap."""
_UNPACK = f"""\
static NOINLINE const int8_t *$NAME(const int8_t *w, int8_t *unpacked, int32_t count) {{
  for (int8_t *out = unpacked; out != unpacked + count; out += 2, w++) {{
    out[0] = (int8_t){weights.weight("*w", 0, 4)};
    out[1] = (int8_t){weights.weight("*w", 1, 4)};
  }}
  return unpacked;
}}
"""


class Convolve(convolution.Convolve):
    """A subclass gives `define`."""

    tile_filters: ClassVar[int] = 1
    stack_bytes = 272

    def define(self, section: Section, pairs: int, filters: int) -> str:
        """Adds the tile for so many pairs of pixels and filters, and returns its name."""
        raise NotImplementedError

    def applies(self) -> bool:
        g = self.layer.geometry
        return super().applies() and g.out_height * g.out_width > 1

    @property
    def taps(self) -> int:
        """The length of a stored filter, which is even."""
        return self._depth + self._depth % 2

    @property
    def capacity(self) -> int:
        g = self.layer.geometry
        is_small = g.out_height * g.out_width < _TILE_PIXELS
        return 2 if self.is_frugal or is_small or self.taps > _MOST_TAPS else _TILE_PIXELS

    @property
    def least_rows(self) -> int:
        """Rounds down to a band of whole tiles, if there is one."""
        rows = super().least_rows
        period = self.capacity // math.gcd(self.capacity, self.layer.geometry.out_width)
        return rows - rows % period or rows

    @property
    def _patch_words(self) -> int:
        """The scratch memory holds the patches, their pairs, and then unpacked int4 filters."""
        return -(-super().scratch_bytes // 4)

    @property
    def _pair_words(self) -> int:
        return self.capacity // 2 * self.taps

    @property
    def scratch_bytes(self) -> int:
        unpacked = self.tile_filters * self.taps * (self.layer.weight_bits == 4)
        return 4 * (self._patch_words + self._pair_words) + unpacked

    def multiply(self, section: Section, name: str, pixel_step: int) -> str:
        layer, places = self.layer, self._places
        section.include("targets/small_cores/pixel_pairs")
        rows = self.channels.weights[places].reshape(layer.groups, -1, self._depth)
        rows = np.pad(rows, [(0, 0), (0, 0), (0, self.taps - self._depth)])
        stored = weights.packed(rows, layer.weight_bits, axis=2)
        all_weights = section.array(f"{name}_weights", stored)
        filters = requantizing.filter_table(section, name, self.channels, places, layer.groups)
        loops = self._last_pixels(section, pixel_step)
        if self.capacity > 2:
            loops = self._whole_tiles(section, pixel_step) + loops
        text = f"""\
static NOINLINE void $NAME(const int8_t *x, int8_t *y, int32_t pixels, const int8_t *weights,
                           const struct filter *filters, int32_t *words) {{
  int32_t sums[{_TILE_PIXELS * self.tile_filters}];
{self._fill_constants(section, name)}{loops}}}
"""
        tiles = section.shared("all_pairs", text, 340 if self.capacity > 2 else 180)
        return (
            f"{tiles}(x, y, pixels, {all_weights} + group * {stored[0].size}, {filters} + group * "
            f"{rows.shape[1]}, (int32_t *)band->scratch + {self._patch_words});"
        )

    def _whole_tiles(self, section: Section, step: int) -> str:
        n, size = self.capacity, self.layer.geometry.out_channels
        store = requantizing.store_function(section, n, self.layer.output)
        count, width = len(self._places) // self.layer.groups, self.tile_filters
        whole, loops = count - count % width, ""
        for first, stop, filters in ((0, whole, width), (whole, count, count - whole)):
            if first < stop:
                loops += f"""\
for (int32_t f = {first}; f < {stop}; f += {filters}) {{
  {self._tile_call(section, n // 2, filters)}
  {store}(sums, filters + f, {filters}, y, {size});
}}
"""
        return f"""\
  for (; pixels >= {n}; pixels -= {n}, x += {n * step}, y += {n * size}) {{
    for (int32_t i = 0; i < {n}; i += 2)
      pair_pixels(x + i * {step}, x + (i + 1) * {step}, {self._depth}, words + i, {n});
{textwrap.indent(loops, "    ")}  }}
"""

    def _last_pixels(self, section: Section, step: int) -> str:
        """Returns C for a pair at a time. An odd pixel is paired with itself."""
        size, count = self.layer.geometry.out_channels, len(self._places) // self.layer.groups
        one, two = (requantizing.store_function(section, n, self.layer.output) for n in (1, 2))
        return f"""\
  for (int32_t i = 0; i < pixels; i += 2) {{
    const int is_pair = i + 1 < pixels;
    pair_pixels(x + i * {step}, x + (i + is_pair) * {step}, {self._depth}, words, 2);
    for (int32_t f = 0; f < {count}; f++) {{
      {self._tile_call(section, 1, 1)}
      (is_pair ? {two} : {one})(sums, filters + f, 1, y + i * {size}, {size});
    }}
  }}
"""

    def _tile_call(self, section: Section, pairs: int, filters: int) -> str:
        """Returns C that sums the filters from `f` on."""
        w = f"weights + f * {self.taps * self.layer.weight_bits // 8}"
        if self.layer.weight_bits == 4:
            unpack = section.shared("unpack_int4", _UNPACK, 60)
            w = f"{unpack}({w}, (int8_t *)(words + {self._pair_words}), {filters * self.taps})"
        return f"{self.define(section, pairs, filters)}(words, {w}, {self.taps}, sums);"
