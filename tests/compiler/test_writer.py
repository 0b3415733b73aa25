"""The graph writes its own file, and only an unknown layer goes through the converter."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import assert_close, assert_exports, chain, make, noise, randomized, snr_db

LEAST_DB = {"float32": 100, "float16": 55, "dynamic": 25, "int8": 20, "int16x8": 30}


@pytest.fixture
def without_converter(monkeypatch):
    monkeypatch.setattr(tf.lite.TFLiteConverter, "convert", None)
    monkeypatch.setattr(tf.lite.TFLiteConverter, "from_concrete_functions", None)


def picture_model(size):
    body = [
        layers.Conv2D(32, 3, 2, "same", activation="softplus"),
        layers.Conv2DTranspose(8, 3, 2, activation="relu"),
        layers.BatchNormalization(),
        make(ll.layers.ChannelShuffleLayer),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.PReLU(shared_axes=[1, 2]),
        lambda x: x[:, 1:-2, ::-2],
    ]
    return chain((size, size, 4), *body), lambda n: noise(32, size or n, size or n, 4, seed=n)


def sequence_model(size):
    x, paddings = keras.Input((size, 1, 4)), keras.Input((size,))
    conv = make(ll.layers.Conv2DLayer, filter_shape=(3, 1, 4, 8), filter_stride=(3, 1))
    y, pooled = conv(x, paddings=paddings)
    y = layers.Conv1D(4, 2, padding="causal")(keras.ops.squeeze(y, 2))
    y = layers.BatchNormalization()(layers.Conv1DTranspose(4, 2, 2, activation="tanh")(y))

    def inputs(n):
        length = size or n
        return [noise(32, length, 1, 4, seed=n), np.float32(np.arange(length) > np.c_[4:36])]

    return randomized(keras.Model([x, paddings], [y, pooled])), inputs


@pytest.mark.parametrize("precision", LEAST_DB)
@pytest.mark.parametrize("make_model", [picture_model, sequence_model])
@pytest.mark.parametrize(("batch_size", "size"), [(1, 11), (None, None)])
def test_known_layers_need_no_converter(
    make_model, batch_size, size, precision, path, without_converter
):
    model, inputs = make_model(size)
    ll.export(model, path, precision, inputs(14), batch_size=batch_size)
    for x in map(inputs, (9, 13)):
        got, want = map(keras.tree.flatten, (ll.Runner(path)(x), model(x)))
        assert snr_db(got[0], want[0]) > LEAST_DB[precision]
        assert_close(got[1:], want[1:], 0.01)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_maximum_with_the_lowest_float_is_kept(precision, path):
    lowest = float(np.finfo(np.float32).min)
    model = chain((4,), layers.Lambda(lambda x: tf.maximum(x, lowest)), layers.Identity())
    assert ll.export(model, path, precision, noise(64, 4)).ops == {"MAXIMUM": 1}
    if precision == "float32":
        assert (ll.Runner(path)(np.full((1, 4), -np.inf)) == lowest).all()


class RawConv(layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((3, 3, shape[-1], 16))

    def call(self, x):
        return tf.nn.conv2d(tf.sin(x), self.kernel, 1, "SAME")


def test_an_unknown_layer_is_read_back_under_its_name(path):
    model = chain((6, 6, 8), RawConv(name="raw"), layers.BatchNormalization(), layers.ReLU())
    assert assert_exports(model, path.with_name("float.tflite")).ops == {"SIN": 1, "CONV_2D": 1}
    x = noise(64, 6, 6, 8)
    assert ll.export(model, path, "int8", x, float_io=True).float_ops == ["SIN in raw"]
    assert ll.export(model, path, "dynamic").size_bytes < 0.6 * 4 * model.count_params()


def test_the_weights_inside_a_loop_get_the_precision_too(path):
    model, x = chain((6, 32), layers.RNN(layers.LSTMCell(32))), noise(4, 6, 32)
    sizes = {}
    for precision in ("float32", "float16", "dynamic"):
        sizes[precision] = ll.export(model, path, precision).size_bytes
        assert snr_db(ll.Runner(path)(x), model(x)) > LEAST_DB[precision]
    assert sizes["dynamic"] < 0.42 * sizes["float32"] and sizes["float16"] < 0.6 * sizes["float32"]


def test_fake_quantization_in_a_layer_of_ones_own_is_kept(path):
    rounding = layers.Lambda(lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 2))
    model = chain((5,), rounding, layers.Dense(3))
    assert assert_exports(model, path).ops["QUANTIZE"] == 1


def test_a_refusal_names_the_layer_at_fault_and_not_its_neighbour(path):
    odd = layers.Lambda(lambda x: abs(x) ** 1.3, name="odd")
    x = keras.Input((4,))
    model = keras.Model(x, {"scores": odd(layers.Lambda(tf.sin, name="fine")(x))})
    with pytest.raises(ValueError, match="layer 'odd' needs POW"):
        ll.export(model, path, target="micro")


def test_an_int8_stream_is_integer_inside_an_unknown_layer(path):
    inner = layers.Lambda(lambda x: tf.abs(x - tf.reduce_mean(x, -1, True)) * x)
    model = chain((None, 4), layers.Conv1D(6, 3, padding="causal"), inner, layers.Dense(2))
    x = noise(32, 12, 4)
    assert not ll.export(model, path, "int8", x, stream_frames=2).float_ops
    assert snr_db(ll.Stream(path)(x[:1]), model(x[:1])) > 22


def test_the_file_says_which_runtime_it_needs(path):
    ll.export(chain((4,), layers.Dense(2)), path)
    assert ModelFile.read(path).min_runtime_version == "1.5.0"
    ll.export(chain((4,), layers.Dense(2, "gelu")), path)
    assert ModelFile.read(path).min_runtime_version == "2.9.0"
