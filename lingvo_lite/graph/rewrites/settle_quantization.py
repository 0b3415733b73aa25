"""Moves each trained grid from its rounding step onto the tensor before, which is then pinned.

Safe when every reader rounds that tensor to this one grid. An op that averages rounds to the grid
of its input, so a step to another grid stays behind it.
"""

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.tflite.quant_params import QuantParams


def settle_quantization(graph: Graph) -> None:
    held: dict[Tensor, QuantParams | None] = {}
    for node in graph.each():
        inherited = common_quant([t.quant or held.get(t) for t in node.shared_inputs])
        held[node.output] = inherited
        if node.interpolates:
            node.output.quant = inherited
        if not isinstance(node.op, ops.Requantize) or not node.output.quant:
            continue
        source, grid = node.input, node.output.quant
        is_there = common_quant([source.quant or held.get(source), grid])
        wanted = [
            r.output.quant if isinstance(r.op, ops.Requantize) else None for r in source.readers
        ]
        is_free = not source.quant and source not in graph.outputs and common_quant(wanted)
        if is_there or (is_free and not (source.producer and source.producer.interpolates)):
            graph.replace(node.output, source)


def common_quant(grids: list[QuantParams | None]) -> QuantParams | None:
    """Returns the one grid that all are, if there is one."""
    first = grids[0] if grids else None
    return first if first and all(grid and grid.matches(first) for grid in grids) else None
