"""Users' own layers, with weights and children, through rewrites, training and streaming."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from keras import ops as K

import lingvo_lite as ll
from tests.helpers import assert_close, assert_exports, chain, make, noise, snr_db, steps_off

X = noise(32, 12, 4)


class Own(layers.Layer):
    """Has two kernels, two vectors and a child, and leaves it to `compute` to use them."""

    def __init__(self, compute, **kwargs):
        super().__init__(**{"name": "own", **kwargs})
        self.compute, self.dense = compute, layers.Dense(4)

    def build(self, shape):
        self.w, self.taps = self.add_weight((4, 4), name="w"), self.add_weight((3, 4, 4))
        self.b = self.add_weight((4,), "zeros", name="b")
        self.gains = [self.add_weight((4,), "ones", name="gain", regularizer="l2")]
        self.dense.build(shape)

    def call(self, x, training=None):
        return self.compute(self, x, training)

    def get_config(self):
        return {"compute": self.compute, "name": self.name}


def causal(x):
    return K.pad(x, [(0, 0), (2, 0), (0, 0)])


# Each has its number of trainable weights.
OPEN = {
    "gate": (lambda s, x, _: x + s.gains[0] * K.tanh(s.dense(x)), 3),
    "derived": (lambda s, x, _: K.einsum("btd,de->bte", x, s.w) * (1 + K.tanh(s.gains[0])), 2),
    "conv": (lambda s, x, _: K.relu(K.conv(causal(x), s.taps) + s.b) * s.gains[0], 3),
}


def test_own_weights_are_folded(path):
    model = chain((12, 4), Own(lambda s, x, _: K.relu((x @ s.w + s.b) * (1 + s.gains[0]))))
    assert assert_exports(model, path).ops == {"FULLY_CONNECTED": 1}


@pytest.mark.parametrize("kind", OPEN)
def test_own_weights_train_in_integers_and_stream(kind, path):
    compute, count = OPEN[kind]
    model = chain((12, 4), Own(compute))
    original, trained = model.get_weights(), ll.quantize(model, X)
    assert snr_db(trained(X), model(X)) > 28
    before = [weight.numpy() for weight in trained.trainable_weights]
    assert len(before) == count and len(trained.losses) == 1
    trained.compile(keras.optimizers.SGD(0.01), "mse")
    trained.train_on_batch(X, X)
    assert all(
        (w.numpy() != old).any() for w, old in zip(trained.trainable_weights, before, strict=True)
    )
    assert_close(model.get_weights(), original, 0)
    trained.save(path.with_suffix(".keras"))
    loaded = keras.models.load_model(path.with_suffix(".keras"))
    assert not ll.export(loaded, path).float_ops
    assert steps_off(trained, path, X) < 0.1
    assert not ll.export(loaded, path, stream_frames=1).float_ops
    assert snr_db(ll.Stream(path)(X[:1]), trained(X[:1])) > 40


def test_a_shared_layer_keeps_one_set_of_weights():
    own = Own(OPEN["conv"][0])
    model = chain((12, 4), own, own)
    trained = ll.quantize(model, X)
    assert len(trained.trainable_weights) == 3
    assert snr_db(trained(X), model(X)) > 28


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        (lambda s, x, _: tf.matmul(x, s.w), r"test_opening.py, `.*tf.matmul.*uses TensorFlow"),
        (lambda s, x, _: x @ K.sign(s.w), "computes a kernel from the weight 'w'"),
        (lambda s, x, _: x @ s.w @ s.w, "uses the kernel 'w' more than once"),
        (lambda s, x, _: x @ K.transpose(s.dense.kernel), "reads .*kernel"),
        (lambda s, x, training: x @ s.w * (2 if training else 1), "something else in training"),
        (lambda s, x, _: (s.b.assign(s.b), x @ s.w)[1], "changes a weight"),
    ],
)
def test_a_layer_that_stays_closed_says_why(compute, reason):
    with pytest.warns(UserWarning, match=f"'own' cannot be opened: .*{reason}"):
        ll.quantize(chain((12, 4), Own(compute)), None)


def test_a_reshape_to_the_batch_size_still_exports(path):
    assert_exports(chain((12, 4), Own(lambda s, x, _: K.reshape(x, (K.shape(x)[0], 48)))), path)


class Doubled(ll.layers.BaseConv2DLayer):
    def _EvaluateConvKernel(self, inputs, filter_w, strides, dilation_rate, padding, data_format):
        return tf.nn.convolution(inputs, filter_w * 2, strides, padding, dilations=dilation_rate)


def raw_conv1d(layer, x, _):
    y = tf.nn.conv1d(tf.pad(x, [(0, 0), (4, 0), (0, 0)]), layer.taps, 1, "VALID", dilations=2)
    return x + tf.tanh(y + layer.b)


@pytest.mark.parametrize("kind", ["subclass", "conv1d"])
def test_raw_tensorflow_streams(kind, path):
    if kind == "subclass":
        layer = make(Doubled, filter_shape=(3, 3, 2, 4), causal_convolution=True)
        model, x = chain((None, 2, 2), layer), X.reshape(32, 12, 2, 2)
    else:
        model, x = chain((None, 4), Own(raw_conv1d)), X
    ll.export(model, path, stream_frames=1)
    assert_close(ll.Stream(path)(x[:1]), np.asarray(model(x[:1])))
    assert not ll.export(model, path, "int8", x, stream_frames=2).float_ops
    assert snr_db(ll.Stream(path)(x[:1]), model(x[:1])) > 28


def test_raw_tensorflow_that_cannot_stream_says_why(path):
    model = chain((12, 4), Own(lambda s, x, _: tf.cumsum(x, 1)))
    with pytest.raises(ValueError, match="cannot be opened: .*tf.cumsum.*op CUMSUM"):
        ll.export(model, path, stream_frames=1)
