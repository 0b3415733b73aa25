"""Writes keras2.zip: models as Keras 2 saves them, with the outputs that it computes.

Each run renews one folder of the archive. Run it in these environments, the last three of which
need Python 3.7 and `protobuf<3.21`:

    tensorflow-cpu==2.15.1
    tensorflow-cpu==2.8.4
    tensorflow-cpu==2.3.4
    tensorflow-cpu==1.15.0 keras==2.2.4 'h5py<3'

Each model has many outputs, so that one file covers many layers.
"""

import inspect
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from archives import renew

if tf.__version__.startswith("1."):
    import keras

    VERSION = "2.2"
else:
    keras, VERSION = tf.keras, tf.__version__.rpartition(".")[0]

L = keras.layers
RNG = np.random.RandomState(0)
ACTIVATIONS = sorted(
    name
    for name, value in vars(tf.keras.activations).items()
    if inspect.isfunction(value) and name not in ("deserialize", "get", "serialize")
)


class Gain(L.Layer):
    def build(self, shape):
        self.gain = self.add_weight("gain", shape[-1:])

    def call(self, x, mask=None):
        return x * self.gain * tf.cast(mask[:, :, None], "float32")

    def compute_mask(self, x, mask):
        return mask


def each(x, *layers):
    return [layer(x) for layer in layers]


def activations():
    x = L.Input((6,))
    named = [*ACTIVATIONS, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.log_softmax, tf.nn.softmax]
    return x, each(
        x * 3,
        *map(L.Activation, named),
        L.Dense(3, "hard_sigmoid", kernel_regularizer="l2", bias_constraint="non_neg"),
        L.Dense(3, L.LeakyReLU(0.1)),
        *(L.ELU(0.5), L.LeakyReLU(0.1), L.PReLU(), L.ThresholdedReLU(0.7), L.Softmax([1])),
        *(L.ReLU(6), L.ReLU(2, 0.1, 0.5), L.Identity(), L.Layer(), L.RepeatVector(2)),
        *(L.ActivityRegularization(0.1), L.AlphaDropout(0.5), L.Dropout(0.5)),
        *(L.GaussianDropout(0.5), L.GaussianNoise(1)),
    )


def convolutions():
    inputs, outputs = [L.Input((5,) * rank + (2,)) for rank in (1, 2, 3)], []
    for rank, x in enumerate(inputs, 1):

        def layer(pattern, *args, rank=rank, **kwargs):
            return getattr(L, pattern.format(f"{rank}D"))(*args, **kwargs)

        outputs += each(
            x,
            layer("Conv{}", 2, 2, strides=2, padding="same"),
            layer("Conv{}Transpose", 1, 3, strides=2, padding="same"),
            *map(layer, ("GlobalAveragePooling{}", "GlobalMaxPooling{}", "UpSampling{}")),
            *(layer("Cropping{}", 1), layer("ZeroPadding{}", 1), layer("SpatialDropout{}", 0.5)),
        )
        if rank < 3:
            outputs += each(
                x,
                layer("AveragePooling{}", 2, padding="same"),
                layer("MaxPooling{}", 3, 2, "same"),
                layer("DepthwiseConv{}", 2, depth_multiplier=2),
                layer("SeparableConv{}", 3, 2, dilation_rate=2, padding="same"),
                layer("Conv{}Transpose", 1, 3, strides=2, output_padding=1),
                layer("Conv{}Transpose", 1, 3, strides=2, padding="same", output_padding=0),
                layer("Conv{}", 2, 2, groups=2),
            )
    outputs.append(L.Conv1D(2, 2, padding="causal", dilation_rate=2)(inputs[0]))
    outputs.append(L.SeparableConv1D(2, 2, padding="causal", dilation_rate=2)(inputs[0]))
    return inputs, outputs


