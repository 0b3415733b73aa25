"""3x3 convolutions by Winograd's F(2x2, 3x3), which is exact in integers.

A tile is 2x2 output pixels. Its 4x4 inputs and each filter are transformed to 16 places, so a
channel takes 16 products instead of 36. The filter's transform is doubled on both sides to keep it
whole, which makes every sum exactly four times too large. The weights take 3.6 times the flash.
"""

import dataclasses
import functools
import math

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.lower.kernel import ConvolutionKernel, function
from lingvo_lite.codegen.targets.arm_dsp import winograd_tiles
from lingvo_lite.codegen.targets.arm_dsp.requantize import Requantizer
from lingvo_lite.codegen.targets.arm_dsp.winograd_tiles import PLACES, STEP_BYTES, TILES
from lingvo_lite.codegen.targets.drivers.sliding import Sliding

_FILTER_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
# These bound the scratch memory and the offsets of stores. No sum can then overflow.
_MOST_CHANNELS, _MOST_FILTERS = 128, 512


class Winograd(ConvolutionKernel):
    """Scratch memory holds the transformed inputs of a round of tiles, their results, and a patch.

    A step is two input channels, which share a word.
    """

    stack_bytes = 128 + winograd_tiles.STACK_BYTES

    def applies(self) -> bool:
        g = self.layer.geometry
        is_plain = g.size == (3, 3) and g.strides == g.dilation == (1, 1) and self.layer.groups == 1
        fits = g.in_channels <= _MOST_CHANNELS and g.out_channels <= _MOST_FILTERS
        return is_plain and fits and self._pays

    @property
    def _pays(self) -> bool:
        """Compares rough counts of cycles. The margin is for reading more weights from flash."""
        g, steps = self.layer.geometry, self._steps
        rounds = math.ceil(math.ceil(g.out_height / 2) * self._tiles_across / TILES)
        products = self._filters // 2 * (PLACES * (17 * steps + 20) + 700)
        own = rounds * (products + TILES * (110 * steps + 400))
        taps = 9 * g.in_channels
        direct = g.out_height * g.out_width * (self._filters * (taps + 10) + 2 * taps)
        return own < 0.9 * direct

    @property
    def _steps(self) -> int:
        return 2 * math.ceil(self.layer.geometry.in_channels / 4)

    @property
    def _filters(self) -> int:
        """A filter of zeros fills up the last pair."""
        return 2 * math.ceil(self.layer.geometry.out_channels / 2)

    @property
    def _tiles_across(self) -> int:
        return math.ceil(self.layer.geometry.out_width / 2)

    @property
    def least_rows(self) -> int:
        """A band is a whole number of rounds."""
        return 2 * TILES // math.gcd(TILES, self._tiles_across)

    @property
    def _results_at(self) -> int:
        return PLACES * self._steps * STEP_BYTES

    @property
    def _patch_at(self) -> int:
        return self._results_at + 4 * TILES * self._filters

    @property
    def scratch_bytes(self) -> int:
        # The last word of channels may reach behind the patch, where it meets weights of zero.
        return self._patch_at + self._sliding.patch_bytes + 4

    @functools.cached_property
    def _sliding(self) -> Sliding:
        """The window of a whole tile. Only the layout of its patch is used."""
        tiles = dataclasses.replace(self.layer.geometry, size=(4, 4), strides=(2, 2))
        return Sliding.like_input(tiles, self.layer.input_zero_point)

    def _stream(self, requantizer: Requantizer) -> np.ndarray:
        """Returns each pair's weights by place and step, and then its biases and factors."""
        channels, pairs = self.channels, self._filters // 2
        missing = (0, self._filters - len(channels.weights))
        depth = (0, 2 * self._steps - self.layer.geometry.in_channels)
        weights = np.pad(channels.weights, [missing, (0, 0), (0, 0), depth])
        places = np.einsum("ia,fabc,jb->fijc", _FILTER_TRANSFORM, weights, _FILTER_TRANSFORM)
        # SXTB16 widens the even bytes of a word, or the odd ones.
        steps = places.reshape(pairs, 2, PLACES, -1, 2, 2).transpose(0, 2, 3, 5, 1, 4)
        words = steps.astype("<i2").reshape(pairs, -1).copy().view("<i4")
        numbers = np.pad(np.column_stack([channels.bias, requantizer.factors]), [missing, (0, 0)])
        return np.hstack([words, numbers.reshape(pairs, -1)]).astype(np.int32)

    def _transform(self, section: Section) -> str:
        """Returns C that transforms the inputs of the tile at `top` and `left` into `lane`."""
        g = self.layer.geometry

        def share(row_bytes: int) -> str:
            return winograd_tiles.share_transform(section, self._steps, g.in_channels, row_bytes)

        padded = f"""\
gather_padded(&sliding, band->x, band->in_rows, top, left, scratch + {self._patch_at});
        {share(4 * g.in_channels)}(scratch + {self._patch_at}, lane);"""
        if g.in_channels % 4:
            return padded
        corner = f"band->x + (top * {g.in_width} + left) * {g.in_channels}"
        return f"""\
if (top >= 0 && top + 4 <= band->in_rows && left >= 0 && left + 4 <= {g.in_width}) {{
        {share(g.in_row_bytes)}({corner}, lane);
      }} else {{
        {padded}
      }}"""

    def emit(self, section: Section, name: str) -> None:
        g, across, requantizer = self.layer.geometry, self._tiles_across, Requantizer(self.channels)
        stream = section.array(f"{name}_weights", self._stream(requantizer))
        multiply = winograd_tiles.share_products(section, self._steps, self._filters, requantizer)
        body = f"""\
{self._sliding.declaration(section)}  int8_t *scratch = (int8_t *)band->scratch;
  const uint32_t tiles = (band->out_rows + 1) / 2 * {across};
  for (uint32_t first = 0; first < tiles; first += {TILES}) {{
    const uint32_t end = tiles - first < {TILES} ? tiles : first + {TILES};
    const int8_t *result = scratch + {self._results_at};
    for (uint32_t tile = first; tile < end; tile++) {{
      const int32_t top = (int32_t)(tile / {across}) * 2 - band->pad_top;
      const int32_t left = (int32_t)(tile % {across}) * 2 - {g.pad_left};
      int8_t *lane = scratch + 4 * (tile - first);
      {self._transform(section)}
    }}
    {multiply}(scratch, {stream}, scratch + {self._results_at});
    for (uint32_t pixel = 4 * first; pixel < 4 * end; pixel++, result += {self._filters}) {{
      const int32_t row = pixel / {4 * across} * 2 + pixel / 2 % 2;
      const int32_t column = pixel / 4 % {across} * 2 + pixel % 2;
      const int32_t at = (row * {g.out_width} + column) * {g.out_channels};
      if (row < band->out_rows && column < {g.out_width})
        memcpy(band->y + at, result, {g.out_channels});
    }}
  }}
"""
        section.code(function(name, body), 800)
