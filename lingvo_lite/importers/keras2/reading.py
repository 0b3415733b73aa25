"""Puts a model of Keras 2 together from its config and either layout of weights."""

import itertools

import h5py
import keras

from lingvo_lite.common import files
from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.keras2 import archive, groups, weights, wiring
from lingvo_lite.importers.keras2.archive import Config
from lingvo_lite.importers.keras_file import FETCH_AGAIN, KerasFile


def read(path: files.PathLike, file: KerasFile) -> keras.Model:
    """Returns the model as a Functional one."""
    source = f"'{path}' with '{file.weights}'" if file.kind == "json" else f"'{path}'"
    try:
        entry = archive.config(file.config)
        if entry["class_name"] not in archive.MODELS:
            raise UserError(
                f"it holds a {entry['class_name'].rpartition('>')[2]}, but only Sequential and "
                "Functional models can be read. In Keras 2, build it, make x = keras.Input(shape), "
                "and save keras.Model(x, model.call(x))."
            )
        with file.open_weights() as stored:
            build = _with_lists if archive.has_lists(stored) else _with_groups
            network = build(entry, stored, file.version)
        weights.finish(network)
        return network.layer
    except UserError as error:
        raise UserError(f"Cannot load {source}: {error}") from error
    except Exception as error:  # A damaged config can lack any key, or have any type in it.
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise UserError(f"{source} {FETCH_AGAIN}. Reading it gave {cause}") from error


def _widest(arrays: list[h5py.Dataset]) -> int:
    return max((max(array.shape, default=1) for array in arrays), default=0)


def _with_lists(entry: Config, file: h5py.File, version: str) -> wiring.Network:
    stored = {name: arrays for name, arrays in archive.weights(file).items() if arrays}
    network = wiring.build(entry, _widest([*itertools.chain(*stored.values())]), version)
    config = entry["config"]
    listed = config if isinstance(config, list) else config["layers"]
    if not set(stored) <= set(map(archive.name_of, listed)):
        # Keras numbers its layers anew in each run, and so it pairs them by their order.
        names = [part.name for part in network.children if part.layer.weights or part.is_pruned]
        if len(names) != len(stored):
            raise UserError(
                f"it has {len(names)} layers with weights, but there are weights for "
                f"{len(stored)}. Give the weights that were saved from this model."
            )
        stored = dict(zip(names, stored.values(), strict=True))
    for name, (layer_entry, part) in network.parts.items():
        with wiring.naming(layer_entry):
            weights.assign_list(part, stored.get(name, []))
    return network


def _with_groups(entry: Config, file: h5py.File, version: str) -> wiring.Network:
    stored = groups.read(file, entry)
    network = wiring.build(entry, _widest([*stored.all_arrays()]), version)
    for name, (layer_entry, part) in network.parts.items():
        with wiring.naming(layer_entry):
            weights.assign_group(part, stored.children.get(name, groups.Group()))
    return network
