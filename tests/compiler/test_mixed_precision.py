import json

import keras
import numpy as np
import pytest
from keras import layers as L

import lingvo_lite as ll
from lingvo_lite.cli import main
from lingvo_lite.compiler.calibrate import mixed_precision
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.read import read
from lingvo_lite.tflite.summary import Summary
from tests.helpers import chain, noise, randomized, snr_db

pytestmark = pytest.mark.filterwarnings("ignore:Output")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def detector():
    keras.utils.set_random_seed(0)
    x = keras.Input((8,))
    boxes = L.Dense(4, "sigmoid", name="boxes")(x) * 640.0
    scores = L.Dense(10, "sigmoid", name="scores")(x)
    return keras.Model(x, L.Concatenate(name="detections")([boxes, scores]))


def with_an_outlier(shape=(8,), width=16, make=L.Dense):
    """One channel between "loud" and "deaf" is huge and unused, so it drowns the others."""
    keras.utils.set_random_seed(0)
    names = ("first", "loud", "deaf", "last")
    model = chain(shape, *(make(width, name=name) for name in names))
    loud, deaf = model.get_layer("loud"), model.get_layer("deaf")
    loud.bias.assign(np.eye(width)[0] * 300)
    kernel = deaf.kernel.numpy()
    kernel[..., 0, :] *= 1e-3
    deaf.kernel.assign(kernel)
    return model


def kept(report):
    return {layer.name: layer.precision for layer in report.kept_layers}


def fresh_db(model, path, shape=(8,), **options):
    x = noise(64, *shape, seed=5)
    return snr_db(ll.Runner(path, **options)(x), np.asarray(model(x)))


def blocks():
    inner = chain((4,), L.Dense(64, name="a"), L.Dense(32, name="b"))
    inner.name = "inner"
    tail = L.Dense(64, name="c"), L.BatchNormalization(name="norm"), L.ReLU(name="relu")
    return randomized(chain((4,), inner, *tail, L.Dense(32, name="d")))


@pytest.mark.parametrize(
    "name, precision, target, want",
    [
        ("inner", "int8", "litert", "ab"),
        ("norm", "int8", "micro", "c"),
        ("relu", "int16x8", "litert", "c"),
    ],
)
def test_float_layers_are_the_only_float_ops(path, name, precision, target, want):
    report = ll.export(blocks(), path, precision, noise(64, 4), float_layers=[name], target=target)
    assert report.float_ops == [f"FULLY_CONNECTED in {layer}" for layer in want]
    assert kept(report) == dict.fromkeys(want, "float32")


@pytest.mark.parametrize("precision", ["dynamic", "float16"])
def test_float_layers_keep_their_weights(path, precision):
    model = blocks()
    ll.export(model, path, precision, float_layers=["d"])
    stored = [model.get_layer("inner").get_layer("b"), model.get_layer("d")]
    found = [layer.kernel.numpy().T.tobytes() in path.read_bytes() for layer in stored]
    assert found == [False, True]


def test_a_layer_inside_an_unknown_one_keeps_that_in_float(path):
    model = chain((3, 4), L.TimeDistributed(L.Dense(4, name="inside"), name="outside"))
    report = ll.export(model, path, "int8", noise(64, 3, 4), float_layers=["inside"])
    assert fresh_db(model, path, (3, 4)) > 100 and report.kept_layers


@pytest.mark.parametrize(
    "options, text",
    [
        ({"float_layers": ["detection"]}, "'detection', which is no layer.*detections"),
        ({"float_layers": "boxes"}, "must be a list of layer names"),
        ({"min_snr_db": float("nan")}, "must be a number of decibels"),
        ({"min_snr_db": 25}, "'detections' has .* dB, because .* are int8.*float_io=True"),
        ({"min_snr_db": 170, "precision": "float16"}, "below min_snr_db=170"),
    ],
)
def test_refusals(path, options, text):
    model = detector() if "precision" not in options else chain((8,), L.Dense(16))
    with pytest.raises(ValueError, match=text):
        ll.export(model, path, **{"precision": "int8"} | options, samples=noise(64, 8))
    assert not path.exists()


