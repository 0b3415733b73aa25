"""Rewrites keep a model's results whatever the scale of its inputs."""

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import assert_close, chain, noise, snr_db


def plain(shape, *stack):
    return keras.Sequential([keras.Input(shape), *stack])


def kernel_shapes(model, samples=None):
    return [tuple(w.shape) for w in ll.optimize(model, samples).weights if w.name == "kernel"]


def shrink(layer, index, factor):
    kernel = layer.kernel.numpy()
    kernel[index] *= factor
    layer.kernel.assign(kernel)


def assert_exact(model, x, path, samples=None):
    want = np.asarray(model(x))
    ll.export(model, path, samples=samples)
    for got in (ll.Runner(path)(x), ll.optimize(model, samples)(x)):
        assert snr_db(got - want.mean(0), want - want.mean(0)) > 90


@pytest.mark.parametrize("has_samples", [False, True])
@pytest.mark.parametrize("scale", [1e8, 1e30])
def test_small_weights_on_large_values_stay(scale, has_samples, path):
    first = layers.Dense(4)
    model = chain((3,), first, layers.ReLU(), layers.Dense(2))
    shrink(first, np.s_[0], 1 / scale)
    shrink(first, np.s_[1:, 0], 0)
    x = noise(64, 3) * np.float32([scale, 1, 1])
    assert_exact(model, x, path, x if has_samples else None)


def test_a_large_output_hides_no_change_in_a_small_one():
    first, last = layers.Dense(2, use_bias=False), layers.Dense(2)
    model, x = plain((2,), first, layers.ReLU(), last), noise(64, 2)
    first.kernel.assign([[1, 1e-7], [1, 1e-7]])
    last.set_weights([np.float32([[1e4, 0], [0, 1e4]]), np.float32([1e6, 1])])
    assert_close(ll.optimize(model, x)(x)[:, 1], model(x)[:, 1], 1e-6)


def test_samples_show_that_a_dead_filter_can_go(path):
    first = layers.Dense(4, "relu")
    model, x = chain((3,), first, layers.Dense(2)), noise(64, 3)
    shrink(first, np.s_[:, 0], 1e-9)
    assert kernel_shapes(model) == [(3, 4), (4, 2)]
    assert kernel_shapes(model, x) == [(3, 3), (3, 2)]
    assert "flush weights" in ll.export(model, path, "int8", x).rewrites
    assert "dense" in str(ll.compare(model, path, x))


@pytest.mark.parametrize(("activation", "width"), [("relu6", 3), ("tanh", 3), ("relu", 4)])
def test_a_bounded_activation_proves_that_a_dead_filter_can_go(activation, width):
    second = layers.Dense(4, "relu")
    model = chain((3,), layers.Dense(5, activation), second, layers.Dense(2))
    shrink(second, np.s_[:, 0], 1e-12)
    assert kernel_shapes(model) == [(3, 5), (5, width), (width, 2)]
    assert_close(ll.optimize(model)(1e20 * noise(8, 3)), model(1e20 * noise(8, 3)))


def test_a_dead_filter_that_only_dead_weights_read_goes_without_samples():
    first, last = layers.Dense(4, "relu"), layers.Dense(2)
    model = chain((3,), first, last)
    shrink(first, np.s_[:, 0], 1e-30)
    shrink(last, np.s_[0], 1e-30)
    assert kernel_shapes(model) == [(3, 3), (3, 2)]


def normalization(mean, deviation):
    return layers.Normalization(mean=[mean, 0], variance=[deviation**2, 1])


def batch_norm(mean, deviation):
    start = keras.initializers.Constant
    return layers.BatchNormalization(
        moving_mean_initializer=start(mean), moving_variance_initializer=start(deviation**2)
    )


CENTERINGS = {
    "normalization": lambda *moments: [normalization(*moments)],
    "rescaled first": lambda m, d: [layers.Rescaling(0.3), normalization(0.3 * m, 0.3 * d)],
    "batch norm": lambda *moments: [batch_norm(*moments)],
    "two rescalings": lambda m, d: [layers.Rescaling(1, [-m, 0]), layers.Rescaling([1 / d, 1])],
}


@pytest.mark.parametrize("kind", CENTERINGS)
@pytest.mark.parametrize(("mean", "deviation"), [(1.7e9, 3600), (48.1, 1e-3)])
def test_a_mean_far_above_its_deviation_keeps_its_precision(kind, mean, deviation, path):
    model = plain((2,), *CENTERINGS[kind](mean, deviation), layers.Dense(8, "relu"))
    x = noise(64, 2) * deviation + mean
    if kind != "batch norm":
        x[:, 1] = noise(64)
    assert_exact(model, x, path)


def test_an_ordinary_offset_is_still_folded(path):
    model = plain((2,), normalization(120, 60), layers.Dense(3))
    assert "fold scales forward" in ll.export(model, path).rewrites


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_call_in_training_mode_keeps_its_batch_statistics(is_nested, path):
    norm = layers.BatchNormalization()
    forced = keras.Sequential([norm]) if is_nested else norm
    model = chain((5, 4), layers.Dense(3), lambda x: forced(x, training=True))
    x = noise(16, 5, 4) + 2
    assert_close(ll.optimize(model)(x), model(x))
    assert snr_db(ll.quantize(model, x)(x), model(x)) > 25
    ll.export(model, path, batch_size=16)
    assert_close(ll.Runner(path)(x), model(x))


def test_dropout_that_is_forced_on_is_refused(path):
    model = chain((4,), lambda x: layers.Dropout(0.5, name="coin")(x, training=True))
    for call in (ll.optimize, lambda m: ll.quantize(m, None), lambda m: ll.export(m, path)):
        with pytest.raises(ValueError, match=r"'coin' is called with training=True"):
            call(model)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("make", [layers.Dense, layers.GRU])
def test_weights_that_are_not_finite_are_refused_by_layer(make, value, path):
    model = chain((3, 4), make(2, name="broken"))
    model.weights[0].assign(np.full(model.weights[0].shape, value))
    for call in (ll.optimize, lambda m: ll.quantize(m, None), lambda m: ll.export(m, path)):
        with pytest.raises(ValueError, match=r"NaN or infinity") as error:
            call(model)
        assert "broken" in str(error.value)
    assert not path.exists()
