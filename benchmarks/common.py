"""What the benchmarks share."""

import concurrent.futures
import multiprocessing
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
import rich.box
import rich.console
import rich.table

import lingvo_lite as ll
from lingvo_lite.runtime import timing
from lingvo_lite.runtime.runner import LoadedFile

Result = TypeVar("Result")


def interleaved_ms(calls: Mapping[str, timing.Contender], **options: float) -> dict[str, float]:
    return dict(zip(calls, timing.interleaved_ms(list(calls.values()), **options), strict=True))


def peak_kb() -> int:
    """Returns this process's peak memory. Unlike `getrusage`'s, it can be reset."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes)


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = rich.table.Table(*headings, box=rich.box.MARKDOWN)
    for row in rows:
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row))
    rich.console.Console(width=200, markup=False).print(table)


def file_ms(paths: Mapping[str, Path]) -> dict[str, float]:
    """Times files on LiteRT, on one thread."""
    files = {name: LoadedFile(path.read_bytes(), name) for name, path in paths.items()}
    for file in files.values():
        file.run_once(file.noise())
    return interleaved_ms({name: file.engine for name, file in files.items()})


def snr_db(path: Path, x: np.ndarray, want: np.ndarray) -> float:
    noise = ll.Runner(path)(x).astype(np.float64) - want
    return float(10 * np.log10(np.square(want, dtype=np.float64).sum() / np.square(noise).sum()))
