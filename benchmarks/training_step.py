"""A DS-CNN training step at batch 64, beside the same net in stock Keras layers."""

import functools

import keras
import numpy as np
from keras import layers

import lingvo_lite as ll
from benchmarks.common import interleaved_ms, print_table

SHAPE, CLASSES = (49, 10, 1), 12


def stock_ds_cnn() -> keras.Model:
    options = {"padding": "same", "use_bias": False}
    convs = [layers.Conv2D(64, (10, 4), 2, **options)]
    for _ in range(4):
        convs += [layers.DepthwiseConv2D(3, **options), layers.Conv2D(64, 1, **options)]
    body = [
        x for conv in convs for x in (conv, layers.BatchNormalization(momentum=0.9), layers.ReLU())
    ]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(CLASSES)]
    return keras.Sequential([keras.Input(SHAPE), *body, *head])


def main() -> None:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((64, *SHAPE), np.float32), rng.integers(CLASSES, size=64)
    ours = ll.models.ds_cnn(SHAPE, CLASSES).Instantiate()
    models = {"stock Keras layers": stock_ds_cnn(), "lingvo_lite layers": ours}
    models["Quantization-aware"] = ll.quantize(ours, x)
    for model in models.values():
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    steps = {name: functools.partial(model.train_on_batch, x, y) for name, model in models.items()}
    times = interleaved_ms(steps, rounds=25, seconds=0.3)
    rows = [(name, ms, times["stock Keras layers"] / ms) for name, ms in times.items()]
    print_table(["Model", "ms a step", "Speed against stock"], rows)


if __name__ == "__main__":
    main()
