"""Calls the layers of a Params tree, and hands the paddings of a sequence from each to the next."""

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from lingvo_lite import layers
from lingvo_lite.common.errors import UserError

_FRAMEWISE = (
    layers.ActivationLayer,
    layers.ChannelShuffleLayer,
    layers.DropoutLayer,
    layers.LayerNorm,
    keras.layers.Activation,
    keras.layers.Dense,
    keras.layers.Dropout,
    keras.layers.LeakyReLU,
    keras.layers.ReLU,
    keras.layers.TimeDistributed,
)


class Padded(NamedTuple):
    """A symbolic tensor, or a list of them, with its paddings if the model takes any."""

    values: Any
    paddings: Any = None

    @classmethod
    def joined(cls, parts: Sequence["Padded"]) -> "Padded":
        """Returns the values as a list, in which a frame is padded if it is in any part."""
        paddings = {id(part.paddings): part.paddings for part in parts}.values()
        return cls([part.values for part in parts], functools.reduce(keras.ops.maximum, paddings))


def call(layer: keras.layers.Layer, x: Padded) -> Padded:
    """Calls `layer`. Refuses one that could mix padded frames into real ones."""
    if x.paddings is not None and _takes_paddings(layer):
        y, *more = keras.tree.flatten(layer(x.values, paddings=x.paddings))
        # Attention gives its probabilities in the second place, and keeps the frames as they are.
        return Padded(y, more[0] if more and len(more[0].shape) == 2 else x.paddings)
    is_attention = isinstance(layer, keras.layers.MultiHeadAttention)
    y = layer(x.values, x.values) if is_attention else layer(x.values)
    if x.paddings is not None and not _is_framewise(layer, x.values, y):
        raise UserError(
            f"{type(layer).__name__} {layer.name!r} takes no paddings, so padded frames could "
            "reach real ones. Use a layer of ll.layers that does, or set takes_paddings=False."
        )
    return Padded(y, x.paddings)


def _takes_paddings(layer: keras.layers.Layer) -> bool:
    methods = layer.call, getattr(layer, "FProp", layer.call)
    return any("paddings" in inspect.signature(method).parameters for method in methods)


def _is_framewise(layer: keras.layers.Layer, inputs: Any, outputs: Any) -> bool:
    x, y = (keras.tree.flatten(tensors)[0].shape for tensors in (inputs, outputs))
    if isinstance(layer, layers.ConcatLayer | layers.SliceLayer):
        return layer.own_axis(x) > 1
    if isinstance(layer, keras.layers.Reshape):
        return None not in (*x[2:], *y[2:]) and math.prod(x[2:]) == math.prod(y[2:])
    if isinstance(layer, keras.layers.Softmax | keras.layers.LayerNormalization):
        return all(axis % len(x) > 1 for axis in keras.tree.flatten(layer.axis))
    return isinstance(layer, _FRAMEWISE) and len(x) > 2
