"""Reads the ops of a float file into the float graph.

Whatever depends on constants and sizes alone is computed here. So a loop of a fixed length unrolls.
"""

import contextlib
import re
from collections.abc import Sequence

import numpy as np

from lingvo_lite import ops
from lingvo_lite.common.errors import UserError
from lingvo_lite.compiler.converter.recognize import recognize
from lingvo_lite.compiler.converter.splice import splice
from lingvo_lite.compiler.evaluate import in_float
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.compiler.tracing.lowering.emitter import Emitter, NoLowering
from lingvo_lite.compiler.tracing.traced_graph import TracedGraph
from lingvo_lite.importers.tflite.lowering import LOWERINGS, Call
from lingvo_lite.importers.tflite.refusals import FUSED_LSTM
from lingvo_lite.ir.graph import Graph, Node, Tensor, ancestors
from lingvo_lite.ir.origin import Origin
from lingvo_lite.ops.recurrent import MOST_UNROLLED_FRAMES
from lingvo_lite.tflite.builtin_graph import BuiltinGraph, BuiltinOp, operands
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.rules import OLDEST

_SIZED_BY_VALUES = ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "RANGE", "UNIQUE", "WHERE")
_TAKE_INDICES = ("CAST", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "ONE_HOT")
_RANDOM = ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
_MOST_UNROLLED_OPS = 20_000


def add_ops(graph: TracedGraph, file: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Applies the ops of the builtin graph `file` to `inputs`, and returns the results."""
    known = dict(zip(file.inputs, inputs, strict=True))
    for node in ancestors(file.outputs):
        if operator := node.as_a(BuiltinOp):
            results = _add(graph, operator, [x and known[x] for x in operands(operator)])
        elif (value := node.output.value) is not None:
            results = [_constant(graph, value)]
        else:  # It is a state of a fused LSTM, which starts from zeros.
            results = [Tensor(node.output.shape)]
        known.update(zip(node.outputs, results, strict=True))
    return [known[y] for y in file.outputs]


def _layer_name(node: Node[BuiltinOp]) -> str:
    """A converter joins the names of merged ops with ";". For us, "/" would mark a layer's part."""
    name = re.sub(r":\d+$", "", node.name.partition(";")[0]).replace("/", ".")
    return name or node.op.name.lower()


def _constant(graph: Graph, value: np.ndarray) -> Tensor:
    tensor = Tensor(value.shape, value.dtype.name)
    return graph.add_node(ops.Constant(value=value), [], [tensor], Origin("constant")).output


def _add(graph: TracedGraph, node: Node[BuiltinOp], given: list[Tensor | None]) -> list[Tensor]:
    op, inputs = node.op, list(filter(None, given))
    if op.name in BUILTINS:  # The file's version may be that of an integer kernel.
        op = op.replace(version=OLDEST)
    if op.name == "CAST" and inputs[0].dtype == node.output.dtype:
        return inputs
    if op.name == "SHAPE" and None not in inputs[0].shape:
        return [_constant(graph, np.array(inputs[0].shape, node.output.dtype))]
    if op.name == "WHILE" and (results := _unrolled(graph, op, inputs)):
        return results
    values = [x.value for x in inputs if x.value is not None]
    if len(values) == len(inputs) and op.name not in _RANDOM and not op.subgraphs:
        return [_constant(graph, np.asarray(y)) for y in in_float.apply(op, values)]
    if op.name == "CONCATENATION":
        given = [*(inputs := [x for x in inputs if 0 not in x.shape] or inputs)]
        if len(inputs) == 1 and not op.options.fusedActivationFunction:
            return inputs

    op = _with_true_shapes(op, inputs)
    emit = Emitter(graph, _layer_name(node))
    if op.name in LOWERINGS and node.output.is_float:
        with contextlib.suppress(NoLowering):
            call = Call(op.name, op.options, given, [shape for shape, _ in op.results])
            made = LOWERINGS[op.name](emit, call)
            return made if isinstance(made, list) else [made]
    if op.name == FUSED_LSTM:
        raise UserError(
            f"Layer {emit.origin.name!r} cannot be exported again: a fused LSTM needs four plain "
            f"gates, no projection, and a fixed length of at most {MOST_UNROLLED_FRAMES} frames "
            "unless it is streamed. Export the model that the file was made from."
        )
    parts = Expansion(graph, Node(op, inputs, [], emit.origin))
    outputs = [Tensor(*result) for result in op.results]
    if op.subgraphs:
        alone = BuiltinGraph(op.name, [x.blank() for x in inputs])
        alone.set_outputs(alone.add_node(op, alone.inputs, outputs, emit.origin).outputs)
        return splice(parts, alone, inputs)
    primitive, inputs = recognize(parts, op.name, op.options, inputs, outputs[0]) or (op, inputs)
    return list(graph.add_node(primitive, inputs, outputs, emit.origin).outputs)


def _with_true_shapes(op: BuiltinOp, inputs: list[Tensor]) -> BuiltinOp:
    """Finds the sizes that the file leaves open by running the op, if its inputs settle them."""
    is_closed = all(shape and None not in shape for shape, _ in op.results)
    may_be_sizes = [x for x in inputs if x.value is None and "int" in x.dtype and x.rank <= 1]
    if (
        is_closed
        or op.subgraphs
        or op.name in (FUSED_LSTM, *_SIZED_BY_VALUES)
        or any(None in x.shape for x in inputs)
        or (may_be_sizes and op.name not in _TAKE_INDICES)
    ):
        return op
    fill = np.zeros if op.name in _TAKE_INDICES else np.ones
    values = [
        fill([n or 0 for n in x.shape], x.dtype) if x.value is None else x.value for x in inputs
    ]
    results = zip(in_float.apply(op, values), op.results, strict=True)
    return op.replace(results=tuple((tuple(y.shape), dtype) for y, (_, dtype) in results))


def _unrolled(graph: TracedGraph, loop: BuiltinOp, values: list[Tensor]) -> list[Tensor] | None:
    """Returns None if the data decides when the loop ends, or if it is too long."""
    condition, body = loop.subgraphs["condSubgraphIndex"], loop.subgraphs["bodySubgraphIndex"]
    is_nested = any(n.op.subgraphs for part in (condition, body) for n in part.each(BuiltinOp))
    if is_nested or any(None in x.shape for x in values):
        return None
    for _ in range(min(MOST_UNROLLED_FRAMES, _MOST_UNROLLED_OPS // (len(body.nodes()) + 1)) + 1):
        goes_on = add_ops(graph, condition, values)[0].value
        if goes_on is None:
            break
        if not goes_on:
            return values
        values = add_ops(graph, body, values)
    return None
