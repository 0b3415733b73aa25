"""The one place that uses private parts of Keras."""

from typing import Any, NamedTuple

import keras


def sublayers(layer: keras.layers.Layer, recursive: bool = False) -> list[keras.layers.Layer]:
    """Returns the layers inside `layer`. Keras lists them publicly only for models."""
    return list(layer._flatten_layers(include_self=False, recursive=recursive))


class Origin(NamedTuple):
    """The call that made a symbolic tensor, which is its output number `position`."""

    operation: keras.Operation
    inputs: list[keras.KerasTensor]
    position: int


def origin_of(x: keras.KerasTensor) -> Origin | None:
    """Returns the call that made `x`, or None if `x` is part of no model."""
    if not getattr(x, "_keras_history", None):
        return None
    operation, call, position = x._keras_history
    return Origin(operation, list(operation._inbound_nodes[call].input_tensors), position)


class WiringAwareLayer(keras.layers.Layer):
    """A layer that is told when it is wired into a Functional or Sequential model."""

    def on_wiring(self, x: keras.KerasTensor) -> None:
        """Receives the first symbolic input of each call, once the layer is built."""

    def symbolic_call(self, *args: Any, **kwargs: Any) -> Any:
        given = keras.tree.flatten(args or kwargs.get("inputs"))
        if given and isinstance(given[0], keras.KerasTensor):
            self.on_wiring(given[0])
        return super().symbolic_call(*args, **kwargs)
