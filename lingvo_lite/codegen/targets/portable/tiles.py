"""Convolutions and dense layers in int16 or float32, whose tiles are plain C."""

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.targets.drivers.tiles import PARAMETERS, Tile, Tiled

TYPES = {"int16": ("int16_t", "int8_t", "int32_t"), "float32": ("float", "float", "float")}
"""The C types of an input, a weight and a sum."""


def in_c(tile: Tile, dtype: str) -> tuple[str, int]:
    """Returns a function called `$NAME` for weights as `[block, tap, filter]`, and its size."""
    value, weight, total = TYPES[dtype]
    cells = [(pixel, f) for f in range(tile.filters) for pixel in range(tile.pixels)]
    step = tile.pixel_step // (2 if dtype == "int16" else 4)
    zeros = ", ".join(f"sum{pixel}_{f} = 0" for pixel, f in cells)
    products = "".join(f"      sum{p}_{f} += in[{p * step}] * w[{f}];\n" for p, f in cells)
    stores = "".join(f"    out[{p * tile.row + f}] = sum{p}_{f};\n" for p, f in cells)
    text = f"""\
static NOINLINE void $NAME({", ".join(PARAMETERS)}) {{
  const {weight} *w = (const {weight} *)weights;
  for ({total} *out = ({total} *)sums; blocks > 0; blocks--, out += {tile.filters}) {{
    const {value} *in = (const {value} *)x, *end = in + {tile.taps};
{c_text.wrapped(f"{total} {zeros};", "    ")}
    for (; in != end; in++, w += {tile.filters}) {{
{products}    }}
{stores}  }}
}}
"""
    return text, 70 + (36 if dtype == "float32" else 24) * len(cells)


class Convolve(Tiled):
    dtypes = tuple(TYPES)
    tile_pixels, tile_filters, widths = 2, 3, (1, 2, 3, 4, 5, 6)

    def define(self, section: Section, tile: Tile) -> str:
        return section.shared("tile", *in_c(tile, self.layer.geometry.dtype))
