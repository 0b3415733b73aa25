"""Error and CPU time of int8 exports of trained image models, beside the stock converter's."""

import argparse
import statistics
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import lingvo_lite as ll
from benchmarks import stock
from benchmarks.common import print_table, snr_db
from lingvo_lite.importers import model_files

HEADINGS = (
    "Model", "Photos", "SNR, dB", "Stock's", "Least lead", "Report's largest miss", "CPU seconds",
    "Stock's",
)  # fmt: skip
SCORED = 200


def photos_for(model: keras.Model, archive: Path, top: float) -> np.ndarray:
    """Returns the photos in a zip file at the model's size, with pixels from 0 to `top`."""
    size = model.inputs[0].shape[2:0:-1]
    with zipfile.ZipFile(archive) as files:
        images = [Image.open(files.open(name)).convert("RGB") for name in sorted(files.namelist())]
    return np.float32([image.resize(size) for image in images]) * np.float32(top / 255)


def cpu_seconds(call: Callable[..., object], *arguments: object) -> tuple[float, object]:
    start = time.process_time()
    result = call(*arguments)
    return time.process_time() - start, result


def measure(model: keras.Model, photos: np.ndarray, count: int, draws: int, path: Path) -> tuple:
    scored, pool = photos[-SCORED:], photos[:-SCORED]
    want, results = model.predict(scored, 8, verbose=0), []
    for seed in range(draws):
        samples = np.random.default_rng(seed).permutation(pool)[:count]
        seconds, report = cpu_seconds(ll.export, model, path, "int8", samples)
        ours = snr_db(path, scored, want)
        stock_seconds, _ = cpu_seconds(stock.export, model, path, samples)
        results.append((ours, snr_db(path, scored, want), report.snr_db, seconds, stock_seconds))
    ours, theirs, reported, seconds, stock_seconds = np.array(results).T
    lead, miss = (ours - theirs).min(), np.abs(reported - ours).max()
    return count, ours.mean(), theirs.mean(), lead, miss, seconds.mean(), stock_seconds.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a zip file of 300 or more photos")
    parser.add_argument("models", nargs="+", help="FILE, or FILE:1 if pixels go from 0 to 1")
    parser.add_argument("--counts", nargs="+", type=int, default=[32, 100])
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, _, top in (given.partition(":") for given in args.models):
            model, path = model_files.load_model(name), Path(folder, "model.tflite")
            photos = photos_for(model, args.photos, float(top or 255))
            rows += [
                (Path(name).stem, *measure(model, photos, count, args.draws, path))
                for count in args.counts
            ]
    print_table(HEADINGS, rows)
    print(f"Mean lead: {statistics.mean(row[2] - row[3] for row in rows):.1f} dB")


if __name__ == "__main__":
    main()
