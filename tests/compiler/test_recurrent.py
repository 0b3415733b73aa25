"""Recurrent layers, against Keras: whole clips, streams, integers and training."""

import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import lingvo_lite as ll
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.codegen.test_generated import STRICT, build
from tests.helpers import assert_close, chain, noise, randomized, snr_db, steps_off

pytestmark = pytest.mark.filterwarnings("ignore:.*destroy the mask")
SEQUENCES = {"return_sequences": True}
X, FRESH = noise(64, 6, 5), noise(8, 6, 5, seed=1)
X[::2, 4:] = X[1::4, :2] = FRESH[::2, 3:] = FRESH[1, 0] = 0
STACKS = {
    "lstm": lambda: [layers.LSTM(4)],
    "gru": lambda: [layers.GRU(4, **SEQUENCES)],
    "gru that resets first": lambda: [layers.GRU(4, reset_after=False, use_bias=False)],
    "simple": lambda: [layers.SimpleRNN(4, "relu", **SEQUENCES), layers.SimpleRNN(3)],
    "backwards": lambda: [layers.LSTM(3, go_backwards=True, **SEQUENCES)],
    "bidirectional": lambda: [
        layers.Bidirectional(layers.GRU(3, **SEQUENCES)),
        layers.Bidirectional(layers.LSTM(3), "ave"),
    ],
    "masked": lambda: [layers.Masking(), layers.GRU(4, **SEQUENCES), layers.LSTM(3)],
    "masked both ways": lambda: [
        layers.Masking(),
        layers.Bidirectional(layers.LSTM(3, **SEQUENCES)),
    ],
}


@pytest.mark.parametrize("name", STACKS)
def test_a_whole_clip_needs_no_loop_and_no_float(name, path):
    model = chain(X.shape[1:], *STACKS[name]())
    assert "WHILE" not in ll.export(model, path, batch_size=None).ops
    assert_close(ll.Runner(path)(FRESH), model(FRESH))
    assert not ll.export(model, path, "int8", X, target="micro").float_ops
    assert snr_db(ll.Runner(path, "micro")(FRESH), model(FRESH)) > 28


