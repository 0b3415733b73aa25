import random

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.compiler.streaming.timeline import Timeline
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.helpers import assert_close, assert_exports, chain, make, noise, randomized, snr_db


def causal(filters=4, size=3, **options):
    return layers.Conv1D(filters, size, padding="causal", **options)


def residual_blocks(x):
    for rate in (1, 2, 4, 8):
        settings = {"causal_convolution": True, "dilation_rate": (rate, 1)}
        conv = make(
            ll.layers.DepthwiseConv2DLayer, f"d{rate}", filter_shape=(3, 3, None, 1), **settings
        )
        narrow = make(
            ll.layers.Conv2DLayer, f"n{rate}", filter_shape=(1, 1, None, 3), filter_stride=(1, 2)
        )
        x = narrow(x + conv(x))
    return x


def split(x):
    return layers.Concatenate()([causal()(x[..., :2]), x[..., 2:]])


CAUSAL = {
    "dilated": lambda: chain((None, 3), causal(activation="relu"), causal(dilation_rate=4)),
    "residual_blocks": lambda: chain((24, 9, 2), residual_blocks),
    "strided": lambda: chain((24, 3), causal(strides=2), causal(4, 1, strides=2), causal()),
    "padded": lambda: chain(
        (24, 5, 2), layers.ZeroPadding2D(((2, 0), (1, 1))), layers.Conv2D(3, 3)
    ),
    "sliced": lambda: chain((24, 4), split, layers.Activation("mish"), layers.Dense(2)),
    "distributed": lambda: chain(
        (None, 4, 2),
        layers.TimeDistributed(layers.Flatten()),
        causal(),
        layers.TimeDistributed(layers.Dense(2)),
    ),
    "pooled": lambda: chain(
        (24, 3),
        causal(),
        layers.MaxPooling1D(2),
        layers.ZeroPadding1D((2, 0)),
        layers.AveragePooling1D(3, 1),
    ),
}


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.parametrize("runtime", ["litert", "micro"])
def test_a_stream_equals_the_whole_clip(name, runtime, path):
    model = CAUSAL[name]()
    x = noise(1, 24, *model.input_shape[2:])
    assert ll.export(model, path, stream_frames=4, target=runtime).warm_up == 0
    stream = ll.Stream(path, runtime)
    assert_close(
        np.concatenate([stream(part) for part in np.split(x, [1, 1, 7, 18], 1)], 1), model(x)
    )
    stream.reset()
    assert_close(stream(x), model(x))


@pytest.mark.parametrize("name", ["dilated", "residual_blocks", "strided", "pooled"])
@pytest.mark.parametrize("is_trained", [False, True])
def test_an_int8_stream_is_within_a_step_of_the_whole_file(name, is_trained, path, tmp_path):
    model, whole = CAUSAL[name](), tmp_path / "whole.tflite"
    x = noise(16, 24, *model.input_shape[2:])
    model = ll.quantize(model, x) if is_trained else model
    ll.export(model, whole, "int8", x)
    report = ll.export(model, path, "int8", x, stream_frames=4)
    assert not report.float_ops and "QUANTIZE" not in report.ops
    file = ModelFile.read(path)
    params = [[vars(file.quant(i)) for i in side] for side in (file.main.inputs, file.main.outputs)]
    assert params[0][1:] == params[1][1:]
    assert (
        np.abs(ll.Stream(path)(x[:1]) - ll.Runner(whole)(x[:1])).max()
        < 1.01 * params[1][0]["scale"]
    )


def valid_stack(seed):
    rng, stride = random.Random(seed), 1
    x = inputs = keras.Input((rng.randrange(40, 48), 3))
    for _ in range(3):
        size, step = rng.choice([1, 2, 3]), rng.choice([1, 1, 2])
        if step == 1 and rng.random() < 0.5:
            cut = rng.randrange(size)
            x = layers.Conv1D(3, size)(x) + layers.Cropping1D((cut, size - 1 - cut))(x)
        else:
            x = rng.choice([layers.Conv1D(3, size, step), layers.MaxPooling1D(size, step)])(x)
        stride *= step
    head = rng.choice([layers.Flatten(), layers.GlobalAveragePooling1D(), lambda x: x[:, -1]])
    return randomized(keras.Model(inputs, layers.Dense(2)(head(x)))), stride * rng.choice([1, 3])


@pytest.mark.parametrize("seed", range(12))
def test_a_windowed_head_equals_the_model_on_the_latest_window(seed, path):
    model, frames = valid_stack(seed)
    size, x = model.input_shape[1], noise(1, 96, 3)
    assert ll.export(model, path, stream_frames=frames).warm_up == size - 1
    windows = np.concatenate([x[:, end - size : end] for end in range(48, 97, frames)])
    assert_close(ll.Stream(path)(x)[0, -len(windows) :], model(windows))


def test_valid_convolutions_report_their_warm_up(path):
    model = chain((None, 2), layers.Conv1D(3, 3), layers.Conv1D(3, 3, dilation_rate=2))
    assert_exports(model, path, noise(1, 9, 2))
    report, x = ll.export(model, path, stream_frames=1), noise(1, 20, 2)
    assert (report.receptive_field, report.warm_up, report.state_bytes) == (
        7,
        6,
        4 * (2 * 2 + 4 * 3),
    )
    assert_close(ll.Stream(path)(x)[:, 6:], model(x))


