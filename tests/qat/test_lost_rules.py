import warnings

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import chain, noise, snr_db, steps_off


def with_lora(kind):
    """Returns a model in which one layer has LoRA, that layer, and samples."""
    if kind == "embedding":
        layer = layers.Embedding(9, 4, name="adapted")
        model, x = chain((5,), layer), np.arange(80, dtype="float32").reshape(16, 5) % 9
    elif kind == "attention":
        attention = layers.MultiHeadAttention(2, 2, name="adapted")
        model, x = chain((5, 4), lambda x: attention(x, x)), noise(16, 5, 4)
        layer = attention.query_dense
    else:
        options = {"name": "adapted"}
        layer = layers.Dense(4, **options) if kind == "dense" else layers.Conv1D(4, 3, **options)
        model, x = chain((5, 4), layer, layer), noise(16, 5, 4)
    layer.enable_lora(2)
    return model, layer, x


@pytest.mark.parametrize("kind", ["dense", "conv", "attention"])
def test_lora_trains_its_adapters_and_not_its_kernel(kind, path, tmp_path):
    model, layer, x = with_lora(kind)
    layer.lora_kernel_b.assign(noise(*layer.lora_kernel_b.shape) / 4)
    ll.quantize(model, x).save(tmp_path / "copy.keras")
    copy = keras.models.load_model(tmp_path / "copy.keras")
    assert snr_db(copy(x), model(x)) > 25
    (adapted,) = [part for part in copy.layers if hasattr(part, "lora_b")]
    kernel, adapter = adapted.w.numpy(), adapted.lora_b.numpy()
    copy.compile(keras.optimizers.SGD(0.1), "mse")
    copy.train_on_batch(x, np.ones_like(model(x)))
    np.testing.assert_array_equal(adapted.w, kernel)
    assert (adapted.lora_b.numpy() != adapter).any()
    ll.export(copy, path)
    assert steps_off(copy, path, x) < 0.3


def test_an_embedding_with_lora_stays_frozen():
    model, _, x = with_lora("embedding")
    with pytest.warns(UserWarning, match="LoRA is not carried over in 'adapted"):
        assert not ll.quantize(model, x).trainable_weights


@pytest.mark.parametrize("copy", [ll.quantize, ll.optimize])
def test_frozen_weights_stay_frozen(copy):
    inner = chain((3,), layers.Dense(4), layers.BatchNormalization(), layers.PReLU())
    norm, half = layers.BatchNormalization(trainable=False), layers.Dense(6, "relu")
    first = layers.Dense(3, "relu", trainable=False)
    model = chain((2,), first, inner, layers.Dense(5), norm, layers.Activation("tanh"), half)
    inner.trainable = half.kernel.trainable = False
    shapes = [tuple(weight.shape) for weight in copy(model, noise(16, 2)).trainable_weights]
    assert sorted(shapes) == [(4, 5), (5,), (6,)]


def test_a_kernel_that_is_merged_with_a_frozen_one_is_frozen():
    parts = layers.Dense(3), layers.Dense(3, trainable=False)
    model = chain((4,), lambda x: layers.Concatenate()([part(x) for part in parts]))
    assert not ll.optimize(model).trainable_weights


@pytest.mark.parametrize("function", ["softmax", "sigmoid"])
def test_returned_probabilities_keep_their_loss(function, path):
    x, dense = noise(256, 8), layers.Dense(4, function)
    model, y = chain((8,), dense), np.eye(4)[np.arange(256) % 4]
    dense.kernel.assign(3 * dense.kernel)
    copy, losses = ll.quantize(model, x), []
    for network in (model, copy):
        loss = "categorical_crossentropy" if function == "softmax" else "binary_crossentropy"
        network.compile(keras.optimizers.Adam(0.05), loss)
        losses.append(network.evaluate(x, y, verbose=0))
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    copy.fit(x, y, epochs=3, verbose=0)
    assert copy.evaluate(x, y, verbose=0) < 0.8 * losses[1]
    ll.export(copy, path)
    assert steps_off(copy, path, x) < 0.15


@pytest.mark.parametrize("copy", [ll.quantize, lambda model, x: ll.shrink(model, x, macs=1000)])
def test_renormalization_warns_unless_it_is_frozen(copy):
    norm = layers.BatchNormalization(renorm=True, name="norm")
    model, x = chain((4,), layers.Dense(4), norm), noise(16, 4)
    with pytest.warns(UserWarning, match="renormalization .* not carried over in 'norm'"):
        copy(model, x)
    norm.trainable = False
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        copy(model, x)
