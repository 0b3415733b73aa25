"""Gives a graph the shapes of its file, and replaces each unknown layer by TFLite's ops."""

import math
from collections.abc import Callable, Sequence

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.converter.convert import convert
from lingvo_lite.compiler.converter.splice import splice
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.ops.opaque import Opaque
from lingvo_lite.tflite.builtin_graph import BuiltinOp


def convert_unknown_layers(graph: Graph, shapes_of: Callable[[Graph], Sequence[ops.Shape]]) -> None:
    """Gives the inputs their final shapes, and sends each unknown layer through the converter.

    The converter builds the shapes into its ops, so they cannot be changed again afterwards.
    """
    for tensor, shape in zip(graph.inputs, shapes_of(graph), strict=True):
        tensor.shape = shape
    floats = {node: [x.is_float for x in node.inputs] for node in graph.nodes()}
    for node, were_floats in floats.items():
        if unknown := node.as_a(Opaque):
            expansion = Expansion(graph, node)
            results = splice(expansion, convert(unknown), node.inputs, unknown.op.weight_bits)
            for old, new in zip(node.outputs, results, strict=True):
                if new.rank != old.rank:  # The converter does not always know the rank.
                    new.shape = old.shape
                new.shape = tuple(a or b for a, b in zip(new.shape, old.shape, strict=True))
            expansion.finish(*results)
        elif not isinstance(node.op, BuiltinOp):
            # Keras declares a float result for some layers that pass integers on as they are.
            if [x.is_float for x in node.inputs] != were_floats:
                parts, pairs = Expansion(graph, node), zip(node.inputs, were_floats, strict=True)
                graph.set_inputs(
                    node,
                    [parts.add(ops.Cast(), x) if was and not x.is_float else x for x, was in pairs],
                )
            inferred = node.op.output_shapes(*(tensor.shape for tensor in node.inputs))
            for tensor, shape in zip(node.outputs, inferred, strict=True):
                tensor.shape = shape
            _require_whole_reshape(node)


def _require_whole_reshape(node: Node) -> None:
    if isinstance(node.op, ops.Reshape) and None not in node.input.shape + node.output.shape:
        before, after = (
            math.prod(size or 0 for size in t.shape) for t in (node.input, node.output)
        )
        if before != after:
            raise UserError(
                f"Layer {node.name!r} cannot reshape {node.input.shape} to {node.op.shape}. If it "
                "needs a certain batch size, pass batch_size."
            )