@pytest.mark.parametrize("options", [{"min_snr_db": 25}, {"float_layers": ["detections"]}])
def test_scores_beside_boxes_survive(path, options):
    model, x = detector(), noise(64, 8, seed=1)
    report = ll.export(model, path, "int8", noise(256, 8), float_io=True, **options)
    assert list(kept(report)) == ["detections"]
    assert snr_db(ll.Runner(path)(x)[:, 4:], np.asarray(model(x))[:, 4:]) > 25


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_only_the_layers_around_an_outlier_get_16_bits(path, target):
    model = with_an_outlier()
    report = ll.export(model, path, "int8", noise(256, 8), min_snr_db=22, target=target)
    assert kept(report).keys() == {"loud", "deaf"} and kept(report)["loud"] == "int16x8"
    file = Summary.of(read(ModelFile.read(path)))
    assert [port.stored_dtype for port in file.inputs + file.outputs] == ["int8", "int8"]
    assert not report.float_ops
    assert fresh_db(model, path) > 22
    loud = report.kept_layers[0]
    assert loud.macs_share == pytest.approx(16 / (8 + 3 * 16)) and loud.weight_bytes >= 256
    assert f"loud in int16x8: {loud.weight_bytes} bytes" in str(report)


def test_large_layers_avoid_the_slow_16_bit_kernels_of_litert(path, monkeypatch):
    monkeypatch.setattr(mixed_precision, "_MOST_16X8_MACS", 1000)
    model = with_an_outlier(width=32)
    report = ll.export(model, path, "int8", noise(256, 8), min_snr_db=22)
    assert kept(report) == {"loud": "dynamic", "deaf": "float32"}
    assert fresh_db(model, path) > 22


def test_a_file_that_is_good_enough_is_left_alone(path, tmp_path):
    model, plain = chain((8,), L.Dense(8, "relu"), L.Dense(4)), tmp_path / "plain.tflite"
    assert not ll.export(model, path, "int8", noise(64, 8), min_snr_db=15).kept_layers
    ll.export(model, plain, "int8", noise(64, 8))
    assert path.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("precision", ["int8", "int16x8"])
def test_a_high_figure_gives_the_models_own_weights(path, precision):
    model = randomized(chain((8,), L.Dense(16, "relu"), L.Dense(4)))
    ll.export(model, path, precision, noise(64, 8) + 1, min_snr_db=100, float_io=True)
    assert fresh_db(model, path) > 100


def test_a_shortfall_on_unseen_samples_keeps_more_layers(path, monkeypatch):
    run = mixed_precision._Search.run

    def careless_at_first(search):
        return run(search) if search._goal.margin_db > 1 else None

    monkeypatch.setattr(mixed_precision._Search, "run", careless_at_first)
    model = with_an_outlier()
    assert ll.export(model, path, "int8", noise(64, 8), min_snr_db=20).kept_layers
    assert fresh_db(model, path) > 20


@pytest.mark.parametrize("options", [{"min_snr_db": 22}, {"float_layers": ["loud", "deaf"]}])
def test_a_stream_keeps_the_state_between_its_kept_layers_precise(path, options):
    def causal(width, name):
        return L.Conv1D(width, 2, padding="causal", name=name)

    model = with_an_outlier((12, 4), 8, causal)
    report = ll.export(model, path, "int8", noise(64, 12, 4), stream_frames=2, **options)
    assert kept(report).keys() == {"loud", "deaf"}
    x, stream = noise(1, 12, 4, seed=3), ll.Stream(path)
    got = np.concatenate([stream(frames) for frames in np.split(x, 6, 1)], 1)
    assert snr_db(got, np.asarray(model(x))) > 22


def test_the_command_line_reports_the_kept_layers(tmp_path, capsys):

    detector().save(model := tmp_path / "model.keras")
    np.save(samples := tmp_path / "x.npy", noise(64, 8))
    flags = "--precision=int8 --float-io --json --min-snr-db=25 --float-layers=boxes,scores"
    main(["export", str(model), f"--samples={samples}", *flags.split()])
    layers = json.loads(capsys.readouterr().out)["kept_layers"]
    assert {layer["name"] for layer in layers} == {"boxes", "scores", "detections"}
    shares = {layer["name"]: layer["macs_share"] for layer in layers}
    assert shares["scores"] == pytest.approx(shares["boxes"] * 10 / 4) and shares["scores"] > 0.5
