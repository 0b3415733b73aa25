"""Gives each variable its array, which a file identifies only by its place in a list."""

import dataclasses
from typing import Any

import h5py
import keras

from lingvo_lite.common.errors import UserError

_ROLES = {"beta", "bias", "gamma", "kernel", "moving_mean", "moving_variance"}


@dataclasses.dataclass
class Part:
    """A layer or nested model, with what decides the order of its weights in the file."""

    layer: Any
    is_trainable: bool
    children: list["Part"] = dataclasses.field(default_factory=list)


def _in_stored_order(part: Part) -> tuple[list[keras.Variable], list[keras.Variable]]:
    """Returns what Keras 2 counted as trainable, and the rest. It stored them in that order."""
    if part.children:
        pairs = [_in_stored_order(child) for child in part.children]
        trainable, fixed = ([v for pair in pairs for v in pair[i]] for i in (0, 1))
    else:
        trainable, fixed = part.layer.trainable_weights, part.layer.non_trainable_weights
    return (trainable, fixed) if part.is_trainable else ([], trainable + fixed)


def assign(part: Part, arrays: list[h5py.Dataset]) -> None:
    trainable, fixed = _in_stored_order(part)
    variables = list({id(v): v for v in trainable + fixed}.values())
    if len(variables) != len(arrays):
        raise UserError(f"it has {len(variables)} weights, but the file holds {len(arrays)}.")
    # Files do not always record which nested model was frozen, so names win if they all match.
    named = {_tail(array.name): array for array in arrays}
    names = [_tail(v.path) for v in variables]
    if sorted(names) == sorted(named):
        arrays = [named[name] for name in names]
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
