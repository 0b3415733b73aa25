"""The models that the benchmarks share, in stock Keras layers."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

from lingvo_lite.importers import model_files

MLPERF_TINY = ("pretrainedResnet", "ad01", "str_ww_ref_model")
APPLICATIONS = ("MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "ResNet50", "DenseNet121")
_DILATIONS = (1, 2, 4, 8, 1, 2, 4, 8)


def _normalised(x: keras.KerasTensor) -> keras.KerasTensor:
    return layers.ReLU()(layers.BatchNormalization()(x))


def dilated_convs() -> keras.Model:
    x = inputs = keras.Input((64, 64, 16))
    for rate in _DILATIONS[:4]:
        x = _normalised(layers.Conv2D(32, 3, padding="same", dilation_rate=rate, use_bias=False)(x))
    return keras.Model(inputs, x)


def dilated_separables() -> keras.Model:
    x = inputs = keras.Input((64, 64, 32))
    for rate in _DILATIONS[:4]:
        x = layers.DepthwiseConv2D(3, padding="same", dilation_rate=rate, use_bias=False)(x)
        x = _normalised(layers.Conv2D(32, 1, use_bias=False)(_normalised(x)))
    return keras.Model(inputs, x)


def causal_conv1d() -> keras.Model:
    x = inputs = keras.Input((256, 32))
    for rate in _DILATIONS:
        x = _normalised(layers.Conv1D(32, 3, padding="causal", dilation_rate=rate)(x))
    return keras.Model(inputs, x)


def three_branches() -> keras.Model:
    x = inputs = keras.Input((32, 32, 32))
    for _ in range(4):
        branches = [layers.Conv2D(32, k, padding="same", use_bias=False)(x) for k in (3, 1)]
        x = layers.ReLU()(layers.Add()([layers.BatchNormalization()(b) for b in (*branches, x)]))
    return keras.Model(inputs, x)


def deep(count: int) -> keras.Model:
    """A residual net of `count` layers, five a block."""
    x = inputs = keras.Input((16, 16, 16))
    for _ in range(count // 5):
        y = _normalised(layers.Conv2D(16, 3, padding="same")(x))
        x = layers.Add()([x, layers.Conv2D(16, 1, kernel_initializer="random_normal")(y)])
    return keras.Model(inputs, x)


SYNTHETIC = {
    f.__name__: f for f in (dilated_convs, dilated_separables, causal_conv1d, three_branches)
}


def load(name: str, mlperf: Path | None = None) -> tuple[keras.Model, np.ndarray]:
    """Returns a model and 64 inputs. An untrained one gets the batch norm statistics of those."""
    keras.utils.set_random_seed(0)
    if name in SYNTHETIC:
        model = SYNTHETIC[name]()
    elif name in APPLICATIONS:
        model = getattr(keras.applications, name)(
            input_shape=(224, 224, 3), weights=None, classifier_activation=None
        )
    else:
        model = model_files.load_model(Path(mlperf or "", f"{name}.h5"))
    x = inputs(name, model, 64)
    if name in SYNTHETIC or name in APPLICATIONS:
        rng = np.random.default_rng(0)
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
                layer.gamma.assign(rng.uniform(0.5, 1.5, layer.gamma.shape))
                layer.beta.assign(rng.normal(0, 0.3, layer.beta.shape))
        model(x[:8], training=True)
    return model, x


def inputs(name: str, model: keras.Model, rows: int) -> np.ndarray:
    """Returns noise in the model's range. For a picture it is blurred, as real ones are smooth."""
    rng = np.random.default_rng(0)
    shape = (rows, *model.inputs[0].shape[1:])
    if shape[3:] != (3,):
        return rng.standard_normal(shape, np.float32)
    coarse = rng.random((rows, 8, 8, 3), np.float32)
    pictures = 0.9 * keras.ops.image.resize(coarse, shape[1:3]) + 0.1 * rng.random(
        shape, np.float32
    )
    takes_bytes = name in ("pretrainedResnet", "MobileNetV3Small", "EfficientNetB0")
    return np.asarray(pictures) * (255 if takes_bytes else 1)
