"""Stock layers, `keras.ops` calls and users' own code, against Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import lingvo_lite as ll
from tests.helpers import assert_close, assert_exports, chain, noise, randomized, snr_db

FIRST = {"data_format": "channels_first"}
ON_SEQUENCES = {
    "Conv1D": lambda: layers.Conv1D(4, 3, 2, "causal", groups=2, activation="gelu"),
    "SeparableConv1D": lambda: layers.SeparableConv1D(3, 3, depth_multiplier=2, activation="elu"),
    "Conv1DTranspose": lambda: layers.Conv1DTranspose(2, 3, 2, activation="selu"),
    "AveragePooling1D": lambda: layers.AveragePooling1D(3, 2, "same"),
    "Cropping1D": lambda: layers.Cropping1D((1, 0)),
    "UpSampling1D": lambda: layers.UpSampling1D(3),
    "LSTM": lambda: layers.LSTM(3),
    "GRU": lambda: layers.Bidirectional(layers.GRU(3, return_sequences=True)),
    "attention": lambda: lambda x: layers.MultiHeadAttention(2, 3)(x, x),
    "EinsumDense": lambda: layers.EinsumDense("btc,cd->btd", (None, 2)),
    "TimeDistributed": lambda: layers.TimeDistributed(layers.Dense(2)),
    "masking": lambda: lambda x: layers.GlobalAveragePooling1D()(layers.Masking()(ops.relu(x - 1))),
}
ON_IMAGES = {
    "SeparableConv2D": lambda: layers.SeparableConv2D(3, 3, 2, "same", activation="softplus"),
    "Conv2DTranspose": lambda: layers.Conv2DTranspose(2, 3, 2, "same", activation="relu"),
    "output padding": lambda: layers.Conv2DTranspose(2, 3, 2, output_padding=1),
    "BatchNormalization": lambda: layers.BatchNormalization(axis=1, center=False),
    "LayerNormalization": lambda: layers.LayerNormalization(),
    "GroupNormalization": lambda: layers.GroupNormalization(2),
    "UnitNormalization": lambda: layers.UnitNormalization(),
    "Normalization": lambda: layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
    "Rescaling": lambda: layers.Rescaling(0.5, [1, 2, 3, 4]),
    "ReLU": lambda: layers.ReLU(1.5, 0.1, 0.2),
    "PReLU": lambda: layers.PReLU(),
    "Softmax": lambda: layers.Softmax(1),
    "hard_sigmoid": lambda: layers.Activation("hard_sigmoid"),
    "mish": lambda: layers.Activation("mish"),
    "pooling, channels first": lambda: layers.MaxPooling2D(**FIRST),
    "global pooling, channels first": lambda: layers.GlobalAveragePooling2D(**FIRST),
    "Flatten, channels first": lambda: layers.Flatten(**FIRST),
    "ZeroPadding2D": lambda: layers.ZeroPadding2D(((1, 2), (0, 1)), **FIRST),
    "Cropping2D": lambda: layers.Cropping2D(((1, 2), (0, 1))),
    "UpSampling2D": lambda: layers.UpSampling2D((2, 3), interpolation="bilinear"),
    "Resizing": lambda: layers.Resizing(4, 9),
    "augmentation": lambda: keras.Sequential([layers.RandomFlip(), layers.SpatialDropout2D(0.5)]),
    "merges": lambda: lambda x: layers.Average()([x, layers.Maximum()([x, -x]), ops.square(x)]),
    "indexing": lambda: lambda x: x[:, -1, None, ::2, 1:],
    "reductions": lambda: (
        lambda x: ops.mean(x, (1, -1)) / 2 - ops.max(x, (1, 3)) + ops.sum(x, (1, 3))
    ),
    "layout": lambda: lambda x: ops.transpose(ops.reshape(x, (-1, 35, 4)), (0, 2, 1)),
    "stack": lambda: (
        lambda x: ops.stack([x, ops.clip(x, -1, 1), ops.where(x > 0, x, 0.5)], 1)[..., 0]
    ),
    "pad": lambda: lambda x: ops.pad(x, [(0, 0), (1, 1), (0, 0), (0, 1)], constant_values=2.0),
    "Lambda": lambda: layers.Lambda(lambda x: tf.nn.depth_to_space(x, 2)),
}


@pytest.mark.parametrize("case", [*ON_SEQUENCES, *ON_IMAGES])
def test_float_and_int8(case, path):
    shape = (9, 4) if case in ON_SEQUENCES else (7, 5, 4)
    model, x = chain(shape, (ON_SEQUENCES | ON_IMAGES)[case]()), noise(32, *shape)
    assert_exports(model, path, x)
    want = model(x, training=False)
    assert_close(ll.optimize(model)(x), want)
    ll.export(model, path, "int8", x)
    assert snr_db(ll.Runner(path)(x), want) > 22


def test_channels_first_is_transposed_only_at_its_ends(path):
    def block(x):
        y = layers.BatchNormalization(axis=1)(layers.Conv2D(4, 3, padding="same", **FIRST)(x))
        return layers.Concatenate(axis=1)([layers.ReLU()(y), layers.Activation("tanh")(y)])

    assert assert_exports(chain((3, 6, 5), block, block), path).ops["TRANSPOSE"] == 2


def test_open_sizes_stay_open(path):
    model = chain(
        (None, 4), layers.Conv1D(4, 3, 2, "same"), layers.Conv1D(2, 3, padding="causal"), ops.tanh
    )
    for length in (5, 12):
        assert_exports(model, path, noise(2, length, 4))


def test_integer_inputs_and_outputs(path):
    words = keras.Input((5,), dtype="int32")
    scores = layers.Conv1D(3, 2)(layers.Embedding(9, 4)(words))
    model = keras.Model(words, {"scores": scores, "best": ops.argmax(scores, -1), "same": words})
    assert_exports(model, path, np.arange(10, dtype="int32").reshape(2, 5) % 9)


class Gain(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight((shape[-1],), "ones")

    def call(self, x, training=False):
        return tf.sin(x) * self.gain * (2 if training else 1)


class Network(keras.Model):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.gain = layers.Conv2D(2, 3), layers.BatchNormalization(), Gain()

    def call(self, inputs):
        return {"y": self.gain(self.norm(self.conv(inputs["b"] - inputs["a"])))}


def test_a_subclassed_model_with_a_custom_layer(path):
    model, x = Network(), {"b": noise(2, 5, 5, 3), "a": noise(2, 5, 5, 3, seed=1)}
    model(x)
    report = assert_exports(randomized(model), path, x, samples=x)
    assert report.ops == {"SUB": 1, "CONV_2D": 1, "SIN": 1, "MUL": 1}


def test_a_subclass_that_overrides_call_is_not_taken_for_its_base(path):
    class Shifted(layers.Dense):
        def call(self, x):
            return super().call(x) + 1

    assert_exports(chain((3,), Shifted(2), layers.BatchNormalization()), path)


@pytest.mark.parametrize("policy", ["float16", "bfloat16", "float64", "mixed_bfloat16"])
def test_any_dtype_policy(policy, path):
    model = chain((6, 3), layers.Conv1D(2, 3, dtype=policy), Gain(dtype=policy))
    report = ll.export(model, path)
    assert report.error < 1e-5 and "CAST" not in report.ops
    assert model.layers[1].dtype_policy.name == policy


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: layers.Lambda(tf.linalg.inv, name="odd"), "'odd' cannot .* tf.MatrixInverse"),
        (lambda: layers.GRU(2, stateful=True, name="odd"), "'odd' cannot .* stateful=True"),
    ],
)
def test_what_tflite_cannot_express_is_refused_by_name(layer, message, path):
    model = keras.Sequential([keras.Input((3, 3), batch_size=1), layers.Dense(3), layer()])
    with pytest.raises(ValueError, match=message):
        ll.export(model, path)


def test_a_dilated_transposed_conv_exports_where_keras_can_run_it(path):
    model = chain((7, 4), layers.Conv1DTranspose(2, 3, dilation_rate=2))
    try:
        model(noise(1, 7, 4))
    except tf.errors.OpError:  # Only oneDNN has this kernel for a CPU.
        with pytest.raises(ValueError, match="Keras cannot run(.|\n)*TF_ENABLE_ONEDNN_OPTS=1"):
            ll.export(model, path)
    else:
        assert_exports(model, path)
