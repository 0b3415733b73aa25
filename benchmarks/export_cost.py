"""Time and memory of an export, each in a new process, beside the stock converter's."""

import concurrent.futures
import multiprocessing
import resource
import statistics
import tempfile
import time
from pathlib import Path

import lingvo_lite as ll
from benchmarks import models, stock
from benchmarks.common import print_table

EXPORTERS = {"ours": ll.export, "stock": stock.export}


def cost(exporter: str, subject: str | int) -> tuple[float, float]:
    """Returns the seconds taken, and the megabytes by which the process's peak grew."""
    model = models.deep(subject) if isinstance(subject, int) else models.load(subject)[0]
    with tempfile.TemporaryDirectory() as folder:
        peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        EXPORTERS[exporter](model, Path(folder, "model.tflite"))
        seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024


def in_new_process(exporter: str, subject: str | int) -> tuple[float, float]:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(cost, exporter, subject).result()


def main() -> None:
    rows = []
    for subject, rounds in (("MobileNetV2", 3), (80, 1), (800, 1)):
        turns = [[in_new_process(name, subject) for name in EXPORTERS] for _ in range(rounds)]
        ours, theirs = (
            [statistics.median(values) for values in zip(*side, strict=True)]
            for side in zip(*turns, strict=True)
        )
        name = f"{subject} layers" if isinstance(subject, int) else subject
        rows.append(
            (name, ours[0], theirs[0], theirs[0] / ours[0], round(ours[1]), round(theirs[1]))
        )
    print_table(["Model", "Seconds", "Stock's", "Speed against stock", "MB more", "Stock's"], rows)


if __name__ == "__main__":
    main()