def test_padding_behind_a_valid_convolution_settles(path):
    model, x = chain((None, 2), layers.Conv1D(3, 3), causal()), noise(1, 20, 2)
    assert ll.export(model, path, stream_frames=2).warm_up == 4
    assert_close(ll.Stream(path)(x)[:, 4:], model(x)[:, 2:])


def pooled(*body):
    return chain((13, 3), *body, layers.GlobalAveragePooling1D(), layers.Dense(2))


def on_later_windows(model, path, frames):
    """Returns what the stream and the model give for windows that are not the first."""
    size, x = model.input_shape[1], noise(1, 48, *model.input_shape[2:], seed=1)
    windows = np.concatenate([x[:, end - size : end] for end in range(24, 49, frames)])
    return ll.Stream(path)(x)[0, -len(windows) :], model(windows)


RESTARTING = {
    "tcn": lambda: randomized(ll.models.tcn((21, 5, 1), 3, 8, (1, 2)).Instantiate()),
    "flattened": lambda: chain((13, 3), causal(strides=2), layers.Flatten()),
    "behind_valid": lambda: pooled(layers.Conv1D(4, 3, 2), lambda x: x + causal()(x)),
    "recurrent": lambda: pooled(layers.Conv1D(4, 3), layers.GRU(4, return_sequences=True)),
    "distributed": lambda: pooled(causal(), layers.TimeDistributed(layers.Dense(3))),
    "last_frame": lambda: chain((13, 3), causal(dilation_rate=8), lambda x: x[:, -1]),
}


@pytest.mark.parametrize("name", RESTARTING)
def test_a_head_behind_padding_equals_the_model_on_later_windows(name, path):
    model = RESTARTING[name]()
    assert "recomputed in each step" in str(ll.export(model, path, stream_frames=4))
    assert_close(*on_later_windows(model, path, 4))


@pytest.mark.parametrize("name", ["behind_valid", "recurrent"])
def test_a_recomputed_window_is_integer(name, path):
    model = RESTARTING[name]()
    report = ll.export(model, path, "int8", noise(64, 13, 3), stream_frames=2, target="micro")
    assert not report.float_ops and snr_db(*on_later_windows(model, path, 2)) > 25


def test_padding_that_the_head_never_sees_is_not_recomputed(path):
    model = chain((13, 3), causal(dilation_rate=6), lambda x: x[:, -1])
    assert ll.export(model, path, stream_frames=1).macs == 3 * 3 * 4
    assert_close(*on_later_windows(model, path, 1))


def test_the_check_sees_a_stream_that_is_right_only_on_the_first_window(path, monkeypatch):
    monkeypatch.setattr(Timeline, "_bound_to_the_window", lambda self: set())
    with pytest.raises(ValueError, match="is off by"):
        ll.export(pooled(causal()), path, stream_frames=1)


def test_frames_beside_a_head_stream_unless_they_share_its_padding(path):
    x = keras.Input((13, 3))
    frames, pool = causal(name="l")(x), layers.GlobalAveragePooling1D()
    ll.export(keras.Model(x, [frames, pool(x)]), path, stream_frames=2)
    with pytest.raises(ValueError, match="'l'.*Export each output as a model of its own"):
        ll.export(keras.Model(x, [frames, pool(frames)]), path, stream_frames=1)
    for output in frames, pool(frames):
        ll.export(keras.Model(x, output), path, stream_frames=1)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            lambda: layers.Conv1D(2, 5, padding="same", name="l"),
            "'l'.* 2 future frames. Make it causal",
        ),
        (lambda: layers.Conv1D(2, 2, 2, name="l"), "'l'.* stream_frames=3. Use a multiple of 2"),
        (lambda: layers.RNN(layers.GRUCell(2), True, name="l"), "'l'.*other frames"),
        (
            lambda: lambda x: layers.Multiply(name="l")([x, keras.ops.mean(x, 1, True)]),
            "'l'.*whole clip",
        ),
    ],
)
def test_what_cannot_stream_is_refused_by_name(layer, message, path):
    with pytest.raises(ValueError, match=message):
        ll.export(chain((12, 2), layer()), path, stream_frames=3)


def test_padding_that_two_convolutions_share_has_a_warm_up(path):
    model, x = (
        chain((20, 2), layers.ZeroPadding1D((4, 0)), layers.Conv1D(3, 3), layers.Conv1D(3, 3)),
        noise(1, 20, 2),
    )
    assert ll.export(model, path, stream_frames=1).warm_up == 4
    assert_close(ll.Stream(path)(x)[:, 4:], model(x)[:, 4:])


def test_a_head_may_flatten_one_channel(path):
    model, x = (
        chain((8, 2), layers.Conv1D(1, 3), layers.Flatten(), layers.Dense(2)),
        noise(1, 11, 2),
    )
    ll.export(model, path, stream_frames=np.int64(1))
    assert_close(ll.Stream(path)(x)[:, -1], model(x[:, 3:]))


def test_an_open_length_is_refused_where_sizes_must_be_fixed(path, tmp_path):
    model = chain((None, 3), causal())
    with pytest.raises(ValueError, match="Micro needs fixed sizes.*stream_frames"):
        ll.export(model, path, target="micro")
    with pytest.raises(ValueError, match="C needs fixed sizes"):
        ll.generate_c(ll.export(model, path).path, tmp_path)
