"""Opens recordings of Keras, in which each model has an `.npz` of its inputs and outputs."""

import zipfile

import keras
import numpy as np

from tests.helpers import RECORDINGS, assert_close


def unpacked(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    zipfile.ZipFile(RECORDINGS / name).extractall(folder)
    return folder


def inputs_and_outputs(model, path):
    arrays = np.load(path.with_suffix(".npz"))
    x, y = ([arrays[key] for key in arrays if key[0] == letter] for letter in "xy")
    return x[0] if isinstance(model, keras.Sequential) else keras.tree.pack_sequence_as(
        model.input, x
    ), y


def assert_as_recorded(model, path):
    x, y = inputs_and_outputs(model, path)
    assert_close(keras.tree.flatten(model(x, training=False)), y, 1e-5, floor=1)


def rezipped(path, folder, member, change):
    """Returns a copy of a `.keras` file, with one member changed."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / "changed.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return folder / "changed.keras"
