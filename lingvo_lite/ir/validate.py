"""Says what a graph may hold after each stage."""

from collections.abc import Iterator

from lingvo_lite.ir.graph import Graph, Node
from lingvo_lite.ir.stage import Stage


class InvalidGraph(Exception):
    """A pass has broken a rule. That is a bug in this package, whatever the model is."""


def validate(graph: Graph, stage: Stage | None = None) -> None:
    """Without `stage`, it checks only the links, which must be whole after every pass."""
    known = set(graph.inputs)
    for node in graph.nodes():
        faults = [] if stage is None else list(_faults(node, stage, graph.for_training))
        if not known.issuperset(node.inputs):
            faults.append("reads a tensor that is not the graph's")
        if any(y.producer is not node for y in node.outputs):
            faults.append("is not the producer of its output")
        if faults:
            raise InvalidGraph(f"{node!r} {' and '.join(faults)}.")
        known.update(node.outputs)
    if not known.issuperset(graph.outputs):
        raise InvalidGraph(f"Nothing computes an output of {graph.name!r}.")
    if stage is not None and stage >= Stage.LEGAL:
        pairs = zip(graph.inputs[::-1][: graph.states], graph.outputs[::-1], strict=False)
        if any((old.shape, old.quant) != (new.shape, new.quant) for old, new in pairs):
            raise InvalidGraph(f"A state of {graph.name!r} goes out otherwise than it comes in.")


def _faults(node: Node, stage: Stage, is_for_training: bool) -> Iterator[str]:
    if stage > node.op.last_stage and not is_for_training:
        yield f"is left in a {stage.name.lower()} graph"
    if stage < Stage.ANNOTATED:
        is_rounded = getattr(node.op, "rounded", None) is not None
        if any(y.quant and y.quant.is_calibrated for y in node.outputs) or is_rounded:
            yield "is calibrated before its graph"
    elif stage is Stage.LEGAL and not node.op.converts:
        is_integer = {tensor.quant is not None for tensor in node.tensors if tensor.is_float}
        if len(is_integer) > 1:
            yield "mixes integers and floats"
        if node.stays_float and node.inputs and True in is_integer:
            yield "is quantized although it stays in float"
    elif stage is Stage.BUILTIN and any(y.quant and "int" not in y.dtype for y in node.outputs):
        yield "has quantization parameters for floats"
