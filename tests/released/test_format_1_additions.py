"""Files that use the ops, layers and metadata that were added to format 1."""

import json
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest

import lingvo_lite as ll
from tests.helpers import assert_close

FILES = Path(__file__).parent / "format_1_additions"
# Each saved model's input, and the precision that it exports in.
MODELS = {
    "recurrent": ("frames", "int8"),
    "attention": ("ids", "int8"),
    "conformer": ("frames", "float32"),
    "own": ("frames", "float32"),
    "own_quantized": ("frames", "int8"),
    "shrunk": ("pictures", "float32"),
    "keras_2": ("keras_2_input", "float32"),
    "mixed_bits": ("pictures", "int8"),
}


class StoredGate(ll.layers.BaseLayer):
    """A user's layer, as it was written when `own.keras` was saved."""

    @classmethod
    def Params(cls):
        p = super().Params()
        p.Define("dim", 0, "Size of the last axis.")
        return p

    def __init__(self, params):
        super().__init__(params)
        fc = ll.layers.FCLayer.Params().Set(output_dim=self.params.dim, activation="TANH")
        self.CreateChild("fc", fc)

    def _CreateLayerVariables(self):
        super()._CreateLayerVariables()
        self.CreateVariable("gain", ll.WeightParams([self.params.dim], ll.WeightInit.Constant(0.0)))

    def FProp(self, theta, inputs):
        return inputs + (1 + theta.gain) * self.fc.FProp(theta.fc, inputs)


@pytest.fixture(scope="module")
def recorded():
    return np.load(FILES / "results.npz")


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_opens_and_exports(name, recorded, path):
    model, (inputs, precision) = keras.models.load_model(FILES / f"{name}.keras"), MODELS[name]
    # Another processor may round a value that lies near a tie the other way.
    assert_close(model(recorded[inputs]), recorded[name], 0.02 if precision == "int8" else 1e-4)
    assert ll.export(model, path).precision == precision


@pytest.mark.parametrize("name", ["conformer", "keywords"])
def test_a_params_text_opens_whole(name):
    text = (FILES / f"{name}.txt").read_text()
    assert set(text.splitlines()) <= set(ll.Params.Load(text).ToText().splitlines())


def test_a_sound_experiment_from_before_pcen_keeps_its_features_and_its_training():
    data = ll.Params.Load((FILES / "keywords.txt").read_text()).data
    assert (data.features, data.room_share, data.balance) == ("log_mel", 0, False)
    assert ll.Params.Load(data.ToText()) == data
    assert ll.Params.Load("cls : type/lingvo_lite.training/WavFolder").features == "pcen"


def test_a_params_text_takes_its_weights(recorded):
    model = ll.Params.Load((FILES / "conformer.txt").read_text()).Instantiate()
    model.load_weights(FILES / "conformer.keras")
    assert_close(model(recorded["frames"]), recorded["conformer"])


def test_a_recurrent_step_file_streams(recorded):
    got = ll.Stream(FILES / "recurrent_step.tflite")(recorded["frames"][:1])
    assert_close(got, recorded["recurrent_step"], 0.02)


def test_a_file_for_apps_keeps_its_labels(recorded, command):
    assert_close(ll.Runner(FILES / "app.tflite")(recorded["pictures"]), recorded["app"], 0.02)
    described = json.loads(command("inspect", FILES / "app.tflite", "--json"))
    assert described["labels"] == {"last": ["cat", "dog"]}


def test_a_keyword_file_becomes_c_that_hears(tmp_path):
    ll.generate_c(FILES / "keywords.tflite", tmp_path)
    subprocess.run(["gcc", "net.c", "examples/net_wav.c", "-lm"], cwd=tmp_path, check=True)
    heard = subprocess.check_output([tmp_path / "a.out", FILES / "down_up.wav"], text=True)
    assert [line.split()[-1] for line in heard.splitlines()] == ["down", "up"]
