"""Finds the outputs that are distances, such as the error of an autoencoder.

Such a model is made to notice inputs that are unlike its samples. A range that was found on the
samples would clip the very scores that matter, so these tensors are never rounded.
"""

from lingvo_lite import ops
from lingvo_lite.compiler.placement.opaque_contents import contents, is_kernel
from lingvo_lite.ir.graph import Graph, Node, Tensor

# Both TensorFlow's and TFLite's names, since a layer may or may not have been converted yet.
_DIFFERENCES = {"Sub", "SquaredDifference", "ADD", "SUB", "SQUARED_DIFFERENCE"}
_MAGNITUDES = {"Abs", "Pow", "Square", "SquaredDifference"}
_MAGNITUDES |= {"ABS", "POW", "SQUARE", "SQUARED_DIFFERENCE"}
_SUMS = {"Max", "Mean", "Sum", "MEAN", "REDUCE_MAX", "SUM"}
_NORM = {"Mul", "Sum", "Sqrt"}
_BOUNDING = {"Exp", "Rsqrt", "Sigmoid", "Softmax", "Tanh"}
_BOUNDING |= {"EXP", "LOGISTIC", "RSQRT", "SOFTMAX", "TANH"}
_LONGEST_TAIL = 16
"""The most ops that may stand between a magnitude and the output."""


def distance_tensors(graph: Graph) -> set[Tensor]:
    """Returns the tensors from each difference to its output, and the raw data that it reads."""
    learned: set[Tensor] = set()
    for node in graph.nodes():
        if _is_kernel(node) or learned.intersection(node.inputs):
            learned.update(node.outputs)
    found = {x for output in learned.intersection(graph.outputs) for x in _distance(output)}
    pending = list(found)
    while pending:
        sources = _computed_inputs(pending.pop().producer)
        raw = {x for x in sources if x not in learned and x not in found and not x.quant}
        found |= raw
        pending += raw
    return found


def _distance(tensor: Tensor, is_summed: bool = False, depth: int = 0) -> list[Tensor]:
    """Returns the tensors that lead from a difference to `tensor`, if that is a distance."""
    node = tensor.producer
    if not node or tensor.quant or not tensor.is_float or _is_kernel(node):
        return []
    types, sources = contents(node).op_types, _computed_inputs(node)
    if not sources or types & _BOUNDING or depth > _LONGEST_TAIL:
        return []
    is_summed |= bool(types & _SUMS) and tensor.shape[-1:] != node.input.shape[-1:]
    is_square = types == {"MUL"} and node.inputs == [node.input] * 2
    if is_square or types & _MAGNITUDES or types >= _NORM:
        before = node.input.producer
        if types & _DIFFERENCES:
            return [tensor]
        if before and not node.input.quant and contents(before).op_types & _DIFFERENCES:
            return [tensor, node.input]
        return [tensor] if is_summed else []
    # Distances may be added up or joined, but anything else beside them makes the result none.
    found = [tensor]
    for source in sources:
        if not (part := _distance(source, is_summed, depth + 1)):
            return []
        found += part
    return found


def _is_kernel(node: Node) -> bool:
    return is_kernel(node) or isinstance(node.op, ops.Composite)


def _computed_inputs(node: Node | None) -> list[Tensor]:
    inputs = node.inputs if node else []
    return [x for x in inputs if x.is_float and not isinstance(x.op, ops.Constant)]
