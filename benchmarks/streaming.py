"""A streaming step beside recomputing the window, on LiteRT and on Micro."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import keras
import numpy as np
from keras import layers

import lingvo_lite as ll
from benchmarks import models
from benchmarks.common import interleaved_ms, peak_kb, print_table
from lingvo_lite.runtime.runner import RUNTIMES, LoadedFile


def separable_stack() -> keras.Model:
    x = inputs = keras.Input((128, 64))
    for rate in (1, 2, 4, 8, 16, 32):
        x = layers.DepthwiseConv1D(3, dilation_rate=rate)(layers.ZeroPadding1D((2 * rate, 0))(x))
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv1D(64, 1)(x)))
    return keras.Model(inputs, x)


def measure(model: keras.Model, precision: str, runtime: str, folder: Path) -> list:
    x, calls = models.inputs("", model, 32), {}
    for name, frames in (("window", None), ("step", 1)):
        ll.export(model, folder / name, precision, x, target=runtime, stream_frames=frames)
        loaded = LoadedFile((folder / name).read_bytes(), name, runtime=runtime)
        loaded.run_once(loaded.noise())
        calls[name] = loaded.engine
    want, got = (
        ll.Runner(folder / "window", runtime)(x[:1]),
        ll.Stream(folder / "step", runtime)(x[:1]),
    )
    gap = np.abs(want - (got if got.shape == want.shape else got[:, -1])).max() / np.abs(want).max()
    ms = interleaved_ms(calls)
    return [precision, runtime, ms["window"], ms["step"], ms["window"] / ms["step"], float(gap)]


def endurance(path: Path) -> None:
    stream, frame, rows = ll.Stream(path), np.ones((1, 1, 64), np.float32), []
    for part in range(1, 5):
        start = time.perf_counter()
        for _ in range(25_000):
            stream(frame)
        peak = peak_kb()
        rows.append((25_000 * part, (time.perf_counter() - start) / 25, peak))
    print_table(["Steps", "ms a call of ll.Stream", "Peak KB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mlperf", type=Path, help="a folder with MLPerf Tiny's .h5 models")
    nets = {
        "stack": separable_stack(),
        "wake word": models.load("str_ww_ref_model", parser.parse_args().mlperf)[0],
    }
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        ll.export(nets["stack"], Path(folder, "long"), stream_frames=1)
        endurance(Path(folder, "long"))
        rows = [
            [name, *measure(model, precision, runtime, Path(folder))]
            for name, model in nets.items()
            for runtime in RUNTIMES
            for precision in ("float32", "int8")
        ]
    headings = ["Model", "Precision", "Runtime", "Window, ms", "Step, ms", "Speed", "Difference"]
    print_table(headings, rows)


if __name__ == "__main__":
    main()
