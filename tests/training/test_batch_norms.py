"""An experiment judges a model by the statistics of its present weights."""

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.training.loop.batch_norms import BatchNorms
from tests.helpers import assert_close, chain, make, noise

X = noise(64, 3) * np.float32([5, 1, 0.01]) + np.float32([100, 0, -1])
BATCHES = np.split(X, 4)


def statistics(layer):
    return np.stack([layer.moving_mean.numpy(), layer.moving_variance.numpy()])


@pytest.mark.parametrize("is_stock", [True, False])
def test_a_nested_layer_gets_the_moments_of_all_batches(is_stock):
    ours = make(ll.layers.BatchNormLayer, decay=0.999)
    norm = layers.BatchNormalization(momentum=0.999) if is_stock else ours
    BatchNorms(chain((3,), keras.Sequential([norm]))).estimate(BATCHES)
    np.testing.assert_allclose(statistics(norm), [X.mean(0), X.var(0)], 2e-3)


def test_a_layer_that_is_called_twice_gets_the_moments_of_both_calls():
    norm = layers.BatchNormalization()
    BatchNorms(chain((3,), lambda x: norm(x) + norm(x + 2))).estimate(BATCHES)
    np.testing.assert_allclose(statistics(norm), [X.mean(0) + 1, X.var(0) + 1], 2e-3)


def test_frozen_layers_stay_as_they_are():
    by_call = layers.BatchNormalization()
    model = chain(
        (3,),
        layers.BatchNormalization(trainable=False),
        make(ll.layers.BatchNormLayer, freeze_bn_stats=True),
        lambda x: by_call(x, training=False),
    )
    before = model.get_weights()
    BatchNorms(model).estimate(BATCHES)
    assert_close(model.get_weights(), before, 0)


@pytest.mark.parametrize("freeze_bn_step", [None, 0])
def test_in_a_quantized_model_only_statistics_change(freeze_bn_step):
    model = chain((3,), layers.Dense(4), layers.BatchNormalization(), layers.Dense(2))
    model = ll.quantize(model, X, freeze_bn_step=freeze_bn_step)
    model(X, training=True)
    before = model.get_weights()
    BatchNorms(model).estimate(BATCHES)
    changed = [w.name for w, old in zip(model.weights, before, strict=True) if np.any(w != old)]
    assert changed == ([] if freeze_bn_step == 0 else ["moving_mean", "moving_variance"])


def test_a_short_run_gives_what_training_showed(tmp_path):
    x = noise(300, 2) + 50
    np.savez(tmp_path / "data.npz", x=x, y=x[:, 0] > x[:, 1] + 0.5)
    p = ll.training.Experiment.Params().Set(
        data=ll.training.Npz.Params().Set(path=str(tmp_path / "data.npz")),
        model=lambda shape, n: chain(shape, layers.BatchNormalization(), layers.Dense(n)),
    )
    result = p.Set(epochs=6, learning_rate=0.3, precision="float32").Instantiate().run(tmp_path)
    assert min(result.file_accuracy, result.history["val_accuracy"][-1]) > 0.9
