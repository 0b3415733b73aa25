"""int4 weights without training."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.compiler.calibrate.int4 import worth_keeping
from lingvo_lite.ops.fake_quant import rounding
from lingvo_lite.tflite.flatbuffer import ModelFile
from tests.compiler.test_micro_ports import port_faults
from tests.helpers import chain, noise, randomized, snr_db, steps_off

pytestmark = pytest.mark.filterwarnings("ignore:.* signal-to-noise")


def related(count, *shape, seed=0):
    """Channels that move together, as real features do."""
    return noise(count, *shape[:-1], 3, seed=seed) @ noise(3, shape[-1], seed=9) + 1


X, UNSEEN = related(32, 6, 6, 16), related(32, 6, 6, 16, seed=1)


def stack():
    return chain(
        X.shape[1:],
        layers.Conv2D(16, 3, padding="same", use_bias=False, name="first"),
        layers.BatchNormalization(name="norm"),
        layers.ReLU(),
        layers.DepthwiseConv2D(2, name="depthwise"),
        layers.Conv2D(32, 3, activation="relu", name="wide"),
        layers.Dense(16, name="head"),
    )


def kernel_types(path):
    file = ModelFile.read(path)
    names = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
    return [file.dtype(op.inputs[1]) for op in file.operators if file.op_name(op) in names]


def test_it_beats_nearest_rounding_and_the_report_lists_what_stayed(path):
    model = stack()
    before = model.get_weights()
    report = ll.export(model, path, "int8", X, weight_bits=4)
    nearest = keras.models.clone_model(model)
    nearest.set_weights(before)
    for name in "first", "wide":
        kernel = nearest.get_layer(name).kernel
        step = np.abs(kernel).max((0, 1, 2)) / 7
        kernel.assign(np.rint(kernel / step) * step)
    want = model(UNSEEN)
    assert snr_db(ll.Runner(path)(UNSEEN), want) > snr_db(nearest(UNSEEN), want) + 4
    assert kernel_types(path) == ["int4", "int8", "int4", "int8"]
    assert report.weight_bits == {"first": 4, "depthwise": 8, "wide": 4, "head": 8}
    assert [(k.name, k.precision) for k in report.kept_layers] == [
        ("depthwise", "int8"),
        ("head", "int8"),
    ]
    assert "depthwise in int8" in str(report) and "depthwise in int8" in report.to_html()
    assert all(map(np.array_equal, before, model.get_weights()))


def test_the_layers_with_most_noise_for_their_size_are_kept():
    assert worth_keeping([1, 50, 1, 9], [10, 70, 10, 10]) == {3}
    assert worth_keeping([5, 1, 1, 9], [10, 70, 10, 10]) == {0, 3}
    assert not worth_keeping([1] * 10, [10] * 10)


def test_a_dict_chooses_layers_and_blocks(path):
    x = keras.Input(X.shape[1:])
    block = keras.Sequential([layers.Conv2D(8, 1, name=n) for n in "ab"], name="block")
    y = block(x)
    siblings = [layers.Conv2D(8, 1, name=name)(y) for name in ("left", "right")]
    model = keras.Model(x, layers.Dense(4, name="head")(layers.Concatenate()(siblings)))
    chosen = {"block": 4, "b": 8, "right": 4, "head": 4}
    want = {"a": 4, "b": 8, "left": 8, "right": 4, "head": 4}
    assert ll.export(model, path, "int8", X, weight_bits=chosen).weight_bits == want
    assert sorted(kernel_types(path)) == ["int4"] * 3 + ["int8"] * 2
    trained = ll.quantize(model, X, chosen)
    assert ll.export(trained, path).weight_bits == want
    assert steps_off(trained, path, X) < 0.5


@pytest.mark.parametrize("call", [ll.export, ll.quantize])
@pytest.mark.parametrize(
    ("weight_bits", "message"),
    [
        (2, "weight_bits=2 must be 8 or 4"),
        (4.0, "must be 8 or 4"),
        (["first"], "or a dict"),
        ({"first": "4"}, "must be 8 or 4"),
        ({"frist": 4}, "weight_bits has 'frist', which is no layer.*'first'"),
        ({"norm": 4}, "'norm', which has no kernel"),
    ],
)
def test_wrong_widths_are_refused(call, weight_bits, message, path):
    arguments = (path, "int8", X) if call is ll.export else (X,)
    with pytest.raises(ValueError, match=message):
        call(stack(), *arguments, weight_bits=weight_bits)


def test_it_needs_int8_samples_and_a_float_model(path):
    model = chain((16,), layers.Dense(4))
    with pytest.raises(ValueError, match="Use precision='int8'"):
        ll.export(model, path, "int16x8", X[:, 0, 0], weight_bits=4)
    with pytest.raises(ValueError, match="needs `samples`"):
        ll.export(model, path, "int8", weight_bits=4)
    with pytest.raises(ValueError, match="Give weight_bits to ll.quantize"):
        ll.export(ll.quantize(model, X[:, 0, 0]), path, weight_bits=4)


def test_it_suits_the_ports_of_micro(path):
    model = chain(
        X.shape[1:],
        layers.Conv2D(18, 2, groups=2, dilation_rate=2, name="grouped"),
        layers.Conv2D(5, 1, name="thin"),
        layers.DepthwiseConv2D(2, depth_multiplier=2, name="odd"),
        layers.Flatten(),
        layers.Dense(7, name="head"),
    )
    every = dict.fromkeys(["grouped", "thin", "odd", "head"], 4)
    report = ll.export(model, path, "int8", X, target="micro", weight_bits=every)
    assert report.weight_bits == every | {"odd": 8} and not port_faults(path)
    assert [layer.name for layer in report.kept_layers] == ["odd"]
    assert snr_db(ll.Runner(path, "micro")(UNSEEN), model(UNSEEN)) > 20
    assert ll.generate_c(path, path.parent / "c").flash_bytes


@pytest.mark.parametrize("options", [{"stream_frames": 2}, {"batch_size": None}])
def test_sequences(options, path):
    causal = layers.Conv1D(16, 3, padding="causal", dilation_rate=2, activation="relu")
    model = chain((None, 16), causal, layers.Dense(16))
    x, unseen = related(32, 12, 16), related(1, 12, 16, seed=1)
    ll.export(model, path, "int8", x, weight_bits={n.name: 4 for n in model.layers[1:]}, **options)
    assert kernel_types(path) == ["int4", "int4"]
    if "stream_frames" in options:
        stream = ll.Stream(path)
        got = np.concatenate([stream(part) for part in np.split(unseen, 6, 1)], 1)
    else:
        got = ll.Runner(path)(unseen)
    assert snr_db(got, model(unseen)) > 22


def test_a_layer_that_is_called_twice_is_stored_once(path):
    twice = layers.Conv2D(16, 3, padding="same", activation="tanh")
    ll.export(chain(X.shape[1:], twice, twice), path, "int8", X, weight_bits=4)
    assert kernel_types(path) == ["int4", "int4"] and path.stat().st_size < 2 * 9 * 16 * 16 * 0.9


def test_min_snr_db_gives_a_kept_layer_its_weights_back(path):
    model = chain(X.shape[1:], layers.Conv2D(16, 1, name="only"))
    x = noise(*X.shape)
    report = ll.export(model, path, "int8", x, weight_bits=4, min_snr_db=33)
    assert report.weight_bits == {"only": 8}


def test_training_starts_from_the_rounded_weights(path):
    model = stack()
    model.get_layer("norm").gamma.assign(np.linspace(-1, 2, 16))
    start, want = ll.quantize(model, X, 4), model(UNSEEN)
    nearest = ll.quantize(model, None, 4)
    with rounding(False):
        assert snr_db(start(UNSEEN), want) > snr_db(nearest(UNSEEN), want) + 3
    start.save(path.with_suffix(".keras"))
    report = ll.export(keras.saving.load_model(path.with_suffix(".keras")), path, samples=UNSEEN)
    assert report.quantization_snr_db == pytest.approx(snr_db(start(UNSEEN), want), abs=1)


def test_the_flag(command, tmp_path):
    model = randomized(keras.Sequential([keras.Input((16,)), layers.Dense(8, name="head")]))
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", X[:, 0, 0])
    words = "export", tmp_path / "model.keras", "--samples", tmp_path / "x.npy", "--precision=int8"
    for bits in "4", "head=4":
        data = json.loads(command(*words, "--json", "--weight-bits", bits))
        assert data["weight_bits"] == {"head": 4}
