"""Chooses the chains of layers that run a few rows at a time, so that the peak of RAM is least."""

import collections
import itertools
from collections.abc import Iterator

from lingvo_lite.codegen import schedule
from lingvo_lite.codegen.lifetimes import Lifetimes
from lingvo_lite.codegen.schedule import Stage
from lingvo_lite.codegen.tasks import Task

_LONGEST_CHAIN = 48


def fuse(tasks: list[Task], lifetimes: Lifetimes) -> list[Stage]:
    """Returns the stages with the lowest peak, and among those the ones that chain least."""
    # For each place in the order, the stages that end there: where each starts, and its RAM.
    options: dict[int, list[tuple[int, int, Stage]]] = collections.defaultdict(list)
    alone = [lifetimes.peak_alone(place) for place in range(len(tasks))]
    for start, task in enumerate(tasks):
        options[start + 1].append((start, alone[start], Stage([task])))
        for stop, stage, size in _chains(tasks, start, lifetimes, max(alone)):
            options[stop].append((start, size, stage))
    peaks = [0]
    for stop in range(1, len(tasks) + 1):
        peaks.append(min(max(peaks[start], size) for start, size, _ in options[stop]))
    best: dict[int, list[Stage]] = {0: []}
    for stop in range(1, len(tasks) + 1):
        fitting = [
            [*best[start], stage]
            for start, size, stage in options[stop]
            if size <= peaks[-1] and start in best
        ]
        if fitting:
            best[stop] = max(fitting, key=len)
    return best[len(tasks)]


def _chains(
    tasks: list[Task], start: int, lifetimes: Lifetimes, limit: int
) -> Iterator[tuple[int, Stage, int]]:
    """Yields the end, the stage and the RAM of each chain from `start` that needs below `limit`."""
    if not tasks[start].kernel or lifetimes.count_before(start) > 1:
        return
    for stop, task in enumerate(tasks[start : start + _LONGEST_CHAIN], start + 1):
        if task.images > 1 or not (task.kernel or lifetimes.is_view(task)):
            return
        if stop == start + 1 or not task.kernel or lifetimes.count_before(stop) > 1:
            continue
        inner = lifetimes.inner(start, stop)
        stage = schedule.chain(tasks[start:stop], lifetimes.roots, inner)
        working = _working_bytes(stage)
        if working >= limit:
            return
        yield stop, stage, working + lifetimes.whole_bytes(start, stop, inner)


def _working_bytes(stage: Stage) -> int:
    """Returns the most that line buffers and scratch memory take at one time."""
    uses = [(line.size, line.calls) for line in stage.lines.values()]
    uses += [(t.kernel.scratch_bytes, stage.scratch_calls(t)) for t in stage.tasks if t.kernel]
    return max(
        sum(itertools.compress((size for size, _ in uses), (calls >> i & 1 for _, calls in uses)))
        for i in range(len(stage.calls))
    )
