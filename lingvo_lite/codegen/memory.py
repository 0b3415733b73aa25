"""Decides where each tensor lives: in the caller's arrays, in a state, or in the one arena."""

import dataclasses
from collections.abc import Collection

from lingvo_lite.tflite.flatbuffer import ModelFile

VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_ALIGNMENT = 4


@dataclasses.dataclass(eq=False)
class Buffer:
    """The memory of one tensor, and of those that are views of it or overwrite it."""

    size: int
    first: int
    last: int
    """The ops that write it first and read it last."""
    pointer: str | None = None
    """Set if it lies outside the arena."""
    offset: int = 0


class Memory:
    """Plans the arena from the tensors' lifetimes.

    Args:
        file: The model.
        inputs: The pointer for each input, states included.
        outputs: Likewise. A state has the same pointer on both sides.
        in_place: The ops whose output may overwrite an input of its size.
    """

    def __init__(
        self, file: ModelFile, inputs: list[str], outputs: list[str], in_place: Collection[str]
    ) -> None:
        self._file = file
        self.buffers = {
            tensor: Buffer(file.byte_size(tensor), -1, -1, pointer)
            for tensor, pointer in zip(file.main.inputs, inputs, strict=True)
        }
        self._find_lifetimes()
        self._overwrite(in_place)
        self.copies: list[tuple[int, str]] = []
        """The outputs that are copied to their pointers at the end."""
        last_reads = {buffer.pointer: buffer.last for buffer in self.buffers.values()}
        for tensor, pointer in zip(file.main.outputs, outputs, strict=True):
            buffer = self.buffers.get(tensor)
            if buffer and not buffer.pointer and last_reads.get(pointer, -1) < buffer.first:
                buffer.pointer = pointer
            else:
                self.copies.append((tensor, pointer))
        self.arena_bytes = self._pack()

    def _find_lifetimes(self) -> None:
        file = self._file
        for place, operator in enumerate(file.operators):
            for buffer in filter(None, map(self.buffers.get, operator.inputs)):
                buffer.last = place
            viewed = file.op_name(operator) in VIEWS and self.buffers.get(operator.inputs[0])
            for tensor in operator.outputs:
                self.buffers[tensor] = viewed or Buffer(file.byte_size(tensor), place, place)
        for buffer in filter(None, map(self.buffers.get, file.main.outputs)):
            buffer.last = len(file.operators)

    def _overwrite(self, in_place: Collection[str]) -> None:
        file = self._file
        for place, operator in enumerate(file.operators):
            result = self.buffers[operator.outputs[0]]
            for tensor in operator.inputs if file.op_name(operator) in in_place else []:
                old = self.buffers.get(tensor)
                is_alike = old and file.dtype(tensor) == file.dtype(operator.outputs[0])
                if (
                    old
                    and is_alike
                    and (old.size, old.last, old.pointer) == (result.size, place, None)
                ):
                    old.last = result.last
                    self.buffers |= {t: old for t, own in self.buffers.items() if own is result}
                    break

    def _pack(self) -> int:
        """Puts each buffer, the largest first, into the lowest gap among those alive with it."""
        placed: list[Buffer] = []
        inside = dict.fromkeys(buffer for buffer in self.buffers.values() if not buffer.pointer)
        for buffer in sorted(inside, key=lambda buffer: -buffer.size):
            for other in sorted(placed, key=lambda other: other.offset):
                meets = other.first <= buffer.last and buffer.first <= other.last
                if meets and other.offset < buffer.offset + buffer.size:
                    buffer.offset = max(buffer.offset, _end(other))
            placed.append(buffer)
        return max(map(_end, placed), default=0)


def _end(buffer: Buffer) -> int:
    return -(-(buffer.offset + buffer.size) // _ALIGNMENT) * _ALIGNMENT
