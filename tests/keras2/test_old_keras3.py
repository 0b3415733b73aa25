"""Holds files of old releases of Keras 3 to their own outputs. See `record_keras3.py`."""

import zipfile

import keras
import numpy as np
import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import RECORDINGS, assert_close, chain, noise
from tests.keras2.recorded import assert_as_recorded, inputs_and_outputs, rezipped, unpacked

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")

REFUSED = {
    "3.0/joined_masks": "Add '.*gets a mask",
    "3.3/joined_masks": "Add '.*gets a mask",
    "3.6/cropped": "RandomCrop '.*no longer",
}
FILES = [
    name
    for name in zipfile.ZipFile(RECORDINGS / "keras3.zip").namelist()
    if name.endswith((".keras", ".h5"))
    and name.rpartition(".")[0] not in REFUSED
    and "weights" not in name
]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return unpacked("keras3.zip", tmp_path_factory)


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_recorded_outputs(old, name):
    assert_as_recorded(ll.load_model(old / name), old / name)


@pytest.mark.parametrize("version", ["3.0", "3.10"])
def test_a_json_file_with_its_weights_gives_its_recorded_outputs(old, version):
    path = old / version / "transfer.json"
    assert_as_recorded(
        ll.load_model(path, weights=path.with_name("transfer_only.weights.h5")), path
    )


@pytest.mark.parametrize("name", ["3.10/transfer.h5", "3.3/augmented.keras"])
def test_an_old_file_exports(old, name, path):
    model = ll.load_model(old / name)
    x, (y,) = inputs_and_outputs(model, old / name)
    ll.export(model, path)
    assert_close(ll.Runner(path)(x), y)


def test_training_still_drops_and_what_was_frozen_stays_so(old):
    model = ll.load_model(old / "3.10/fine_tuned.keras")
    assert len(model.trainable_weights) == 6
    model = ll.load_model(old / "3.10/augmented.keras")
    dropout = next(layer for layer in model.layers if isinstance(layer, layers.Dropout))
    assert 0 in keras.Model(model.input, dropout.output)(noise(2, 6, 6, 2), training=True).numpy()


@pytest.mark.parametrize("name", REFUSED)
def test_what_keras_now_computes_differently_is_refused(old, name):
    with pytest.raises(ValueError, match=f"{REFUSED[name]}.*load_weights with this file"):
        ll.load_model(old / f"{name}.keras")


def test_a_refused_file_gives_its_weights_to_a_model_that_is_built_anew(old, tmp_path):
    a, b = keras.Input((5,), dtype="int32"), keras.Input((5,), dtype="int32")
    words = keras.Sequential([layers.Embedding(4, 2, mask_zero=True)])
    model = keras.Model([a, b], layers.GlobalAveragePooling1D()(layers.Add()([words(a), words(b)])))
    model.load_weights(old / "3.3/joined_masks.keras")
    model.save(tmp_path / "new.keras")
    (x, y), _ = inputs_and_outputs(model, old / "3.3/joined_masks.keras")
    assert np.abs(model.get_weights()).max() > 0.1  # A new Embedding has none above 0.05.
    assert_close(ll.load_model(tmp_path / "new.keras")([x, y]), model([x, y]))


@pytest.mark.parametrize("config", [b"[]", b"{", b'{"class_name": "Functional", "config": {}}'])
def test_a_damaged_config_is_a_users_error(old, tmp_path, command, path, config):
    damaged = rezipped(old / "3.0/transfer.keras", tmp_path, "config.json", lambda _: config)
    assert "changed.keras" in command("export", damaged, "-o", path, status=1)


def test_a_vocabulary_survives(tmp_path):
    ids = keras.Input((1,), dtype="int64")
    lookup = layers.IntegerLookup()
    lookup.adapt([7, 7, 9])
    keras.Model(ids, lookup(ids)).save(tmp_path / "m.keras")
    assert ll.load_model(tmp_path / "m.keras")(np.array([[9]])).numpy() == 2


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_is_refused_and_exports_as_advised(tmp_path, path, suffix):
    chain((2,), layers.Lambda(lambda x: x * 3)).save(saved := tmp_path / f"m{suffix}")
    with pytest.raises(ValueError, match=r"no code from a file.*safe_mode=False.*ll\.export"):
        ll.load_model(saved)
    ll.export(keras.models.load_model(saved, safe_mode=False), path)
    assert_close(ll.Runner(path)(noise(1, 2)), 3 * noise(1, 2))
