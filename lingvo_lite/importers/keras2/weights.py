"""Gives each variable its array, which a file identifies only by its place in a list."""

import dataclasses
from typing import Any

import h5py
import keras

from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.keras2 import groups, tfmot
from lingvo_lite.importers.keras2.groups import Group

_ROLES = {"beta", "bias", "gamma", "kernel", "moving_mean", "moving_variance"}


@dataclasses.dataclass
class Part:
    """A layer or nested model, with what decides the order of its weights in the file."""

    layer: Any
    is_trainable: bool
    children: list["Part"] = dataclasses.field(default_factory=list)
    name: str = ""
    """What the model that holds it calls it in the file."""
    is_pruned: bool = False


def _in_stored_order(part: Part) -> tuple[list[keras.Variable], list[keras.Variable]]:
    """Returns what Keras 2 counted as trainable, and the rest. It stored them in that order."""
    if part.children:
        pairs = [_in_stored_order(child) for child in part.children]
        trainable, fixed = ([v for pair in pairs for v in pair[i]] for i in (0, 1))
    else:
        trainable, fixed = part.layer.trainable_weights, part.layer.non_trainable_weights
    return (trainable, fixed) if part.is_trainable else ([], trainable + fixed)


def _pruned(part: Part) -> list[Part]:
    return [part] if part.is_pruned else [one for child in part.children for one in _pruned(child)]


def assign_list(part: Part, arrays: list[h5py.Dataset]) -> None:
    """Takes the list that an `.h5` file has for a layer of the outermost model."""
    states: dict[str, list[h5py.Dataset]] = {one.name.split("/")[-1]: [] for one in _pruned(part)}
    stored, arrays = arrays, []
    for array in stored:
        *_, owner, role = ("", *_tail(array.name))
        (states.get(owner, arrays) if role in tfmot.PRUNING_STATE else arrays).append(array)
    trainable, fixed = _in_stored_order(part)
    variables = list({id(v): v for v in trainable + fixed}.values())
    # Files do not always record which nested model was frozen, so names win if they all match.
    named = {_tail(array.name): array for array in arrays}
    names = [_tail(v.path) for v in variables]
    if len(named) == len(arrays) and sorted(names) == sorted(named):
        arrays = [named[name] for name in names]
    _assign(variables, arrays)
    for one in _pruned(part):
        tfmot.apply_masks(one.layer, states[one.name.split("/")[-1]])


def assign_group(part: Part, group: Group) -> None:
    """Takes the group that a `.keras` file has for a layer or a model."""
    if part.is_pruned:
        _assign_attributes(part.layer, group.children.get("layer", Group()))
        tfmot.apply_masks(part.layer, group.arrays)
    elif part.children:
        for child in part.children:
            key = child.name if isinstance(part.layer, keras.Model) else "layer"
            assign_group(child, group.children.get(key, Group()))
    else:
        _assign_attributes(part.layer, group)


def _assign_attributes(layer: Any, group: Group) -> None:
    """A layer of Keras 3 keeps its inner layers in the same attributes as its namesake did."""
    inner: list[tuple[Any, Group]] = []
    for name, child in group.children.items():
        held = getattr(layer, name, None)
        if isinstance(held, keras.Layer):
            inner.append((held, child))
        elif isinstance(held, list | tuple | dict):
            inner += groups.in_order(child, held.values() if isinstance(held, dict) else held)
    for held, child in inner:
        _assign_attributes(held, child)
    taken = {id(v) for held, _ in inner for v in held.weights}
    own = [v for v in layer.trainable_weights + layer.non_trainable_weights if id(v) not in taken]
    repeats_kernel = isinstance(layer, keras.layers.SpectralNormalization)
    _assign(own, group.arrays[1:] if repeats_kernel else group.arrays)


def _assign(variables: list[keras.Variable], arrays: list[h5py.Dataset]) -> None:
    if len(variables) != len(arrays):
        raise UserError(f"it has {len(variables)} weights, but the file holds {len(arrays)}.")
    for variable, array in zip(variables, arrays, strict=True):
        roles = {variable.name, _tail(array.name)[-1]}
        if array.shape != tuple(variable.shape) or len(roles & _ROLES) > 1:
            raise UserError(
                f"its {variable.name} has the shape {tuple(variable.shape)}, but the file has "
                f"{array.name!r} of shape {array.shape} in that place."
            )
        variable.assign(array[()].astype(variable.dtype))


def _tail(path: str) -> tuple[str, ...]:
    return tuple(path.removesuffix(":0").split("/")[-2:])


def finish(part: Part) -> None:
    """Freezes what was frozen, and lets layers derive their constants from the new weights."""
    if isinstance(part.layer, keras.layers.Normalization):
        part.layer.finalize_state()
    if not part.is_trainable:
        part.layer.trainable = False
    for child in part.children:
        finish(child)