@pytest.mark.parametrize("name", ["lstm", "gru", "masked both ways"])
def test_training_rounds_as_the_file_does_and_stays_a_loop(name, path, tmp_path):
    model = chain(X.shape[1:], *STACKS[name](), layers.Dense(2))
    trained = ll.quantize(model, X)
    assert 25 < snr_db(trained(FRESH), model(FRESH)) < 60
    trained.compile(keras.optimizers.Adam(0.02), "mse")
    losses = trained.fit(X, np.ones_like(model(X)), 16, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    traced = tf.function(trained).get_concrete_function(tf.TensorSpec((None, 6, 5)))
    assert any("While" in op.type for op in traced.graph.get_operations())
    trained.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert not ll.export(loaded, path, target="micro").float_ops
    assert steps_off(trained, path, FRESH) < 0.15


def shared_input(x):
    return layers.Concatenate()([layers.GRU(2)(layers.Masking()(x)), layers.GRU(2)(x)])


def explicit_mask(x):
    return layers.GRU(2, **SEQUENCES)(x, mask=keras.ops.not_equal(x[:, :, 0], 0))


def residual(x):
    return layers.Add()([x, layers.Dense(5)(x)])


# Each of these is followed by a GRU, and says whether the mask can be followed that far.
ROUTES = {
    "through layers": (
        lambda: [layers.Masking(), layers.Dense(3), layers.BatchNormalization(), layers.ReLU()],
        True,
    ),
    "destroyed": (lambda: [layers.Masking(), layers.Conv1D(3, 1)], True),
    "other value": (lambda: [lambda x: x + 1, layers.Masking(1.0)], True),
    "input with and without": (lambda: [shared_input, layers.Reshape((2, 2))], True),
    "explicit": (lambda: [explicit_mask], True),
    "merged": (lambda: [layers.Masking(), residual], False),
    "out of a block": (lambda: [keras.Sequential([layers.Masking(), layers.Dense(3)])], False),
    "into a block": (lambda: [layers.Masking(), keras.Sequential([layers.Dense(3)])], False),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_mask_goes_where_keras_takes_it(route, path):
    make, is_followed = ROUTES[route]
    model = chain(X.shape[1:], *make(), layers.GRU(3))
    assert ("WHILE" not in ll.export(model, path).ops) == is_followed
    assert_close(ll.Runner(path)(FRESH), model(FRESH))


def test_an_embedding_masks_its_zeros(path, recwarn):
    tokens, x = keras.Input((4,), dtype="int32"), np.int32([[3, 0, 5, 0], [0, 0, 1, 2]])
    model = keras.Model(tokens, layers.LSTM(3)(layers.Embedding(9, 4, mask_zero=True)(tokens)))
    recwarn.clear()
    assert "WHILE" not in ll.export(randomized(model), path).ops
    assert not [warning for warning in recwarn if "mask" in str(warning.message)]
    assert_close(ll.Runner(path)(x), model(x))
    assert not ll.export(ll.quantize(model, x), path, target="micro").float_ops
    assert snr_db(ll.Runner(path, "micro")(x), model(x)) > 25


def test_the_weights_stand_once(path):
    sizes = [ll.export(chain((n, 64), layers.LSTM(64)), path).size_bytes for n in (2, 12)]
    assert sizes[1] - sizes[0] < 4 * 64 * 256 / 2


def test_states_go_in_and_out_with_one_scale_of_16_bits(path):
    inputs = [keras.Input(shape) for shape in ((6, 5), (4,), (4,))]
    outputs = layers.LSTM(4, return_state=True, **SEQUENCES)(inputs[0], initial_state=inputs[1:])
    model = randomized(keras.Model(inputs, list(outputs)))
    samples = [X, np.tanh(noise(64, 4)), noise(64, 4, seed=2)]
    assert not ll.export(model, path, "int8", samples).float_ops
    file = ModelFile.read(path)
    going_in, going_out = (
        [vars(file.quant(i)) for i in s[1:]] for s in (file.main.inputs, file.main.outputs)
    )
    assert going_in == going_out and going_in[0]["bits"] == 16
    assert min(map(snr_db, ll.Runner(path)(samples), model(samples))) > 30


@pytest.mark.parametrize(("padding", "frames"), [("causal", 1), ("valid", 2), ("valid", 4)])
@pytest.mark.parametrize("kind", [layers.GRU, layers.LSTM])
def test_a_stream_equals_the_clip(kind, padding, frames, path):
    front = layers.Conv1D(4, 4, padding=padding, activation="relu")
    model = chain((None, 5), front, kind(4, **SEQUENCES), layers.Conv1D(2, 1))
    x = noise(1, 20, 5)
    report = ll.export(model, path, stream_frames=frames, target="micro")
    assert_close(ll.Stream(path, "micro")(x)[:, report.warm_up :], model(x))
    assert report.receptive_field is None


def test_a_stream_that_waits_for_its_first_frames_becomes_c(path):
    model = chain((None, 5), layers.Conv1D(4, 4), layers.GRU(4, **SEQUENCES))
    ll.export(model, path, stream_frames=1, target="micro")
    ll.generate_c(path, path.parent)
    subprocess.run([build(path.parent, *STRICT, "net.c", "examples/net_test.c")], check=True)


@pytest.mark.parametrize("frames", [1, 4])
def test_a_last_output_comes_with_every_step(frames, path):
    model, x = chain((6, 5), layers.GRU(4), layers.Dense(3)), noise(1, 12, 5)
    ll.export(model, path, stream_frames=frames)
    assert_close(ll.Stream(path)(x)[:, -1], model.layers[2](model.layers[1](x)))


@pytest.mark.parametrize("kind", [layers.GRU, layers.LSTM])
def test_the_error_of_an_int8_stream_does_not_grow(kind, path):
    model, x = chain((None, 5), kind(8, **SEQUENCES), layers.Dense(4)), noise(1, 3000, 5, seed=3)
    assert not ll.export(model, path, "int8", noise(32, 40, 5), stream_frames=4).float_ops
    got, want = ll.Stream(path)(x), model.predict(x, verbose=0)
    first, last = (snr_db(got[:, part], want[:, part]) for part in (slice(500), slice(2500, None)))
    assert min(first, last) > 30 and last > first - 1


def test_a_stateful_layer_streams_from_zero_whatever_it_has_seen(path):
    rnn = layers.LSTM(3, stateful=True, **SEQUENCES)
    model, x = keras.Sequential([keras.Input((4, 5), batch_size=1), rnn]), noise(1, 12, 5)
    want = np.concatenate([model(part) for part in np.split(x, 3, 1)], 1)
    ll.export(model, path, stream_frames=2)
    assert_close(ll.Stream(path)(x), want)


def test_what_cannot_be_unrolled_or_streamed_is_explained(path):
    assert "WHILE" in ll.export(chain((513, 2), layers.GRU(2)), path).ops
    with pytest.raises(ValueError, match="'long' runs over 513 frames.*Pass stream_frames"):
        ll.export(ll.quantize(chain((513, 2), layers.GRU(2, name="long")), noise(2, 513, 2)), path)
    both = layers.Bidirectional(layers.GRU(2, **SEQUENCES), name="both")
    with pytest.raises(ValueError, match="'both/backward' cannot be streamed: it runs backwards"):
        ll.export(chain((6, 2), both), path, stream_frames=1)
