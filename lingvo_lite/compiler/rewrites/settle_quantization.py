"""Moves trained quantization parameters from each Requantize onto its input, and removes the op.

This is safe when all readers of that input quantize it with the same parameters. An op that
averages must give its output the parameters of its input, so a Requantize after it stays if it
changes them.
"""

from lingvo_lite import ops
from lingvo_lite.compiler.integer_rules import interpolates, shared_inputs
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.ir.quant_params import QuantParams, common_quant


def settle_quantization(graph: Graph) -> None:
    # An op such as a reshape passes the quantization parameters of its input on to its output.
    inherited: dict[Tensor, QuantParams | None] = {}
    for node in graph.each():
        shared = common_quant([t.quant or inherited.get(t) for t in shared_inputs(node)])
        inherited[node.output] = shared
        if interpolates(node):
            node.output.quant = shared
        if not isinstance(node.op, ops.Requantize) or not node.output.quant:
            continue
        source = node.input
        changes_nothing = common_quant([source.quant or inherited.get(source), node.output.quant])
        if changes_nothing or _can_take_quant(graph, source):
            graph.replace(node.output, source)


def _can_take_quant(graph: Graph, tensor: Tensor) -> bool:
    """Whether `tensor` has no parameters yet, and all of its readers ask for the same ones."""
    if tensor.quant or graph.is_output(tensor):
        return False
    if interpolates(tensor.producer):
        return False
    wanted = [r.output.quant if isinstance(r.op, ops.Requantize) else None for r in tensor.readers]
    return common_quant(wanted) is not None
