"""Moves ReLU and ReLU6 into the op before them, where TFLite applies them for free.

Safe when nothing else reads that op's result.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph


def fuse_activations(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Activation):
        source = node.input
        can_fuse = isinstance(source.op, ops.Linear) or (
            isinstance(source.op, ops.Binary) and source.op.kind in ("ADD", "SUB", "MUL")
        )
        if (
            node.op.name in ("RELU", "RELU6")
            and can_fuse
            and source.op.activation == "NONE"
            and graph.is_private(source)
        ):
            source.producer.op = source.op.replace(activation=node.op.name)
            graph.replace(node.output, source)
            yield node.name
