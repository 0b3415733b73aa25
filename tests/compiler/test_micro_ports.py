"""A file for Micro avoids what optimized ports refuse or get wrong, and keeps its results."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.runtime.cmsis_nn import extra_bytes
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import chain, noise, snr_db

X = noise(64, 6, 6, 6)
RELUS = "relu", "relu6"


def port_faults(path):
    """Reads the file alone, and so does not depend on the table that the exporter follows."""
    file = ModelFile.read(path)
    return [file.op_name(op) for op in file.operators if is_faulty(file, op)]


def is_faulty(file, op):
    x, y, options = op.inputs[0], op.outputs[0], op.builtinOptions
    is_int8, shape = file.dtype(y) == "int8", file.shape(y)
    kernel = op.inputs[-1] if len(op.inputs) < 2 else op.inputs[1]
    match file.op_name(op):
        case "FULLY_CONNECTED":
            is_per_channel = len(file.main.tensors[kernel].quantization.scale) > 1
            return is_per_channel or (is_int8 and len(shape) > 2 and file.shape(x)[-1] % 4 == 0)
        case "CONV_2D":
            (_, rows, length, depth), (_, _, size, seen) = file.shape(x), file.shape(kernel)
            padded = (shape[2] - 1) * options.strideW + size - length
            is_strided_row = rows == 1 and size > 1 and options.strideW > 1
            return seen != depth or (is_strided_row and padded not in (0, 1, 2))
        case "DEPTHWISE_CONV_2D":
            return file.dtype(kernel) == "int4" and file.shape(x)[-1] % 2
        case "TRANSPOSE_CONV":
            return (
                (options.fusedActivationFunction and file.quant(y).zero_point != -128)
                or (not is_int8 and len(op.inputs) < 4)
                or (is_int8 and options.strideW > max(options.strideH, file.shape(kernel)[2]))
            )
        case "SOFTMAX":
            return shape[-1] > shape[1]
        case "TRANSPOSE" if len(shape) == 2 or file.constant(kernel).tolist() == [0, 1, 3, 2]:
            return max(shape[-2:]) > 9362
        case "TRANSPOSE" | "PAD" | "PADV2" | "STRIDED_SLICE" | "MAXIMUM" | "BATCH_MATMUL":
            return max(len(file.shape(x)), len(shape)) > 4
    return False


def uneven_dense():
    model = chain(X.shape[1:], layers.Flatten(), layers.Dense(5, "relu"), layers.Dense(3))
    model.layers[2].kernel.assign(model.layers[2].kernel * np.geomspace(1, 0.02, 5))
    return model


def grouped():
    return chain(X.shape[1:], layers.Conv2D(24, 3, groups=3), layers.Conv2D(12, 1, groups=12))


def odd_depthwise():
    depthwise = layers.DepthwiseConv2D(2, depth_multiplier=2, dilation_rate=2)
    return chain(X.shape[1:], layers.Conv2D(5, 1), depthwise)


def on_frames():
    frames = layers.Reshape((54, 4)), layers.Conv1D(8, 3, 2), layers.Conv1D(8, 5, 2, "same")
    return chain(X.shape[1:], *frames, layers.Dense(16, "softmax"))


def clamped_deconv():
    def joined(x):
        relu, relu6 = (layers.Conv2DTranspose(4, 3, 1, "same", activation=a) for a in RELUS)
        return layers.Concatenate()([relu(x), relu6(x * 9.0), x])

    return chain(X.shape[1:], joined, layers.Conv2DTranspose(2, 2, (1, 3)))


@pytest.mark.parametrize(
    ("make_model", "precision", "weight_bits"),
    [
        (uneven_dense, "int8", None),
        (uneven_dense, "int16x8", None),
        (uneven_dense, "int8", 8),
        (on_frames, "int8", None),
        (clamped_deconv, "int8", None),
        (clamped_deconv, "int16x8", None),
        (grouped, "int8", None),
        (grouped, "int16x8", None),
        (grouped, "int8", 4),
        (odd_depthwise, "int8", 4),
    ],
)
def test_no_port_limit_is_met(make_model, precision, weight_bits, path):
    model = ll.quantize(make_model(), X, weight_bits) if weight_bits else make_model()
    ll.export(model, path, precision, X)
    assert port_faults(path)
    plain = snr_db(ll.Runner(path)(X), model(X))
    assert not ll.export(model, path, precision, X, target="micro").float_ops
    assert not port_faults(path)
    assert snr_db(ll.Runner(path, "micro")(X), model(X)) > min(plain - 3, 50)


SIX = (2, 3, 2, 3, 2, 3)
ON_MANY_AXES = {
    "pixel_shuffle": (SIX, lambda x: keras.ops.transpose(x, (0, 1, 3, 2, 4, 5, 6))),
    "reversed": (SIX, lambda x: keras.ops.transpose(x, (0, 6, 5, 4, 3, 2, 1))),
    "slice": ((2, 6, 3, 6), layers.Lambda(lambda x: x[:, -1, 1:5:2, :, ::-2])),
    "pad": ((2, 6, 3, 6), layers.ZeroPadding3D((1, 0, 2))),
    "maximum": ((2, 3, 6, 6), lambda x: keras.ops.maximum(x, x[:, :1, :, :1])),
    "matmul": ((6, 4, 3, 3), layers.Lambda(lambda x: tf.matmul(x, x[:, :1]))),
}


@pytest.mark.parametrize("name", ON_MANY_AXES)
def test_many_axes_are_merged(name, path):
    shape, move = ON_MANY_AXES[name]
    model = chain(X.shape[1:], layers.Reshape(shape), move, layers.Flatten())
    assert not ll.export(model, path, "int8", X, target="micro", batch_size=2).float_ops
    assert not port_faults(path)
    assert snr_db(ll.Runner(path, "micro")(X), model(X)) > 28


def test_a_long_swap_has_three_axes(path):
    model, x = chain((2, 2, 9400), layers.Permute((1, 3, 2))), noise(40, 2, 2, 9400)
    ll.export(model, path, "int8", x, target="micro")
    assert not port_faults(path)


@pytest.mark.parametrize(
    ("layer", "asked"),
    [
        # What the functions `arm_*_get_buffer_size` of CMSIS-NN return, for DSP or for Helium.
        (layers.Conv2D(2, 3), 896),
        (layers.DepthwiseConv2D(3), 4464),
        (layers.AveragePooling2D(2), 96),
        (layers.Conv2DTranspose(8, 3), 896 + 1728 - 2048),  # The reference kernel has the last.
    ],
)
def test_the_arena_has_the_scratch_of_cmsis_nn(layer, asked, path):
    ll.export(chain((6, 6, 24), layer), path, "int8", noise(32, 6, 6, 24), target="micro")
    assert asked <= extra_bytes(ModelFile.read(path)) <= asked + 64
