"""Decides in which order the bands of the layers are computed."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.kernel import Kernel
from lingvo_lite.codegen.lower.recognize import Operation
from lingvo_lite.ir.graph import Tensor


class Band(NamedTuple):
    """Some output rows of one image."""

    operation: Operation
    kernel: Kernel
    first: int
    count_rows: int
    image: int = 0

    @property
    def read(self) -> range:
        """The bytes of the inputs that it reads."""
        g = self.kernel.layer.geometry
        start, count, _ = g.rows_read(self.first, self.count_rows)
        start += self.image * g.in_height
        return range(start * g.in_row_bytes, (start + count) * g.in_row_bytes)

    @property
    def written(self) -> range:
        """The bytes of the output that it writes."""
        g, stop = self.kernel.layer.geometry, self.first + self.count_rows
        if isinstance(self.kernel.layer, layers.GlobalPooling):
            start = self.image * g.out_channels
            return range(start, start + (g.out_channels if stop == g.out_height else 0))
        above = self.image * g.out_height
        return range((above + self.first) * g.out_row_bytes, (above + stop) * g.out_row_bytes)


def bands_of(op: Operation, rows: int | None = None) -> list[Band]:
    """Cuts an operation into bands of `rows` output rows, or into whole images."""
    if op.kernel is None:
        return []
    height = op.kernel.layer.geometry.out_height
    return [
        Band(op, op.kernel, first, min(rows or height, height - first), image)
        for image in range(op.images)
        for first in range(0, height, rows or height)
    ]


class Call(NamedTuple):
    """A band, and where it lies in its buffers. `emit/band.c` explains the fields."""

    band: Band
    inputs: tuple[int, ...]
    output: int
    kept_at: int = 0
    kept: int = 0

    @classmethod
    def on_whole_tensors(cls, band: Band) -> "Call":
        return cls(band, (band.read.start,) * len(band.operation.inputs), band.written.start)


@dataclasses.dataclass
class LineBuffer:
    """Holds only those rows of a tensor that some layer has yet to read."""

    size: int = 0
    calls: int = 0
    """Bit `i` is set if it is in use during call `i` of its cascade."""


@dataclasses.dataclass
class Cascade:
    """One operation, or a chain of operations whose bands take turns."""

    operations: list[Operation]
    calls: list[Call] = dataclasses.field(default_factory=list)
    lines: dict[Tensor, LineBuffer] = dataclasses.field(default_factory=dict)

    @property
    def is_chain(self) -> bool:
        return len(self.operations) > 1

    def scratch_calls(self, op: Operation) -> int:
        """Returns, as bits, the calls during which `op` needs its scratch memory."""
        own = [i for i, call in enumerate(self.calls) if call.band.operation is op]
        if own and op.kernel and isinstance(op.kernel.layer, layers.GlobalPooling):
            own = list(range(own[0], own[-1] + 1))
        return sum(1 << i for i in own)


def chain(
    operations: list[Operation], roots: Mapping[Tensor, Tensor], inner: Collection[Tensor]
) -> Cascade:
    """Returns the cascade that computes each band only when a later layer needs it.

    Args:
        operations: Each has a kernel, or only gives its input another shape.
        roots: For each tensor, the one whose memory it shares.
        inner: The roots that nothing outside `operations` reads. They get line buffers.
    """
    working = [op for op in operations if op.kernel]
    bands = _on_demand(working, roots, inner)
    cascade = Cascade(operations, [], {tensor: LineBuffer() for tensor in inner})
    needed_from = _needed_from(bands, roots, inner)
    for index, band in enumerate(bands):
        if line := cascade.lines.get(output := band.operation.outputs[0]):
            start = min(needed_from[output][index], band.written.start)
            line.size = max(line.size, band.written.stop - start)
    starts, ends = dict.fromkeys(inner, 0), dict.fromkeys(inner, 0)
    for index, band in enumerate(bands):
        output, written, kept_at, kept = band.operation.outputs[0], band.written, 0, 0
        if output in inner:
            if written.stop - starts[output] > cascade.lines[output].size:
                start = min(needed_from[output][index], written.start)
                kept_at, kept, starts[output] = start - starts[output], written.start - start, start
            ends[output] = written.stop
        for tensor, line in cascade.lines.items():
            if tensor == output or ends[tensor] > needed_from[tensor][index]:
                line.calls |= 1 << index
        inputs = [band.read.start - starts.get(roots.get(x, x), 0) for x in band.operation.inputs]
        inputs = inputs if band.read else [0] * len(inputs)
        place = written.start - starts.get(output, 0)
        cascade.calls.append(Call(band, tuple(inputs), place, kept_at, kept))
    return cascade


def _on_demand(
    operations: Sequence[Operation], roots: Mapping[Tensor, Tensor], inner: Collection[Tensor]
) -> list[Band]:
    kernels = {op: op.kernel for op in operations if op.kernel}
    heights = {op: kernel.layer.geometry.out_height for op, kernel in kernels.items()}
    makers = {op.outputs[0]: op for op in operations}
    done, ready = dict.fromkeys(operations, 0), dict.fromkeys(makers, 0)
    order: list[Band] = []

    def compute_next(op: Operation, wanted_bytes: float = math.inf) -> None:
        kernel = kernels[op]
        band = Band(op, kernel, done[op], min(kernel.least_rows, heights[op] - done[op]))
        # Stopping at the last row that is wanted keeps the bands of all layers in step.
        while band.count_rows > 1:
            shorter = band._replace(count_rows=band.count_rows - 1)
            if shorter.written.stop < wanted_bytes:
                break
            band = shorter
        for tensor in (roots.get(x, x) for x in op.inputs if roots.get(x, x) in makers):
            while ready[tensor] < band.read.stop:
                compute_next(makers[tensor], band.read.stop)
        order.append(band)
        done[op], ready[op.outputs[0]] = (done[op] + band.count_rows, band.written.stop)

    ends = [op for op in operations if op.outputs[0] not in inner]
    while unfinished := [op for op in ends if done[op] < heights[op]]:
        compute_next(min(unfinished, key=lambda op: done[op] / heights[op]))
    return order


def _needed_from(
    bands: Sequence[Band], roots: Mapping[Tensor, Tensor], inner: Collection[Tensor]
) -> dict[Tensor, list[int]]:
    """Returns, for each tensor and call, the first byte that this call or a later one reads."""
    nowhere = 1 << 62
    found = {tensor: [nowhere] * (len(bands) + 1) for tensor in inner}
    for index, band in reversed(list(enumerate(bands))):
        read = band.read
        sources = {roots.get(x, x) for x in band.operation.inputs} if read else ()
        for tensor, firsts in found.items():
            firsts[index] = min(firsts[index + 1], read.start if tensor in sources else nowhere)
    return found
