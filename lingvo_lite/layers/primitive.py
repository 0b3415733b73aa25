"""A layer that runs one primitive op. `optimize` and `quantize` build their models from these."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.layers.base import PlainLayer
from lingvo_lite.layers.ranges import grid_of, on_grid
from lingvo_lite.ops.fake_quant import round_constant
from lingvo_lite.tflite.builtins import BUILTINS, Scaling


def describe(op: ops.Op) -> dict[str, Any]:
    """Returns `op` as plain data, with the shapes of its arrays in place of their values."""
    fields = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
    return {"op": type(op).__name__, **{key: _plain(value) for key, value in fields.items()}}


def revive(description: dict[str, Any]) -> Any:
    """Returns the op that `describe` was given, with arrays of zeros."""
    fields = {key: _revived(value) for key, value in description.items()}
    kind = getattr(ops, fields.pop("op"), None)
    if not (isinstance(kind, type) and issubclass(kind, ops.Op)):
        raise ValueError(f"The op {description['op']!r} is unknown. Upgrade lingvo_lite.")
    return kind(**fields)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": list(value.shape)}
    if isinstance(value, ops.Window):
        return {"window": _plain(dataclasses.astuple(value))}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _revived(value: Any) -> Any:
    match value:
        case {"array": shape}:
            return np.zeros(shape, np.float32)
        case {"window": fields}:
            return ops.Window(*_revived(fields))
        case list() | tuple():
            return tuple(map(_revived, value))
    return value


@keras.saving.register_keras_serializable("lingvo_lite")
class OpLayer(PlainLayer):
    """Takes the op's inputs as a tensor or a list. The op's arrays are its weights.

    With `rounds_weights`, those are used as an int8 file holds a constant.
    """

    def __init__(self, op: Any, rounds_weights: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        op = op if isinstance(op, ops.Op) else revive(op)
        self._op, self.rounds_weights = revive(describe(op)), rounds_weights
        self.arrays = {
            name: self.add_weight(value.shape, keras.initializers.Constant(value), name=name)
            for name, value in vars(op).items()
            if isinstance(value, np.ndarray)
        }

    def settings(self) -> dict[str, Any]:
        return {"op": describe(self._op), "rounds_weights": self.rounds_weights}

    @property
    def op(self) -> ops.Op:
        return self._op.replace(**{name: weight.numpy() for name, weight in self.arrays.items()})

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        specs = keras.tree.flatten(inputs)
        shape = self._op.output_shape(*(tuple(spec.shape) for spec in specs))
        return keras.KerasTensor(shape, self._op.dtype or specs[0].dtype)

    def call(self, inputs: Any) -> tf.Tensor:
        read = round_constant if self.rounds_weights else tf.convert_to_tensor
        weights = {name: read(weight) for name, weight in self.arrays.items()}
        tensors, rule = keras.tree.flatten(inputs), BUILTINS.get(self._op.builtin or "")
        y = self._op.replace(**weights)(*tensors)
        return on_grid(y, grid_of(tensors[0])) if rule and rule.scaling is Scaling.SAME else y
