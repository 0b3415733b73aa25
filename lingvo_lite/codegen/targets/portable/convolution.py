"""Convolutions and dense layers, as products of patches and filters.

A tile of 4 pixels by 2 filters takes 6 loads for 8 multiplications, and its sums and pointers just
fit the 14 registers of a Cortex-M. Pixels that are left over go one at a time, by 8 filters. Every
offset is a constant, and the loops are left rolled, so that a host's compiler can vectorize them.
"""

import functools
import itertools
import textwrap

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.portable import requantizing, weights
from lingvo_lite.codegen.targets.reference.plain import function

_TILE_SUMS = 8
_TILE_PIXELS = 4
_VECTOR_BYTES = 16


class Convolve(Kernel[layers.Convolution]):
    computes = layers.Convolution

    def applies(self) -> bool:
        return requantizing.fits_filter_table(self._channels)

    @property
    def scratch_bytes(self) -> int:
        return 0 if self._reads_in_place else self._tile_heights[0] * self._depth

    @property
    def stack_bytes(self) -> int:
        return 168

    @functools.cached_property
    def _channels(self) -> Channels:
        return Channels.of(self.layer)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """The output channels that are computed. Groups keep theirs, to stay of one size."""
        is_constant = self._channels.is_constant
        if self.layer.groups > 1:
            return np.arange(len(is_constant))
        # C has no empty arrays, so one channel always stays.
        return np.arange(1) if is_constant.all() else np.flatnonzero(~is_constant)

    @property
    def _depth(self) -> int:
        """The length of a patch."""
        return int(self.layer.weights[0].size)

    @property
    def _reads_in_place(self) -> bool:
        return self.layer.geometry.is_pointwise and self.layer.groups == 1

    @property
    def _tile_heights(self) -> tuple[int, ...]:
        """The numbers of pixels that are computed at once."""
        g = self.layer.geometry
        return (_TILE_PIXELS, 1) if g.out_height * g.out_width >= _TILE_PIXELS else (1,)

    def emit(self, section: Section, name: str) -> None:
        layer, g = self.layer, self.layer.geometry
        by_group = self._channels.weights[self._places].reshape(layer.groups, -1, self._depth)
        stored = weights.packed(by_group, layer.weight_bits, axis=1)
        all_weights = section.array(f"{name}_weights", stored)
        filters = requantizing.filter_table(section, name, self._channels, self._places)
        if self._reads_in_place:
            gather = f"const int8_t *patches = band->x + pixel * {self._depth};\n"
        else:
            gather = (
                "int8_t *patches = (int8_t *)band->scratch;\n"
                f"{self._gather_function(section)}(band, group, pixel, count, patches);\n"
            )
        *tall, single = (self._all_filters(section, pixels) for pixels in self._tile_heights)
        count, tiles = "1", single
        if tall:
            count = f"pixels - pixel >= {_TILE_PIXELS} ? {_TILE_PIXELS} : 1"
            tiles = f"if (count > 1) {{\n{_indented(tall[0])}}} else {{\n{_indented(single)}}}\n"
        body = f"""\
  const int32_t pixels = band->out_rows * {g.out_width};
  int32_t sums[{_TILE_SUMS}];
{self._fill_constants(section, name)}\
  for (int32_t group = 0; group < {layer.groups}; group++)
    for (int32_t pixel = 0, count; pixel < pixels; pixel += count) {{
      const int8_t *w = {all_weights} + group * {stored[0].size};
      const struct filter *filter = {filters} + group * {by_group.shape[1]};
      int8_t *y = band->y + pixel * {g.out_channels};
      count = {count};
{_indented(gather + tiles, 6)}\
    }}
"""
        section.code(function(name, body), 60 + 80 * len(self._tile_heights))

    def _fill_constants(self, section: Section, name: str) -> str:
        """Returns C that fills the output with the results of the channels that are left out."""
        channels, size = self._channels, self.layer.geometry.out_channels
        if len(self._places) == size:
            return ""
        results = channels.constant_results
        constants = section.array(f"{name}_constants", results.astype(np.int8))
        section.code_bytes += 48
        return (
            "  for (int32_t pixel = 0; pixel < pixels; pixel++)\n"
            f"    memcpy(band->y + pixel * {size}, {constants}, {size});\n"
        )

    def _all_filters(self, section: Section, pixels: int) -> str:
        """Returns C that runs the filters of one group over some patches."""
        layer, width = self.layer, _TILE_SUMS // pixels
        store = requantizing.store_function(section, pixels, layer.output)
        whole_tiles, left_over = divmod(len(self._places) // layer.groups, width)

        def tile(filters: int) -> str:
            return (
                f"{self._multiply_function(section, pixels, filters)}(patches, w, sums);\n"
                f"{store}(sums, filter, {filters}, y, {layer.geometry.out_channels});\n"
            )

        text = ""
        if whole_tiles:
            step = weights.stored_filters(width, layer.weight_bits) * self._depth
            text = (
                f"for (int32_t i = 0; i < {whole_tiles}; i++, w += {step}, filter += {width}) {{\n"
                f"{_indented(tile(width))}}}\n"
            )
        return text + tile(left_over) if left_over else text

    def _multiply_function(self, section: Section, pixels: int, filters: int) -> str:
        section.include("targets/portable/widen")
        depth, bits = self._depth, self.layer.weight_bits
        sums: list[str] = []
        steps = ""
        for f in range(filters):
            weight = weights.weight(f"w[k + {f * bits // 8 * depth}]", f, bits)
            for pixel in range(pixels):
                sums.append(f"s{len(sums)}")
                steps += f"    {sums[-1]} += x{pixel} * (int16_t){weight};\n"
        loads = "".join(
            f"    const int16_t x{pixel} = (int16_t)(x[k + {pixel * depth}] ^ zero);\n"
            for pixel in range(pixels)
        )
        # At -O2, GCC vectorizes only a loop that leaves no remainder.
        ends = sorted({0, depth // _VECTOR_BYTES * _VECTOR_BYTES, depth})
        loops = "".join(
            f"  for (int32_t k = {start}; k < {stop}; k++) {{\n{loads}{steps}  }}\n"
            for start, stop in itertools.pairwise(ends)
        )
        stores = "".join(f"  sums[{i}] = {name};\n" for i, name in enumerate(sums))
        text = f"""\
static NOINLINE void $NAME(const int8_t *x, const int8_t *w, int32_t *sums) {{
  const int16_t zero = widening_zero();
  int32_t {", ".join(f"{name} = 0" for name in sums)};
{loops}{stores}}}
"""
        loop_bytes = 12 + 4 * (len(sums) + pixels + filters)
        size = 24 + 5 * len(sums) + loop_bytes * (len(ends) - 1)
        return section.shared(f"multiply_{pixels}x{filters}", text, size)

    def _gather_function(self, section: Section) -> str:
        """Returns the name of a function that copies what one group reads for some pixels."""
        g, zero_point = self.layer.geometry, self.layer.input_zero_point
        (height, width), depth = g.size, self.layer.weights.shape[-1]
        row_at_once = ""
        if width > 1 and g.dilation[1] == 1 and self.layer.groups == 1:
            row_at_once = f"""\
      if (is_inside && left >= 0 && left + {width} <= {g.in_width}) {{
        memcpy(patch, band->x + (row * {g.in_width} + left) * {depth}, {width * depth});
        patch += {width * depth};
        continue;
      }}
"""
        text = f"""\
static NOINLINE void $NAME(const struct band *band, int32_t group, int32_t pixel, int32_t count,
                           int8_t *patch) {{
  for (; count > 0; count--, pixel++) {{
    const int32_t left = pixel % {g.out_width} * {g.strides[1]} - {g.pad_left};
    int32_t row = pixel / {g.out_width} * {g.strides[0]} - band->pad_top;
    for (int32_t down = 0; down < {height}; down++, row += {g.dilation[0]}) {{
      const int is_inside = row >= 0 && row < band->in_rows;
{row_at_once}\
      for (int32_t across = 0; across < {width}; across++, patch += {depth}) {{
        const int32_t column = left + across * {g.dilation[1]};
        if (is_inside && column >= 0 && column < {g.in_width}) {{
          const int32_t first = (row * {g.in_width} + column) * {g.in_channels} + group * {depth};
          memcpy(patch, band->x + first, {depth});
        }} else {{
          memset(patch, {zero_point}, {depth});
        }}
      }}
    }}
  }}
}}
"""
        return section.shared("gather_patches", text, 300 if row_at_once else 200)


def _indented(text: str, spaces: int = 2) -> str:
    return textwrap.indent(text, " " * spaces)
