"""Hands a file of Keras 3 to Keras, in the form that today's release reads faithfully."""

import json
import re
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

import keras

from lingvo_lite.common import errors, files
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams.registry import descendants
from lingvo_lite.importers.keras2 import archive
from lingvo_lite.importers.keras3 import changed_rules, upgrades
from lingvo_lite.importers.keras3.upgrades import Config
from lingvo_lite.importers.keras_file import CONFIG_MEMBER, FETCH_AGAIN, KerasFile


def read(path: files.PathLike, file: KerasFile) -> keras.Model:
    try:
        config = _with_modules(file.config) if file.kind != "keras" else json.loads(file.config)
        upgrades.upgrade(config, file.release)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise UserError(f"'{path}' {FETCH_AGAIN}. Reading it gave {error!r:.200}") from None
    try:
        with tempfile.TemporaryDirectory() as folder:
            if file.kind == "keras":
                copy = _with_config(path, config, Path(folder))
                model = keras.models.load_model(copy, compile=False, safe_mode=True)
            else:
                model = _read_hdf5(file, config, Path(folder))
        changed_rules.check(model, file.release)
        return model
    except Exception as error:  # A damaged file fails in the way of whichever library reads it.
        while error.__context__ and "could not be deserialized" in str(error):
            error = error.__context__  # type: ignore[assignment]
        is_damaged = isinstance(error, zipfile.BadZipFile | zlib.error | EOFError)
        if file.kind == "keras" and not is_damaged and errors.is_bug_in_callee(error):
            raise
        raise UserError(
            f"Cannot load '{path}' as a Keras model: {_explained(error, file)}"
        ) from None


def _explained(error: BaseException, file: KerasFile) -> str:
    cause = re.split(r"\s*Full object config|\n\n", str(error))[0]
    if isinstance(error, UserError):
        return cause
    if "safe_mode=False" in str(error):
        return (
            "it holds Python code, as a Lambda layer does, and no code from a file is run. If you "
            "trust the file, call keras.models.load_model(FILE, safe_mode=False) in Python, and "
            "give that model to ll.export."
        )
    if re.search("Could not locate|Unknown (layer|activation)|Could not interpret", cause):
        return (
            f"{cause:.400}\nIf it has layers of your own, register them with "
            "keras.saving.register_keras_serializable, and name their file with --plugin."
        )
    if file.release > tuple(map(int, keras.__version__.split(".")[:2])):
        return f"{cause:.400}\nKeras {file.version} wrote it. Upgrade to that release."
    if file.kind == "json":
        return f"{cause:.400}\nCheck that '{file.weights}' was saved from this model."
    return f"{cause:.400}\nIf the Keras that wrote it cannot load it either, copy or save it again."


def _with_config(path: files.PathLike, config: Config, folder: Path) -> Path:
    """Copies a `.keras` file, since only `load_model` also reads assets such as vocabularies."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / "m.keras", "w") as new:
        new.writestr(CONFIG_MEMBER, json.dumps(config))
        for name in set(old.namelist()) - {CONFIG_MEMBER}:
            with old.open(name) as source, new.open(name, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)
    return folder / "m.keras"


def _read_hdf5(file: KerasFile, config: Config, folder: Path) -> keras.Model:
    """Reads a whole `.h5` file, or a JSON file with its weights."""
    with file.open_weights() as stored:
        if has_lists := archive.has_lists(stored):
            archive.weights(stored)  # It refuses weights that lie outside the file.
    model = keras.saving.deserialize_keras_object(config | {"compile_config": None}, safe_mode=True)
    if not isinstance(model, keras.Model):
        raise UserError(f"it holds a {type(model).__name__}. Save a whole model.")
    # Keras tells the layout from the name alone.
    copy = shutil.copyfile(file.weights, folder / ("m.h5" if has_lists else "m.weights.h5"))
    model.load_weights(copy)
    return model


def _with_modules(source: str) -> Config:
    """Returns the config of an `.h5` file in the form that a `.keras` file has.

    Keras's own reader of `.h5` files knows no `keras.ops` calls, and drops every `axis` that is not
    one number. Its other reader has neither fault, but needs each entry to name its module.
    """
    known = [cls for cls in descendants(keras.Operation) if cls.__module__.startswith("keras.")]
    calls = {cls.__name__: cls for cls in known if not issubclass(cls, keras.Layer)}
    models = {cls.__name__: cls for cls in known if issubclass(cls, keras.Model)}

    def with_module(entry: Config) -> object:
        name, config = entry.get("class_name", ""), entry.get("config")
        if name == "__tuple__" and "items" in entry:
            return tuple(entry["items"])
        if "module" in entry or not isinstance(config, dict):
            return entry
        if "name" not in config and "inbound_nodes" not in entry:
            return entry
        # Some layers and calls share a name, such as Add. Only a layer can be trainable.
        cls = models.get(name) or (None if "trainable" in config else calls.get(name))
        is_own = keras.saving.get_registered_object(name) is not None
        module = cls.__module__ if cls else "keras.layers"
        if shape := config.get("build_input_shape"):
            entry["build_config"] = {"input_shape": shape}
        return entry | {"module": module, "registered_name": name if is_own else None}

    config: Config = json.loads(source, object_hook=with_module)
    return config
