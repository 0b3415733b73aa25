"""Lets users convert layer types of their own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from lingvo_lite.common.errors import UserError
from lingvo_lite.importers.caffe.call import Blob, Call
from lingvo_lite.importers.caffe.converters.table import converts
from lingvo_lite.importers.caffe.schema import message_class


@dataclasses.dataclass(frozen=True)
class CustomLayer:
    """The Caffe layer that a function from `register` is asked to convert.

    Attributes:
        name: The layer's name, in a form that Keras accepts.
        params: Its message from the prototxt, with the registered fields.
        blobs: Its arrays from the caffemodel, if there are any.
    """

    name: str
    params: Any
    blobs: list[np.ndarray]


def register(layer_type: str, **fields: Any) -> Callable[[Any], Any]:
    """Returns a decorator for a function that converts the Caffe layers of one type.

    The function gets a `CustomLayer` and a symbolic tensor for each bottom, and returns one for
    each top. All are in Caffe's order, NCHW. A later function for the same type replaces it.

    Args:
        layer_type: The `type` in the prototxt.
        **fields: The layer's own fields, by their defaults: `gain_param={"factor": 1.0}`. A list
            of one item stands for a repeated field.
    """
    if not isinstance(layer_type, str):
        raise UserError('register needs the type first: @ll.caffe.register("MyType").')
    message_class("Layer", fields)

    def enter(function: Any) -> Any:
        @converts(layer_type, **fields)
        def convert(call: Call, first: Blob, *others: Blob) -> list[Blob]:
            layer = CustomLayer(call.name(), call.spec, call.context.weights.as_saved(call.layer))
            results = keras.tree.flatten(
                function(layer, *map(call.in_caffe_order, (first, *others)))
            )
            holds = all(isinstance(y, keras.KerasTensor) for y in results)
            call.require(holds, f"its function returned {results!r:.80}. Return Keras tensors.")
            if any(y.shape[:1] != (None,) or None in y.shape[1:] for y in results):
                call.require_fixed_batch()
            return [
                call.from_caffe_order(y, tuple(size or first.shape[0] for size in y.shape))
                for y in results
            ]

        return function

    return enter
