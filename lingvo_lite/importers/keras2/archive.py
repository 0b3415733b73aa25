"""Keras 2's JSON config, and the `.h5` layout, which has a list of weights for each layer."""

import itertools
import json
from typing import Any

import h5py

from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.keras2 import tfmot
from lingvo_lite.importers.keras_file import MOST_WEIGHT_BYTES, text

Config = dict[str, Any]
MODELS = ("Functional", "Model", "Sequential")


def config(source: str) -> Config:
    """Returns the config of any of Keras 2's formats, in the form that `.h5` files have."""
    found: Config = json.loads(source, object_hook=_decode)
    return found


def name_of(entry: Config) -> str:
    config = entry["config"]
    return str(entry.get("name") or (config.get("name") if isinstance(config, dict) else "model"))


def _decode(entry: Config) -> object:
    kind = entry.get("class_name")
    if kind in ("__tuple__", "TensorShape"):
        return entry["items" if "items" in entry else "config"]
    if kind in ("__numpy__", "__tensor__"):
        return entry["config"]["value"]
    if kind == "__ellipsis__":
        return ...
    if kind == tfmot.PRUNING_WRAPPER:
        return tfmot.without_wrapper(entry)
    if kind == "Sequential" and isinstance(entry["config"], dict):
        for index, layer in enumerate(entry["config"].get("layers", ())):
            # A user's layer that has no `get_config` is saved without its name.
            if isinstance(layer["config"], dict) and "name" not in layer["config"]:
                layer["name"] = f"{entry['config'].get('name')}_layer_{index}"
    module = entry.get("module") or ("__main__" if entry.get("registered_name") else "keras")
    package = module.partition(".")[0]
    if kind and kind != "function" and package not in ("keras", "tensorflow", "tf_keras"):
        # The user's class may have the name of a stock layer.
        name = entry.get("registered_name") or kind
        return entry | {"class_name": name if ">" in name else f"{package}>{name}"}
    return entry


def has_lists(file: h5py.File) -> bool:
    """Whether the file has this layout, and not the one of `groups`."""
    return "vars" not in file


def weights(file: h5py.File) -> dict[str, list[h5py.Dataset]]:
    """Returns the unread arrays of each layer of the outermost model, in their stored order."""
    is_whole = "model_config" in file.attrs  # `save_weights` writes the same lists at the top.
    root, found = _member(file, "model_weights") if is_whole else file, {}
    if text(root.attrs.get("backend")) == "theano":
        raise UserError(
            "it was trained with Theano, which flips convolution kernels. Convert it with "
            "Keras 2.2 on TensorFlow."
        )
    for name in _names(root, "layer_names"):
        group = _member(root, name)
        found[name] = [_member(group, key) for key in _names(group, "weight_names")]
    require_plain(list(itertools.chain(*found.values())))
    return found


def require_plain(arrays: list[h5py.Dataset]) -> None:
    """Refuses arrays whose reading would open other files or use up the memory."""
    if any(array.external or array.is_virtual for array in arrays):
        raise UserError("it keeps weights in other files, which Keras never does.")
    if (size := sum(array.nbytes for array in arrays)) > MOST_WEIGHT_BYTES:
        raise UserError(f"its weights have {size:,} bytes, and the limit is {MOST_WEIGHT_BYTES:,}.")


def _member(group: h5py.Group, path: str) -> Any:
    for key in filter(None, path.split("/")):
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise UserError(f"it lacks the weights {path!r}, or only links to them.")
        group = group[key]
    return group


def _names(group: h5py.Group, key: str) -> list[str]:
    """Keras splits a long list over the attributes `key0`, `key1` and so on."""
    numbered = (f"{key}{i}" for i in itertools.count())
    keys = [key] if key in group.attrs else itertools.takewhile(group.attrs.__contains__, numbered)
    return [text(name) for chunk in keys for name in group.attrs[chunk]]
