"""Places buffers in one arena, so that those in use at the same time keep clear of each other."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

_ALIGNMENT = 4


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
    everything = [*tensors, *scratch]
    rivals = _rivals(everything)
    by_size = sorted(everything, key=lambda buffer: -buffer.size)
    by_use = sorted(everything, key=lambda buffer: (-buffer.times.bit_count(), -buffer.size))
    plans = [_lowest_first(order, rivals, {}) for order in (by_size, by_use)]
    # A chain of overlapping buffers drifts away, unless they turn round at the ends of the arena.
    in_order = sorted(tensors, key=_first_time)
    low, high = 0, _end(plans[0]) // _ALIGNMENT
    while low < high:
        middle = (low + high) // 2
        if (plan := _between_ends(in_order, rivals, middle * _ALIGNMENT)) is None:
            low = middle + 1
        else:
            high = middle
            plans.append(_lowest_first(scratch, rivals, plan))
    best = min(plans, key=_end)
    for buffer, offset in best.items():
        buffer.offset = offset
    return _end(best)


Plan = dict[Buffer, int]
Rivals = dict[Buffer, list[Buffer]]


def _first_time(buffer: Buffer) -> int:
    return (buffer.times & -buffer.times).bit_length()


def _rivals(buffers: Sequence[Buffer]) -> Rivals:
    """Returns those in use together with each. An unrolled loop has too many to try all pairs."""
    rivals: Rivals = {buffer: [] for buffer in buffers}
    live: list[Buffer] = []
    for buffer in sorted(buffers, key=_first_time):
        first = _first_time(buffer)
        live = [other for other in live if other.times.bit_length() >= first]
        for other in live:
            if other.times & buffer.times:
                rivals[buffer].append(other)
                rivals[other].append(buffer)
        live.append(buffer)
    return rivals


def _aligned(offset: int) -> int:
    return math.ceil(offset / _ALIGNMENT) * _ALIGNMENT


def _end(plan: Plan) -> int:
    return _aligned(max((offset + buffer.size for buffer, offset in plan.items()), default=0))


def _barred(buffer: Buffer, rivals: Rivals, plan: Plan) -> list[tuple[int, int]]:
    """Returns the open intervals in which `buffer` must not start."""
    intervals = []
    for other in rivals[buffer]:
        if other in plan:
            above, below = other.leads.get(buffer, (other.size, buffer.size))
            below, above = buffer.leads.get(other, (below, above))
            intervals.append((plan[other] - below, plan[other] + above))
    return intervals


def _lowest(barred: Iterable[tuple[int, int]], offset: int = 0) -> int:
    for start, stop in sorted(barred):
        if start < offset < stop:
            offset = _aligned(stop)
    return offset


def _lowest_first(order: Sequence[Buffer], rivals: Rivals, plan: Plan) -> Plan:
    for buffer in order:
        plan[buffer] = _lowest(_barred(buffer, rivals, plan))
    return plan


def _between_ends(order: Sequence[Buffer], rivals: Rivals, size: int) -> Plan | None:
    """Puts each buffer as near to an end of the arena as it can go, or None if one has no room."""
    plan: Plan = {}
    for buffer in order:
        barred, top = _barred(buffer, rivals, plan), size - _aligned(buffer.size)
        lowest = _lowest(barred)
        highest = -_lowest(((-stop, -start) for start, stop in barred), -top)
        if lowest > top:
            return None
        plan[buffer] = lowest if lowest <= top - highest else highest
    return plan
