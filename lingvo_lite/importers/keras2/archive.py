"""The parts of Keras 2's HDF5 layout: a JSON config, and a group of weights for each layer."""

import itertools
import json
from typing import Any

import h5py

from lingvo_lite.common.errors import UserError

MOST_CONFIG_BYTES = 32 * 2**20
MOST_WEIGHT_BYTES = 4 * 2**30


def text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def version(file: h5py.File) -> str:
    return text(file.attrs.get("keras_version", "2"))


def config_text(file: h5py.File) -> str:
    source = text(file.attrs["model_config"])
    if len(source) > MOST_CONFIG_BYTES:
        raise UserError(
            f"its config has {len(source):,} bytes, and the limit is {MOST_CONFIG_BYTES:,}."
        )
    return source


def config(file: h5py.File) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(config_text(file), object_hook=_decode)
    return found


def _decode(entry: dict[str, Any]) -> object:
    kind = entry.get("class_name")
    if kind in ("__tuple__", "TensorShape"):
        return entry["items"]
    return ... if kind == "__ellipsis__" else entry


def weights(file: h5py.File) -> dict[str, list[h5py.Dataset]]:
    """Returns the unread arrays of each layer of the outermost model, in their stored order."""
    root, found = _member(file, "model_weights"), {}
    if text(root.attrs.get("backend")) == "theano":
        raise UserError(
            "it was trained with Theano, which flips convolution kernels. Convert it with "
            "Keras 2.2 on TensorFlow."
        )
    for name in _names(root, "layer_names"):
        group = _member(root, name)
        found[name] = [_member(group, key) for key in _names(group, "weight_names")]
    arrays = list(itertools.chain(*found.values()))
    if any(array.external or array.is_virtual for array in arrays):
        raise UserError("it keeps weights in other files, which Keras never does.")
    if (size := sum(array.nbytes for array in arrays)) > MOST_WEIGHT_BYTES:
        raise UserError(f"its weights have {size:,} bytes, and the limit is {MOST_WEIGHT_BYTES:,}.")
    return found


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
