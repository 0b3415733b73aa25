"""Quantization-aware training: agreement with the file, and accuracy beside tfmot."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import layers

import lingvo_lite as ll
from benchmarks import small_mobilenet, stock
from benchmarks.common import print_table, snr_db
from lingvo_lite.common import user_code
from lingvo_lite.tflite.flatbuffer import ModelFile


def arrays(data: ll.Params) -> list[np.ndarray]:
    splits = data.Instantiate().load()
    return [
        x
        for part in (splits.train, splits.test)
        for x in next(part.batch(10**5).as_numpy_iterator())
    ]


def steps_off(model: keras.Model, path: Path, x: np.ndarray) -> float:
    file = ModelFile.read(path)
    gaps = np.abs(ll.Runner(path)(x) - model.predict(x, verbose=0))
    return float(gaps.mean() / file.quant(file.main.outputs[0]).scale)


def autoencoder(shape: tuple[int, ...]) -> keras.Model:
    down = [layers.Conv2D(n, 4, 2, "same") for n in (16, 32)]
    up = [layers.Conv2DTranspose(n, 4, 2, "same") for n in (16, 1)]
    return keras.Sequential([keras.Input(shape), *down, *up])


def agreement(args: argparse.Namespace, path: Path) -> None:
    clothes = arrays(ll.training.FashionMnist.Params().Set(folder=args.fashion_mnist))
    clothes = [x[:rows] for x, rows in zip(clothes, (10000, 10000, 1000, 1000), strict=True)]
    keywords = user_code.import_file("params/keywords.py").experiment()
    sounds = arrays(keywords.data.Set(folder=args.spoken_digits, vary=False))
    shape = clothes[0].shape[1:]
    cases = {
        "DS-CNN": (ll.models.ds_cnn(sounds[0].shape[1:], 10).Instantiate(), sounds, 8),
        "ResNet-8": (ll.models.resnet8(shape, 10).Instantiate(), clothes, 2),
        "SqueezeNet": (ll.models.squeezenet(shape, 10, 0.25).Instantiate(), clothes, 2),
        "Autoencoder": (autoencoder(shape), [clothes[i] for i in (0, 0, 2, 2)], 2),
    }
    rows = []
    for name, (model, (x, y, unseen, _), epochs) in cases.items():
        loss = "mse" if y.ndim > 1 else keras.losses.SparseCategoricalCrossentropy(True)
        model.compile("adam", loss)
        model.fit(x, y, epochs=epochs, verbose=0)
        trained = ll.quantize(model, x)
        trained.compile(keras.optimizers.Adam(1e-4), loss)
        trained.fit(x, y, verbose=0)
        report = ll.export(trained, path)
        counts = len(report.float_ops), report.ops.get("QUANTIZE", 0)
        rows.append((name, steps_off(trained, path, unseen), *counts))
    print_table(["Model", "Steps off", "Float ops", "QUANTIZE ops"], rows)


def accuracy(args: argparse.Namespace, path: Path) -> None:
    x, y, unseen, labels = arrays(ll.training.FashionMnist.Params().Set(folder=args.fashion_mnist))
    rows, samples = [], x[:512]

    def hits() -> float:
        return float(100 * np.mean(ll.Runner(path)(unseen).argmax(-1) == labels))

    for seed in range(3):
        keras.utils.set_random_seed(seed)
        model = small_mobilenet.build(keras)
        small_mobilenet.fit(keras, model, x, y, "float")
        want, row = model.predict(unseen, verbose=0), []
        ll.export(model, path, "int8", samples)
        errors = [
            snr_db(path, unseen, want),
            snr_db(stock.export(model, path, samples), unseen, want),
        ]
        job = path.with_name("job.npz")
        np.savez(job, *model.get_weights(), x=x, y=y, seed=seed)
        for tuned in (ll.quantize(model, samples), ll.quantize(model, samples, 4), model):
            small_mobilenet.fit(keras, tuned, x, y, "tuning")
            ll.export(tuned, path)
            row.append(hits())
        peer = [args.tfmot, small_mobilenet.__file__, job, path]
        subprocess.run(peer, check=True, capture_output=True)
        rows.append([row[2], row[0], hits(), row[1], *errors])
        print(f"seed {seed}:", np.round(rows[-1], 2), flush=True)
    headings = ["Seed", "Float", "int8", "tfmot", "int4", "SNR without training", "Stock's"]
    named = zip([0, 1, 2, "Mean"], [*rows, np.mean(rows, 0)], strict=True)
    print_table(headings, [[name, *(f"{cell:.2f}" for cell in row)] for name, row in named])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["agreement", "accuracy"])
    parser.add_argument("--fashion-mnist", default="", help="a folder of its IDX files")
    parser.add_argument("--spoken-digits", help="a folder of its WAV files")
    parser.add_argument("--tfmot", help="a Python with tensorflow-model-optimization and tf-keras")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        (agreement if args.part == "agreement" else accuracy)(args, Path(folder, "model.tflite"))


if __name__ == "__main__":
    main()
