"""Time and memory of an export, each in a new process, beside the stock converter's."""

import statistics
import tempfile
import time
from pathlib import Path

import lingvo_lite as ll
from benchmarks import models, stock
from benchmarks.common import in_new_process, peak_kb, print_table

EXPORTERS = {"ours": ll.export, "stock": stock.export}


def cost(exporter: str, subject: str | int) -> tuple[float, float]:
    """Returns the seconds taken, and the megabytes by which the process's peak grew."""
    model = models.deep(subject) if isinstance(subject, int) else models.load(subject)[0]
    with tempfile.TemporaryDirectory() as folder:
        # Resets Linux's peak, which would hide an export that needs less than building did.
        Path("/proc/self/clear_refs").write_text("5")
        peak, start = peak_kb(), time.perf_counter()
        EXPORTERS[exporter](model, Path(folder, "model.tflite"))
        seconds = time.perf_counter() - start
    return seconds, (peak_kb() - peak) / 1024


def main() -> None:
    rows = []
    for subject, rounds in (("MobileNetV2", 3), (80, 1), (800, 1)):
        turns = [[in_new_process(cost, name, subject) for name in EXPORTERS] for _ in range(rounds)]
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
