"""Normalizations and gates, against Keras: in float, in integers, streamed and trained."""

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import assert_close, chain, noise, snr_db, steps_off

X, FRESH = noise(64, 6, 8), noise(8, 6, 8, seed=1)
X[0, 0] = FRESH[0, 0] = 0
LAYERS = {
    "layer norm": lambda: layers.LayerNormalization(),
    "layer norm of two axes": lambda: layers.LayerNormalization((1, 2), scale=False),
    "layer norm of time": lambda: layers.LayerNormalization(1, center=False),
    "RMS norm": lambda: layers.RMSNormalization(),
    "unit norm": lambda: layers.UnitNormalization(),
    "softplus": lambda: layers.Activation("softplus"),
    "hard sigmoid": lambda: layers.Activation("hard_sigmoid"),
    "GLU": lambda: keras.ops.glu,
}


@pytest.mark.parametrize("name", LAYERS)
def test_it_runs_in_integers_on_micro_and_as_c(name, path, tmp_path):
    model = chain(X.shape[1:], LAYERS[name]())
    ll.export(model, path, target="micro")
    assert_close(ll.Runner(path, "micro")(FRESH), model(FRESH))
    for precision, least_db in (("int8", 30), ("int16x8", 55)):
        assert not ll.export(model, path, precision, X, target="micro").float_ops
        for runtime in ("litert", "micro"):
            assert snr_db(ll.Runner(path, runtime)(X[:8]), model(X[:8])) > least_db
        ll.generate_c(path, tmp_path / precision)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-3, 100.0])
def test_quiet_sparse_and_constant_frames_are_normalized_too(epsilon, path):
    model = keras.Sequential([keras.Input((None, 256)), layers.LayerNormalization(-1, epsilon)])
    x = noise(64, 5, 256) * np.float32([1, 0.1, 0.01, 0, 0])[:, None]
    x[:, 3, 7], x[:, 4] = 2, 0.5
    assert not ll.export(model, path, "int16x8", x, batch_size=None).float_ops
    got, want = ll.Runner(path)(x), model(x).numpy()
    assert min(snr_db(got[:, frame], want[:, frame]) for frame in range(4)) > 35
    assert not got[:, 4].any()


def test_softplus_is_right_over_a_wide_range(path):
    model = chain((64,), layers.Activation("softplus"))
    for reach, gap in ((8, 1e-3), (1e5, 10)):
        x = np.linspace(-reach, reach, 4096, dtype="float32").reshape(64, 64).T
        assert not ll.export(model, path, "int16x8", x).float_ops
        assert np.abs(ll.Runner(path)(x) - np.logaddexp(0, x)).max() < gap


def block():
    front = layers.Conv1D(16, 3, padding="causal")
    norms = layers.LayerNormalization(name="norm"), layers.RMSNormalization()
    gates = keras.ops.glu, layers.Activation("softplus")
    return chain(X.shape[1:], front, norms[0], *gates, norms[1], layers.Dense(3, "hard_sigmoid"))


def test_they_stream(path):
    model = block()
    ll.export(model, path, stream_frames=2)
    assert_close(ll.Stream(path)(X[:1]), model(X[:1]))
    assert not ll.export(model, path, "int8", X, stream_frames=1, target="micro").float_ops
    assert snr_db(ll.Stream(path, "micro")(X[:1]), model(X[:1])) > 28


def test_training_rounds_as_the_file_does(path, tmp_path):
    trained = ll.quantize(block(), X)
    before = trained.get_layer("norm").get_weights()[0]
    trained.compile(keras.optimizers.Adam(0.02), "mse")
    losses = trained.fit(X, np.zeros((64, 6, 3)), 16, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    assert (trained.get_layer("norm").get_weights()[0] != before).all()
    trained.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert not ll.export(loaded, path, target="micro").float_ops
    assert steps_off(trained, path, FRESH) < 0.15


def test_a_frame_of_zeros_has_a_finite_gradient():
    model = chain((8,), layers.Dense(4, "relu", use_bias=False), layers.UnitNormalization())
    trained = ll.quantize(model, X[0])
    trained.compile("sgd", "mse")
    trained.train_on_batch(X[0], np.ones((6, 4)))
    assert all(np.isfinite(weight).all() for weight in trained.get_weights())


def test_weights_keep_their_training_rules_when_saved(tmp_path):
    norm = layers.LayerNormalization(
        scale=False, beta_regularizer="l2", beta_constraint="non_neg", name="norm"
    )
    ll.quantize(chain((8,), norm), X[0]).save(tmp_path / "model.keras")
    (shift,) = keras.models.load_model(tmp_path / "model.keras").trainable_weights
    assert isinstance(shift.regularizer, keras.regularizers.L2)
    assert isinstance(shift.constraint, keras.constraints.NonNeg)