def pictures():
    x, raw = L.Input((7, 10, 2)), L.Input((4, 4, 1), dtype="uint8")
    adapted = L.Normalization()
    outputs = each(
        x,
        *(L.Resizing(4, 13, method) for method in ("bilinear", "nearest")),
        *(L.Resizing(4, 4, crop_to_aspect_ratio=True), L.CenterCrop(4, 5), L.CenterCrop(9, 9)),
        *(L.RandomCrop(4, 4), L.RandomHeight(0.5), L.RandomWidth(0.5), L.RandomBrightness(0.5)),
        *(L.RandomContrast(0.5), L.RandomFlip(), L.RandomRotation(0.5), L.RandomZoom(0.5)),
        *(L.RandomTranslation(0.5, 0.5), L.Rescaling([2.0, 3.0], 1), adapted),
        L.Normalization(mean=[1, 2], variance=[3, 4], invert=True),
        L.Normalization(None, mean=1, variance=2),
        L.UpSampling2D(2, interpolation="bilinear"),
        *(L.Flatten("channels_first"), L.Permute((2, 1, 3)), L.Reshape((-1, 4))),
        *(L.BatchNormalization(1, scale=False), L.experimental.SyncBatchNormalization()),
        *(L.LayerNormalization([1, 2]), L.GroupNormalization(2), L.GroupNormalization(5, 2)),
        *(L.UnitNormalization(), L.Softmax([1, 2]), L.PReLU(shared_axes=[1, 2])),
        *(L.SpectralNormalization(L.Dense(2)), L.BatchNormalization(renorm=True)),
    )
    return [x, raw], [*outputs, *each(raw, L.Resizing(3, 7), L.Rescaling(1 / 255))]


def beyond_tflite():
    x = L.Input((3, 3, 3, 2))
    resizes = L.Resizing(4, 2, "bicubic"), L.Resizing(2, 4, "lanczos3")
    return x, [
        *each(x, L.AveragePooling3D(2, padding="same"), L.MaxPooling3D(3, 2, "same")),
        *each(x[:, 0], *resizes, L.UpSampling2D(2, interpolation="bicubic")),
    ]


def attention():
    a, b = L.Input((3, 4)), L.Input((3, 4))
    merges = L.Add, L.Average, L.Concatenate, L.Maximum, L.Minimum, L.Multiply, L.Subtract
    outputs = each(
        [a, b],
        *(merge() for merge in merges),
        *(L.Dot(2), L.Dot((1, 1), normalize=True), L.AdditiveAttention()),
        *(L.Attention(use_scale=True), L.Attention(use_scale=True, score_mode="concat")),
    )
    return [a, b], [
        *outputs,
        L.Multiply()([a, L.GlobalMaxPooling1D()(b)]),
        *(L.UnitNormalization()(a * 1e-7), L.Dot(2, normalize=True)([a * 1e-7, b])),
        L.Add()([a, tf.ones((1, 3, 4))]),
        L.Attention()([a, b], use_causal_mask=True),
        L.MultiHeadAttention(2, 3)(a, b, a * 2, use_causal_mask=True),
        *L.MultiHeadAttention(2, 2, 3, output_shape=5)(a, b, return_attention_scores=True),
        L.EinsumDense("abc,cd->abd", (3, 2), bias_axes="d")(a),
    ]


def recurrent():
    x = L.Input((3, 2))
    _, *states = L.LSTM(2, return_state=True)(x)
    backward = L.GRU(3, go_backwards=True)
    frame = keras.Sequential([L.Dense(2), L.BatchNormalization(), L.Dense(2)])
    clips = [L.Input((2, *(3,) * rank, 1)) for rank in (1, 2, 3)]
    return [x, *clips], [
        L.LSTM(2, return_sequences=True)(x, initial_state=states),
        L.Bidirectional(L.GRU(2), "sum")(x, initial_state=states),
        *each(
            x,
            L.LSTM(2, recurrent_activation="hard_sigmoid", go_backwards=True),
            *(L.GRU(2, reset_after=False), L.RNN(L.GRUCell(2)), L.RNN(L.LSTMCell(2))),
            *(L.SimpleRNN(2), L.RNN([L.SimpleRNNCell(2), L.LSTMCell(3)])),
            L.Bidirectional(L.SimpleRNN(2, return_sequences=True, go_backwards=True)),
            L.Bidirectional(L.GRU(2), backward_layer=backward),
            L.TimeDistributed(frame),
        ),
        *(getattr(L, f"ConvLSTM{rank}D")(1, 2)(clip) for rank, clip in enumerate(clips, 1)),
    ]


