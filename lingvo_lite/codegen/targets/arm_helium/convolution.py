"""Convolutions and dense layers, as a matrix product over each window's bytes."""

import itertools

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.targets.arm_helium import vectors
from lingvo_lite.codegen.targets.arm_helium.matrix import MatrixProduct
from lingvo_lite.codegen.targets.arm_helium.sliding import Sliding
from lingvo_lite.codegen.targets.arm_helium.vectors import VECTOR_BYTES
from lingvo_lite.codegen.targets.reference.plain import function
from lingvo_lite.codegen.targets.thumb2 import Assembly

# The sums of int4 weights are 16 times too large, and would overflow from this many products on.
_DEEPEST_INT4 = 2**17


class _Convolve(Kernel[layers.Convolution]):
    computes = layers.Convolution

    def applies(self) -> bool:
        return self.layer.weight_bits == 8 or self.layer.weights[0].size < _DEEPEST_INT4

    @property
    def stack_bytes(self) -> int:
        return 152 if self.layer.geometry.is_pointwise else 288

    def _each_group(self, section: Section, name: str, product: MatrixProduct, call: str) -> str:
        """Returns C that makes `call` for each group, with `{x}`, `{y}` and `{stream}` filled."""
        words, groups = product.stream(), self.layer.groups
        stream = section.array(f"{name}_stream", words)
        if groups == 1:
            return call.format(x="x", y="y", stream=stream)
        return f"for (int32_t group = 0; group < {groups}; group++)\n    " + call.format(
            x=f"x + group * {self.layer.weights.shape[-1]}",
            y=f"y + group * {product.filters}",
            stream=f"{stream} + group * {len(words) // groups}",
        )


class ConvolveDirectly(_Convolve):
    """For windows whose bytes lie side by side: pointwise, dense, and most 1-D layers."""

    @property
    def _sliding(self) -> Sliding:
        return Sliding.like_input(self.layer.geometry, self.layer.input_zero_point)

    def applies(self) -> bool:
        g = self.layer.geometry
        has_no_gaps = g.spans == g.size and self.layer.groups == 1
        rows_touch = g.size[0] == 1 or (g.size[1] == g.in_width and g.out_width == 1)
        return super().applies() and (g.size == (1, 1) or (has_no_gaps and rows_touch))

    @property
    def scratch_bytes(self) -> int:
        return self._sliding.border_bytes

    def emit(self, section: Section, name: str) -> None:
        g = self.layer.geometry
        product = MatrixProduct(self.layer, self._sliding.pixel_step)
        call = f"{product.define(section)}({{x}}, {{y}}, pixels, {{stream}});"
        statement = self._each_group(section, name, product, call)
        if not g.is_pointwise:
            self._sliding.emit(section, name, statement)
            return
        body = f"""\
  const int8_t *x = band->x;
  int8_t *y = band->y;
  const int32_t pixels = band->out_rows * {g.out_width};
  {statement}
"""
        section.code(function(name, body), 24 if self.layer.groups == 1 else 64)


class ConvolvePatches(_Convolve):
    """Copies a few windows at a time to scratch memory, where the bytes of each lie together."""

    @property
    def _sliding(self) -> Sliding:
        layer, g = self.layer, self.layer.geometry
        if layer.groups == 1 and g.dilation[1] == 1:
            return Sliding.like_input(g, layer.input_zero_point)
        return Sliding(g, layer.input_zero_point, g.size[1], 1, layer.weights.shape[-1])

    @property
    def _capacity(self) -> int:
        """The patches in scratch memory. More of them share the cost of a call."""
        g, budget = self.layer.geometry, 256 if self.is_frugal else 1024
        pairs = max(budget // (2 * self._sliding.patch_bytes), 1)
        return min(2 * pairs, g.out_height * g.out_width)

    @property
    def scratch_bytes(self) -> int:
        """The copy of a short run spills over, into what is written next or behind the patches."""
        sliding = self._sliding
        return self._capacity * sliding.patch_bytes + max(VECTOR_BYTES - sliding.run_bytes, 0)

    def emit(self, section: Section, name: str) -> None:
        sliding = self._sliding
        product = MatrixProduct(self.layer, sliding.patch_bytes)
        kernels = f"{self._define_gather(section)}, {product.define(section)}"
        call = (
            f"convolve_patches(&sliding, band, {{x}}, {{y}}, {self._capacity},\n"
            f"      {kernels}, {{stream}});"
        )
        body = f"""\
  const int8_t *x = band->x;
  int8_t *y = band->y;
  {self._each_group(section, name, product, call)}
"""
        section.code(function(name, sliding.declaration(section) + body), sliding.code_bytes)

    def _pieces(self) -> list[tuple[int, int]]:
        """Returns where each vector of a patch lies in the input, and where in the patch."""
        g, sliding = self.layer.geometry, self._sliding
        last = max(sliding.run_bytes - VECTOR_BYTES, 0)
        starts = [
            row * g.dilation[0] * g.in_row_bytes + run * g.dilation[1] * g.in_channels
            for row in range(g.size[0])
            for run in range(sliding.runs)
        ]
        return [
            (start + offset, index * sliding.run_bytes + offset)
            for index, start in enumerate(starts)
            for offset in [*range(0, last, VECTOR_BYTES), last]
        ]

    def _define_gather(self, section: Section) -> str:
        """Returns the name of a function that copies a line of windows without padding."""
        code, sliding = Assembly(), self._sliding
        code.roles(x="r0", patches="r1", pixels_left="r2")
        if sliding.run_bytes < VECTOR_BYTES:
            code.comment("A run is copied as a whole vector, unless that would leave the window.")
            code(f"movs r3, #{sliding.run_bytes}", "vctp.8 r3")
        pieces = self._pieces()
        window_end = pieces[-1][0] + min(sliding.run_bytes, VECTOR_BYTES)
        pieces.append((sliding.pixel_step, sliding.patch_bytes))
        with code.loop():
            for (source, target), (next_source, next_target) in itertools.pairwise(pieces):
                load = vectors.masked(code, "vldrb.8 q0", source + VECTOR_BYTES > window_end)
                vectors.access(code, load, "r0", next_source - source)
                vectors.access(code, "vstrb.8 q0", "r1", next_target - target)
            code("subs r2, #1")
        code("bx lr")
        return code.share(section, "gather", "const int8_t *x", "int8_t *patches", "int32_t pixels")
