"""Timing that is fair on a noisy machine: the contenders take turns."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable


@runtime_checkable
class SelfTimed(Protocol):
    """An engine times its own runs, so that the trip to a worker process is not counted."""

    def mean_ms(self, seconds: float) -> float: ...


Contender = Callable[[], object] | SelfTimed


def mean_ms(call: Callable[[], object], seconds: float) -> float:
    """Repeats `call` for about `seconds`, and at least once. Returns its mean time."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or not count:
        call()
        count += 1
    return 1000 * elapsed / count


def interleaved_ms(
    contenders: Sequence[Contender], rounds: int = 15, seconds: float = 0.03
) -> list[float]:
    """Returns each one's median time, over `rounds` turns of about `seconds` after a warm-up."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(1 + rounds):
        for contender, turns in zip(contenders, times, strict=True):
            if isinstance(contender, SelfTimed):
                turns.append(contender.mean_ms(seconds))
            else:
                turns.append(mean_ms(contender, seconds))
    return [statistics.median(turns[1:]) for turns in times]