def masks():
    ids, frames = L.Input((5,), dtype="int32"), L.Input((5, 1))
    x = L.Embedding(4, 2, mask_zero=True, input_length=5)(ids)
    other = L.Dense(2)(L.Masking(1.0)(tf.round(frames)))
    plain = L.Dense(2)(frames)
    both = L.Bidirectional(L.SimpleRNN(2, return_sequences=True))(x)
    stacked, state = L.GRU(2, return_sequences=True, return_state=True)(x)
    keeps = keras.Sequential([L.Dense(2), L.LayerNormalization(), L.Dropout(0.1)])
    ends = keras.Sequential([L.Conv1D(2, 1)])
    makes = keras.Sequential([L.ReLU(), L.Masking()])
    masked = [
        *(both, stacked, other, makes(frames), x * 2, tf.cast(x, "float32"), tf.identity(x)),
        *each([x, other], L.Add(), L.Multiply(), L.Concatenate(), L.Concatenate(1)),
        *each([plain, x], L.Maximum(), L.Concatenate()),
        *each(x, keeps, ends, L.TimeDistributed(L.Dense(2)), L.BatchNormalization(), L.PReLU()),
        *each(x, L.Reshape((5, 2)), L.SpatialDropout1D(0.1), L.Activation("tanh"), L.Identity()),
        *each(
            x, L.Rescaling(2), L.Layer(), L.UnitNormalization(), L.LSTM(2, return_sequences=True)
        ),
    ]
    # A recurrent layer shows both the values and the mask of what it reads.
    reader = {width: L.SimpleRNN(1) for width in (1, 2, 4)}
    return [ids, frames], [
        *(reader[y.shape[-1]](y) for y in masked),
        *(both, stacked, other, L.GlobalAveragePooling1D()(x), L.GRU(2, go_backwards=True)(x)),
        L.SimpleRNN(2, return_sequences=True)(other, initial_state=state),
        L.LSTM(2)(plain, mask=ids > 1),
    ]


def masked_attention():
    ids, frames = L.Input((5,), dtype="int32"), L.Input((5, 2))
    x, other = L.Embedding(4, 2, mask_zero=True)(ids), L.Masking()(L.ReLU()(frames - 0.5))
    sees = tf.matmul(frames, frames, transpose_b=True) > 1
    results = [
        L.Attention()([x, other]),
        L.Attention()([x, frames]),
        L.AdditiveAttention()([frames, other], use_causal_mask=True),
        L.MultiHeadAttention(2, 2)(x, other),
        L.MultiHeadAttention(2, 2)(frames, x, other, use_causal_mask=True),
        L.MultiHeadAttention(1, 2)(frames, frames, attention_mask=sees),
    ]
    pooled = each(results[3], L.GlobalAveragePooling1D())
    return [ids, frames], [*results, *pooled, L.Softmax()(frames[:, :, 0], mask=ids > 0)]


