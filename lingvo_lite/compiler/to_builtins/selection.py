"""Walks a graph, and adds its tensors and ops to a file."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.to_builtins import operands
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.tflite.app_metadata import AppMetadata
from lingvo_lite.tflite.builtin_graph import BuiltinOp
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.write import FileBuilder, make_options

FEWEST_HALVED = 64
"""A smaller constant saves fewer bytes in float16 than the op that converts it takes."""


class Written(NamedTuple):
    content: bytes
    indices: dict[Tensor, int]
    """Where the file holds each tensor of the graph that is no constant."""


def write(
    graph: Graph,
    port_names: tuple[Sequence[str], Sequence[str]] | None = None,
    metadata: Mapping[str, object] | None = None,
    uses_float16: bool = False,
    app: AppMetadata | None = None,
) -> Written:
    """Returns the file for `graph`.

    Args:
        graph: One builtin op a node.
        port_names: The names of the inputs and of the outputs, for the file's signature.
        metadata: This package's own record.
        uses_float16: Store the constants that lose nothing by it as float16.
        app: The labels and normalization, by the names in `port_names`.
    """
    builder = FileBuilder()
    indices = _GraphWriter(builder, uses_float16).write(graph)
    if port_names:
        builder.set_signature(*port_names)
    return Written(builder.finish(metadata, app), indices)


class _GraphWriter:
    def __init__(self, builder: FileBuilder, uses_float16: bool) -> None:
        self._builder, self._uses_float16 = builder, uses_float16
        self._indices: dict[Tensor, int] = {}
        self._widened: dict[int, int] = {}

    def write(self, graph: Graph) -> dict[Tensor, int]:
        inputs = [self._define(tensor, None) for tensor in graph.inputs]
        for node in graph.nodes():
            if builtin := node.as_a(BuiltinOp):
                self._write_builtin(builtin)
            elif not isinstance(node.op, ops.Constant):
                self._write_primitive(node)
        self._builder.set_ports(inputs, list(map(self._index, graph.outputs)))
        return self._indices

    def _write_builtin(self, node: Node[BuiltinOp]) -> None:
        op, inputs = node.op, list(map(self._index, node.inputs))
        for position in op.absent:
            inputs.insert(position, -1)
        options = copy.copy(op.options)
        for field, subgraph in op.subgraphs.items():
            builder = FileBuilder(self._builder)
            _GraphWriter(builder, self._uses_float16).write(subgraph)
            setattr(options, field, builder.index)
        self._builder.operator(op.name, inputs, self._define_outputs(node), options, op.version)

    def _write_primitive(self, node: Node) -> None:
        name, extra, fields = operands.describe(node)
        inputs = list(map(self._index, node.inputs))
        inputs += [self._operand(node, value) for value in extra]
        if linear := node.as_a(ops.Linear):
            inputs = self._with_weights(linear, name, inputs)
        options = make_options(name, **fields)
        self._builder.operator(name, inputs, self._define_outputs(node), options)

    def _operand(self, node: Node, value: np.ndarray) -> int:
        """Adds a constant that an op keeps in a field. A real one has the output's scale."""
        return self._builder.constant(value, node.output.quant if value.dtype.kind == "f" else None)

    def _with_weights(self, node: Node[ops.Linear], name: str, inputs: list[int]) -> list[int]:
        """Returns all inputs of a kernel op, given its data and any output shape."""
        op, scales, where = node.op, node.weight_scales, BUILTINS[name].weights
        axis = where.axis if where else 0
        kernel = op.kernel.swapaxes(0, 2).swapaxes(1, 2) if axis else op.kernel
        if scales is None:
            weights = [self._floats(np.moveaxis(kernel, -1, axis))]
        else:
            steps = np.moveaxis(np.rint(kernel / scales).astype(np.int8), -1, axis)
            weights = [self._builder.weights(steps, f"int{op.weight_bits}", scales, axis)]
        if op.bias.any() or isinstance(op, ops.Conv):  # LiteRT's convolutions need a bias.
            weights.append(self._bias(node))
        if isinstance(op, ops.Deconv):
            data, sizes = inputs
            return [sizes, weights[0], data, *weights[1:]]
        return inputs + weights

    def _bias(self, node: Node[ops.Linear]) -> int:
        quant = node.input.quant
        if quant is None or node.weight_scales is None:
            return self._floats(node.op.bias)
        scales = node.weight_scales * np.float32(quant.scale)
        dtype = "int32" if quant.bits == 8 else "int64"
        return self._builder.weights(np.rint(node.op.bias / scales), dtype, scales)

    def _floats(self, value: np.ndarray) -> int:
        value = value.astype(np.float32, copy=False)
        if not self._uses_float16 or value.size < FEWEST_HALVED:
            return self._builder.constant(value)
        with np.errstate(over="ignore"):
            halves = value.astype(np.float16)
        if not np.array_equal(halves, value):
            return self._builder.constant(value)
        stored = self._builder.constant(halves)
        if stored not in self._widened:
            self._widened[stored] = self._builder.tensor(value.shape, "float32")
            self._builder.operator("DEQUANTIZE", [stored], [self._widened[stored]])
        return self._widened[stored]

    def _index(self, tensor: Tensor) -> int:
        if not isinstance(tensor.op, ops.Constant):
            return self._indices[tensor]
        if tensor.is_float and not tensor.quant:
            return self._floats(tensor.op.value)
        return self._builder.constant(tensor.op.value, tensor.quant)

    def _define_outputs(self, node: Node) -> list[int]:
        names = [node.name, *(f"{node.name}:output{n}" for n in range(1, len(node.outputs)))]
        return list(map(self._define, node.outputs, names))

    def _define(self, tensor: Tensor, name: str | None) -> int:
        name = None if self._builder.index else name  # A loop's own op names its layer.
        quant = tensor.quant
        if tensor.dtype in ops.BYTES and any(node.as_a(ops.Requantize) for node in tensor.readers):
            quant = QuantParams(1.0, 0)
        self._indices[tensor] = self._builder.tensor(tensor.shape, tensor.dtype, quant, name)
        return self._indices[tensor]
