"""Features that work alone must work together. A refusal fails these tests."""

import random
import re
import sys
import traceback

import keras
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.compiler.tracing import tracer
from tests.compiler.random_models import Maker, random_model
from tests.helpers import assert_close, chain, inputs_for, make, noise, randomized, snr_db

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def causal_model(seed):
    maker = Maker(seed, rank=1)

    def conv(x, filters=8):
        options = {"padding": "causal", "dilation_rate": maker.pick(1, 2)}
        return layers.Conv1D(filters, maker.pick(2, 3), activation=maker.activation(), **options)(x)

    def recurrent(x):
        return maker.pick(layers.GRU, layers.LSTM)(4, return_sequences=True)(x)

    def residual(x):
        return layers.Add()([x, conv(x, x.shape[-1])])

    x = conv(inputs := keras.Input((6, 3)))
    for _ in range(3):
        x = maker.pick(conv, residual, recurrent, maker.add_batch_norm, maker.add_scale)(x)
    return randomized(keras.Model(inputs, x), seed)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_chain_of_features(seed, path, tmp_path):
    rng, is_streamed = random.Random(seed), seed % 2 == 0
    model = causal_model(seed) if is_streamed else random_model(seed, steps=3)
    wide = layers.Dense(16, "relu")(model.outputs[0])  # So that some channels can be removed.
    model = keras.Model(model.input, layers.Dense(3)(wide))
    x = inputs_for(model, 64)

    def shrunk(model):
        return ll.shrink(model, x, macs=ll.export(model, path).macs - 1)

    def reloaded(model):
        model.save(tmp_path / "model.keras")
        again = ll.load_model(tmp_path / "model.keras")
        assert_close(again(x), model(x))
        return again

    for step in rng.sample([shrunk, reloaded, ll.optimize], rng.randint(1, 3)):
        model = step(model)
    precision = rng.choice(["float32", "int8", "trained"])
    if precision == "trained":
        model, precision = ll.quantize(model, x), "int8"
        model = rng.choice([reloaded, ll.optimize])(model)
    frames = rng.choice([1, 2]) if is_streamed else None
    ll.export(model, path, precision, x, stream_frames=frames, float_io=True)
    got = ll.Stream(path)(x[:1]) if is_streamed else ll.Runner(path)(x)
    want = model(x[:1] if is_streamed else x)
    assert snr_db(got, want) > (80 if precision == "float32" else 15)
    ll.generate_c(path, tmp_path / "c", optimize=rng.choice(["speed", "ram"]))


def test_shrinking_traces_once(monkeypatch):
    traced, trace = [], tracer.trace
    monkeypatch.setattr(tracer, "trace", lambda *a, **k: traced.append(a) or trace(*a, **k))
    model = chain((8,), layers.Dense(32, "relu"), layers.Dense(2))
    assert ll.shrink(model, noise(64, 8), macs=200).count_params() < 250
    assert len(traced) == 1


def test_a_streamed_lstm_of_open_length_takes_min_snr_db(path):
    lstm = layers.LSTM(8, return_sequences=True)
    model = chain((None, 3), layers.Conv1D(8, 3, padding="causal"), lstm, layers.Dense(2))
    x, options = noise(32, 12, 3), {"stream_frames": 1, "float_io": True}
    goal = ll.export(model, path, "int8", x, **options).snr_db + 3
    assert ll.export(model, path, "int8", x, min_snr_db=goal, **options).snr_db >= goal


def test_a_delayed_copy_before_a_gru_streams(path):
    inputs, x = keras.Input((8, 3)), noise(1, 8, 3)
    previous = layers.Cropping1D((0, 1))(layers.ZeroPadding1D((1, 0))(inputs))
    y = layers.GRU(4, return_sequences=True)(layers.Concatenate()([inputs, previous]))
    ll.export(model := keras.Model(inputs, y), path, stream_frames=1)
    assert_close(ll.Stream(path)(x), model(x))


def test_a_long_streaming_step_is_told_to_be_shorter(path):
    model = chain((None, 3), layers.GRU(2, return_sequences=True, name="gru"))
    with pytest.raises(ValueError, match="'gru' runs over 1000 frames.*Lower stream_frames=1000"):
        ll.export(model, path, stream_frames=1000)


def test_a_copy_that_is_too_deep_for_keras_says_which_limit_works():
    model = chain((2,), *(layers.Dense(2, kernel_initializer="identity") for _ in range(120)))
    usual, depth = sys.getrecursionlimit(), len(traceback.extract_stack())
    try:
        sys.setrecursionlimit(depth + 150)
        with pytest.raises(ValueError, match="recursion limit") as refusal:
            ll.quantize(model, None)
        sys.setrecursionlimit(int(re.search(r"limit\((\d+)\)", str(refusal.value))[1]))
        assert len(ll.quantize(model, None).layers) > 240
    finally:
        sys.setrecursionlimit(usual)


def test_a_layer_that_concatenates_trains_in_integers(path):
    class Both(ll.layers.BaseLayer):
        def __init__(self, params):
            super().__init__(params)
            self.CreateChild("fc", ll.layers.FCLayer.Params().Set(output_dim=4))

        def _CreateLayerVariables(self):
            self.CreateVariable("gain", ll.WeightParams([8], ll.WeightInit.Constant(1.0)))

        def FProp(self, theta, inputs):
            joined = keras.ops.concatenate([inputs, self.fc.FProp(theta.fc, inputs)], -1)
            return theta.gain * joined

    trained = ll.quantize(chain((4,), make(Both)), noise(64, 4))
    assert not any(isinstance(layer, Both) for layer in trained.layers)
    assert not ll.export(trained, path).float_ops
