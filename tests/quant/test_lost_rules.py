import warnings

import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import chain, noise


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


@pytest.mark.parametrize("kind", ["dense", "conv", "embedding", "attention"])
def test_lora_warns_unless_its_layer_is_frozen(kind):
    model, _, x = with_lora(kind)
    with pytest.warns(UserWarning, match="LoRA is not carried over in 'adapted"):
        ll.quantize(model, x)
    model.trainable = False
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert not ll.quantize(model, x).trainable_weights


def test_a_shared_layer_with_lora_stays_shared():
    model, layer, x = with_lora("dense")
    with pytest.warns(UserWarning, match="LoRA"):
        kernel, _ = ll.quantize(model, x).trainable_weights
    np.testing.assert_array_equal(kernel, layer.kernel)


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
