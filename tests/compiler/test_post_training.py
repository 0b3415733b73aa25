import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import chain, noise, snr_db

X = noise(64, 8, 8, 3)


def uneven(activation="relu"):
    """A model whose channels differ a hundredfold between two layers that cancel that."""
    first = layers.Conv2D(8, 3, activation=activation, name="first")
    second = layers.DepthwiseConv2D(3, name="second")
    model = chain(X.shape[1:], first, second, layers.Conv2D(4, 1, name="third"))
    factors = np.geomspace(1, 0.01, 8, dtype="float32")
    first.set_weights([weight * factors for weight in first.get_weights()])
    second.kernel.assign(second.kernel / factors[:, None])
    return model


@pytest.mark.parametrize("activation", ["relu", "relu6", None])
def test_equalization_rescues_small_channels(activation, path):
    model, unseen = uneven(activation), noise(16, 8, 8, 3, seed=1)
    assert "first" in ll.export(model, path, "int8", X).rewrites["equalize channels"]
    plain = snr_db(ll.quantize(model, X)(unseen), model(unseen))
    assert snr_db(ll.Runner(path)(unseen), model(unseen)) > plain + 10


def test_bias_correction_removes_the_shift_of_rounded_weights(path):
    model, x = chain((200,), layers.Dense(1)), 1 + noise(64, 200) / 10
    model.set_weights([np.float32([[1]] + [[0.003]] * 199), np.float32([-1.6])])
    assert "correct biases" in ll.export(model, path, "int8", x).rewrites
    assert abs(np.mean(ll.Runner(path)(x) - model(x))) < 0.005


def test_compare_names_the_layer_that_does_the_damage(path):
    model = uneven("tanh")  # Which no factor passes.
    ll.export(model, path, "int8", X, tolerance=10)
    result = ll.compare(model, path, X)
    assert [layer.name for layer in result.layers] == [
        "x",
        "first",
        "first/activation",
        "second",
        "third",
    ]
    assert set(result.worst[:2]) == {"first", "first/activation"}
    assert result.snr_db == pytest.approx(snr_db(ll.Runner(path)(X[:32]), model(X[:32])), abs=0.2)
    assert result.layers[3].own_snr_db > result.layers[3].snr_db + 10


@pytest.mark.parametrize(("precision", "least"), [("int8", 30), ("float32", 100)])
def test_compare_sees_through_equalization(precision, least, path):
    model = uneven()
    ll.export(model, path, precision, X)
    assert min(layer.snr_db for layer in ll.compare(model, path, X).layers) > least


def test_compare_takes_a_trained_model(path):
    trained = ll.quantize(uneven(), X)
    ll.export(trained, path)
    found = {layer.name: layer.mean_steps for layer in ll.compare(trained, path, X).layers}
    assert list(found) == ["x", "first", "second", "third"] and max(found.values()) < 0.1


def test_the_command(command, tmp_path, path):
    model = uneven()
    model.save(tmp_path / "m.keras")
    np.save(tmp_path / "x.npy", X)
    ll.export(model, path, "int8", X)
    words = "compare", tmp_path / "m.keras", path, "--samples", tmp_path / "x.npy"
    assert "Costs most" in command(*words)
    ll.export(chain((3,), layers.Dense(2)), path)
    assert "Give the model that the file was exported from" in command(*words, status=1)


@pytest.mark.parametrize("runtime", ["litert", "micro"])
@pytest.mark.parametrize("shape", [(48, 32, 3), (64, 64, 1), (41, 37, 3), (2048, 2)])
def test_scaling_a_picture_keeps_each_channel_apart(shape, runtime, path):
    factors, offsets = [1.0, -0.5, 2.0][: shape[-1]], [0.5, 1.0, -1.0][: shape[-1]]
    x = noise(4, *shape)
    ll.export(chain(shape, layers.Rescaling(factors, offsets)), path, "int8", x, target=runtime)
    assert snr_db(ll.Runner(path, runtime=runtime)(x), x * factors + offsets) > 28
