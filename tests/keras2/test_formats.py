"""Keras 2's `.keras` and JSON files, and those of tfmot. See `record_keras2_formats.py`."""

import io
import json

import h5py
import keras
import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.importers import keras_file
from tests.helpers import assert_close, snr_db
from tests.keras2.recorded import assert_as_recorded, rezipped, unpacked

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")

MODELS = ["everyday", "nested", "holders", "built_late"]


@pytest.fixture(scope="module")
def formats(tmp_path_factory):
    return unpacked("keras2_formats.zip", tmp_path_factory)


@pytest.mark.parametrize("version", ["2.13", "2.15"])
@pytest.mark.parametrize("name", MODELS)
def test_a_keras_file_gives_its_recorded_outputs(formats, version, name):
    path = formats / version / f"{name}.keras"
    assert_as_recorded(ll.load_model(path), path)


@pytest.mark.parametrize("name", MODELS[1:])
def test_a_json_file_with_its_weights_gives_its_recorded_outputs(formats, name):
    path = formats / f"2.15/{name}.json"
    assert_as_recorded(ll.load_model(path, weights=formats / f"2.15/{name}_weights.h5"), path)


def test_a_file_from_windows_has_backslashes_in_its_groups(formats, tmp_path):
    def backslashed(weights):
        with h5py.File(io.BytesIO(weights)) as old, h5py.File(result := io.BytesIO(), "w") as new:
            names = []
            old.visit(names.append)
            for owner in (name.removesuffix("/vars") for name in names if name.endswith("/vars")):
                old.copy(old[f"{owner}/vars"], new.create_group(owner.replace("/", "\\")))
            new.create_group("vars")
        return result.getvalue()

    path = formats / "2.15/holders.keras"
    windows = rezipped(path, tmp_path, "model.weights.h5", backslashed)
    assert_as_recorded(ll.load_model(windows), path)


def test_weights_in_other_files_are_not_read(formats, tmp_path):
    (tmp_path / "secret").write_bytes(bytes(8))

    def pointing_outside(weights):
        with h5py.File(content := io.BytesIO(weights), "r+") as file:
            del file["layers/dense/vars/1"]
            outside = [(tmp_path / "secret", 0, 8)]
            file.create_dataset("layers/dense/vars/1", (2,), "f", external=outside)
        return content.getvalue()

    path = formats / "2.15/built_late.keras"
    with pytest.raises(ValueError, match="weights in other files"):
        ll.load_model(rezipped(path, tmp_path, "model.weights.h5", pointing_outside))


@pytest.mark.parametrize("limit", ["MOST_CONFIG_BYTES", "MOST_WEIGHT_BYTES"])
def test_a_file_past_a_limit_is_refused(formats, monkeypatch, limit):
    monkeypatch.setattr(keras_file, limit, 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        ll.load_model(formats / "2.15/built_late.keras")


def test_the_command_says_how_json_and_weights_go_together(formats, command, path):
    config, weights = formats / "2.15/built_late.json", formats / "2.15/built_late_weights.h5"
    assert "--weights" in command("export", config, "-o", path, status=1)
    assert "give that as the model" in command("export", weights, "-o", path, status=1)
    whole = config.with_suffix(".keras")
    assert "Leave out" in command("export", whole, "--weights", weights, "-o", path, status=1)
    command("export", config, "--weights", weights, "-o", path)
    arrays = np.load(config.with_suffix(".npz"))
    assert_close(ll.Runner(path)(arrays["x0"]), arrays["y0"])


def test_weights_from_another_run_are_paired_by_their_order(formats, tmp_path):
    path, weights = formats / "2.15/built_late.json", formats / "2.15/built_late_weights.h5"
    config = json.loads(path.read_text())
    for layer in config["config"]["layers"]:
        layer["config"]["name"] += "0"
    (tmp_path / "m.json").write_text(json.dumps(config))
    assert_as_recorded(ll.load_model(tmp_path / "m.json", weights=weights), path)
    with pytest.raises(ValueError, match=r"holders_weights.* 2 layers with weights.* for 5"):
        ll.load_model(path, weights=formats / "2.15/holders_weights.h5")


class Attention(keras.Layer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.gates = [keras.layers.Dense(2), keras.layers.Dense(2)]
        self.values = keras.layers.Dense(2)

    def build(self, shape):
        self.gain = self.add_weight((2,))
        for layer in self.values, *self.gates:
            layer.build(shape)

    def call(self, x):
        return self.values(x) * self.gates[1](self.gates[0](x)) * self.gain


def test_an_own_layer_is_not_taken_for_its_stock_namesake(formats):
    path = formats / "2.15/own_layer.keras"
    with pytest.raises(ValueError, match=r"Attention '.*no stock layer.*--plugin"):
        ll.load_model(path)
    assert_as_recorded(ll.load_model(path, {"Attention": Attention}), path)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_pruning_wrappers_are_stripped_and_their_masks_applied(formats, suffix):
    model = ll.load_model(path := formats / f"2.15/pruned{suffix}")
    assert_as_recorded(model, path)
    assert type(model.layers[-1]) is keras.layers.Dense
    assert 0 in model.layers[-1].kernel.numpy()  # The file has no weight below 0.5.


def test_a_quantized_model_is_sent_to_the_converter_whose_file_we_take(formats, command):
    with pytest.raises(ValueError, match=r"tfmot .*quantize_scope.*\.tflite file"):
        ll.load_model(formats / "2.15/quantized.h5")
    converted, arrays = formats / "2.15/quantized.tflite", np.load(formats / "2.15/quantized.npz")
    assert "FULLY_CONNECTED" in command("inspect", converted)
    assert snr_db(ll.Runner(converted)(arrays["x0"]), arrays["y0"]) > 40


def test_a_clustered_model_opens_once_it_is_stripped(formats):
    with pytest.raises(ValueError, match="strip_clustering"):
        ll.load_model(formats / "2.15/clustered.h5")
    assert_as_recorded(ll.load_model(path := formats / "2.15/stripped.h5"), path)


def test_a_lambda_in_a_keras_file_is_refused(formats, tmp_path):
    def with_lambda(config):
        return config.replace(b'"Dense"', b'"Lambda"')

    with pytest.raises(ValueError, match="no code from a file"):
        ll.load_model(
            rezipped(formats / "2.15/built_late.keras", tmp_path, "config.json", with_lambda)
        )
