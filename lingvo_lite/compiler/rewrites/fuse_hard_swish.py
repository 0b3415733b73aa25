"""Turns `x * relu6(x + 3) / 6`, written out as in MobileNet v3, into one op.

This is safe when nothing else reads the intermediate results.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Tensor


def fuse_hard_swish(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Binary):
        if node.op.kind != "MUL" or node.op.activation != "NONE":
            continue
        for x, gate in (node.inputs, node.inputs[::-1]):
            clipped = _operand(graph, gate, 1 / 6, 0, "NONE")
            if clipped and _operand(graph, clipped, 1, 3, "RELU6") is x:
                node.absorb(gate.producer)
                node.absorb(clipped.producer)
                graph.update(node, ops.Activation(name="HARD_SWISH"), [x])
                yield node.name
                break


def _operand(
    graph: Graph, tensor: Tensor, factor: float, offset: float, activation: str
) -> Tensor | None:
    """Returns `x` if `tensor` is `activation(x * factor + offset)` and has only one reader."""
    node = tensor.made_by(ops.ChannelScale)
    if not node or not graph.is_private(tensor) or node.op.activation != activation:
        return None
    matches = np.allclose(node.op.kernel, factor, 1e-7, 0) and (node.op.bias == offset).all()
    return node.input if matches else None
