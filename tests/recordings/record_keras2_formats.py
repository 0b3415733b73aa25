"""Writes keras2_formats.zip: Keras 2's files other than a whole `.h5`, and those of tfmot.

Each run renews one folder of the archive. Run it with `tensorflow-cpu==2.15.1` and
`tensorflow-model-optimization==0.7.5`, and again with `keras==2.13.1` first on the path.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import record_keras2 as models
import tensorflow as tf
import tensorflow_model_optimization as tfmot
from archives import renew

L = keras.layers
VERSION = keras.__version__.rpartition(".")[0]


class Attention(L.Layer):
    """A user's layer that holds others, and has the name of a stock one."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.values, self.gates = L.Dense(2), [L.Dense(2), L.Dense(2)]

    def build(self, shape):
        self.gain = self.add_weight("gain", (2,))

    def call(self, x):
        return self.values(x) * self.gates[1](self.gates[0](x)) * self.gain


def own_layer():
    return keras.Sequential([L.Input((2,)), Attention()])


def holders():
    """Layers that keep their weights in other layers."""
    x = L.Input((3, 2))
    frame = keras.Sequential([L.Dense(2), L.BatchNormalization()])
    stack = L.RNN([L.SimpleRNNCell(2), L.GRUCell(2), L.SimpleRNNCell(2)])
    wrappers = L.TimeDistributed(frame), L.SpectralNormalization(L.Dense(2)), L.Normalization()
    return x, [L.MultiHeadAttention(1, 2)(x, x * 2), *models.each(x, stack, *wrappers)]


def built_late():
    model = keras.Sequential([L.Dense(2, "hard_sigmoid"), L.Dense(2)])
    model.build((None, 2))
    return model


def small():
    return keras.Sequential([L.Conv1D(2, 2, input_shape=(3, 2)), L.Flatten(), L.Dense(2)])


def pruned():
    """Its masks are random, and not yet applied to the weights, as after a training step."""
    ids = L.Input((3,))
    body = keras.Sequential([L.Conv1D(2, 2, input_shape=(3, 2)), L.BatchNormalization()])
    y = L.GlobalAveragePooling1D()(body(L.Embedding(4, 2, mask_zero=True)(ids)))
    return tfmot.sparsity.keras.prune_low_magnitude(keras.Model(ids, L.Dense(2)(y)))


def save_pruned(path):
    model, x = pruned(), np.float32([[0, 1, 2], [3, 0, 1]])
    for weight in model.weights:
        values = models.RNG.uniform(0.5, 1, weight.shape)
        weight.assign(
            (values > 0.75) * 1.0 if "mask" in weight.name else tf.cast(values, weight.dtype)
        )
    model.save(path.with_suffix(".h5"))
    model.save(path.with_suffix(".keras"))
    np.savez(path.with_suffix(".npz"), x0=x, y0=model(x, training=False))


def save_quantized(path):
    """Also follows the advice that the refusal of this model gives."""
    x = models.RNG.randn(32, 4).astype("float32")
    model = tfmot.quantization.keras.quantize_model(keras.Sequential([L.Dense(2, input_dim=4)]))
    for _ in range(20):
        model(x, training=True)
    model.save(path.with_suffix(".h5"))
    np.savez(path.with_suffix(".npz"), x0=x, y0=model(x))
    with tfmot.quantization.keras.quantize_scope():
        converter = tf.lite.TFLiteConverter.from_keras_model(
            keras.models.load_model(path.with_suffix(".h5"))
        )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    path.with_suffix(".tflite").write_bytes(converter.convert())


def save_clustered(path):
    model = tfmot.clustering.keras.cluster_weights(small(), 2)
    model.save(path.with_suffix(".h5"))
    with tfmot.clustering.keras.cluster_scope():
        loaded = keras.models.load_model(path.with_suffix(".h5"))
    tfmot.clustering.keras.strip_clustering(loaded).save(path.with_name("stripped.h5"))
    x = models.RNG.randn(4, 3, 2).astype("float32")
    np.savez(path.with_name("stripped.npz"), x0=x, y0=model(x))


def main(folder):
    for make in models.everyday, models.nested, holders, built_late, own_layer:
        made, path = make(), folder / make.__name__
        model = keras.Model(*made) if isinstance(made, tuple) else made
        models.record(model, path)
        path.with_suffix(".h5").unlink()
        model.save(path.with_suffix(".keras"))
        if VERSION == "2.15" and make is not own_layer:
            path.with_suffix(".json").write_text(model.to_json())
            model.save_weights(folder / f"{path.name}_weights.h5")
    if VERSION == "2.15":
        save_pruned(folder / "pruned")
        save_quantized(folder / "quantized")
        save_clustered(folder / "clustered")
    renew("keras2_formats.zip", VERSION, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
