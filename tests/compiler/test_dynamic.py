"""Files with float activations, and transformers for LiteRT."""

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.compiler.calibrate import smoothing
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import assert_close, chain, noise, randomized, snr_db

X, FRESH = noise(48, 8, 64), noise(16, 8, 64, seed=1)


def fresh_db(model, path, x=FRESH):
    return snr_db(ll.Runner(path)(x), model(x))


def with_a_loud_channel(is_shared=False):
    norm, dense, loud = layers.LayerNormalization(), layers.Dense(64), np.float32([100] + [1] * 63)
    y = dense(normed := norm(x := keras.Input(X.shape[1:])))
    norm.set_weights([loud, loud - 1])
    dense.set_weights([dense.get_weights()[0] / loud[:, None], np.zeros(64)])
    return keras.Model(x, y + 1e-3 * keras.ops.tanh(normed) if is_shared else y)


@pytest.mark.parametrize("is_shared", [False, True])
def test_samples_move_a_loud_channel_into_the_weights(is_shared, path):
    model = with_a_loud_channel(is_shared)
    plain = ll.export(model, path, "dynamic", tolerance=10)
    assert fresh_db(model, path) < 20
    report = ll.export(model, path, "dynamic", X)
    assert fresh_db(model, path) > 36 and "set aside" in str(report)
    assert sum(report.ops.values()) - sum(plain.ops.values()) == 2 * is_shared
    assert min(layer.snr_db for layer in ll.compare(model, path, FRESH).layers) > 30


def test_a_step_that_loses_on_other_samples_is_dropped(path, monkeypatch):
    harmful = smoothing.Smoothing(np.float32([300] * 64), np.ones(64, np.float32))
    monkeypatch.setattr(smoothing.Smoothing, "fitted", lambda *_: harmful)
    model = chain(X.shape[1:], layers.Dense(64))
    assert "smooth inputs" not in ll.export(model, path, "dynamic", X).rewrites
    assert fresh_db(model, path) > 38


def test_a_first_convolution_reads_a_picture_with_a_hot_pixel_unrounded(path):
    stack = layers.Conv2D(40, 3, 2, activation="tanh"), layers.Dense(512), layers.Dense(8)
    model, x = chain((9, 9, 3), *stack), noise(64, 9, 9, 3)
    x[:, 0, 0, 0] = 200
    plain = ll.export(model, path, "dynamic", tolerance=10)
    before = fresh_db(model, path, x[48:])
    assert ll.export(model, path, "dynamic", x[:48]).size_bytes < 1.2 * plain.size_bytes
    assert fresh_db(model, path, x[48:]) > before + 15


def test_min_snr_db_rotates_outliers_that_wander(path):
    model, x = chain((4, 128), layers.Dense(256)), noise(64, 4, 128)
    x[:, range(4), :] += 80 * np.eye(128)[np.random.default_rng(0).integers(128, size=(64, 4))]
    plain = ll.export(model, path, "dynamic", x[:48])
    assert "rotate inputs" not in plain.rewrites
    report = ll.export(model, path, "dynamic", x[:48], min_snr_db=plain.snr_db + 2)
    assert "rotate inputs" in report.rewrites and not report.kept_layers
    assert fresh_db(model, path, x[48:]) > plain.snr_db + 2


def test_int4_weights_with_float_activations(path):
    model = chain(X.shape[1:], layers.Dense(256), layers.Dense(256))
    report = ll.export(model, path, "dynamic", X, weight_bits=4)
    assert report.size_bytes < 0.65 * model.count_params()
    assert fresh_db(model, path) > 18


def test_a_tied_table_is_stored_once_and_its_quiet_rows_stay_exact(path):
    ids, table = keras.Input((4,), dtype="int32"), layers.Embedding(2000, 64)
    rows, dense = table(ids), layers.Dense(2000, use_bias=False)
    model = keras.Model(ids, [rows, dense(rows)])
    values = noise(2000, 64) * np.float32([[100]] + [[1]] * 1999)
    table.set_weights([values])
    dense.set_weights([values.T])
    x = np.random.default_rng(0).integers(1, 2000, (48, 4), np.int32)
    assert ll.export(model, path, "dynamic", x).size_bytes < 1.35 * values.size
    assert snr_db(ll.Runner(path)(x)[0], values[x]) > 40


def test_int8_for_litert_with_float_ports_has_no_16_bit_op(path):
    def types():
        file = ModelFile.read(path)
        return set(map(file.dtype, range(len(file.main.tensors))))

    loud = with_a_loud_channel()
    model = keras.Model(loud.input, layers.MultiHeadAttention(2, 8)(loud.output, loud.output))
    ll.export(model, path, "int8", X, float_io=True)
    assert "int16" not in types() and fresh_db(model, path) > 25
    report = ll.export(model, path, "int8", X, tolerance=10)
    assert not report.float_ops and "int16" in types() and "XNNPACK" in str(report)


def test_every_tensor_of_a_float_file_has_a_name_of_its_own(path):
    ll.export(with_a_loud_channel(), path)
    names = [tensor.name for tensor in ModelFile.read(path).main.tensors]
    assert None not in names and len(set(names)) == len(names)


def test_group_normalization_runs_and_trains_in_integers(path):
    norm = layers.GroupNormalization(2, name="norm")
    model, x = randomized(chain((5, 5, 3), layers.Conv2D(8, 3), norm)), noise(48, 5, 5, 3)
    ll.export(model, path)
    assert_close(ll.Runner(path)(x), model(x))
    assert not ll.export(model, path, "int8", x, target="micro").float_ops
    assert fresh_db(model, path, noise(8, 5, 5, 3, seed=1)) > 25
    trained = ll.quantize(model, x)
    assert sum(w.numpy().size for w in trained.trainable_weights) == model.count_params()
    assert not ll.export(trained, path).float_ops


def test_learned_positions_train_in_integers(path):
    class WithPositions(layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense, self.table = layers.Dense(8), layers.Embedding(8, 8, name="positions")

        def call(self, x):
            return self.dense(x) + self.table(keras.ops.arange(self.table.input_dim))

    model = chain(X.shape[1:], WithPositions(), layers.Dense(2))
    trained = ll.quantize(randomized(model), X)
    assert snr_db(trained(FRESH), model(FRESH)) > 25
    trained.compile("adam", "mse")
    before = trained.get_layer("positions").get_weights()[0]
    trained.train_on_batch(X, noise(48, 8, 2))
    assert (trained.get_layer("positions").get_weights()[0] != before).any()
    trained.save(path.with_suffix(".keras"))
    assert not ll.export(ll.load_model(path.with_suffix(".keras")), path).float_ops
    assert fresh_db(trained, path) > 30
