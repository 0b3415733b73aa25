"""Runs a spread of exported files on old runtimes, and holds each to its `min_runtime_version`.

Each runtime has an environment of its own, with `tflite-runtime`, `ai-edge-litert` or TensorFlow.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np
from keras import layers

import lingvo_lite as ll
from benchmarks.common import print_table
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.ports import ports

PICTURE, FRAMES = (8, 8, 16), (8, 32)
NETS = {
    "dense": ((64,), lambda: [layers.Dense(64, "relu"), layers.Dense(16, "softmax")]),
    "frames": (FRAMES, lambda: [layers.Conv1D(32, 3, padding="causal"), layers.Dense(32, "elu")]),
    "separable": (PICTURE, lambda: [layers.SeparableConv2D(64, 9, padding="same")]),
    "pooled": (PICTURE, lambda: [layers.Conv2D(16, 3), layers.GlobalAveragePooling2D()]),
    "grouped": (PICTURE, lambda: [layers.Conv2D(16, 3, groups=2, activation="gelu")]),
    "transposed": (PICTURE, lambda: [layers.Conv2DTranspose(8, 3, 2, activation="relu")]),
    "gru": (FRAMES, lambda: [layers.GRU(32)]),
    "norm": (FRAMES, lambda: [layers.LayerNormalization(), layers.Activation("softplus")]),
    "attention": (FRAMES, lambda: [lambda x: layers.MultiHeadAttention(2, 16)(x, x)]),
}
PRECISIONS = {
    **{name: {"precision": name} for name in ("float32", "float16", "dynamic", "int8", "int16x8")},
    "int4": {"precision": "int8", "weight_bits": 4, "tolerance": 1},
    "dynamic int4": {"precision": "dynamic", "weight_bits": 4, "tolerance": 1},
}
# Releases round differently. A wrong kernel is off by far more than this share of the peak.
TOLERANCE = 0.03


def export_all(folder: Path) -> dict[str, str]:
    """Writes each file with an input, and returns the release that each claims."""
    claims = {}
    for name, (shape, make_layers) in NETS.items():
        keras.utils.set_random_seed(0)
        y = x = keras.Input(shape)
        for layer in make_layers():
            y = layer(y)
        samples = np.random.default_rng(0).normal(size=(48, *shape)).astype(np.float32)
        for precision, options in PRECISIONS.items():
            path = folder / f"{name} {precision}.tflite"
            report = ll.export(keras.Model(x, y), path, samples=samples, **options)
            (port,) = ports(ModelFile.read(path), "inputs")
            np.savez(path.with_suffix(".npz"), port.encode(samples[:1]))
            claims[path.stem] = report.min_runtime_version
    return claims


def run_all(python: str, folder: Path) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as results:
        script = Path(__file__).with_name("old_runtimes_run.py")
        subprocess.run([python, script, folder, results], capture_output=True, check=True)
        return {path.stem: np.load(path).astype(float) for path in Path(results).iterdir()}


def verdict(got: np.ndarray | None, want: np.ndarray) -> str:
    if got is None:
        return "fails"
    return "right" if np.abs(got - want).max() <= TOLERANCE * np.abs(want).max() else "WRONG"


def numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".")[:2]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="+", metavar="RELEASE=PYTHON")
    pythons = dict(word.split("=", 1) for word in parser.parse_args().runtimes)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        claims = export_all(Path(folder))
        newest = run_all(sys.executable, Path(folder))
        results = {release: run_all(python, Path(folder)) for release, python in pythons.items()}
    rows, broken = [], []
    for name, claim in claims.items():
        verdicts = {old: verdict(results[old].get(name), newest[name]) for old in pythons}
        rows.append([name, claim, *verdicts.values()])
        promised = [old for old in pythons if numbers(old) >= numbers(claim)]
        broken += [f"{name} on {old}" for old in promised if verdicts[old] != "right"]
    print_table(["File", "Claims", *pythons], rows)
    if broken:
        sys.exit(f"These claims do not hold: {', '.join(broken)}")


if __name__ == "__main__":
    main()
