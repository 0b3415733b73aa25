"""The sizes and names of a builtin graph's tensors. In C, no size is open."""

import math

from lingvo_lite.common.names import UniqueNames
from lingvo_lite.ir.graph import Tensor
from lingvo_lite.tflite.builtin_graph import BuiltinGraph
from lingvo_lite.tflite.flatbuffer import byte_size


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return tuple(1 if size is None else size for size in tensor.shape)


def size_of(tensor: Tensor) -> int:
    return math.prod(shape_of(tensor))


def bytes_of(tensor: Tensor) -> int:
    return byte_size(shape_of(tensor), tensor.dtype)


def layer_names(graph: BuiltinGraph) -> dict[Tensor, str]:
    """Returns a name of its own for each tensor that an op computes, in order."""
    unique = UniqueNames()
    for tensor in graph.inputs:
        unique.claim(tensor.name or "")
    return {
        tensor: unique.claim(tensor.name or node.name or node.op.name.lower())
        for node in graph.operators()
        for tensor in node.outputs
    }
