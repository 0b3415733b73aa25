"""Turns `x * relu6(x + 3) / 6`, written out as in MobileNet v3, into one op.

Safe when nothing else reads the steps.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor


def fuse_hard_swish(graph: Graph) -> Iterator[str]:
    def input_of(
        tensor: Tensor | None, factor: float, offset: float, activation: str
    ) -> Tensor | None:
        if (
            not tensor
            or not isinstance(tensor.op, ops.ChannelScale)
            or not graph.is_private(tensor)
        ):
            return None
        op = tensor.op
        matches = np.allclose(op.kernel, factor, 1e-7, 0) and (op.bias == offset).all()
        return tensor.producer.input if matches and op.activation == activation else None

    for node in graph.each(ops.Binary):
        for x, gate in (node.inputs, node.inputs[::-1]):
            is_product = node.op.kind == "MUL" and node.op.activation == "NONE"
            if is_product and input_of(input_of(gate, 1 / 6, 0, "NONE"), 1, 3, "RELU6") is x:
                graph.update(node, ops.Activation(name="HARD_SWISH"), [x])
                yield node.name
                break
