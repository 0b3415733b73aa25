"""Indices, bytes and raw features reach the model's first kernels unharmed."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops as K

import lingvo_lite as ll
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import assert_close, noise, snr_db, steps_off

both_ways = pytest.mark.parametrize("is_trained", [False, True], ids=["calibrated", "trained"])


def build(shape, *steps, dtype="float32"):
    keras.utils.set_random_seed(0)
    x = inputs = keras.Input(shape, dtype=dtype)
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


def export_int8(model, path, x, is_trained, **options):
    if is_trained:
        return ll.export(ll.quantize(model, x), path, **options)
    return ll.export(model, path, "int8", x, **options)


def input_type(path):
    file = ModelFile.read(path)
    return file.dtype(file.main.inputs[0])


@both_ways
def test_a_column_of_ids_stays_exact_and_leaves_the_other_columns_their_range(path, is_trained):
    signs = np.resize(np.float32([1, -1]), (701, 1))
    table = L.Embedding(701, 1, weights=[signs])
    model = build((3,), lambda x: K.concatenate([table(x[:, 0] + 1), L.Dense(2)(x[:, 1:])], -1))
    x = np.column_stack([np.arange(700), noise(700, 2).clip(-2, 2)]).astype("float32")
    export_int8(model, path, x, is_trained)
    got = ll.Runner(path)(x)
    np.testing.assert_array_equal(np.sign(got[:, 0]), signs[1:, 0])
    assert snr_db(got[:, 1:], model(x)[:, 1:]) > 30


@both_ways
def test_a_kernel_may_read_the_input_that_also_holds_ids(path, is_trained):
    model = build((1,), lambda x: [K.one_hot(K.cast(x[:, 0], "int32"), 400), L.Dense(2)(x)])
    x = np.arange(400, dtype="float32")[:, None]
    report = export_int8(model, path, x, is_trained)
    np.testing.assert_array_equal(ll.Runner(path)(x)[0].argmax(-1), x[:, 0])
    assert "FULLY_CONNECTED" not in str(report.float_ops)


@both_ways
def test_a_class_that_leaves_as_a_float_is_a_whole_number(path, is_trained):
    model = build((500,), lambda x: K.expand_dims(K.cast(K.argmax(x, -1), "float32"), -1))
    x = np.eye(500, dtype="float32")[::3]
    export_int8(model, path, x, is_trained)
    np.testing.assert_array_equal(ll.Runner(path)(x)[:, 0], np.arange(0, 500, 3))


BYTE_FRONTS = {
    "resized": lambda: [L.Resizing(6, 6, crop_to_aspect_ratio=True), L.Rescaling(1 / 127.5, -1)],
    "moved": lambda: [L.Permute((2, 1, 3)), L.ZeroPadding2D(), lambda x: K.cast(x, "float32") / 99],
    "lambda": lambda: [L.Lambda(lambda x: K.cast(x, "float32") / 255)],
}


@both_ways
@pytest.mark.parametrize(
    ("front", "dtype"), [("resized", "uint8"), ("moved", "int8"), ("lambda", "uint8")]
)
def test_bytes_go_in_without_a_float_op(path, front, dtype, is_trained):
    model = build((12, 16, 3), *BYTE_FRONTS[front](), L.Conv2D(4, 3), dtype=dtype)
    x = np.random.default_rng(0).integers(256, size=(48, 12, 16, 3)).astype(dtype)
    assert not export_int8(model, path, x, is_trained, target="micro").float_ops
    assert input_type(path) == dtype
    for runtime in ("litert", "micro"):
        assert snr_db(ll.Runner(path, runtime)(x), model(x)) > 30


@pytest.mark.parametrize(("precision", "least_db"), [("float32", 100), ("int16x8", 35)])
def test_bytes_are_resized_as_keras_does_at_other_precisions(path, precision, least_db):
    model = build((12, 16, 3), *BYTE_FRONTS["resized"](), L.Conv2D(4, 3), dtype="uint8")
    x = np.random.default_rng(0).integers(256, size=(48, 12, 16, 3)).astype("uint8")
    ll.export(model, path, precision, x)
    assert snr_db(ll.Runner(path)(x), model(x)) > least_db
    assert_close(ll.optimize(model)(x), model(x))


def sensor_model(deviations, means):
    x = noise(400, len(means)) * np.float32(deviations) + np.float32(means)
    norm = L.Normalization(mean=means, variance=np.square(deviations), name="norm")
    x, fresh = x[:300], x[300:]
    return build(x.shape[1:], norm, L.Dense(12, "relu"), L.Dense(3)), x, fresh


@both_ways
@pytest.mark.parametrize("scales", [([0.02, 5, 900], [0.1, 60, 2000]), ([2, 2], [1013, 990])])
def test_raw_features_are_normalized_in_float(path, scales, is_trained):
    model, x, fresh = sensor_model(*scales)
    report = export_int8(model, path, x, is_trained, float_io=True)
    assert snr_db(ll.Runner(path)(fresh), model(fresh)) > 28
    assert "norm" in str(report.float_ops) and "dense" not in str(report.float_ops)


def test_a_normalization_of_integer_inputs_is_not_folded_into_the_kernel(path):
    model, x, fresh = sensor_model([1, 4, 120], [3, 30, 250])
    assert not ll.export(model, path, "int16x8", x).float_ops
    assert snr_db(ll.Runner(path)(fresh), model(fresh)) > 32


def test_a_model_trained_on_raw_features_equals_its_file(path):
    model, x, fresh = sensor_model([0.02, 5, 900], [0.1, 60, 2000])
    ll.export(trained := ll.quantize(model, x), path)
    assert steps_off(trained, path, fresh) < 0.1


def test_a_picture_is_normalized_without_a_float_op(path):
    steps = L.Rescaling(1 / 255), L.Normalization(mean=[0.5, 0.45, 0.4], variance=[0.05] * 3)
    model = build((8, 8, 3), *steps, L.Conv2D(4, 3, padding="same"))
    x = np.random.default_rng(0).uniform(0, 255, (48, 8, 8, 3)).astype("float32")
    assert not ll.export(model, path, "int8", x, float_io=True).float_ops


def log_power(x):
    real, imaginary = K.stft(x, 64, 32, 64)
    return K.log(K.square(real) + K.square(imaginary) + 1e-9)


@both_ways
@pytest.mark.parametrize("is_stock", [True, False])
def test_a_spectrogram_is_computed_in_float(path, is_stock, is_trained):
    front = L.MelSpectrogram(64, 32, num_mel_bins=8) if is_stock else log_power
    model = build((512,), front, L.Conv1D(6, 3, activation="relu"), L.GlobalAveragePooling1D())
    x = noise(48, 512) * np.geomspace(1e-3, 1, 48, dtype="float32")[:, None]
    report = export_int8(model, path, x, is_trained, float_io=True)
    runner = ll.Runner(path)  # The stock layer measures decibels from its whole batch's peak.
    assert snr_db(*([run(clip[None]) for clip in x[::3]] for run in (runner, model))) > 28
    assert "conv1d" not in str(report.float_ops)


class Task(keras.Model):
    """Applies its preprocessor in `predict` alone."""

    def predict(self, x, **options):
        return super().predict(self.preprocessor(x), **options)


def test_a_preprocessor_outside_the_call_is_named_in_a_warning(path):
    inputs, scaler = keras.Input((4,)), L.Rescaling(0.1, name="scaler")
    outside, inside = Task(inputs, L.Dense(2)(inputs)), Task(inputs, L.Dense(2)(scaler(inputs)))
    outside.preprocessor = inside.preprocessor = scaler
    with pytest.warns(UserWarning, match="preprocessor 'scaler'"):
        assert "not exported" in ll.export(outside, path).warnings[0]
    assert not ll.export(inside, path).warnings
