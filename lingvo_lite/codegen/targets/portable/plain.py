"""The simplest kernels. They take whatever no faster one does."""

from typing import Any

import numpy as np

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.kernel import ConvolutionKernel, Kernel, function
from lingvo_lite.codegen.targets.portable.requantizing import stored


class Convolve(ConvolutionKernel):
    """Takes every convolution and dense layer, one output value at a time."""

    dtypes = layers.DTYPES
    takes_spacing = True

    def emit(self, section: Section, name: str) -> None:
        layer, g = self.layer, self.layer.geometry
        arrays = {"weights": layer.weights, "bias": layer.bias.astype(layer.sum_dtype)}
        words: dict[str, Any]
        if g.dtype == "float32":
            section.include("targets/arithmetic/clamp")
            limits = ", ".join(map(c_text.number, (layer.output.low, layer.output.high)))
            words = {"FACTORS": "", "SUM": "float", "RESULT": f"clamp(sum + bias[f], {limits})"}
        else:
            is_one_factor = not np.ptp(layer.multipliers) and not np.ptp(layer.shifts)
            kept = slice(1 if is_one_factor else None)
            arrays["multipliers"] = layer.multipliers[kept].astype(np.int32)
            arrays["shifts"] = layer.shifts[kept].astype(np.int8)
            words = self._integer_words(section, "0" if is_one_factor else "f")
        for key in ("size", "strides", "dilation", "spacing"):
            words |= {f"{key.upper()}{axis}": size for axis, size in enumerate(getattr(g, key))}
        words |= {key.upper(): size for key, size in vars(g).items()} | {
            "FILTERS": g.out_channels // layer.groups,
            "DEPTH": layer.weights.shape[-1],
            "UNROLLED": 2 - layer.weights.shape[-1] % 2,
            "ZERO_POINT": layer.input_zero_point,
            "T": c_text.TYPES[g.dtype],
            "WEIGHT": c_text.TYPES[layer.weights.dtype.name],
            "BIAS": c_text.TYPES[layer.sum_dtype],
        }
        kernel = section.instantiate("targets/portable/convolve", words)
        names = (section.array(f"{name}_{role}", values) for role, values in arrays.items())
        call = c_text.wrapped(c_text.call(kernel, "band", *names), "  ")
        section.code(function(name, f"{call}\n"), 44)

    def _integer_words(self, section: Section, factor: str) -> dict[str, str]:
        layer, dtype = self.layer, self.layer.geometry.dtype
        call = "rescale((int32_t)"
        if layer.sum_dtype == "int64":
            call = section.include("targets/arithmetic/rescale_wide") + "("
        steps = f"{call}((int64_t)sum + bias[f]), multipliers[{factor}], shifts[{factor}])"
        # Products are added in 32 bits, which is faster, wherever no input can overflow that.
        largest_input = abs(layer.input_zero_point) - np.iinfo(dtype).min
        reach = int(np.abs(layer.weights.astype(np.int16)).sum((1, 2, 3)).max()) * largest_input
        return {
            "FACTORS": ",\n    const int32_t *multipliers, const int8_t *shifts",
            "SUM": "int32_t" if reach < 2**31 else "int64_t",
            "RESULT": f"({c_text.TYPES[dtype]}){stored(section, steps, layer.output)}",
        }


class LookUp(Kernel[layers.Lookup]):
    computes = layers.Lookup

    def emit(self, section: Section, name: str) -> None:
        table = section.array(f"{name}_table", self.layer.table)
        body = f"""\
  const int8_t *x = band->x, *end = x + band->out_rows * {self.layer.geometry.out_row_bytes};
  for (int8_t *y = band->y; x < end;) *y++ = {table}[*x++ + 128];
"""
        section.code(function(name, body), 48)
