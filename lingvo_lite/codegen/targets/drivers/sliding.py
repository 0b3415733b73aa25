"""Writes the C that moves a window over a band. `sliding.c` has its loops."""

import dataclasses

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import function
from lingvo_lite.codegen.lower.layers import Geometry


@dataclasses.dataclass(frozen=True)
class Sliding:
    """A layer's window, and the layout of its patches.

    A patch is a copy of a window with the padding filled in. Each of its rows consists of `runs`
    runs of `run_pixels` neighbouring pixels, and a pixel of `depth` bytes. Each byte of the padding
    is `padding_value`, so for int16 and float32 that must be 0.
    """

    geometry: Geometry
    padding_value: int
    runs: int
    run_pixels: int
    depth: int

    @classmethod
    def like_input(cls, g: Geometry, padding_value: int) -> "Sliding":
        """Keeps the taps of a row as far apart as in the input, so that one kernel reads both."""
        return cls(g, padding_value, 1, g.spans[1], g.in_pixel_bytes)

    @property
    def run_bytes(self) -> int:
        return self.run_pixels * self.depth

    @property
    def patch_bytes(self) -> int:
        return self.geometry.size[0] * self.runs * self.run_bytes

    @property
    def border_bytes(self) -> int:
        """The scratch memory that `emit` needs."""
        return self.patch_bytes if self.geometry.reads_padding else 0

    @property
    def is_sequence(self) -> bool:
        return self.geometry.out_width == 1

    @property
    def pixel_step(self) -> int:
        """The bytes from one window to the next in a line, which runs down in a sequence."""
        g = self.geometry
        return (
            g.strides[0] * g.in_row_bytes if self.is_sequence else g.strides[1] * g.in_pixel_bytes
        )

    @property
    def code_bytes(self) -> int:
        return 480 if self.geometry.reads_padding else 160

    def declaration(self, section: Section) -> str:
        """Returns the C statement that defines `sliding`."""
        section.include("targets/drivers/sliding")
        g = self.geometry
        sizes = g.in_width, g.in_pixel_bytes, g.out_width, g.out_pixel_bytes
        patch = g.size[0], self.runs, self.run_pixels, self.depth
        padding = (g.pad_left, self.padding_value, int(g.reads_padding), int(self.is_sequence))
        fields = ", ".join(map(str, (*sizes, *patch, *g.spans, *g.strides, *g.dilation, *padding)))
        return f"  static const struct sliding sliding = {{\n      {fields}}};\n"

    def emit(self, section: Section, name: str, statement: str) -> None:
        """Defines the layer's function. `statement` is the body of a `line_kernel`."""
        line = f"""\
static inline void {name}_line(
    const int8_t *x, int8_t *y, int32_t pixels, int32_t row_step, int32_t taps) {{
  (void)row_step, (void)taps;
  {statement}
}}

"""
        body = self.declaration(section) + f"  slide(&sliding, band, {name}_line);\n"
        section.code(line + function(name, body), self.code_bytes)


def each_window(g: Geometry, body: str) -> str:
    """Returns C that runs `body` for each output pixel `y`, with its window at `top` and `left`."""
    kind = c_text.TYPES[g.dtype]
    return f"""\
  {kind} *y = ({kind} *)band->y;
  for (int32_t row = 0; row < band->out_rows; row++) {{
    const int32_t top = row * {g.strides[0]} - band->pad_top;
    for (int32_t column = 0; column < {g.out_width}; column++, y += {g.out_channels}) {{
      const int32_t left = column * {g.strides[1]} - {g.pad_left};
{body}    }}
  }}
"""
