"""One model and schedule for Keras 3 and Keras 2. As a script, it tunes that model with tfmot."""

import sys
from pathlib import Path

import numpy as np

PHASES = {"float": (4, 5e-3), "tuning": (2, 1e-3)}
BATCH = 128
WIDTHS = (16, 32, 64, 64, 128)


def build(keras, widths=WIDTHS):
    layers, options = keras.layers, {"padding": "same", "use_bias": False}
    convs = [layers.Conv2D(widths[0], 3, 2, **options)]
    for channels, stride in zip(widths[1:], (1, 2, 1, 2), strict=True):
        convs += [
            layers.DepthwiseConv2D(3, stride, **options),
            layers.Conv2D(channels, 1, **options),
        ]
    body = [
        x for conv in convs for x in (conv, layers.BatchNormalization(momentum=0.9), layers.ReLU())
    ]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(10)]
    return keras.Sequential([keras.Input((28, 28, 1)), *body, *head])


def fit(keras, model, x, y, phase):
    epochs, rate = PHASES[phase]
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * len(x) // BATCH)
    model.compile(keras.optimizers.Adam(schedule), keras.losses.SparseCategoricalCrossentropy(True))
    model.fit(x, y, BATCH, epochs, verbose=0)


def tune_with_tfmot(job_path, file_path):
    import tensorflow as tf
    import tensorflow_model_optimization as tfmot
    import tf_keras

    job = np.load(job_path)
    tf_keras.utils.set_random_seed(int(job["seed"]))
    model = build(tf_keras)
    model.set_weights([job[f"arr_{index}"] for index in range(len(model.weights))])
    model = tfmot.quantization.keras.quantize_model(model)
    fit(tf_keras, model, job["x"], job["y"], "tuning")
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    Path(file_path).write_bytes(converter.convert())


if __name__ == "__main__":
    tune_with_tfmot(*sys.argv[1:])
