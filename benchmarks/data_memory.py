"""The peak memory of reading a folder of pictures and passing over it once, as the folder grows."""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import lingvo_lite as ll
from benchmarks.common import in_new_process, peak_kb, print_table

COUNTS = (1_000, 10_000)
SIZE = (224, 224)
CLASSES = 10


def write_pictures(folder: Path, count: int) -> None:
    """Writes JPEG files that all differ, since a copy of a test file would be skipped."""
    rng = np.random.default_rng(0)
    for index in range(count):
        patches = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
        path = folder / f"class_{index % CLASSES}" / f"{index}.jpg"
        path.parent.mkdir(exist_ok=True)
        patches.resize((320, 240), Image.Resampling.NEAREST).save(path)


def measure(folder: str) -> tuple[int, int, int, int, float]:
    """Returns the pictures read, their decoded MiB, the MiB before and at the peak, and seconds."""
    source = ll.training.ImageFolder.Params().Set(folder=folder, size=SIZE).Instantiate()
    before, start = peak_kb(), time.perf_counter()
    splits = source.load(validation_share=0.1)
    parts = [part for part in (splits.train, splits.validation, splits.test) if part is not None]
    count = sum(len(x) for part in parts for x, _ in part.batch(32).prefetch(2))
    decoded = count * math.prod(SIZE) * 3
    return count, decoded >> 20, before >> 10, peak_kb() >> 10, time.perf_counter() - start


def main() -> None:
    rows = []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            write_pictures(Path(folder), count)
            rows.append(in_new_process(measure, folder))
    print_table(["Pictures", "Decoded MiB", "MiB before reading", "Peak MiB", "Seconds"], rows)


if __name__ == "__main__":
    main()
