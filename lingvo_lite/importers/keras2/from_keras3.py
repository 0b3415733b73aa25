"""Reads an `.h5` file that Keras 3 wrote, which Keras's own reader does not do faithfully.

That reader knows no `keras.ops` calls, and drops every `axis` that is not one number. The reader
of `.keras` files has neither fault, and takes the same config once each entry names its module.
"""

import json
from typing import Any

import h5py
import keras

from lingvo_lite.common import files
from lingvo_lite.hyperparams.registry import descendants
from lingvo_lite.importers.keras2 import archive


def read(path: files.PathLike) -> keras.Model:
    """Returns the model in a file whose name ends in `.h5`."""
    known = [cls for cls in descendants(keras.Operation) if cls.__module__.startswith("keras.")]
    calls = {cls.__name__: cls for cls in known if not issubclass(cls, keras.Layer)}
    models = {cls.__name__: cls for cls in known if issubclass(cls, keras.Model)}

    def with_module(entry: dict[str, Any]) -> object:
        name, config = entry.get("class_name", ""), entry.get("config")
        if name == "__tuple__" and "items" in entry:
            return tuple(entry["items"])
        if "module" in entry or not isinstance(config, dict) or "name" not in config:
            return entry
        # Some layers and calls share a name, such as Add. Only a layer can be trainable.
        cls = models.get(name) or (None if "trainable" in config else calls.get(name))
        is_own = keras.saving.get_registered_object(name) is not None
        module = cls.__module__ if cls else "keras.layers"
        if shape := config.get("build_input_shape"):
            entry["build_config"] = {"input_shape": shape}
        return entry | {"module": module, "registered_name": name if is_own else None}

    with h5py.File(path, "r") as file:
        archive.weights(file)  # It refuses weights that lie outside the file.
        config = json.loads(archive.config_text(file), object_hook=with_module)
    model = keras.saving.deserialize_keras_object(config, safe_mode=True)
    model.load_weights(path)
    return model
