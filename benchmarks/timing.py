"""Timing that is fair on a noisy machine: the contenders take turns."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import rich.box
import rich.console
import rich.table


def interleaved_ms(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 15, seconds: float = 0.05
) -> dict[str, float]:
    """Returns each one's median time for a call, over `rounds` turns of about `seconds` each."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, call in contenders.items():
            start, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < seconds or not calls:
                call()
                calls += 1
            times[name].append(1000 * elapsed / calls)
    return {name: statistics.median(turns[1:]) for name, turns in times.items()}


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = rich.table.Table(*headings, box=rich.box.MARKDOWN)
    for row in rows:
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row))
    rich.console.Console(width=200, markup=False).print(table)