def functions():
    x = L.Input((2, 4))
    y, positive, image = x[:, ::-1], tf.abs(x) + 0.5, x[:, :, :, None]
    unary = (
        "ceil cos exp floor negative round sigmoid sign sin softplus square tanh".split()  # noqa: SIM905
    )
    binary = "add divide maximum minimum multiply squared_difference subtract".split()  # noqa: SIM905
    nn = tf.nn.elu, tf.nn.relu, tf.nn.relu6, tf.nn.selu, tf.nn.silu, tf.nn.softsign, tf.nn.gelu
    reductions = tf.reduce_max, tf.reduce_mean, tf.reduce_min, tf.reduce_prod, tf.reduce_sum
    tests = x > y, x >= 0, x < y, x <= 0, tf.equal(x, y), tf.not_equal(x, y)
    size = tf.shape(x)
    return x, [
        *(getattr(tf.math, name)(x) for name in unary),
        *(getattr(tf.math, name)(x, y) for name in binary),
        *each(positive, tf.math.log, tf.math.log1p, tf.math.reciprocal, tf.math.rsqrt, tf.sqrt),
        *each(x, *nn, tf.nn.softmax, tf.nn.log_softmax, tf.identity, tf.stop_gradient),
        *(reduce(x, [1], keepdims=True) for reduce in reductions),
        tf.add_n([tf.cast(test, "float32") * 2**i for i, test in enumerate(tests)]),
        tf.realdiv(x, positive),
        *(1 - x, 2 / positive, x**2, [1.0, 2, 3, 4] * x, x - np.float32([[1], [2]]), x * x),
        *(tf.argmax(x, -1), tf.argmin(x, 1, "int32"), tf.nn.bias_add(x, [1.0, 2, 3, 4])),
        *(tf.clip_by_value(x, -0.5, 1), tf.concat([x, y], -1), tf.stack([x, y], -1)),
        *(tf.convert_to_tensor(x), tf.expand_dims(x, 1), tf.squeeze(image, -1), x[:, -1, 1:3]),
        *(tf.nn.leaky_relu(x, 0.1), tf.nn.gelu(x, True), tf.nn.softmax(x, 1)),
        *(tf.math.l2_normalize(x, -1), tf.matmul(x, y, transpose_b=True), x @ np.ones((4, 1), "f")),
        tf.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=2),
        tf.pad(x, [[0, 0], [1, 0], [0, 2]], "REFLECT"),
        *(tf.reshape(x, [size[0], -1]), tf.reshape(x, [-1, size[1] * size[2]])),
        *(tf.image.resize(image, (3, 5)), tf.reverse(x, [-1]), tf.tile(x, [1, 2, 1])),
        *(*tf.split(x, 2, -1), *tf.split(x, [1, -1], 2), *tf.unstack(x, axis=1)),
        *(tf.transpose(x, [0, 2, 1]), tf.where(x > 0, x, 0.5)),
        *(tf.norm(x, axis=-1), tf.math.reduce_std(x, 1), tf.math.reduce_variance(x, [1, 2], True)),
        tf.gather(x, [3, 0], axis=-1),
        tf.nn.depth_to_space(tf.concat([image * factor for factor in range(8)], -1), 2),
        *(keras.activations.hard_sigmoid(x), keras.backend.mean(x, -1)),
    ]


def graph_ops():
    """TensorFlow 2.3 saves a layer for each op that a `tf.*` call makes."""
    x = L.Input((2, 4))
    y = tf.nn.leaky_relu(1 - x / 2, 0.1) * tf.nn.relu6(x + 3)
    y = tf.concat([y, -tf.maximum(x, 0.1), tf.minimum(x, 0.1) ** 2], -1)[:, ::-1, None, 1:]
    y = tf.pad(tf.transpose(tf.squeeze(y, 2), [0, 2, 1]), [[0, 0], [1, 0], [0, 0]])
    y = tf.reshape(tf.nn.bias_add(y, [1.0, 2.0]), tf.stack([tf.shape(y)[0], 4, 6]))
    z = tf.sqrt(tf.abs(tf.math.squared_difference(y[..., 0], y[..., -1])) + 1)
    reductions = tf.reduce_max, tf.reduce_mean, tf.reduce_min, tf.reduce_prod, tf.reduce_sum
    return x, [
        *each(z, tf.math.log, tf.math.rsqrt, tf.identity),
        *each(x, tf.nn.elu, tf.exp, tf.nn.relu, tf.nn.selu, tf.square, tf.tanh),
        *each(x, tf.nn.softmax, tf.nn.softplus, tf.sigmoid),
        *(reduce(y, 2, keepdims=True) for reduce in reductions),
        tf.expand_dims(tf.cast(tf.cast(z, tf.int32), tf.float32), -1),
        *(tf.raw_ops.Add(x=z, y=z), tf.matmul(x, x * x, transpose_b=True), *tf.split(x, 2, -1)),
    ]


