"""Runs TensorFlow's converter on a graph, and finds the graph's tensors in the result."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.graph.opaque import Opaque
from lingvo_lite.tflite.flatbuffer import ModelFile

_FENCE = 1.01 * ops.LOWEST


@dataclasses.dataclass
class Conversion:
    file: ModelFile
    tensors: dict[Tensor, int]
    """Where the file holds the graph's tensors."""
    owners: dict[int, Node]
    """For each tensor that the file computes, the node that it is a part of."""


def convert(
    graph: Graph, shapes: Sequence[ops.Shape], precision: str, names_all: bool
) -> Conversion:
    """Returns `graph` as a file with float activations, for inputs of `shapes`.

    The converter renames and fuses tensors, but keeps the order of a function's results. So
    every tensor that we need to find again is made a result, for the conversion only. It also
    moves work from one op to the next, which would change where a file rounds. So such a tensor
    gets a fence: a maximum with a number of its own that is too low to matter.

    `names_all` keeps unknown layers apart too, so that each op can be traced to its layer.
    """
    tapped = [
        tensor
        for node in graph.nodes()
        for tensor in node.outputs
        if _is_tapped(tensor) or (names_all and node.inputs)
    ]
    seen_inputs: dict[Node, list[tf.TensorSpec]] = {}
    can_fence = precision != "float16"  # Which has no such numbers.
    fences = itertools.count(_FENCE * 1.001, _FENCE * 1e-6)

    def step(node: Node, arguments: list[Any]) -> Any:
        seen_inputs[node] = [tf.TensorSpec(x.shape, x.dtype) for x in arguments]
        results = zip(node.outputs, tf.nest.flatten(_emit(node, arguments)), strict=True)
        return [
            tf.maximum(y, next(fences)) if can_fence and _is_fenced(t) else y for t, y in results
        ]

    def function(*inputs: tf.Tensor) -> list[tf.Tensor]:
        values = graph.values(inputs, step)
        return [values[tensor] for tensor in (*graph.outputs, *tapped)]

    specs = [tf.TensorSpec(shape, t.dtype) for t, shape in zip(graph.inputs, shapes, strict=True)]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    try:
        file = ModelFile(_run_converter(concrete, precision))
    except Exception as error:  # The converter's own error class is private.
        raise _refusal(graph, seen_inputs, error) from None
    main = file.main
    found = [*graph.inputs, *graph.outputs, *tapped]
    tensors = dict(zip(found, main.inputs + main.outputs, strict=True))
    moved = _remove_fences(
        file, {i for t, i in tensors.items() if isinstance(t.op, ops.Requantize)}
    )
    tensors = {tensor: moved.get(index, index) for tensor, index in tensors.items()}
    main.outputs = [tensors[tensor] for tensor in graph.outputs]
    return Conversion(file, tensors, _owners(file, tensors))


def _is_tapped(tensor: Tensor) -> bool:
    if isinstance(tensor.op, ops.Constant):
        return False
    if tensor.quant is not None:
        return True
    # In float, the converter is left free to merge layouts, and unknown layers where that may pay.
    readers = [reader.op for reader in tensor.readers]
    if isinstance(tensor.op, Opaque):
        return all(isinstance(op, ops.Conv | ops.Dense | ops.Reshape) for op in readers)
    may_fuse = any(
        isinstance(op, Opaque) and not getattr(op.operation, "weights", 0) for op in readers
    )
    return not may_fuse and not isinstance(tensor.op, ops.Reshape | ops.Transpose)


def _is_fenced(tensor: Tensor) -> bool:
    feeds_prelu = any(isinstance(reader.op, ops.PRelu) for reader in tensor.readers)
    # In float too, the converter takes these two apart, and mixes them with their neighbours.
    is_fragile = isinstance(tensor.op, ops.Deconv) or (feeds_prelu and tensor.op is not None)
    return is_fragile or (tensor.quant is not None and _is_tapped(tensor))


def _remove_fences(file: ModelFile, kept: set[int]) -> dict[int, int]:
    """Returns what stands for each removed result. A kept fence holds the place of a QUANTIZE."""
    moved: dict[int, int] = {}
    for operator in list(file.operators):
        operator.inputs = [moved.get(index, index) for index in operator.inputs]
        if file.op_name(operator) == "MAXIMUM" and operator.outputs[0] not in kept:
            limit = file.constant(operator.inputs[1])
            if limit is not None and limit.size == 1 and -np.inf < limit.item() < _FENCE:
                moved[operator.outputs[0]] = operator.inputs[0]
                file.operators.remove(operator)
    return moved


def _emit(node: Node, arguments: list[Any]) -> Any:
    try:
        return node.op.emit(*arguments)
    except (ValueError, TypeError, NotImplementedError, tf.errors.OpError) as error:
        shapes = [tuple(x.shape) for x in arguments]
        raise ValueError(
            f"Layer {node.name!r} cannot be exported for inputs of shape {shapes}. If it needs a "
            f"certain batch size, pass batch_size. The cause: {error}"
        ) from error


def _run_converter(concrete: Any, precision: str) -> bytes:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    converter.experimental_lower_to_saved_model = False  # That detour is slow, and reorders.
    if precision in ("float16", "dynamic"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    return bytes(converter.convert())


def _refusal(graph: Graph, inputs: dict[Node, list[tf.TensorSpec]], error: Exception) -> ValueError:
    """Converts the nodes one by one, unknown layers first, to name the one at fault."""
    for node in sorted(inputs, key=lambda node: not isinstance(node.op, Opaque)):
        try:
            _run_converter(
                tf.function(node.op.emit).get_concrete_function(*inputs[node]), "float32"
            )
        except Exception as cause:
            needed = sorted(set(re.findall(r"'(tf\.\w+)' op", str(cause))))
            reason = f"it needs {', '.join(needed)}" if needed else str(cause).strip()[:300]
            return ValueError(
                f"Layer {node.name!r} cannot be expressed in TFLite's builtin ops: {reason}. "
                "Replace the layer or move it out of the model; a loop over frames also needs "
                "a fixed batch size and length."
            )
    return ValueError(f"The converter refuses model {graph.name!r}: {str(error)[:1000]}")


def _owners(file: ModelFile, tensors: dict[Tensor, int]) -> dict[int, Node]:
    owners: dict[int, Node] = {}
    for tensor, index in tensors.items():
        if tensor.producer and index not in file.main.inputs:
            owners.setdefault(index, tensor.producer)
    for operator in reversed(file.operators):
        owner = next((owners[index] for index in operator.outputs if index in owners), None)
        for index in operator.inputs + operator.outputs:
            if owner and index >= 0 and index not in file.main.inputs and file.raw(index) is None:
                owners.setdefault(index, owner)
    return owners
