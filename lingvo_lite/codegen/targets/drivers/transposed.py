"""Transposed convolutions, as ordinary ones that a core's own kernels run.

An output row meets only every few rows of the kernel, and which ones is its phase. For one phase,
the output pixels from one input pixel to the next are like one pixel with all their channels.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import ConvolutionKernel, Kernel, function
from lingvo_lite.codegen.lower.layers import Convolution


def phase_layer(layer: Convolution, phase: int) -> Convolution:
    """Returns the layer for the output rows whose first tap on a pixel is in the row `phase`."""
    g, (down, across) = layer.geometry, layer.geometry.spacing
    rows = layer.weights[:, phase::down]
    places = {
        (column, tap): (column - g.pad_left + tap) // across
        for column in range(across)
        for tap in range(g.size[1])
        if (column - g.pad_left + tap) % across == 0
    }
    left = min(0, *places.values())
    height, width = max(rows.shape[1], 1), max(places.values()) - left + 1
    weights = np.zeros((across, g.out_channels, height, width, g.in_channels), rows.dtype)
    for (column, tap), place in places.items():
        weights[column, :, : rows.shape[1], place - left] = rows[:, :, tap]
    geometry = dataclasses.replace(
        g,
        out_height=g.in_height + height + 1,
        out_width=math.ceil(g.out_width / across),
        out_channels=across * g.out_channels,
        size=(height, width),
        pad_top=height,
        pad_left=-left,
        spacing=(1, 1),
    )
    return dataclasses.replace(
        layer,
        geometry=geometry,
        weights=weights.reshape(-1, *weights.shape[2:]),
        bias=np.tile(layer.bias, across),
        multipliers=np.tile(layer.multipliers, across),
        shifts=np.tile(layer.shifts, across),
    )


class Transposed(ConvolutionKernel):
    """A subclass names the `families` that run the phases. The first that applies is taken."""

    families: ClassVar[Sequence[type[Kernel]]]
    dtypes = ("int8", "int16", "float32")
    takes_spacing = True

    @functools.cached_property
    def _phases(self) -> list[Kernel]:
        """It leaves out those that no family takes."""
        found: list[Kernel] = []
        for phase in range(self.layer.geometry.spacing[0]):
            layer = phase_layer(self.layer, phase)
            kernels = (each(layer, self.is_frugal) for each in self.families if each.takes(layer))
            found += [kernel for kernel in kernels if kernel.applies()][:1]
        return found

    def applies(self) -> bool:
        g = self.layer.geometry
        is_transposed = g.spacing != (1, 1) and g.strides == g.dilation == (1, 1)
        return is_transposed and self.layer.groups == 1 and len(self._phases) == g.spacing[0]

    @property
    def stack_bytes(self) -> int:
        return 112 + max(kernel.stack_bytes for kernel in self._phases)

    @property
    def _inner_scratch(self) -> int:
        return math.ceil(max(kernel.scratch_bytes for kernel in self._phases) / 4) * 4

    @property
    def _line_bytes(self) -> int:
        """A phase's row goes through scratch memory if it is longer than the output's."""
        line = self._phases[0].layer.geometry.out_row_bytes
        return line if line > self.layer.geometry.out_row_bytes else 0

    @property
    def scratch_bytes(self) -> int:
        return self._inner_scratch + self._line_bytes

    def emit(self, section: Section, name: str) -> None:
        g, down = self.layer.geometry, self.layer.geometry.spacing[0]
        names = [f"{name}_phase{phase}" for phase in range(down)]
        for kernel, phase_name in zip(self._phases, names, strict=True):
            kernel.emit(section, phase_name)
        y, copy = "y", ""
        if self._line_bytes:
            y = f"(int8_t *)band->scratch + {self._inner_scratch}"
            copy = f"    memcpy(y, line.y, {g.out_row_bytes});\n"
        body = f"""\
  static void (*const phases[])(const struct band *) = {{
      {", ".join(names)}}};
  int8_t *y = band->y;
  for (int32_t row = 0; row < band->out_rows; row++, y += {g.out_row_bytes}) {{
    const int32_t top = row - band->pad_top, phase = ({down} - top % {down}) % {down};
    const int32_t first = (top + phase) / {down};
    const int32_t skipped = first < 0 ? 0 : first < band->in_rows ? first : band->in_rows;
    struct band line = *band;
    line.x += skipped * {g.in_row_bytes}, line.y = {y};
    line.pad_top = first < 0 ? -first : 0, line.in_rows -= skipped, line.out_rows = 1;
    phases[phase](&line);
{copy}  }}
"""
        section.code(function(name, body), 200 + 4 * down)
