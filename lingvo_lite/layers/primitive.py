"""A layer that runs one primitive op. `optimize` and `quantize` build their models from these."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.layers.base import FORMAT_VERSION, require_format


def describe(op: ops.Op) -> dict[str, Any]:
    """Returns `op` as plain data, with the shapes of its arrays in place of their values."""
    fields = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
    return {"op": type(op).__name__, **{key: _plain(value) for key, value in fields.items()}}


def revive(description: dict[str, Any]) -> ops.Op:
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
class OpLayer(keras.layers.Layer):
    """Takes the op's inputs as a tensor or a list. The op's arrays are its weights."""

    def __init__(self, op: ops.Op, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self._op = revive(describe(op))
        self.arrays = {
            name: self.add_weight(value.shape, keras.initializers.Constant(value), name=name)
            for name, value in vars(op).items()
            if isinstance(value, np.ndarray)
        }
        self.built = True

    @property
    def op(self) -> ops.Op:
        return self._op.replace(**{name: weight.numpy() for name, weight in self.arrays.items()})

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        specs = keras.tree.flatten(inputs)
        shape = self._op.output_shape(*(tuple(spec.shape) for spec in specs))
        return keras.KerasTensor(shape, self._op.dtype or specs[0].dtype)

    def call(self, inputs: Any) -> tf.Tensor:
        weights = {name: tf.convert_to_tensor(weight) for name, weight in self.arrays.items()}
        return self._op.replace(**weights)(*keras.tree.flatten(inputs))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "format": FORMAT_VERSION, "op": describe(self._op)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "OpLayer":
        require_format(config)
        settings = {key: value for key, value in config.items() if key not in ("format", "op")}
        return cls(revive(config["op"]), **settings)
