"""Files of Keras 3, files that hold no whole model, and damaged ones."""

import json
import shutil
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers, ops

import lingvo_lite as ll
from tests.helpers import assert_close, chain, make, noise, randomized

OF_KERAS_3 = {
    "calls": lambda: chain((3, 4), lambda x: layers.Add()([x, x + x / 2])[:, 0], layers.Dense(2)),
    "axes": lambda: chain((3, 4), layers.Softmax([1, 2]), lambda x: ops.max(x, (1, 2))),
    "nested": lambda: keras.Sequential(
        [
            keras.Input((3, 4)),
            keras.Sequential([layers.Bidirectional(layers.GRU(2)), layers.BatchNormalization()]),
            chain((4,), layers.Dense(2, "hard_sigmoid")),
        ]
    ),
    "ours": lambda: chain((3, 4), make(ll.layers.FCLayer, input_dim=4, output_dim=2)),
}


@pytest.mark.parametrize("name", OF_KERAS_3)
def test_an_h5_file_of_keras_3_loads(name, tmp_path):
    model = randomized(OF_KERAS_3[name]())
    model.save(tmp_path / "model.h5")
    assert_close(ll.load_model(tmp_path / "model.h5")(noise(2, 3, 4)), model(noise(2, 3, 4)))


@pytest.mark.parametrize(("saved", "renamed"), [("a.keras", "b.h5"), ("a.h5", "B.KERAS")])
def test_the_content_tells_the_format(saved, renamed, tmp_path):
    model = chain((2,), layers.Dense(2))
    model.save(tmp_path / saved)
    loaded = ll.load_model((tmp_path / saved).rename(tmp_path / renamed))
    assert_close(loaded.get_weights(), model.get_weights())


@pytest.fixture(scope="module")
def strays(folder, tmp_path_factory):
    strays, model = tmp_path_factory.mktemp("strays"), chain((2,), layers.Dense(2))
    model.save_weights(strays / "m.weights.h5")
    model.save(strays / "whole.keras")
    for name, whole in {"cut.h5": folder / "2.15/nested.h5", "cut.keras": "whole.keras"}.items():
        content = (strays / whole).read_bytes()
        (strays / name).write_bytes(content[: len(content) // 2])
    shutil.copy(folder / "2.15/only_weights.h5", strays)
    (strays / "other.json").write_text('{"modelTopology": {}}')
    (strays / "cut.json").write_text('{"class_name": "Sequ')
    (strays / "saved").mkdir()
    for name in "saved/saved_model.pb", "ckpt.index", "empty.h5":
        (strays / name).touch()
    (strays / "pointer.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    with zipfile.ZipFile(strays / "download.zip", "w") as archive:
        archive.writestr("keras_model.h5", "")
    return strays


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("only_weights.h5", "only weights"),
        ("m.weights.h5", "only weights"),
        ("ckpt.index", "only weights"),
        ("cut.h5", "cut short"),
        ("cut.keras", "cut short"),
        ("empty.h5", "cut short"),
        ("pointer.h5", "git lfs pull"),
        ("download.zip", "unpack"),
        ("other.json", "model.to_json()"),
        ("cut.json", "cut short"),
    ],
)
def test_a_file_that_is_no_whole_model_is_recognized(command, strays, path, name, message):
    printed = command("export", strays / name, "-o", path, status=1)
    assert message in printed and name in printed


@pytest.mark.parametrize("name", ["saved", "saved/saved_model.pb"])
def test_a_saved_model_has_no_layers_and_is_sent_to_the_export(strays, name):
    with pytest.raises(ValueError, match=r"SavedModel.*ll\.export"):
        ll.load_model(strays / name)


@pytest.fixture
def file(folder, tmp_path):
    """A copy of a small model, open for changes."""
    with h5py.File(shutil.copy(folder / "2.15/half_precision.h5", tmp_path), "r+") as opened:
        yield opened


def refusal(file):
    name = file.filename
    file.close()
    with pytest.raises(ValueError, match="half_precision") as caught:
        ll.load_model(name)
    return str(caught.value)


def kernel_of(file):
    group = file["model_weights"][file["model_weights"].attrs["layer_names"][0]]
    return group, group.attrs["weight_names"][0]


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (np.zeros((3, 4)), "has the shape (4, 3)"),
        (h5py.ExternalLink("other.h5", "kernel"), "only links to them"),
    ],
)
def test_weights_that_do_not_fit_are_refused(file, replacement, message):
    group, name = kernel_of(file)
    del group[name]
    group[name] = replacement
    assert message in refusal(file)


def nest(config):
    for _ in range(20):
        config["config"] = {"name": "outer", "layers": [dict(config)]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (nest, "nested more than 16 deep"),
        (lambda config: config["config"]["layers"][1]["config"].update(units=10**9), "units="),
        (lambda config: config["config"]["layers"][1]["config"].update(tilt=1), "tilt"),
        (lambda config: config["config"].pop("layers"), "damaged"),
        (lambda config: config.update(class_name="Mine"), "only Sequential and Functional"),
    ],
)
def test_a_config_that_is_wrong_or_too_large_is_refused(file, change, message):
    config = json.loads(file.attrs["model_config"])
    change(config)
    file.attrs["model_config"] = json.dumps(config)
    assert message in refusal(file)
