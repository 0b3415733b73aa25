"""The simplest kernel for each kind of layer. They take every layer, and are slow.

A file that is tuned for a core builds on a host with these. They therefore need no scratch memory,
except what every kernel for global pooling has.
"""

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.kernel import ConvolutionKernel, Kernel, function
from lingvo_lite.tflite.flatbuffer import pack_int4


def output_range(output: layers.OutputRange) -> str:
    return f"(struct output_range){{{output.zero_point}, {output.low}, {output.high}}}"


def _geometry(g: layers.Geometry) -> str:
    sizes = g.in_width, g.in_channels, g.out_width, g.out_channels
    fields = ", ".join(map(str, (*sizes, *g.size, *g.strides, *g.dilation, g.pad_left)))
    return f"  static const struct geometry geometry = {{{fields}}};\n"


class Convolve(ConvolutionKernel):
    def emit(self, section: Section, name: str) -> None:
        layer, is_packed = self.layer, self.layer.weight_bits == 4
        section.include("targets/reference/kernels/convolve")
        stored = pack_int4(layer.weights) if is_packed else layer.weights
        weights = section.array(f"{name}_weights", stored)
        columns = np.stack([layer.bias, layer.multipliers, layer.shifts], 1)
        channels = section.array(f"{name}_channels", columns.astype(np.int32))
        depth, limits = layer.weights.shape[-1], output_range(layer.output)
        body = f"""\
  plain_convolve(&geometry, band, {depth}, {layer.input_zero_point}, {weights}, {int(is_packed)},
                 {channels}, {limits});
"""
        section.code(function(name, _geometry(layer.geometry) + body), 112)


class Pool(Kernel[layers.Pooling]):
    computes = layers.Pooling

    def emit(self, section: Section, name: str) -> None:
        layer = self.layer
        section.include("targets/reference/kernels/pool")
        body = (
            f"  plain_pool(&geometry, band, {int(layer.is_max)}, {output_range(layer.output)});\n"
        )
        section.code(function(name, _geometry(layer.geometry) + body), 88)


class Add(Kernel[layers.Addition]):
    computes = layers.Addition

    def emit(self, section: Section, name: str) -> None:
        layer, (first, second, total) = self.layer, self.layer.factors
        section.include("targets/arithmetic/fixed_point")
        body = f"""\
  for (int32_t i = 0; i < band->out_rows * {layer.geometry.out_row_bytes}; i++) {{
    const int32_t a = (band->x[i] - ({layer.zero_points[0]})) * (INT32_C(1) << 20);
    const int32_t b = (band->other[i] - ({layer.zero_points[1]})) * (INT32_C(1) << 20);
    const int32_t sum = rescale(a, {first[0]}, {first[1]}) + rescale(b, {second[0]}, {second[1]});
    band->y[i] = saturate(rescale(sum, {total[0]}, {total[1]}), {output_range(layer.output)});
  }}
"""
        section.code(function(name, body), 260)


class LookUp(Kernel[layers.Lookup]):
    computes = layers.Lookup

    def emit(self, section: Section, name: str) -> None:
        table = section.array(f"{name}_table", self.layer.table)
        body = f"""\
  const int8_t *x = band->x, *end = x + band->out_rows * {self.layer.geometry.out_row_bytes};
  for (int8_t *y = band->y; x < end;) *y++ = {table}[*x++ + 128];
"""
        section.code(function(name, body), 48)


class PoolGlobally(Kernel[layers.GlobalPooling]):
    computes = layers.GlobalPooling

    @property
    def scratch_bytes(self) -> int:
        return 4 * self.layer.geometry.in_channels

    def emit(self, section: Section, name: str) -> None:
        layer, g = self.layer, self.layer.geometry
        section.include("targets/arithmetic/fixed_point")
        step = "total = *x > total ? *x : total" if layer.is_max else "total += *x"
        body = f"""\
  int32_t *totals = (int32_t *)band->scratch;
  const int32_t pixels = band->in_rows * {g.in_width};
  for (int32_t c = 0; c < {g.in_channels}; c++) {{
    int32_t total = band->first_row ? totals[c] : {-128 if layer.is_max else 0};
    for (int32_t pixel = 0; pixel < pixels; pixel++) {{
      const int8_t *x = band->x + pixel * {g.in_channels} + c;
      {step};
    }}
    totals[c] = total;
    if (band->first_row + band->in_rows == {g.in_height})
      band->y[c] = saturate({pooled_steps(layer, "total")}, {output_range(layer.output)});
  }}
"""
        section.code(function(name, body), 220)


def pooled_steps(layer: layers.GlobalPooling, total: str) -> str:
    """Returns C for the output less its zero point, from the maximum or sum of a channel."""
    count = layer.geometry.in_height * layer.geometry.in_width
    if layer.mean_factor:
        multiplier, shift = layer.mean_factor
        return f"rescale({total} - ({layer.input_zero_point * count}), {multiplier}, {shift})"
    if not layer.is_max:
        total = f"({total} > 0 ? {total} + {count // 2} : {total} - {count // 2}) / {count}"
    return f"{total} - ({layer.output.zero_point})"


FAMILIES = (Convolve, Pool, Add, LookUp, PoolGlobally)
