"""Opens the files that users bring: Keras models and arrays."""

import io
import json
import re
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lingvo_lite.common import errors, files
from lingvo_lite.common.errors import UserError

if TYPE_CHECKING:
    import keras


_HDF5, _ZIP = b"\x89HDF", b"PK\x03\x04"
_SAVE_WHOLE = "Build the model in Python, call its load_weights, and then model.save"
_FETCH_AGAIN = "is cut short or damaged. Copy or download it again"


def load_model(path: files.PathLike, custom_objects: dict[str, Any] | None = None) -> "keras.Model":
    """Returns the Keras 3 model in a `.keras` or `.h5` file. Runs no code from the file.

    An `.h5` file of Keras 2 gives a Functional model that computes what Keras 2 did, in float32.
    The model is not compiled.

    Args:
        path: A whole saved model. Its content tells the format, whatever its suffix.
        custom_objects: Your own layers and activations by name, unless they are registered.

    Raises:
        ValueError: If the file is no whole model, or has a layer that cannot be read faithfully.
    """
    suffix, version = _identify(path)
    import keras  # It loads slowly, and the other readers here do without it.

    with keras.saving.custom_object_scope(custom_objects or {}):
        return _load_keras_2(path) if version == "2" else _load_keras_3(path, suffix)


def is_caffe(path: str) -> bool:
    """Browsers save a prototxt as `*.prototxt.txt`, and many are shared under that name."""
    return path.lower().endswith((".prototxt", ".prototxt.txt", ".caffemodel"))


def refuse_folder(path: files.PathLike) -> None:
    """Refuses a folder that was given as a model, and the main file of a SavedModel's folder."""
    given = files.path_of(path)
    if given.name == "saved_model.pb" or (given / "saved_model.pb").exists():
        raise UserError(
            f"'{path}' is a TensorFlow SavedModel, which holds a traced program and no layers. "
            "With Keras 2 (pip install tf-keras), run "
            "tf_keras.models.load_model(FOLDER).save('model.h5'), and give that file."
        )
    if given.is_dir():
        raise UserError(f"'{path}' is a folder. Name a .keras, .h5 or .prototxt file.")


def _identify(path: files.PathLike) -> tuple[str, str]:
    """Returns the suffix that fits the file's content, and the major version of its Keras."""
    given = files.path_of(path)
    if not given.exists():
        raise UserError(f"There is no file '{path}'. Check the path.")
    refuse_folder(path)
    if given.suffix == ".index" or given.suffix.startswith(".data-0"):
        raise UserError(f"'{path}' is a checkpoint, which has only weights. {_SAVE_WHOLE}.")
    start = files.read(path, 64)
    if start.startswith(_HDF5):
        return ".h5", _version_of_hdf5(path)
    if start.startswith(_ZIP):
        return ".keras", _version_of_zip(path)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"'{path}' is only a pointer of Git LFS. Fetch the model: git lfs pull.")
    if given.suffix.lower() in (".keras", ".h5", ".hdf5"):
        raise UserError(f"'{path}' does not begin like a Keras file, so it {_FETCH_AGAIN}.")
    raise UserError(f"'{path}' must be a whole Keras model, named *.keras or *.h5.")


def _version_of_hdf5(path: files.PathLike) -> str:
    import h5py

    from lingvo_lite.importers.keras2 import archive

    try:
        with h5py.File(path, "r") as file:
            is_whole = "model_config" in file.attrs
            version = archive.version(file)
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"'{path}' {_FETCH_AGAIN}. HDF5 says: {error}") from None
    if not is_whole:
        raise UserError(f"'{path}' has only weights or other arrays, and no model. {_SAVE_WHOLE}.")
    if version.startswith(("0.", "1.")):
        raise UserError(f"'{path}' is from Keras {version}. Load and save it with Keras 2 first.")
    return version.partition(".")[0]


def _version_of_zip(path: files.PathLike) -> str:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("metadata.json") as member:
            version = str(json.loads(member.read(2**16))["keras_version"])
    except KeyError:
        raise UserError(
            f"'{path}' is a zip archive, but no Keras model. If it has one inside, unpack that."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, TypeError, ValueError):
        raise UserError(f"'{path}' {_FETCH_AGAIN}.") from None
    if version.startswith("2."):
        raise UserError(
            f"'{path}' is a .keras file of Keras {version}, and Keras 3 would change what some "
            "layers compute. With Keras 2 (pip install tf-keras), run "
            "tf_keras.models.load_model(FILE).save('model.h5'), and give that file."
        )
    return version.partition(".")[0]


def _load_keras_2(path: files.PathLike) -> "keras.Model":
    import h5py

    from lingvo_lite.importers.keras2 import wiring

    try:
        with h5py.File(path, "r") as file:
            return wiring.read(file)
    except UserError as error:
        raise UserError(f"Cannot load '{path}': {error}") from error
    except Exception as error:  # A damaged config can lack any key, or have any type in it.
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise UserError(f"'{path}' {_FETCH_AGAIN}. Reading it gave {cause}") from error


def _load_keras_3(path: files.PathLike, suffix: str) -> "keras.Model":
    import keras

    from lingvo_lite.importers.keras2 import from_keras3

    try:
        with tempfile.TemporaryDirectory() as folder:
            is_misnamed = Path(path).suffix != suffix  # Keras goes by the name alone.
            source = shutil.copyfile(path, Path(folder, f"model{suffix}")) if is_misnamed else path
            if suffix == ".h5":
                return from_keras3.read(source)
            return keras.models.load_model(source, compile=False, safe_mode=True)
    except Exception as error:  # A damaged file fails in the way of whichever library reads it.
        while error.__context__ and "could not be deserialized" in str(error):
            error = error.__context__  # type: ignore[assignment]
        if suffix == ".keras" and errors.is_bug_in_callee(error):
            raise
        cause = re.split(r"\s*Full object config|\n\n", str(error))[0]
        raise UserError(
            f"Cannot load '{path}' as a Keras model: {cause:.400}\nIf it has layers of your own, "
            "name their module with --plugin, or load it in Python and call ll.export."
        ) from None


def load_arrays(path: files.PathLike) -> np.ndarray | dict[str, np.ndarray]:
    """Returns the array of a `.npy` file, or a dict of the arrays of an `.npz` file."""
    content = io.BytesIO(files.read(path))
    try:
        loaded = np.load(content, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        raise UserError(
            f"'{path}' holds no plain NumPy arrays. Write it with numpy.save or numpy.savez."
        ) from None
