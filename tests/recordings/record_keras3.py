"""Writes keras3.zip: models as old releases of Keras 3 save them, with their outputs.

Each run renews one folder of the archive. Keras is pure Python, so a release needs only a folder:

    pip install --no-deps --target old keras==3.0.0 dm-tree attrs
    PYTHONPATH=old python record_keras3.py

The other releases are 3.3.3, 3.6.0 and 3.10.0.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
from archives import renew
from keras import ops

L = keras.layers
VERSION = keras.__version__.rpartition(".")[0]
RNG = np.random.RandomState(0)


def each(x, *layers):
    return [layer(x) for layer in layers]


def base():
    x = L.Input((6, 6, 2))
    y = L.ReLU(6.0)(L.BatchNormalization()(L.Conv2D(2, 3, padding="same")(x)))
    model = keras.Model(x, L.Add()([x, L.DepthwiseConv2D(1)(y)]))
    model.trainable = False
    return model


def transfer():
    model = keras.Sequential([base(), L.GlobalAveragePooling2D(), L.Dropout(0.2), L.Dense(2)])
    model.build((None, 6, 6, 2))
    model.compile("adam", "mse")
    return model


def fine_tuned():
    """Frozen layers change the order of the weights in an `.h5` file, and all shapes are equal."""
    x, layers = L.Input((3,)), [L.Dense(3), L.BatchNormalization(), L.Dense(3), L.Dense(3)]
    inner = keras.Model(x, layers[3](layers[2](layers[1](layers[0](x)))))
    layers[0].trainable = layers[1].trainable = False
    inner(L.Input((3,)))  # This call is not saved, but some releases count it.
    x = L.Input((3,))
    return x, L.Dense(2)(inner(x))


def augmented():
    x = L.Input((6, 6, 2))
    changes = L.RandomFlip(), L.RandomRotation(0.1), L.RandomZoom(0.1), L.RandomContrast(0.1)
    more = L.RandomTranslation(0.1, 0.1), L.RandomBrightness(0.1), L.Rescaling(0.5, -1)
    shared, y = base(), x
    for change in changes:
        y = change(y)
    y = shared(keras.Sequential([*more])(L.Dropout(0.5)(y)) / 2 - 1, training=False)
    return x, L.Dense(2, "softmax")(L.Flatten()(shared(y)))


def pictures():
    x = L.Input((4, 5, 4))
    return x, each(
        x,
        L.Conv2D(2, 3, 2, "same", kernel_initializer="he_normal", kernel_regularizer="l2"),
        *(L.SeparableConv2D(2, 2), L.Conv2DTranspose(1, 3, 2, "same"), L.ZeroPadding2D()),
        *(L.MaxPooling2D(), L.AveragePooling2D(3, 2, "same"), L.GlobalMaxPooling2D()),
        *(L.UpSampling2D(), L.UpSampling2D(interpolation="bilinear"), L.Cropping2D(1)),
        *(L.Resizing(4, 9), L.Resizing(3, 3, crop_to_aspect_ratio=True), L.CenterCrop(3, 4)),
        *(L.Normalization(), L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])),
        *(L.LayerNormalization(), L.GroupNormalization(2), L.UnitNormalization()),
        *(L.SpatialDropout2D(0.1), L.GaussianNoise(0.1), L.Permute((2, 1, 3)), L.Reshape((-1, 2))),
        *(L.LeakyReLU(0.1), L.PReLU(shared_axes=[1, 2]), L.ELU(), L.Softmax()),
        *map(L.Activation, ("hard_sigmoid", "gelu", "swish", "relu6", "leaky_relu")),
    )


def recurrent():
    x = L.Input((3, 2))
    _, *states = L.LSTM(2, return_state=True)(x)
    return x, [
        L.LSTM(2, return_sequences=True, dropout=0.1)(x, initial_state=states),
        L.TimeDistributed(L.Dense(2))(L.RepeatVector(2)(L.GRU(2)(x))),
        *each(x, L.Bidirectional(L.LSTM(2)), L.RNN([L.SimpleRNNCell(2), L.GRUCell(2)])),
        L.Conv1D(2, 2, padding="causal", dilation_rate=2)(x),
    ]


def words():
    ids = L.Input((5,), dtype="int32")
    x = L.Embedding(4, 2, mask_zero=True)(ids)
    both = L.Bidirectional(L.SimpleRNN(2, return_sequences=True))(x)
    return ids, [L.GlobalAveragePooling1D()(x), L.SimpleRNN(2)(L.Dense(2)(both))]


def attention():
    a, b = L.Input((3, 4), name="a"), L.Input((3, 4), name="b")
    y = L.LayerNormalization()(a + L.MultiHeadAttention(2, 2, dropout=0.1)(a, b))
    return {"a": a, "b": b}, [
        L.MultiHeadAttention(1, 2)(y, y, use_causal_mask=True),
        *each([a, b], L.Attention(use_scale=True), L.AdditiveAttention(), L.Dot(2)),
        *each([a, b], L.Concatenate(), L.Multiply(), L.Average()),
        L.EinsumDense("abc,cd->abd", (3, 2), bias_axes="d")(a),
    ]


def calls():
    x = L.Input((3, 4))
    return x, [
        *(1 - x * 2, -(x**2), x[:, -1], x[:, 1:, ::2], ops.mean(x, axis=1), ops.max(x, (1, 2))),
        *(ops.reshape(x, (-1, 12)), ops.transpose(x, (0, 2, 1)), ops.expand_dims(x, -1)),
        *(ops.concatenate([x, x], -1), ops.stack([x, x], 1), *ops.split(x, 2, -1)),
        *(ops.clip(x, 0, 1), ops.relu(x), ops.sigmoid(x), ops.softmax(x), ops.sqrt(ops.abs(x))),
        *(ops.cast(x > 0, "float32"), ops.pad(x, ((0, 0), (1, 0), (0, 0))), ops.sum(x, -1, True)),
        *(ops.zeros_like(x) + ops.ones_like(x), ops.amax(x, 1), ops.var(x, -1)),
    ]


def siamese():
    """Keras has changed how it counts the calls of a shared layer or model."""
    inner = L.Input((3,))
    shared = L.Dense(3)
    tower = keras.Model(inner, shared(shared(inner)))
    head = keras.Sequential([L.Input((3,)), L.Dense(3, "tanh")])
    a, b = L.Input((3,)), L.Input((3,))
    first, second = tower(a), tower(b)
    return [a, b], [L.Subtract()([head(first), head(second)]), first, second, tower(second)]


def cropped():
    return keras.Sequential([L.Input((6, 7, 1)), L.RandomCrop(4, 4)])


def joined_masks():
    a, b = L.Input((5,), dtype="int32"), L.Input((5,), dtype="int32")
    words = keras.Sequential([L.Embedding(4, 2, mask_zero=True)])
    return [a, b], L.GlobalAveragePooling1D()(L.Add()([words(a), words(b)]))


def two_towers():
    """Its masks end before they meet."""
    a, b = L.Input((5,), dtype="int32"), L.Input((5,), dtype="int32")
    x, y = (L.Embedding(4, 2, mask_zero=True)(ids) for ids in (a, b))
    return [a, b], L.Concatenate()([L.GlobalAveragePooling1D()(x), L.SimpleRNN(1)(y)])


MODELS = (
    *(transfer, fine_tuned, augmented, pictures, recurrent, words, attention, calls, siamese),
    *(cropped, joined_masks, two_towers),
)


def record(model, path):
    arrays = [
        RNG.randint(0, 4, (3, *x.shape[1:])) if "int" in x.dtype else RNG.randn(3, *x.shape[1:])
        for x in model.inputs
    ]
    arrays = [array.astype(x.dtype) for array, x in zip(arrays, model.inputs, strict=True)]
    for weight in model.weights:
        weight.assign(RNG.uniform(0.5 if "variance" in weight.name else -1, 1, weight.shape))
    for layer in model.layers:
        if isinstance(layer, L.Normalization):
            layer.finalize_state()
    given = dict(zip("ab", arrays, strict=True)) if path.name == "attention" else arrays
    outputs = model(given if len(given) > 1 else given[0], training=False)
    np.savez(
        path.with_suffix(".npz"),
        **{f"x{i}": x for i, x in enumerate(arrays)},
        **{f"y{i}": y for i, y in enumerate(outputs if isinstance(outputs, list) else [outputs])},
    )
    model.save(path.with_suffix(".keras"))
    if path.name == "transfer":
        path.with_suffix(".json").write_text(model.to_json())
        model.save_weights(path.with_name("transfer_only.weights.h5"))
    try:
        model.save(path.with_suffix(".h5"))
    except (TypeError, ValueError):  # Old releases cannot write every model in this format.
        path.with_suffix(".h5").unlink()


def main(folder):
    for make in MODELS:
        made = make()
        record(keras.Model(*made) if isinstance(made, tuple) else made, folder / make.__name__)
    renew("keras3.zip", VERSION, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
