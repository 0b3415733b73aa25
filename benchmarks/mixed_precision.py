"""The first four blocks of DINOv2-small at several precisions, scored on photos never seen.

It needs `huggingface_hub` and `safetensors`, and downloads the weights of facebook/dinov2-small.
"""

import argparse
import tempfile
import time
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import lingvo_lite as ll
from benchmarks.common import file_ms, print_table
from lingvo_lite.metrics.grading import grade

BLOCKS, WIDTH, HEADS, PATCH = 4, 384, 6, 14
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photos(source: Path, count: int, size: int) -> np.ndarray:
    folder = zipfile.Path(source) if source.is_file() else source
    files = [f for f in folder.iterdir() if f.name.lower().endswith((".jpg", ".jpeg", ".png"))]
    pixels = []
    for file in sorted(files, key=lambda file: file.name)[:count]:
        with file.open("rb") as stream:
            pixels.append(Image.open(stream).convert("RGB").resize((size, size)))
    return ((np.stack(pixels) / 255 - MEAN) / DEVIATION).astype(np.float32)


def block(x: keras.KerasTensor, weights: dict[str, np.ndarray], index: int) -> keras.KerasTensor:
    """A block's layer scales are multiplied into the kernels before them."""

    def pair(name: str, scale: str | None = None) -> list[np.ndarray]:
        prefix = f"encoder.layer.{index}."
        factor = weights[f"{prefix}{scale}.lambda1"] if scale else 1
        return [weights[f"{prefix}{name}.{part}"].T * factor for part in ("weight", "bias")]

    def call(layer: keras.Layer, values: list[np.ndarray], *inputs: object) -> keras.KerasTensor:
        y = layer(*inputs)
        layer.set_weights([v.reshape(w.shape) for v, w in zip(values, layer.weights, strict=True)])
        return y

    layers, name = keras.layers, f"block{index}"
    y = call(layers.LayerNormalization(epsilon=1e-6, name=f"{name}_norm1"), pair("norm1"), x)
    values = [v for part in ("query", "key", "value") for v in pair(f"attention.attention.{part}")]
    attention = layers.MultiHeadAttention(HEADS, WIDTH // HEADS, name=f"{name}_attention")
    y = call(attention, values + pair("attention.output.dense", "layer_scale1"), y, y)
    x = layers.Add(name=f"{name}_add1")([x, y])
    y = call(layers.LayerNormalization(epsilon=1e-6, name=f"{name}_norm2"), pair("norm2"), x)
    y = call(layers.Dense(4 * WIDTH, "gelu", name=f"{name}_fc1"), pair("mlp.fc1"), y)
    y = call(layers.Dense(WIDTH, name=f"{name}_fc2"), pair("mlp.fc2", "layer_scale2"), y)
    return layers.Add(name=f"{name}_add2")([x, y])


def dinov2(size: int) -> keras.Model:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    side, image = size // PATCH, keras.Input((size, size, 3), name="image")
    patches = keras.layers.Conv2D(WIDTH, PATCH, PATCH, name="patches")
    x = keras.layers.Reshape((side**2, WIDTH), name="tokens")(patches(image))
    kernel, bias = (
        weights[f"embeddings.patch_embeddings.projection.{p}"] for p in ("weight", "bias")
    )
    patches.set_weights([kernel.transpose(2, 3, 1, 0), bias])
    first, grid = np.split(weights["embeddings.position_embeddings"], [1], 1)
    grid = keras.ops.image.resize(grid.reshape(1, 37, 37, WIDTH), (side, side), "bicubic")
    # The class token takes the place of a zero that is put before the patches.
    offsets = [first + weights["embeddings.cls_token"], np.reshape(grid, (1, -1, WIDTH))]
    x = keras.layers.ZeroPadding1D((1, 0), name="class_token")(x) + np.concatenate(offsets, 1)
    for index in range(BLOCKS):
        x = block(x, weights, index)
    return keras.Model(image, x, name="dinov2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder or a zip file")
    parser.add_argument("--size", type=int, default=112, help="a multiple of 14")
    parser.add_argument("--samples", type=int, default=32, help="as many others give the score")
    parser.add_argument("--min-snr-db", type=float, nargs="*", default=[15, 25])
    args = parser.parse_args()
    model = dinov2(args.size)
    samples, fresh = np.split(photos(args.photos, 2 * args.samples, args.size), 2)
    want = model.predict(fresh, verbose=0)
    # A tolerance lets a file be written however poor it is.
    cases = {name: (name, {"tolerance": 1e3}) for name in ("float32", "dynamic", "int8")}
    cases |= {f"min_snr_db={db:g}": ("int8", {"min_snr_db": db}) for db in args.min_snr_db}
    rows, paths = [], {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, (precision, options) in cases.items():
            paths[name], start = Path(folder, f"{len(paths)}.tflite"), time.process_time()
            report = ll.export(model, paths[name], precision, samples, float_io=True, **options)
            seconds, result = (
                time.process_time() - start,
                grade(ll.Runner(paths[name])(fresh), want),
            )
            kept = Counter(layer.precision for layer in report.kept_layers)
            layers = ", ".join(f"{count} {kind}" for kind, count in kept.items())
            share = f"{sum(layer.macs_share for layer in report.kept_layers):.0%}"
            figures = result.snr_db, result.weakest_db
            rows.append([name, *figures, layers, share, f"{report.size_bytes:,}", seconds])
        latencies = file_ms(paths)
    print_table(
        ["Export", "SNR, dB", "Weakest, dB", "Kept", "Their MACs", "Bytes", "CPU s", "Run, ms"],
        [[*row, latencies[name]] for name, row in zip(cases, rows, strict=True)],
    )


if __name__ == "__main__":
    main()
