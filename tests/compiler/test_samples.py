"""How samples are drawn from a data set, and which ones get a warning."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from lingvo_lite.compiler.calibrate.sample_checks import sample_warnings
from lingvo_lite.compiler.evaluate import sampling
from lingvo_lite.compiler.evaluate.samples import Samples
from lingvo_lite.compiler.evaluate.sampling import gather
from lingvo_lite.compiler.tracing import tracer
from tests.helpers import chain, noise

SORTED = np.arange(20_000)[:, None]


class Sorted(keras.utils.PyDataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        return SORTED[index * 100 : (index + 1) * 100], "labels"


SOURCES = {
    "tf.data": lambda: tf.data.Dataset.from_tensor_slices((SORTED, SORTED)).batch(100),
    "iterator": lambda: iter(np.split(SORTED, 200)),
    "one batch": lambda: iter([SORTED]),
    "PyDataset": Sorted,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_long_data_is_drawn_from_all_over(kind):
    drawn = np.concatenate(gather(SOURCES[kind]())).ravel()
    assert len(set(drawn)) == 1024
    assert np.bincount(drawn // 5000).min() > 220
    assert np.bincount(drawn % 4).min() > 200  # Classes may also take turns.


def test_short_data_is_kept_whole_with_its_nesting():
    batches = [{"a": noise(3, length), "b": noise(3)} for length in (2, 5)]
    np.testing.assert_equal(gather(iter(batches)), batches)


def test_endless_data_is_read_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_BATCHES", 500)
    drawn = np.concatenate(gather(np.full((8, 1), index) for index in itertools.count()))
    assert (len(drawn), drawn.min(), drawn.max() // 5) == (1024, 0, 99)


def notes(model, x):
    graph = tracer.trace(model)
    return " ".join(sample_warnings(model, graph, Samples([x], graph), insists=True))


PIXELS = np.random.default_rng(0).random((40, 6, 6, 3), np.float32)


def with_normalization(x):
    norm = layers.Normalization(mean=x.mean(), variance=x.var(), name="first")
    return chain(x.shape[1:], norm, layers.Conv2D(4, 3))


def with_batch_norm(x):
    norm = layers.BatchNormalization(momentum=0.0, name="first")
    model = chain(x.shape[1:], layers.Conv2D(8, 3), norm, layers.BatchNormalization())
    model(x, training=True)
    return model


def with_rescaling(x):
    return chain(x.shape[1:], layers.Rescaling(2 / round(x.max()), -1, name="first"))


@pytest.mark.parametrize("make", [with_normalization, with_batch_norm, with_rescaling])
@pytest.mark.parametrize(("right", "wrong"), [(1, 255), (255, 1)])
def test_a_scale_that_contradicts_the_model_is_named(make, right, wrong):
    model = make(PIXELS * right)
    assert not notes(model, PIXELS * right)
    assert "contradicts layer 'first'" in notes(model, PIXELS * wrong)


@pytest.mark.parametrize("scale", [1e-3, 1, 255])
def test_statistics_that_were_never_learned_contradict_nothing(scale):
    for width in (2, 8, 32):
        stack = layers.Normalization(), layers.Conv2D(width, 3), layers.BatchNormalization()
        model = keras.Sequential([keras.Input((6, 6, 3)), *stack])
        assert not notes(model, PIXELS * scale)
        assert not notes(chain((6, 6, 3), *stack[1:]), PIXELS * scale)


def test_an_outlier_is_named_but_varying_loudness_is_not():
    model, x = chain((64,), layers.Dense(2)), noise(100, 64)
    assert not notes(model, x * np.geomspace(1e-3, 1, 100)[:, None])
    assert not notes(model, x * np.exp(1.5 * noise(100, 1)))
    x[17] *= 255
    assert "1 of 100 examples, such as number 17" in notes(model, x)


def test_constant_samples_are_named_but_constant_paddings_are_not():
    inputs = [keras.Input((4,), name="data"), keras.Input((4,), name="keep")]
    model = keras.Model(inputs, layers.Dense(4)(inputs[0]) * inputs[1])
    assert not notes(model, [noise(9, 4), np.ones((9, 4))])
    assert "'data' are constant" in notes(model, [np.ones((9, 4)), noise(9, 4)])


def test_fractions_for_an_integer_input_are_named():
    model = keras.Sequential([keras.Input((6, 6, 3), dtype="uint8"), layers.Rescaling(1 / 255)])
    assert not notes(model, np.round(PIXELS * 255))
    assert "its type uint8 turns into 0" in notes(model, PIXELS)
