"""Convolutions and dense layers: gathers the patches of a few pixels, then runs a tile on them."""

import functools
import textwrap

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.arm_dsp import tile
from lingvo_lite.codegen.targets.arm_dsp.filter_pairs import FilterPairs
from lingvo_lite.codegen.targets.arm_dsp.patches import Gatherer, patch_order

_MOST_SCRATCH, _MOST_FRUGAL_SCRATCH = 8192, 3584


class Convolve(Kernel[layers.Convolution]):
    computes = layers.Convolution

    def applies(self) -> bool:
        # Four-bit weights count at least 16 times their value, and the sum must not wrap.
        sums_fit = self.layer.weight_bits == 8 or self.layer.weights[0].size < 2**17
        return sums_fit and not self.layer.is_depthwise

    @functools.cached_property
    def _pairs(self) -> FilterPairs:
        layer = self.layer
        return FilterPairs(Channels.of(layer), layer.groups, layer.weight_bits, patch_order(layer))

    @property
    def _lanes(self) -> int:
        """The pixels of a whole tile, or 0 if one pixel's input is read where it lies."""
        g, patch_bytes = self.layer.geometry, 4 * self._pairs.steps
        pixels = min(g.out_height * g.out_width, tile.most_pixels(self._pairs.packing))
        budget = _MOST_FRUGAL_SCRATCH if self.is_frugal else _MOST_SCRATCH
        # A store reaches no further than 4095 bytes from the first pixel's output.
        lanes = min(pixels, max(budget // patch_bytes, 1), 4095 // g.out_channels + 1)
        could_read_input = g.size == (1, 1) and not self.layer.geometry.reads_padding and lanes == 1
        saves_scratch = self.is_frugal or patch_bytes > budget // 4
        if could_read_input and saves_scratch and self.layer.weights.shape[-1] % 4 == 0:
            return 0
        return lanes

    @property
    def scratch_bytes(self) -> int:
        return 4 * self._pairs.steps * self._lanes

    @property
    def stack_bytes(self) -> int:
        return 72 + tile.STACK_BYTES

    def emit(self, section: Section, name: str) -> None:
        words = self._pairs.words()
        weights = section.array(f"{name}_weights", words)
        body = self._group(section)
        function = section.shared(
            "convolve",
            "static NOINLINE void $NAME(const struct band *band, uintptr_t x,\n"
            f"    const int32_t *weights, int8_t *y) {{\n{body}}}\n",
            220 if self.layer.geometry.reads_padding else 130,
        )
        groups, x = self.layer.groups, "(uintptr_t)band->x"
        call = f"  {function}(band, {x}, {weights}, band->y);\n"
        if groups > 1:
            call = f"""\
  for (int32_t group = 0; group < {groups}; group++)
    {function}(band, {x} + group * {self.layer.weights.shape[-1]},
        {weights} + group * {words.size // groups}, band->y + group * {self._pairs.filters});
"""
        size = 20 if groups == 1 else 64
        section.code(f"static void {name}(const struct band *band) {{\n{call}}}\n", size)

    def _group(self, section: Section) -> str:
        """Returns C that computes one group of filters. Tiles run on from one row to the next.

        Addresses are integers, because the corner of a window may lie outside the input.
        """
        g, lanes = self.layer.geometry, self._lanes
        whole = tile.Tile(self._pairs, lanes or 1, lanes).share(section)
        if not lanes:
            step = f"{whole}((const void *)corner, weights, y);\ny += {g.out_channels};\n"
            return self._for_each_pixel(step)
        step = self._gather(section)
        step += f"""\
if (++patch == patches + {lanes}) {{
  {whole}(patch = patches, weights, y);
  y += {lanes * g.out_channels};
}}
"""
        body = "  int32_t *const patches = (int32_t *)band->scratch, *patch = patches;\n"
        body += self._for_each_pixel(step)
        for pixels in sorted({rows * g.out_width % lanes for rows in range(1, 4)} - {0}):
            partial = tile.Tile(self._pairs, pixels, lanes).share(section)
            body += f"  if (patch == patches + {pixels}) {partial}(patches, weights, y);\n"
        return body

    def _gather(self, section: Section) -> str:
        layer = self.layer
        inside = f"{Gatherer(layer, self._lanes).share_inside(section)}(corner, patch);\n"
        if not self.layer.geometry.reads_padding:
            return inside
        border = Gatherer(layer, self._lanes).share_border(section)
        return (
            f"if (left >= 0 && left <= last_left) {inside}"
            f"else {border}(corner, patch, top, left, band->in_rows);\n"
        )

    def _for_each_pixel(self, step: str) -> str:
        g = self.layer.geometry
        (down, across), pixel_bytes = g.strides, g.strides[1] * g.in_channels
        if g.is_pointwise:
            return f"""\
  const uintptr_t end = x + band->out_rows * {g.in_row_bytes};
  for (uintptr_t corner = x; corner != end; corner += {pixel_bytes}) {{
{textwrap.indent(step, " " * 4)}  }}
"""
        limit = ""
        if self.layer.geometry.reads_padding:
            limit = f"""\
    const int rows_fit = top >= 0 && top + {g.spans[0]} <= band->in_rows;
    const int32_t last_left = rows_fit ? {g.in_width - g.spans[1]} : -1;
"""
        stop = g.out_width * across - g.pad_left
        return f"""\
  for (int32_t top = -band->pad_top, rows = band->out_rows; rows > 0; rows--, top += {down}) {{
{limit}    uintptr_t corner = x + top * {g.in_row_bytes} - {g.pad_left * g.in_channels};
    for (int32_t left = {-g.pad_left}; left != {stop}; left += {across}, corner += {pixel_bytes}) {{
{textwrap.indent(step, " " * 6)}    }}
  }}
"""
