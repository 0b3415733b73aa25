"""Instruction sequences that several Helium kernels use.

Tensors may be unaligned, so they are always loaded and stored as vectors of bytes. Constants lie in
one aligned stream, in the order in which a kernel reads them.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from lingvo_lite.codegen.lower.channels import Channels
from lingvo_lite.codegen.lower.layers import OutputRange
from lingvo_lite.codegen.targets.thumb2 import Assembly

VECTOR_BYTES = 16
LARGEST_OFFSET = 127
"""The farthest that a load or store of bytes can reach from its pointer, or move it."""


def access(code: Assembly, instruction: str, pointer: str, step: int) -> None:
    """Loads or stores at `pointer`, and then moves that by `step` bytes."""
    if 0 < abs(step) <= LARGEST_OFFSET:
        code(f"{instruction}, [{pointer}], #{step}")
    else:
        code(f"{instruction}, [{pointer}]")
        code.add(pointer, pointer, step)


def masked(code: Assembly, instruction: str, is_masked: bool) -> str:
    """Returns `instruction`, limited to the lanes of the last VCTP if asked. Emit it next."""
    if not is_masked:
        return instruction
    code("vpst")
    return instruction.replace(".", "t.", 1)


def broadcast(code: Assembly, vector: str, value: int, spare: str) -> None:
    code.constant(spare, value)
    code(f"vdup.32 {vector}, {spare}")


def clamp_bytes(code: Assembly, vector: str, output: OutputRange, spare: str) -> None:
    if output.low > -128:
        code(f"vmov.i8 {spare}, #{output.low & 255}", f"vmax.s8 {vector}, {vector}, {spare}")
    if output.high < 127:
        code(f"vmov.i8 {spare}, #{output.high & 255}", f"vmin.s8 {vector}, {vector}, {spare}")


def stream_of(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the bytes of all parts as little-endian words."""
    content = b"".join(part.astype(part.dtype.newbyteorder("<")).tobytes() for part in parts)
    return np.frombuffer(content + bytes(-len(content) % 4), "<i4")


def pack_halves(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns bytes that each hold one int4 value of both arrays."""
    return np.asarray((low & 15) | high << 4).astype(np.int8)


class Rescaler:
    """Turns four int32 sums into output steps, rounded twice as TFLite Micro does."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._shifts_left = bool((channels.shifts > 0).any())
        self._always_shifts_right = bool((channels.shifts < 0).all())

    def constants(self, lanes: np.ndarray) -> np.ndarray:
        """Returns what `emit` reads from the stream, for the four channels in `lanes`."""
        shifts = self._channels.shifts[lanes]
        left = [shifts.clip(min=0)] if self._shifts_left else []
        return np.array([*left, self._channels.multipliers[lanes], shifts.clip(max=0)], np.int32)

    def emit(self, code: Assembly, sums: Sequence[str], stream: str, spare: str) -> None:
        """All of `sums` hold the same four channels."""
        load = f"vldrw.32 {spare}, [{stream}], #16"
        if self._shifts_left:
            code(load, *(f"vshl.s32 {q}, {q}, {spare}" for q in sums))
        code(load, *(f"vqrdmulh.s32 {q}, {q}, {spare}" for q in sums))
        if not self._channels.ignores_negative_ties:
            code.comment("VRSHL rounds ties up, so negative values first lose 1.")
            for q in sums:
                self._lower_negatives(code, q, stream, spare)
        code(load, *(f"vrshl.s32 {q}, {q}, {spare}" for q in sums))

    def _lower_negatives(self, code: Assembly, vector: str, stream: str, spare: str) -> None:
        signs = vector
        if not self._always_shifts_right:
            # A shift to the right is negative, so its sign selects the lanes that are rounded.
            code(f"vldrw.32 {spare}, [{stream}]", f"vand {spare}, {spare}, {vector}")
            signs = spare
        code(f"vshr.s32 {spare}, {signs}, #31", f"vadd.i32 {vector}, {vector}, {spare}")
