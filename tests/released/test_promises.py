"""What was released stays. Files and lines may be added here, but never changed or removed."""

from pathlib import Path

import keras
import numpy as np
import pytest

import lingvo_lite as ll
from tests.helpers import assert_close
from tests.released import surface

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format_1"
RECORDED = np.load(FORMAT_1 / "results.npz")


def test_the_public_surface_is_the_pinned_one():
    assert surface.lines() == (HERE / "surface.txt").read_text().splitlines()


@pytest.mark.parametrize("name", ["float", "quantized", "qdomain", "optimized", "caffe"])
def test_a_saved_model_opens_and_exports(name, path):
    model, x = keras.models.load_model(FORMAT_1 / f"{name}.keras"), RECORDED["x"]
    x = {"x": x} if name == "caffe" else x
    # Another processor may round a value that lies near a tie the other way.
    assert_close(keras.tree.flatten(model(x))[0], RECORDED[name], 0.02 if "q" in name else 1e-4)
    assert ll.export(model, path).precision == ("int8" if "q" in name else "float32")


def test_a_params_text_opens_whole():
    text = (FORMAT_1 / "params.txt").read_text()
    params = ll.Params.Load(text)
    assert set(text.splitlines()) <= set(params.ToText().splitlines())
    model = params.model.Instantiate()
    model.load_weights(FORMAT_1 / "float.keras")
    assert_close(model(RECORDED["x"]), RECORDED["float"])


def test_a_step_file_streams():
    got = ll.Stream(FORMAT_1 / "step.tflite", "micro")(RECORDED["x"][:1])
    assert_close(got, RECORDED["step"], 1e-6)


def test_every_public_class_has_a_stored_name():
    for module, classes in (("layers", [ll.QDomain]), ("models", []), ("training", [])):
        public = [getattr(getattr(ll, module), name) for name in getattr(ll, module).__all__]
        for cls in (cls for cls in classes + public if hasattr(cls, "Params")):
            assert f"cls : type/lingvo_lite.{module}/{cls.__name__}\n" in cls.Params().ToText()
