"""Moves ReLU and ReLU6 into the op before them, where TFLite applies them for free.

Safe when nothing else reads that op's result. They also move ahead of a Concat of such results,
and of max pooling.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.graph.rewrites.fold_scales import is_bare, joined_parts


def fuse_activations(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Activation):
        source = node.input
        if isinstance(source.op, ops.Pool) and source.op.kind == "MAX" and graph.is_private(source):
            source = source.producer.input
        parts = joined_parts(graph, source)
        if node.op.name in ops.FUSIBLE and all(_can_fuse(graph, part) for part in parts):
            for part in parts:
                part.producer.op = part.op.replace(activation=node.op.name)
                if node.exemption == "float" and not graph.for_training:
                    part.producer.exemption = "float"
            graph.replace(node.output, node.input)
            yield node.name


def _can_fuse(graph: Graph, tensor: Tensor) -> bool:
    return is_bare(graph, tensor, ops.Linear) or (
        is_bare(graph, tensor, ops.Binary) and tensor.op.kind in ("ADD", "SUB", "MUL")
    )
