import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import lingvo_lite as ll
from tests.helpers import assert_close, assert_exports, chain, noise, randomized, snr_db

X = noise(64, 12, 8, 3)


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    return randomized(ll.models.resnet8(X.shape[1:], 5).Instantiate())


@pytest.mark.parametrize(
    ("precision", "least_db", "dtype", "bytes_a_weight"),
    [
        ("float32", 100, np.float32, 4.2),
        ("float16", 55, np.float32, 2.2),
        ("dynamic", 30, np.float32, 1.3),
        ("int8", 28, np.int8, 1.3),
        ("int16x8", 36, np.int16, 1.3),
    ],
)
def test_precisions(model, path, precision, least_db, dtype, bytes_a_weight):
    before = model.get_weights()
    report = ll.export(model, path, precision, X)
    assert snr_db(ll.Runner(path)(X), model(X)) > least_db
    assert Interpreter(str(path)).get_input_details()[0]["dtype"] == dtype
    assert report.size_bytes == path.stat().st_size < bytes_a_weight * model.count_params()
    assert not report.float_ops
    assert_close(model.get_weights(), before, 0)


def test_an_integer_file_can_have_float_ends(model, path):
    report = ll.export(model, path, "int8", tf.data.Dataset.from_tensors((X, X)), float_io=True)
    assert Interpreter(str(path)).get_output_details()[0]["dtype"] == np.float32
    assert report.ops["QUANTIZE"] == report.ops["DEQUANTIZE"] == 1


def test_the_report(path):
    model = chain((6, 6, 2), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(3))
    report = ll.export(model, path)
    assert report.macs == 4 * 4 * 4 * 18 + 64 * 3
    for word in ("Size", "1 CONV_2D", "1,344", "Error", "Latency"):
        assert word in str(report)


def test_names_and_order_are_kept(path):
    inputs = [keras.Input((3,), name=name) for name in ("zeta", "alpha")]
    x = layers.Subtract()(inputs)
    names = ["scores", "boxes", "angles"]
    model = keras.Model(inputs, {n: layers.Dense(i)(x) for i, n in enumerate(names, 1)})
    assert_exports(model, path)
    plain = Interpreter(str(path))
    assert [detail["name"] for detail in plain.get_input_details()] == ["zeta", "alpha"]
    assert [detail["name"] for detail in plain.get_output_details()] == names
    by_signature = plain.get_signature_runner()(zeta=noise(1, 3), alpha=noise(1, 3, seed=1))
    assert_close(by_signature, model([noise(1, 3), noise(1, 3, seed=1)]))


@pytest.mark.parametrize(
    ("declared", "asked", "written"), [(None, 1, 1), (None, None, -1), (3, 1, 3)]
)
def test_batch_sizes(declared, asked, written, path):
    model = keras.Sequential([keras.Input((4,), batch_size=declared), layers.Dense(2)])
    ll.export(model, path, batch_size=asked)
    assert Interpreter(str(path)).get_input_details()[0]["shape_signature"][0] == written
    x = noise(7, 4)
    assert_close(ll.Runner(path)(x), x @ model.weights[0].numpy())


class Fickle(layers.Layer):
    def call(self, x):
        return tf.add(x, 1) if tf.executing_eagerly() else x


def test_a_mismatch_leaves_the_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="is off by .* No file was written"):
        ll.export(chain((4,), Fickle()), path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_a_poor_integer_file_warns(path):
    x = noise(64, 4)
    x[-1] = 1e4
    with pytest.warns(UserWarning, match="signal-to-noise"):
        report = ll.export(chain((4,), layers.Dense(4, "tanh")), path, "int8", x, tolerance=10)
    assert report.snr_db < 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int-8"}, "Did you mean 'int8'"),
        ({"precision": "int8"}, "needs `samples`"),
        ({"samples": X[..., :2]}, r"got shape \(64, 12, 8, 2\)"),
        ({"samples": X * np.nan}, "NaN"),
        ({"batch_size": 0}, "positive whole number"),
    ],
)
def test_mistakes_are_explained(model, path, options, message):
    with pytest.raises(ValueError, match=message):
        ll.export(model, path, **options)
