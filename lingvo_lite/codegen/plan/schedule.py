"""Decides in which order the bands of the layers are computed."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lingvo_lite.codegen.lower import layers
from lingvo_lite.codegen.lower.recognize import Task
from lingvo_lite.codegen.targets.kernel import Kernel


class Band(NamedTuple):
    """Some output rows of one image."""

    task: Task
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


def bands_of(task: Task, rows: int | None = None) -> list[Band]:
    """Cuts a task into bands of `rows` output rows, or into whole images."""
    if task.kernel is None:
        return []
    height = task.kernel.layer.geometry.out_height
    return [
        Band(task, task.kernel, first, min(rows or height, height - first), image)
        for image in range(task.images)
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
        return cls(band, (band.read.start,) * len(band.task.inputs), band.written.start)


@dataclasses.dataclass
class LineBuffer:
    """Holds only those rows of a tensor that some layer has yet to read."""

    size: int = 0
    calls: int = 0
    """Bit `i` is set if it is in use during call `i` of its stage."""


@dataclasses.dataclass
class Stage:
    """One task, or a chain of tasks whose bands take turns."""

    tasks: list[Task]
    calls: list[Call] = dataclasses.field(default_factory=list)
    lines: dict[int, LineBuffer] = dataclasses.field(default_factory=dict)

    @property
    def is_chain(self) -> bool:
        return len(self.tasks) > 1

    def scratch_calls(self, task: Task) -> int:
        """Returns, as bits, the calls during which `task` needs its scratch memory."""
        own = [i for i, call in enumerate(self.calls) if call.band.task is task]
        if own and task.kernel and isinstance(task.kernel.layer, layers.GlobalPooling):
            own = list(range(own[0], own[-1] + 1))
        return sum(1 << i for i in own)


def chain(tasks: list[Task], roots: Mapping[int, int], inner: Collection[int]) -> Stage:
    """Returns the stage that computes each band only when a later layer needs it.

    Args:
        tasks: Each has a kernel, or only gives its input another shape.
        roots: For each tensor, the one whose memory it shares.
        inner: The roots that nothing outside `tasks` reads. They get line buffers.
    """
    working = [task for task in tasks if task.kernel]
    bands = _on_demand(working, roots, inner)
    stage = Stage(tasks, [], {tensor: LineBuffer() for tensor in inner})
    needed_from = _needed_from(bands, roots, inner)
    for index, band in enumerate(bands):
        if line := stage.lines.get(output := band.task.outputs[0]):
            start = min(needed_from[output][index], band.written.start)
            line.size = max(line.size, band.written.stop - start)
    starts, ends = dict.fromkeys(inner, 0), dict.fromkeys(inner, 0)
    for index, band in enumerate(bands):
        output, written, kept_at, kept = band.task.outputs[0], band.written, 0, 0
        if output in inner:
            if written.stop - starts[output] > stage.lines[output].size:
                start = min(needed_from[output][index], written.start)
                kept_at, kept, starts[output] = start - starts[output], written.start - start, start
            ends[output] = written.stop
        for tensor, line in stage.lines.items():
            if tensor == output or ends[tensor] > needed_from[tensor][index]:
                line.calls |= 1 << index
        inputs = [band.read.start - starts.get(roots[x], 0) for x in band.task.inputs]
        inputs = inputs if band.read else [0] * len(inputs)
        place = written.start - starts.get(output, 0)
        stage.calls.append(Call(band, tuple(inputs), place, kept_at, kept))
    return stage


def _on_demand(
    tasks: Sequence[Task], roots: Mapping[int, int], inner: Collection[int]
) -> list[Band]:
    kernels = {task: task.kernel for task in tasks if task.kernel}
    heights = {task: kernel.layer.geometry.out_height for task, kernel in kernels.items()}
    makers = {task.outputs[0]: task for task in tasks}
    done, ready = dict.fromkeys(tasks, 0), dict.fromkeys(makers, 0)
    order: list[Band] = []

    def compute_next(task: Task, wanted_bytes: float = math.inf) -> None:
        kernel = kernels[task]
        band = Band(task, kernel, done[task], min(kernel.least_rows, heights[task] - done[task]))
        # Stopping at the last row that is wanted keeps the bands of all layers in step.
        while band.count_rows > 1:
            shorter = band._replace(count_rows=band.count_rows - 1)
            if shorter.written.stop < wanted_bytes:
                break
            band = shorter
        for tensor in (roots[x] for x in task.inputs if roots[x] in makers):
            while ready[tensor] < band.read.stop:
                compute_next(makers[tensor], band.read.stop)
        order.append(band)
        done[task], ready[task.outputs[0]] = done[task] + band.count_rows, band.written.stop

    ends = [task for task in tasks if task.outputs[0] not in inner]
    while unfinished := [task for task in ends if done[task] < heights[task]]:
        compute_next(min(unfinished, key=lambda task: done[task] / heights[task]))
    return order


def _needed_from(
    bands: Sequence[Band], roots: Mapping[int, int], inner: Collection[int]
) -> dict[int, list[int]]:
    """Returns, for each tensor and call, the first byte that this call or a later one reads."""
    nowhere = 1 << 62
    found = {tensor: [nowhere] * (len(bands) + 1) for tensor in inner}
    for index, band in reversed(list(enumerate(bands))):
        read = band.read
        sources = {roots[x] for x in band.task.inputs} if read else ()
        for tensor, firsts in found.items():
            firsts[index] = min(firsts[index + 1], read.start if tensor in sources else nowhere)
    return found
