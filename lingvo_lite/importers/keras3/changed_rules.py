"""Refuses a model that today's Keras builds, but computes differently than its own release did."""

from typing import Any

import keras
from keras import layers

from lingvo_lite.common.errors import UserError
from lingvo_lite.layers.keras_internals import calls_behind

_TAKE_LISTS = (
    layers.Add, layers.Attention, layers.Average, layers.Concatenate, layers.Maximum,
    layers.Minimum, layers.Multiply, layers.Subtract,
)  # fmt: skip


def check(model: keras.Model, release: tuple[int, ...]) -> None:
    if release < (3, 8) and _has_graph(model):
        _masked_outputs(model, [], release)


def _has_graph(layer: Any) -> bool:
    """A subclass of Model has none, though it may call one of its layers `outputs`."""
    return isinstance(layer, keras.Function | keras.Sequential) and hasattr(layer, "outputs")


def _masked_outputs(model: keras.Model, given: list[bool], release: tuple[int, ...]) -> list[bool]:
    """Checks each call, and returns which outputs have a mask. `given` says so of the inputs."""
    masked = {id(x) for x, has_mask in zip(model.inputs, given, strict=False) if has_mask}
    for call in calls_behind(model.outputs):
        layer: Any = call.operation
        gets = [id(x) in masked for x in call.inputs]
        if release < (3, 4) and isinstance(layer, _TAKE_LISTS) and any(gets):
            raise _refusal(layer, "gets a mask, and Keras 3.4 changed how masks are joined")
        if isinstance(layer, layers.RandomCrop):  # Older ones have become a Resizing by now.
            raise _refusal(layer, "cropped when it predicted, and no longer does since Keras 3.8")
        if _has_graph(layer):
            gives = _masked_outputs(layer, gets, release)
        else:
            makes = isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", False)
            keeps = any(gets) and getattr(layer, "supports_masking", False)
            gives = [makes or (keeps and y.ndim >= call.inputs[0].ndim) for y in call.outputs]
        masked |= {id(y) for y, has_mask in zip(call.outputs, gives, strict=True) if has_mask}
    return [id(y) in masked for y in model.outputs]


def _refusal(layer: keras.Layer, reason: str) -> UserError:
    return UserError(
        f"{type(layer).__name__} {layer.name!r} {reason}. Build the model in today's Keras, call "
        "its load_weights with this file, check its accuracy, and save it again."
    )