def ellipsis():
    """Keras 2.15 cannot save one."""
    x = L.Input((2, 4))
    return x, [x[..., 1:], x[..., None], x[:, 0, ...]]


def everyday():
    """What every version can make. Until Keras 2.3, recurrent gates were hard sigmoids."""
    x, ids = L.Input((6, 6, 2)), L.Input((4,))
    first = L.Conv2D(2, 3, input_shape=(6, 6, 2), name="conv1/conv")
    blocks = [first, L.BatchNormalization(), L.SeparableConv2D(2, 1), L.BatchNormalization()]
    blocks[2].trainable = False
    body = keras.Sequential([*blocks, L.DepthwiseConv2D(1), L.LeakyReLU(0.1), L.ReLU(6.0)])
    y = L.Conv2DTranspose(2, 2, strides=2)(L.MaxPooling2D()(body(x)))
    y = L.Reshape((4, 8))(L.Add()([y, L.UpSampling2D()(L.AveragePooling2D()(y))]))
    y = L.TimeDistributed(L.Dense(2))(L.SpatialDropout1D(0.1)(y))
    words = L.LSTM(2, return_sequences=True)(L.Embedding(4, 2, mask_zero=True)(ids))
    state = L.Bidirectional(L.GRU(1))(words)
    return [x, ids], L.Dense(3, activation="softmax")(L.GRU(2)(y, initial_state=state))


def nested():
    """Frozen layers change the order of a nested model's weights, and all shapes here are equal."""

    def block(*frozen):
        layers = [L.Dense(3), L.BatchNormalization(), L.Dense(3), L.BatchNormalization()]
        for index in frozen:
            layers[index].trainable = False
        return keras.Sequential(layers)

    shared, inner = L.Dense(3, name="conv1/shared"), L.Input((3,))
    base = keras.Model(inner, block(0, 1)(shared(block(3)(inner))))
    frozen = keras.Sequential([L.Input((3,)), block(), L.Dense(3, name="a/b"), block()])
    frozen.trainable = False
    pair = {"b": L.Input((3,)), "a": L.Input((3,))}
    two = keras.Model(pair, {"z": pair["a"] - pair["b"], "y": L.Dense(3)(pair["a"])})
    x, twice = L.Input((3,), name="features"), block(0)
    y = shared(shared(base(L.Add(name="add")([x, x]) + 1, training=False)))
    results = two({"a": twice(y), "b": twice(frozen(x))})
    model = keras.Model({"x": x}, {"first": results["z"], "second": base(results["y"])})
    model.add_loss(tf.math.reduce_logsumexp(y))
    model.add_metric(y, "activity")
    return model


def classifier():
    """Two nested Sequential models as Teachable Machine writes them, with MobileNetV3's ops."""
    x = L.Input((8, 8, 3))
    y = L.BatchNormalization()(L.Conv2D(4, 3)(x / 127.5 - 1))
    y = L.DepthwiseConv2D(3, activation="hard_sigmoid")(y * (L.ReLU(6)(y + 3) * (1 / 6)))
    y = L.RNN(L.GRUCell(4))(tf.reshape(tf.concat([y, y[:, :, :, :2]], -1), [-1, 4, 24]))
    body = keras.Sequential([keras.Model(x, y), L.Activation("hard_sigmoid")])
    return keras.Sequential([body, keras.Sequential([L.Dense(3, input_shape=(4,))])])


