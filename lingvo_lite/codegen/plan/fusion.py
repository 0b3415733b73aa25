"""Chooses the chains of layers that run a few rows at a time, so that the peak of RAM is least."""

import functools
import heapq
import itertools
from collections.abc import Iterator

from lingvo_lite.codegen.lower.recognize import Task
from lingvo_lite.codegen.plan import schedule
from lingvo_lite.codegen.plan.lifetimes import Lifetimes
from lingvo_lite.codegen.plan.schedule import Stage

_LONGEST_CHAIN = 48


def fuse(tasks: list[Task], lifetimes: Lifetimes) -> list[Stage]:
    """Returns the stages with the lowest peak, and among those the ones that chain least."""
    chains = _Chains(tasks, lifetimes)
    alone = [lifetimes.peak_alone(place) for place in range(len(tasks))]
    peak = _lowest_peak(chains, alone)
    # For each place in the order: the most stages that end there, and where the last one starts.
    counts, starts = {0: 0}, {}
    for stop in range(1, len(tasks) + 1):
        options = [start for start in (*chains.starts[stop], stop - 1) if start in counts]
        for start in sorted(options, key=lambda start: -counts[start]):
            if alone[start] <= peak if start == stop - 1 else chains.fits(start, stop, peak):
                counts[stop], starts[stop] = counts[start] + 1, start
                break
    stages, stop = [], len(tasks)
    while stop:
        start = starts[stop]
        stages.append(Stage([tasks[start]]) if start == stop - 1 else chains.stage(start, stop))
        stop = start
    return stages[::-1]


class _Chains:
    """The chains that could be formed. Scheduling one is slow, so that is done only on demand."""

    def __init__(self, tasks: list[Task], lifetimes: Lifetimes) -> None:
        self._tasks, self._lifetimes = tasks, lifetimes
        self.stops = [list(self._stops(start)) for start in range(len(tasks))]
        self.starts: list[list[int]] = [[] for _ in range(len(tasks) + 1)]
        for start, stops in enumerate(self.stops):
            for stop in stops:
                self.starts[stop].append(start)
        self._working: list[dict[int, int]] = [{} for _ in tasks]
        self._whole = functools.cache(
            lambda start, stop: lifetimes.whole_bytes(start, stop, lifetimes.inner(start, stop))
        )

    def _stops(self, start: int) -> Iterator[int]:
        tasks, lifetimes = self._tasks, self._lifetimes
        if not tasks[start].kernel or lifetimes.count_before(start) > 1:
            return
        for stop, task in enumerate(tasks[start : start + _LONGEST_CHAIN], start + 1):
            if task.images > 1 or not (task.kernel or lifetimes.is_view(task)):
                return
            if stop > start + 1 and task.kernel and lifetimes.count_before(stop) <= 1:
                yield stop

    def stage(self, start: int, stop: int) -> Stage:
        inner = self._lifetimes.inner(start, stop)
        return schedule.chain(self._tasks[start:stop], self._lifetimes.roots, inner)

    def size(self, start: int, stop: int) -> int:
        """Returns the RAM that a chain needs."""
        if stop not in self._working[start]:
            self._working[start][stop] = _working_bytes(self.stage(start, stop))
        return self._whole(start, stop) + self._working[start][stop]

    def least_size(self, start: int, stop: int) -> int:
        """Estimates `size` from below: a chain needs the line buffers of its shorter selves."""
        known = self._working[start]
        shorter = max((size for end, size in known.items() if end < stop), default=0)
        return self._whole(start, stop) + known.get(stop, shorter)

    def fits(self, start: int, stop: int, limit: int) -> bool:
        return self.least_size(start, stop) <= limit and self.size(start, stop) <= limit


def _lowest_peak(chains: _Chains, alone: list[int]) -> int:
    """Finds the way through the tasks whose largest stage is least, by Dijkstra's search."""
    # Each entry is a peak, whether that is only an estimate, and a stage's length and start.
    heap, reached = [(0, False, 0, 0)], set()
    while True:
        peak, is_estimate, length, start = heapq.heappop(heap)
        if (stop := start + length) in reached:
            continue
        if is_estimate:
            least = chains.least_size(start, stop)
            size = least if least > peak else max(peak, chains.size(start, stop))
            heapq.heappush(heap, (size, least > peak, length, start))
        elif stop == len(alone):
            return peak
        else:
            reached.add(stop)
            heapq.heappush(heap, (max(peak, alone[stop]), False, 1, stop))
            for end in chains.stops[stop]:
                heapq.heappush(heap, (peak, True, end - stop, stop))


def _working_bytes(stage: Stage) -> int:
    """Returns the most that line buffers and scratch memory take at one time."""
    uses = [(line.size, line.calls) for line in stage.lines.values()]
    uses += [(t.kernel.scratch_bytes, stage.scratch_calls(t)) for t in stage.tasks if t.kernel]
    return max(
        sum(itertools.compress((size for size, _ in uses), (calls >> i & 1 for _, calls in uses)))
        for i in range(len(stage.calls))
    )
