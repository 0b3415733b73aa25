"""Timing that is fair on a noisy machine: the contenders take turns."""

import statistics
import time
from collections.abc import Callable, Sequence


def interleaved_ms(
    calls: Sequence[Callable[[], object]], rounds: int = 15, seconds: float = 0.03
) -> list[float]:
    """Returns each call's median time, over `rounds` turns of about `seconds` after a warm-up."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + rounds):
        for call, turns in zip(calls, times, strict=True):
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < seconds or not count:
                call()
                count += 1
            turns.append(1000 * elapsed / count)
    return [statistics.median(turns[1:]) for turns in times]