def half_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = keras.Sequential([L.Dense(3, input_shape=(4,)), L.BatchNormalization()])
    keras.mixed_precision.set_global_policy("float32")
    return model


def own_layer():
    return keras.Sequential([L.Embedding(4, 2, mask_zero=True, input_length=5), Gain(), L.GRU(2)])


def refused():
    def after(layer, shape=(3, 2), **options):
        return keras.Sequential([L.Input(shape, **options), layer])

    def wired(function):
        x = L.Input((3, 2))
        return keras.Model(x, function(x))

    # Keras saves a function's bytecode, which would give away the whole path of this script.
    same = lambda x: x  # noqa: E731
    same.__code__ = same.__code__.replace(co_filename=os.path.relpath(__file__))
    return {
        "Lambda": after(L.Lambda(same)),
        "LocallyConnected1D": after(L.LocallyConnected1D(1, 2)),
        "Discretization": after(L.Discretization([0.0])),
        "time_major": after(L.GRU(1, time_major=True)),
        "axis": after(L.BatchNormalization([1, 2])),
        "wrapped": after(L.TimeDistributed(L.UnitNormalization())),
        "dilation_rate": after(L.Conv2DTranspose(1, 2, dilation_rate=2), (3, 3, 1)),
        "activation": after(L.Activation(same)),
        "cumsum": wired(lambda x: tf.cumsum(x, 1)),
        "mask": wired(lambda x: L.Attention()([L.Masking()(x)] * 2, return_attention_scores=True)),
    }


def record(model, path):
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -1
        keras.backend.set_value(weight, RNG.uniform(low, 1, weight.shape.as_list()))
    for layer in model.layers if VERSION == "2.15" else ():
        layer.finalize_state()
    arrays = []
    for x in model.inputs:
        shape = (4, *x.shape.as_list()[1:])
        is_ids = len(shape) == 2 and any(isinstance(one, L.Embedding) for one in model.layers)
        drawn = RNG.randint(0, 4, shape) if is_ids or x.dtype.is_integer else RNG.randn(*shape)
        arrays.append(drawn.astype(x.dtype.name))
    outputs = model.predict(tf.nest.pack_sequence_as(model.input, arrays), verbose=0)
    model.save(str(path.with_suffix(".h5")))
    np.savez(
        path.with_suffix(".npz"),
        **{f"x{i}": x for i, x in enumerate(arrays)},
        **{f"y{i}": y for i, y in enumerate(tf.nest.flatten(outputs))},
    )


def write_other_files(folder):
    for name, model in refused().items():
        model.save(folder / f"refused_{name}.h5")
    small = keras.Sequential([L.Dense(1, "hard_sigmoid", input_shape=(1,))])
    small.save(folder / "version_2.keras")
    small.save_weights(folder / "only_weights.h5")
    classes = {
        value.__name__
        for module in (L, L.experimental, L.experimental.preprocessing)
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, L.Layer)
    }
    names = {"layers": sorted(classes), "activations": ACTIVATIONS}
    (folder / "names.json").write_text(json.dumps(names))


MODELS = {
    "2.15": [
        *(activations, convolutions, pictures, attention, recurrent, masks, masked_attention),
        *(functions, nested, classifier, half_precision, own_layer, beyond_tflite),
    ],
    "2.8": [everyday, ellipsis],
    "2.3": [everyday, graph_ops],
    "2.2": [everyday],
}


def main(folder):
    for make in MODELS[VERSION]:
        made = make()
        record(keras.Model(*made) if isinstance(made, tuple) else made, folder / make.__name__)
    if VERSION == "2.15":
        write_other_files(folder)
    if VERSION == "2.2":
        layer = L.UpSampling2D(interpolation="bilinear", input_shape=(2, 2, 1))
        keras.Sequential([layer]).save(str(folder / "refused_bilinear.h5"))
    renew("keras2.zip", VERSION, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
