"""Places buffers in one arena, so that those in use at the same time keep clear of each other."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_ALIGNMENT = 4
_UNPLACED = -(1 << 60)


@dataclasses.dataclass(eq=False)
class Buffer:
    """The memory of one tensor, and of those that are views of it or overwrite it.

    Attributes:
        size: How many bytes it takes.
        times: Bit `i` is set if it is in use at time `i`.
        pointer: Set if it lies outside the arena.
        offset: Its place in the arena.
        leads: The input that it may overlap, with how far below or above that it must start.
    """

    size: int
    times: int
    pointer: str | None = None
    offset: int = 0
    leads: dict["Buffer", tuple[int, int]] = dataclasses.field(default_factory=dict)


def pack(tensors: Sequence[Buffer], scratch: Sequence[Buffer]) -> int:
    """Gives each buffer its offset, and returns the arena's size. The best of a few plans wins."""
    buffers = [*tensors, *scratch]
    planner, numbers = _Planner(buffers), range(len(buffers))
    by_size = sorted(numbers, key=lambda i: -buffers[i].size)
    by_use = sorted(numbers, key=lambda i: (-buffers[i].times.bit_count(), -buffers[i].size))
    plans = [planner.lowest_first(order, planner.empty()) for order in (by_size, by_use)]
    # A chain of overlapping buffers drifts away, unless they turn round at the ends of the arena.
    in_order = sorted(numbers[: len(tensors)], key=lambda i: _first_time(buffers[i]))
    low, high = 0, planner.end(plans[0]) // _ALIGNMENT
    while low < high:
        middle = (low + high) // 2
        if (plan := planner.between_ends(in_order, middle * _ALIGNMENT)) is None:
            low = middle + 1
        else:
            high = middle
            plans.append(planner.lowest_first(numbers[len(tensors) :], plan))
    best = min(plans, key=planner.end)
    for buffer, offset in zip(buffers, best.tolist(), strict=True):
        buffer.offset = offset
    return planner.end(best)


class _Planner:
    """A plan is an array of offsets, since an unrolled loop keeps thousands of buffers at once."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self._sizes = np.array([buffer.size for buffer in buffers], np.int64)
        self._rivals = _rivals(buffers)
        self._leads: list[dict[int, tuple[int, int]]] = [{} for _ in buffers]
        numbers = {buffer: number for number, buffer in enumerate(buffers)}
        for buffer, number in numbers.items():
            for other, (below, above) in buffer.leads.items():
                self._leads[number][numbers[other]] = below, above
                self._leads[numbers[other]][number] = above, below

    def empty(self) -> np.ndarray:
        return np.full(len(self._sizes), _UNPLACED)

    def end(self, plan: np.ndarray) -> int:
        return int(_aligned((plan + self._sizes).max(initial=0)))

    def lowest_first(self, order: Iterable[int], plan: np.ndarray) -> np.ndarray:
        for number in order:
            plan[number] = _lowest(*self._barred(number, plan), 0)
        return plan

    def between_ends(self, order: Iterable[int], size: int) -> np.ndarray | None:
        """Puts each buffer as near to an end of the arena as it can go, or None if one cannot."""
        plan = self.empty()
        for number in order:
            (starts, stops), top = self._barred(number, plan), size - _aligned(self._sizes[number])
            lowest, highest = _lowest(starts, stops, 0), -_lowest(-stops, -starts, -top)
            if lowest > top:
                return None
            plan[number] = lowest if lowest <= top - highest else highest
        return plan

    def _barred(self, number: int, plan: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the two ends of the open intervals in which a buffer must not start."""
        rivals = self._rivals[number]
        rivals = rivals[plan[rivals] != _UNPLACED]
        starts, stops = plan[rivals] - self._sizes[number], plan[rivals] + self._sizes[rivals]
        for other, (below, above) in self._leads[number].items():
            starts[rivals == other] = plan[other] - below
            stops[rivals == other] = plan[other] + above
        return starts, stops


def _first_time(buffer: Buffer) -> int:
    return (buffer.times & -buffer.times).bit_length()


def _rivals(buffers: Sequence[Buffer]) -> list[np.ndarray]:
    """Returns, for each buffer, the numbers of those that are in use together with it."""
    firsts = np.array([_first_time(buffer) for buffer in buffers], np.int32)
    lasts = np.array([buffer.times.bit_length() for buffer in buffers], np.int32)
    has_gaps = lasts - firsts + 1 != [buffer.times.bit_count() for buffer in buffers]
    rivals = []
    for number, buffer in enumerate(buffers):
        near = np.flatnonzero((firsts <= lasts[number]) & (lasts >= firsts[number]))
        meets = near != number
        for place in np.flatnonzero(has_gaps[near] | has_gaps[number]):
            meets[place] &= bool(buffers[near[place]].times & buffer.times)
        rivals.append(near[meets].astype(np.int32))
    return rivals


def _aligned(offset: Any) -> Any:
    return (offset + _ALIGNMENT - 1) & -_ALIGNMENT


def _lowest(starts: np.ndarray, stops: np.ndarray, offset: int) -> int:
    """Returns the least aligned offset from `offset` on that lies in none of the intervals."""
    order = starts.argsort()
    candidates = np.maximum.accumulate(np.concatenate([[offset], _aligned(stops[order])]))
    (free,) = (candidates[:-1] <= starts[order]).nonzero()
    return int(candidates[free[0] if free.size else -1])
