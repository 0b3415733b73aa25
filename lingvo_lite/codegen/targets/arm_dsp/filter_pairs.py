"""Stores a convolution's filters two by two, in the order in which a tile reads them."""

import dataclasses
import enum
import functools

import numpy as np

from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.targets.arm_dsp.requantize import Requantizer


class Packing(enum.Enum):
    """How a word holds weights. A step is two weights of each filter, one in each halfword."""

    BYTES = enum.auto()
    """The first filter has the low byte of each halfword, and the second has the high byte."""
    MIXED = enum.auto()
    """A halfword is `first + 256 * second`, and is multiplied without being unpacked.

    The first filter's sum is subtracted from that of the mixture, which leaves the second's.
    """
    NIBBLES = enum.auto()
    """Like BYTES, with one step in the high nibbles and the next in the low ones."""
    TOP_NIBBLES = enum.auto()
    """Stored like NIBBLES. One instruction moves a weight to the top of its halfword.

    That makes it 4096 times its value, so it suits only filters with small sums.
    """


@dataclasses.dataclass(frozen=True, eq=False)
class FilterPairs:
    """All that the tiles read from flash.

    Attributes:
        order: For each place in a patch, the index of its weight in a flattened filter.
    """

    channels: Channels
    groups: int
    weight_bits: int
    order: np.ndarray

    @property
    def filters(self) -> int:
        """The number in a group."""
        return len(self.channels.weights) // self.groups

    @property
    def steps(self) -> int:
        weights_a_word = 16 // self.weight_bits
        return -(-len(self.order) // weights_a_word) * weights_a_word // 2

    @functools.cached_property
    def requantizer(self) -> Requantizer:
        return Requantizer(self.channels)

    @functools.cached_property
    def packing(self) -> Packing:
        first, second = self._weights()
        if self.weight_bits == 4:
            sums_fit = 128 * np.abs([first, second]).sum(2).max() < 2**19
            return Packing.TOP_NIBBLES if sums_fit else Packing.NIBBLES
        fits_halfword = (first + 256 * second).min() >= -(2**15)
        sum_fits = 128 * np.abs(second).sum(1).max() < 2**23
        return Packing.MIXED if fits_halfword and sum_fits else Packing.BYTES

    def words(self) -> np.ndarray:
        """Returns each pair's weights, and behind them each filter's bias and factors.

        With MIXED, the first bias comes before the weights instead, because both sums start there.
        """
        first, second = self._weights()
        if self.packing is Packing.MIXED:
            halfwords = first + 256 * second
        elif self.packing is Packing.BYTES:
            halfwords = first & 255 | second << 8
        else:
            nibbles = (first & 15 | (second & 15) << 8).reshape(len(first), -1, 2, 2)
            halfwords = (nibbles[:, :, 0] << 4 | nibbles[:, :, 1]).reshape(len(first), -1)
        weights = halfwords[:, ::2] & 0xFFFF | halfwords[:, 1::2] << 16
        numbers = np.hstack(
            self._paired(np.column_stack([self.channels.bias, self.requantizer.factors]))
        )
        ahead = int(self.packing is Packing.MIXED)
        return np.hstack([numbers[:, :ahead], weights, numbers[:, ahead:]]).astype(np.int32)

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        flat = self.channels.weights.reshape(len(self.channels.weights), -1)[:, self.order]
        return self._paired(np.pad(flat, [(0, 0), (0, 2 * self.steps - len(self.order))]))

    def _paired(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows of each pair's first and second filter. Zeros fill up an odd group."""
        by_group = rows.reshape(self.groups, self.filters, -1)
        padded = np.pad(by_group, [(0, 0), (0, self.filters % 2), (0, 0)])
        pairs = padded.reshape(-1, 2, rows.shape[1])
        return pairs[:, 0], pairs[:, 1]
