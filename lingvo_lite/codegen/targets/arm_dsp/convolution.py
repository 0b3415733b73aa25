"""Convolutions and dense layers: gathers the patches of a few pixels, then runs a tile on them."""

import functools
import math

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import function
from lingvo_lite.codegen.targets.arm_dsp import tile
from lingvo_lite.codegen.targets.arm_dsp.filter_pairs import FilterPairs
from lingvo_lite.codegen.targets.arm_dsp.patches import Gatherer, patch_order
from lingvo_lite.codegen.targets.drivers import convolution

_MOST_SCRATCH, _MOST_FRUGAL_SCRATCH = 8192, 3584
_MOST_COPIED_BYTES, _PIXELS_A_COPY = 8192, 120


class Convolve(convolution.Convolve):
    stack_bytes = 88 + tile.STACK_BYTES

    def applies(self) -> bool:
        return super().applies() and not self.layer.is_depthwise

    @functools.cached_property
    def _pairs(self) -> FilterPairs:
        layer = self.layer
        return FilterPairs(self.channels, layer.groups, layer.weight_bits, patch_order(layer))

    @functools.cached_property
    def _words(self) -> np.ndarray:
        return self._pairs.words()

    def _weights(self, section: Section, name: str) -> str:
        """Returns the C pointer to the words that the tiles read."""
        return section.array(f"{name}_weights", self._words)

    @property
    def capacity(self) -> int:
        """The pixels of a whole tile, or 0 if one pixel's input is read where it lies."""
        g, patch_bytes = self.layer.geometry, 4 * self._pairs.steps
        pixels = min(g.out_height * g.out_width, tile.most_pixels(self._pairs.packing))
        budget = _MOST_FRUGAL_SCRATCH if self.is_frugal else _MOST_SCRATCH
        # A store reaches no further than 4095 bytes from the first pixel's output.
        lanes = min(pixels, max(budget // patch_bytes, 1), 4095 // g.out_channels + 1)
        could_read_input = g.size == (1, 1) and not g.reads_padding and lanes == 1
        saves_scratch = self.is_frugal or patch_bytes > budget // 4
        if could_read_input and saves_scratch and self.layer.weights.shape[-1] % 4 == 0:
            return 0
        return lanes

    @property
    def reads_in_place(self) -> bool:
        return not self.capacity

    @property
    def patch_step(self) -> int:
        """The patches are interleaved word by word."""
        return 4

    @property
    def scratch_bytes(self) -> int:
        return 4 * self._pairs.steps * self.capacity

    def gather(self, section: Section) -> str:
        gather = Gatherer(self.layer, self.capacity).share_inside(section)
        return (
            f"for (int32_t i = 0; i < count; i++) "
            f"{gather}(corner + i * {self.sliding.pixel_step}, patch + 4 * i);"
        )

    def gather_padded(self, section: Section) -> str:
        g, gather = self.layer.geometry, Gatherer(self.layer, self.capacity).share_border(section)
        # The address is an integer, because the corner may lie outside the input.
        corner = f"(uintptr_t)image + (top * {g.in_width} + left) * {g.in_channels}"
        return f"{gather}({corner}, patch, top, left, band->in_rows);"

    def multiply(self, section: Section, name: str, pixel_step: int) -> str:
        g, lanes = self.layer.geometry, self.capacity
        weights = self._weights(section, name)
        weights += f" + group * {self._words.size // self.layer.groups}"
        whole = tile.Tile(self._pairs, lanes or 1, lanes).share(section)
        if self.reads_in_place:
            return (
                "for (int32_t i = 0; i < pixels; i++) "
                f"{whole}(x + i * {pixel_step}, {weights}, y + i * {g.out_channels});"
            )
        # Tiles run on from one row to the next, so only a band's last one can be partial.
        partial = "".join(
            f"pixels == {pixels} ? {tile.Tile(self._pairs, pixels, lanes).share(section)} : "
            for pixels in sorted({rows * g.out_width % lanes for rows in range(1, 4)} - {0})
        )
        return f"({partial}{whole})(x, {weights}, y);"


class ConvolveFromRam(Convolve):
    """Copies a small layer's weights to scratch memory, because each tile reads them all again.

    That saves the wait states of flash. Where there are none, the copy costs about 1%.
    """

    stack_bytes = 16 + Convolve.stack_bytes

    def applies(self) -> bool:
        g = self.layer.geometry
        pays = g.out_height * g.out_width >= _PIXELS_A_COPY and not self.reads_in_place
        return super().applies() and pays and self._words.nbytes <= _MOST_COPIED_BYTES

    @property
    def least_rows(self) -> int:
        """Each band copies the weights, so the image is cut into equal bands that are worth it."""
        g = self.layer.geometry
        return math.ceil(g.out_height / (g.out_height * g.out_width // _PIXELS_A_COPY))

    @property
    def scratch_bytes(self) -> int:
        return super().scratch_bytes + self._words.nbytes

    def _weights(self, section: Section, name: str) -> str:
        return f"(int32_t *)band->scratch + {super().scratch_bytes // 4}"

    def emit(self, section: Section, name: str) -> None:
        super().emit(section, f"{name}_tiles")
        places = f"{self._weights(section, name)}, {super()._weights(section, name)}"
        body = f"  memcpy({places}, {self._words.nbytes});\n  {name}_tiles(band);\n"
        section.code(function(name, body), 80)
