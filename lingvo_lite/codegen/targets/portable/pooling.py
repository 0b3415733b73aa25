"""Pooling, four channels at a time, over the part of each window that lies inside the image."""

import textwrap
from collections.abc import Callable

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.kernel import Kernel, function
from lingvo_lite.codegen.targets.reference import plain

_TILE_CHANNELS = 4


class Pool(Kernel[layers.Pooling]):
    computes = layers.Pooling
    stack_bytes = 88

    def applies(self) -> bool:
        """Whether the windows are dense, and each holds a pixel of the image."""
        g = self.layer.geometry
        last_top = (g.out_height - 1) * g.strides[0] - g.pad_top
        last_left = (g.out_width - 1) * g.strides[1] - g.pad_left
        starts_inside = g.pad_top < g.size[0] and g.pad_left < g.size[1]
        ends_inside = last_top < g.in_height and last_left < g.in_width
        return g.dilation == (1, 1) and starts_inside and ends_inside

    def emit(self, section: Section, name: str) -> None:
        layer, g = self.layer, self.layer.geometry
        section.include("targets/portable/pool")
        tiles = _all_channels(g.in_channels, self._tile)
        count = "" if layer.is_max else "    const int32_t count = rows.count * columns.count;\n"
        body = f"""\
  const int8_t *x = band->x;
  int8_t *y = band->y;
  for (int32_t pixel = 0; pixel < band->out_rows * {g.out_width}; pixel++, y += {g.out_channels}) {{
    const int32_t top = pixel / {g.out_width} * {g.strides[0]} - band->pad_top;
    const int32_t left = pixel % {g.out_width} * {g.strides[1]} - {g.pad_left};
    const struct extent rows = part_inside(top, {g.size[0]}, band->in_rows);
    const struct extent columns = part_inside(left, {g.size[1]}, {g.in_width});
    const int8_t *corner = x + (rows.first * {g.in_width} + columns.first) * {g.in_channels};
{count}{textwrap.indent(tiles, "    ")}\
  }}
"""
        channel_bytes = 40 if layer.is_max else 64
        section.code(function(name, body), 220 + channel_bytes * _unrolled(g.in_channels))

    def _tile(self, channels: range) -> str:
        layer, g = self.layer, self.layer.geometry
        start, output = -128 if layer.is_max else 0, layer.output
        stores = ""
        for i in channels:
            result = f"t{i}" if layer.is_max else f"rounded_mean(t{i}, count)"
            if (output.low, output.high) != (-128, 127):
                result = f"within({result}, {output.low}, {output.high})"
            stores += f"y[c + {i}] = (int8_t){result};\n"
        return f"""\
int32_t {", ".join(f"t{i} = {start}" for i in channels)};
for (int32_t row = 0; row < rows.count; row++)
  for (int32_t column = 0; column < columns.count; column++) {{
    const int8_t *in = corner + (row * {g.in_width} + column) * {g.in_channels} + c;
{textwrap.indent(_steps(channels, layer.is_max), "    ")}\
  }}
{stores}"""


class PoolGlobally(plain.PoolGlobally):
    stack_bytes = 56

    def emit(self, section: Section, name: str) -> None:
        layer, g = self.layer, self.layer.geometry
        section.include("targets/arithmetic/fixed_point")
        steps, limits = plain.pooled_steps(layer, "totals[c]"), plain.output_range(layer.output)
        body = f"""\
  int32_t *totals = (int32_t *)band->scratch;
  const int8_t *x = band->x;
  const int32_t pixels = band->in_rows * {g.in_width};
  if (!band->first_row)
    for (int32_t c = 0; c < {g.in_channels}; c++) totals[c] = {-128 if layer.is_max else 0};
{textwrap.indent(_all_channels(g.in_channels, self._tile), "  ")}\
  if (band->first_row + band->in_rows == {g.in_height})
    for (int32_t c = 0; c < {g.in_channels}; c++)
      band->y[c] = saturate({steps}, {limits});
"""
        section.code(function(name, body), 190 + 20 * _unrolled(g.in_channels))

    def _tile(self, channels: range) -> str:
        stores = "".join(f"totals[c + {i}] = t{i};\n" for i in channels)
        return f"""\
int32_t {", ".join(f"t{i} = totals[c + {i}]" for i in channels)};
for (int32_t pixel = 0; pixel < pixels; pixel++) {{
  const int8_t *in = x + pixel * {self.layer.geometry.in_channels} + c;
{textwrap.indent(_steps(channels, self.layer.is_max), "  ")}\
}}
{stores}"""


def _steps(channels: range, is_max: bool) -> str:
    step = "t{i} = in[{i}] > t{i} ? in[{i}] : t{i};\n" if is_max else "t{i} += in[{i}];\n"
    return "".join(step.format(i=i) for i in channels)


def _all_channels(count: int, tile: Callable[[range], str]) -> str:
    """Returns C that runs whole tiles and then the rest, each from the channel `c` on."""
    whole, text = count - count % _TILE_CHANNELS, ""
    for first, stop, width in ((0, whole, _TILE_CHANNELS), (whole, count, count - whole)):
        if first < stop:
            body = textwrap.indent(tile(range(width)), "  ")
            text += f"for (int32_t c = {first}; c < {stop}; c += {width}) {{\n{body}}}\n"
    return text


def _unrolled(count: int) -> int:
    """Returns for how many channels `_all_channels` writes code."""
    return count if count < _TILE_CHANNELS else _TILE_CHANNELS + count % _TILE_CHANNELS
