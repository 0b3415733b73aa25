"""Adds the ops that the converter made of a layer to a graph, as primitive ops where they are."""

import dataclasses
from collections.abc import Sequence
from typing import NoReturn

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.converter.recognize import recognize
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.tflite.builtin_graph import BuiltinOp

_WITHOUT_VALUES = ("resource", "string", "variant")


def splice(
    parts: Expansion, converted: Graph, inputs: Sequence[Tensor], weight_bits: int = 8
) -> list[Tensor]:
    """Applies the ops of the builtin graph `converted` to `inputs`, and returns the results."""
    known = dict(zip(converted.inputs, inputs, strict=True))
    for node in converted.nodes():
        outputs = [_real(parts, tensor) for tensor in node.outputs]
        if operator := node.as_a(BuiltinOp):
            _add(parts, operator, [known[x] for x in node.inputs], outputs, weight_bits)
        elif (value := node.output.value) is not None:
            quant = outputs[0].quant and node.output.quant
            outputs = [
                parts.constant(quant.dequantize(value) if quant else value, outputs[0].dtype)
            ]
        else:
            _refuse(parts, "it keeps a state between calls")
        known.update(zip(node.outputs, outputs, strict=True))
    return [known[tensor] for tensor in converted.outputs]


def _add(
    parts: Expansion,
    node: Node[BuiltinOp],
    inputs: list[Tensor],
    outputs: list[Tensor],
    weight_bits: int,
) -> None:
    op = node.op
    if not outputs:
        _refuse(parts, f"its op {op.name} keeps a state between calls")
    if op.name in ("QUANTIZE", "DEQUANTIZE") and inputs[0].is_float:
        parts.add_node(ops.Requantize(), inputs, outputs)
    elif known := recognize(parts, op.name, op.options, inputs, outputs[0]):
        primitive, inputs = known
        if isinstance(primitive, ops.Conv):
            primitive = primitive.replace(weight_bits=weight_bits)
        parts.add_node(primitive, inputs, outputs)
    else:
        called = {field: _subgraph(parts.node, graph) for field, graph in op.subgraphs.items()}
        results = tuple((tensor.shape, tensor.dtype) for tensor in outputs)
        parts.add_node(op.replace(results=results, subgraphs=called), inputs, outputs)


def _subgraph(layer: Node, converted: Graph) -> Graph:
    graph = Graph(layer.name, [Tensor(x.shape, x.dtype) for x in converted.inputs])
    graph.set_outputs(splice(Expansion(graph, layer), converted, graph.inputs))
    graph.sweep()
    return graph


def _real(parts: Expansion, stored: Tensor) -> Tensor:
    """Returns a tensor for its real values. One that the layer fake-quantizes keeps its scale."""
    if stored.dtype in _WITHOUT_VALUES:
        _refuse(parts, f"it computes with tensors of type {stored.dtype}")
    if not (quant := stored.quant) or stored.dtype == "int32":
        return Tensor(stored.shape, stored.dtype)
    if stored.dtype == "uint8":
        quant = dataclasses.replace(quant, zero_point=quant.zero_point - 128)
    return Tensor(stored.shape, quant=quant)


def _refuse(parts: Expansion, reason: str) -> NoReturn:
    raise UserError(
        f"Layer {parts.node.name!r} cannot be exported: {reason}. Replace the layer, or move it "
        "out of the model."
    )
