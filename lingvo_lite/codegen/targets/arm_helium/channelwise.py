"""The loops of the layers that treat each channel on its own: depthwise and pooling."""

import contextlib
import dataclasses
from collections.abc import Iterator

from lingvo_lite.codegen.targets.arm_helium import vectors
from lingvo_lite.codegen.targets.drivers.sliding import Sliding
from lingvo_lite.codegen.targets.thumb2 import Assembly

MOST_TAPS = 256
"""Windows are unrolled, so larger ones are left to other kernels."""
PARAMETERS = "const int8_t *x", "int8_t *y", "int32_t pixels", "int32_t row_step"
X, Y, _PIXELS_LEFT, _ROW_STEP, _TAP, _BLOCKS_LEFT = "r0", "r1", "r2", "r3", "r4", "r6"


@dataclasses.dataclass(frozen=True)
class Channelwise:
    """Walks over a line of pixels, the blocks of channels of each, and the taps of each block.

    The last block ends with the last channel, and so may overlap the one before. Only a layer with
    fewer channels than `lanes` needs predication. The loops use r0 to r4, and r6.

    Attributes:
        code: Where the instructions go.
        sliding: The window.
        lanes: The channels in a block. With 8, they are widened to 16 bits.
    """

    code: Assembly
    sliding: Sliding
    lanes: int

    @property
    def _channels(self) -> int:
        return self.sliding.geometry.out_channels

    @property
    def _is_masked(self) -> bool:
        return self._channels < self.lanes

    @property
    def repeats_inputs(self) -> bool:
        """Whether several outputs read one input channel, as with a depth multiplier."""
        return self._channels != self.sliding.geometry.in_channels

    @property
    def _tap_step(self) -> int:
        return self.sliding.geometry.dilation[1] * self.sliding.geometry.in_channels

    @property
    def block_starts(self) -> list[int]:
        last = max(self._channels - self.lanes, 0)
        return [*range(0, last, self.lanes), last]

    @contextlib.contextmanager
    def pixels(self) -> Iterator[None]:
        code = self.code
        code.roles(x=X, y=Y, pixels_left=_PIXELS_LEFT, row_step=_ROW_STEP, tap=_TAP)
        code.add(_ROW_STEP, _ROW_STEP, (1 - self.sliding.geometry.size[1]) * self._tap_step)
        if self._is_masked:
            code(f"movs {_TAP}, #{self._channels}", f"vctp.{128 // self.lanes} {_TAP}")
        with code.loop():
            yield
            has_moved = len(self.block_starts) > 1 and not self.repeats_inputs
            code.add(X, X, self.sliding.pixel_step - (self._channels if has_moved else 0))
            code(f"subs {_PIXELS_LEFT}, #1")

    @contextlib.contextmanager
    def blocks(self) -> Iterator[None]:
        code, count = self.code, len(self.block_starts)
        if count == 1:
            yield
            return
        code.constant(_BLOCKS_LEFT, count)
        with code.loop():
            yield
            pointers = [Y] if self.repeats_inputs else [X, Y]
            if X in pointers:
                code(f"adds {X}, #{self.lanes}")
            if overlap := -self._channels % self.lanes:
                code.comment("The last block steps back, to end with the last channel.")
                code(f"cmp {_BLOCKS_LEFT}, #2", f"i{'t' * len(pointers)} eq")
                code(*(f"subeq {pointer}, #{overlap}" for pointer in pointers))
            code(f"subs {_BLOCKS_LEFT}, #1")

    def load_tap(self, vector: str, tap: int, offsets: str = "") -> None:
        """Loads the taps in their order. `offsets` has each lane's channel if inputs repeat."""
        code, width = self.code, self.sliding.geometry.size[1]
        if tap == 0:
            code(f"mov {_TAP}, {X}")
        elif tap % width == 0:
            code(f"add {_TAP}, {_ROW_STEP}")
        step = self._tap_step if (tap + 1) % width else 0
        load = f"vldrb.{'8' if self.lanes == 16 else 's16'} {vector}"
        if self.repeats_inputs:
            code(f"{load}, [{_TAP}, {offsets}]")
            code.add(_TAP, _TAP, step)
        else:
            vectors.access(code, vectors.masked(code, load, self._is_masked), _TAP, step)

    def store(self, vector: str) -> None:
        store = vectors.masked(self.code, f"vstrb.{128 // self.lanes} {vector}", self._is_masked)
        vectors.access(self.code, store, Y, min(self.lanes, self._channels))
