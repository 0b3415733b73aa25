"""An export says what is wrong with its file, and says nothing about a healthy one."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from tests.helpers import chain, noise, snr_db

X, FRESH = noise(256, 8), noise(256, 8, seed=1)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def classifier():
    return chain((8,), layers.Dense(16, "relu", name="hidden"), layers.Dense(5, name="logits"))


def test_a_healthy_file_is_graded_as_fresh_inputs_would_grade_it(path):
    model = classifier()
    report = ll.export(model, path, "int8", X)
    got, want = ll.Runner(path)(FRESH), np.asarray(model(FRESH))
    assert not report.warnings and "64 samples set aside; 192 others" in str(report)
    assert report.snr_db == pytest.approx(snr_db(got, want), abs=3)
    assert report.agreement == pytest.approx((got.argmax(1) == want.argmax(1)).mean(), abs=0.05)
    assert report.quantization_snr_db is None


def test_calibration_does_not_see_the_samples_that_judge(path):
    x = X[:32].copy()
    x[2::4] *= 8
    report = ll.export(classifier(), path, "int8", x, tolerance=10)
    assert report.snr_db < 10 and "Give more `samples`" in report.warnings[-1]
    assert ll.compare(classifier(), path, x[2::4]).layers[0].clipped > 0.3


def test_one_sample_is_too_few_to_judge(path):
    with pytest.warns(UserWarning, match="too few samples.* 1 sample that also calibrated") as seen:
        ll.export(classifier(), path, "int8", X[:1])
    assert {note.filename for note in seen if "too few" in str(note.message)} == {__file__}


def test_scores_lost_beside_boxes_name_the_layer_and_the_channels(path):
    inputs = keras.Input((8,))
    parts = [layers.Dense(4, "sigmoid")(inputs) * 500.0, layers.Dense(6, "sigmoid")(inputs)]
    joined = keras.Model(inputs, {"y": layers.Concatenate(name="found")(parts)})
    with pytest.raises(ValueError, match="channels 4 to 9. Layer 'found'.* separate outputs"):
        ll.export(joined, path, "int8", X)
    report = ll.export(joined, path, "int8", X, tolerance=1)
    assert report.snr_db > 40 and report.agreement is None
    assert not ll.export(keras.Model(inputs, parts), path, "int8", X).warnings


class WrongWhenTraced(layers.Layer):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def call(self, x):
        return x if tf.executing_eagerly() else self.change(x)


def test_a_large_channel_hides_no_wrong_one_in_a_float_file(path):
    model = chain((2,), WrongWhenTraced(lambda x: x * [1.0, -1.0]))
    with pytest.raises(ValueError, match="in channel 1"):
        ll.export(model, path, samples=noise(32, 2) * np.float32([1e6, 1]))


def test_an_open_image_size_is_checked_when_large(path):
    def fades(x):
        return x * tf.minimum(1.0, 400 / tf.cast(tf.shape(x)[1], "float32"))

    report = ll.export(chain((None, None, 1), WrongWhenTraced(fades)), path)
    assert report.error < 1e-6 and "on an input of 512x512" in report.warnings[0]
    assert not ll.export(chain((None, None, 1), layers.Conv2D(2, 3)), path).warnings


def test_a_class_map_has_an_agreement(path):
    model = chain((4, 4, 2), layers.Conv2D(3, 1, activation="softmax"))
    assert 0.9 < ll.export(model, path, "int8", noise(64, 4, 4, 2)).agreement <= 1


@pytest.mark.parametrize("has_samples", [True, False], ids=["samples", "noise"])
def test_the_damage_of_quantizing_is_told_apart_from_that_of_the_file(path, has_samples):
    # Independent inputs leave rounding nothing to compensate with, and long tails coarsen it.
    x, rng = noise(256, 64), np.random.default_rng(0)
    hidden = [layers.Conv2D(64, 1, activation="relu") for _ in range(3)]
    model = chain((64,), layers.Reshape((1, 1, 64)), *hidden, layers.Conv2D(16, 1))
    model.set_weights([rng.laplace(0, 0.1, w.shape) * (w.ndim > 1) for w in model.weights])
    coarse, samples = ll.quantize(model, x, weight_bits=4), x if has_samples else None
    report = ll.export(coarse, path, samples=samples)
    assert report.snr_db > 30 and "4-bit weights of layer" in report.warnings[0]
    assert report.quantization_snr_db == pytest.approx(snr_db(coarse(x), model(x)), abs=4)
    assert not ll.export(ll.quantize(model, x), path, samples=samples).warnings


def test_the_page_opens_with_warnings_and_the_costliest_layers(path):
    model = chain((8,), *(layers.Dense(8) for _ in range(6)))
    page = ll.export(model, path, "int8", X[:16]).to_html()
    warned, costliest, *_ = page.split("<h2>")[1:]
    assert "too few samples" in warned and "Clipped" in costliest
    assert costliest.count("<tr><td>") == 5
