"""What every primitive operation states about itself."""

import dataclasses
from typing import Any, TypeVar

import tensorflow as tf

Shape = tuple[int | None, ...]
Self = TypeVar("Self", bound="Op")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """One inference step on channels-last float32 tensors. Its weights are NumPy arrays."""

    def __call__(self, *inputs: tf.Tensor) -> Any:
        """Computes the result, in a way that TensorFlow can differentiate on any device."""
        raise NotImplementedError

    def emit(self, *inputs: tf.Tensor) -> Any:
        """Computes the same, in the form that the converter turns into the fewest TFLite ops."""
        return self(*inputs)

    @property
    def builtin(self) -> str | None:
        """The TFLite op whose entry in `builtins` applies, or None if there is no single one."""
        return None

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def mixed_axes(self, rank: int) -> set[int]:
        """The input's axes along which an output depends on other positions than its own."""
        return set()

    def replace(self: Self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)
