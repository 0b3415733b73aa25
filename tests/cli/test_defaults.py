"""What the commands do when a flag is left out, and what they let through to a terminal."""

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import lingvo_lite as ll
from tests.helpers import chain, noise

COLOUR = np.array([0, 51, 255])
SHAPE = (2, 4, 3)
CONV = """layer { name: "c" type: "Convolution" bottom: "data" top: "c"
    convolution_param { num_output: 4 kernel_size: 1 } }"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (9, 7), tuple(COLOUR)).save("a.png")


@pytest.fixture
def dumped_pixel(command, tmp_path):
    def read(model, *flags):
        words = "--samples", "a.png", "-o", "dump", "--format", "npy", "--layout", "hwc"
        command("dump", model, *words, *flags)
        return np.load(tmp_path / "dump/data.npy").reshape(-1, 3)[0]

    return read


def saved(*front, path="m.keras"):
    model = keras.Sequential([keras.Input(SHAPE, name="data"), *front, layers.Conv2D(2, 1)])
    model.save(path)
    return model


@pytest.mark.parametrize(
    "front",
    [
        lambda: [layers.Rescaling(1 / 127.5, -1)],
        lambda: [layers.RandomFlip(), layers.Resizing(3, 3), layers.Rescaling(1 / 255)],
        lambda: [layers.Normalization(mean=[124, 116, 104], variance=[3300] * 3)],
        lambda: [layers.Rescaling(1, -120)],
    ],
)
def test_a_model_that_scales_pixels_gets_them_as_they_are(front, dumped_pixel):
    saved(*front())
    np.testing.assert_allclose(dumped_pixel("m.keras"), COLOUR)


@pytest.mark.parametrize("front", [list, lambda: [layers.Rescaling(2, -1)]])
def test_pictures_are_refused_until_their_range_is_known(front, command, tmp_path):
    saved(*front())
    words = "export", "m.keras", "--samples", "a.png"
    assert "Give --normalization" in command(*words, status=1)
    assert not (tmp_path / "m.tflite").exists()
    command(*words, "--normalization", "0,255")


def test_a_file_s_metadata_tells_the_range(command, dumped_pixel):
    ll.export(saved(), "m.tflite", normalization=(127.5, 127.5))
    np.testing.assert_allclose(dumped_pixel("m.tflite"), COLOUR / 127.5 - 1, atol=1e-6)
    command("compare", "m.keras", "m.tflite", "--samples", "a.png")


def test_a_caffe_data_layer_takes_bgr_pixels(dumped_pixel, tmp_path):
    feed = 'layer { name: "d" type: "Data" top: "data" transform_param { scale: 0.0039 } }'
    (tmp_path / "n.prototxt").write_text(feed + CONV)
    flags = "--input-shape", "data=1,3,2,4", "--untrained"
    np.testing.assert_allclose(dumped_pixel("n.prototxt", *flags), COLOUR[::-1])


def test_a_run_tells_the_range_and_keeps_its_file(command, dumped_pixel, tmp_path):
    (run := tmp_path / "run").mkdir()
    ll.export(saved(path="run/model.keras"), run / "model.tflite", normalization=(0, 255))
    experiment = ll.training.Experiment.Params().Set(data=ll.training.Npz.Params())
    (run / "params.txt").write_text(experiment.ToText())
    (run / "labels.txt").write_text("a\nb\n")
    np.testing.assert_allclose(dumped_pixel("run/model.keras"), COLOUR / 255, atol=1e-6)
    before = (run / "model.tflite").read_bytes()
    assert "model_exported.tflite" in command("export", "run/model.keras")
    assert (run / "model.tflite").read_bytes() == before
    assert (run / "model_exported.tflite").exists()


def test_a_prototxt_without_weights_needs_a_flag(command, tmp_path):
    (tmp_path / "n.prototxt").write_text('input: "data" input_shape { dim: [1, 3, 2, 2] }' + CONV)
    assert "--untrained" in command("export", "n.prototxt", status=1)
    assert "--untrained" in command("dump", "n.prototxt", "-o", "dump", status=1)
    assert "none was written" in command("export", "n.prototxt", "-o", "n.tflite")
    (tmp_path / "old.tflite").touch()
    assert "--untrained" in command("export", "n.prototxt", "-o", "old.tflite", status=1)
    (tmp_path / "other_name.caffemodel").touch()
    assert "--weights" in command("export", "n.prototxt", "-o", "n.tflite", status=1)
    assert not (tmp_path / "n.tflite").exists()
    assert "results mean nothing" in command("export", "n.prototxt", "--untrained")


@pytest.mark.parametrize("control", ["\x1b[2J", "\x9b2J", "\u202e"])
def test_no_control_character_of_a_name_is_printed(control, command):
    model = chain((4,), layers.Dense(4, "relu", name=f"a{control}"), layers.Dense(2))
    path = f"m{control}.tflite"
    texts = [
        str(ll.export(model, path, "int8", noise(64, 4))),
        str(ll.compare(model, path, noise(4, 4))),
        command("inspect", path),
        command("bench", path),
        command("inspect", f"lost{control}", status=1),
    ]
    for text in texts:
        assert control not in text and ascii(control)[1:-1] in text
