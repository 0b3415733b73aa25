"""Ops that exist only on the way to a file: they are never trained or saved."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.common.nests import Interface
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.runtime.litert import LiteRT
from lingvo_lite.tflite.rules import Version
from lingvo_lite.tflite.write import OLDEST


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class BuiltinOp(ops.Op):
    """One of TFLite's builtin ops as it is, for those that no primitive op stands for."""

    name: str
    results: tuple[tuple[ops.Shape, str], ...]
    """The shape and type of each output."""
    options: Any = None
    """Its options table, as an object of TFLite's schema."""
    version: Version = OLDEST
    """What the converter asked for. The table of builtins may ask for more."""
    absent: tuple[int, ...] = ()
    """The positions of optional inputs that are left out."""
    subgraphs: Mapping[str, Graph] = dataclasses.field(default_factory=dict)
    """The graphs that it calls, such as a loop's body, by the field of `options` for each."""

    @property
    def builtin(self) -> str:
        return self.name

    def __call__(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """Computes in float, by running a file with this one op on LiteRT's own kernels."""
        from lingvo_lite.compiler import to_builtins  # The writer imports this module.

        values = list(map(np.asarray, inputs))
        graph = Graph(self.name, [], Interface(None))
        tensors = [Tensor(value.shape, value.dtype.name) for value in values]
        for tensor, value in zip(tensors, values, strict=True):
            if tensor.is_float:
                graph.inputs.append(tensor)
            else:  # Many ops need their sizes and axes before they run.
                graph.add_node(ops.Constant(value=value), [], [tensor], "constant")
        graph.outputs = [Tensor(shape, dtype) for shape, dtype in self.results]
        graph.add_node(self, tensors, graph.outputs, self.name)
        engine = LiteRT(to_builtins.write(graph).content, self.name, keeps_tensors=True)
        return list(map(tf.constant, engine([x for x in values if x.dtype == np.float32])))

    def output_shape(self, *shapes: ops.Shape) -> ops.Shape:
        return self.results[0][0]

    def mixed_axes(self, rank: int) -> set[int]:
        return set(range(rank))

    def channel_sources(self, *shapes: ops.Shape) -> None:
        return None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SizedDeconv(ops.Deconv):
    """A transposed convolution whose second input is the shape of its output."""

    shape: ops.Shape

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        kernel = self.kernel.swapaxes(2, 3)
        y = tf.nn.conv2d_transpose(inputs[0], kernel, inputs[1], self.strides, self.padding)
        return ops.activate(self.activation, y + self.bias)

    @property
    def is_dense(self) -> bool:
        return False  # Its channels cannot be pruned, since the second input counts them.

    def output_shape(self, *shapes: ops.Shape) -> ops.Shape:
        return self.shape

    def on_axes(self, places: Sequence[int], rank: int) -> None:
        return None
