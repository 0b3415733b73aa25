"""Folds batch norm, and any other scale and bias for each channel, into the kernel before it.

Safe when nothing else reads the kernel's result and no activation stands between the two. The
scale may also follow a Concat of such results.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor


def fold_scales(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.BatchNorm):
        factor, offset = node.op.as_affine()
        graph.update(node, ops.ChannelScale(kernel=factor, bias=offset), [node.input])
    for node in graph.each(ops.ChannelScale):
        scale, parts, start = node.op, joined_parts(graph, node.input), 0
        if all(is_bare(graph, part, ops.Linear) for part in parts):
            for part in parts:
                own = slice(start, start := start + part.op.channels)
                folded = part.op.scaling_outputs(scale.kernel[own], scale.bias[own])
                part.producer.op = folded.replace(activation=scale.activation)
            graph.replace(node.output, node.input)
            yield node.name


def joined_parts(graph: Graph, tensor: Tensor) -> list[Tensor]:
    """Returns the inputs of a Concat of channels that has one reader, or else just `tensor`."""
    is_joined = isinstance(tensor.op, ops.Concat) and tensor.op.axis == tensor.rank - 1
    return tensor.producer.inputs if is_joined and graph.is_private(tensor) else [tensor]


def is_bare(graph: Graph, tensor: Tensor, kind: type) -> bool:
    """Whether an op of `kind` makes `tensor`, without an activation and for one reader."""
    op = tensor.op
    return isinstance(tensor.op, kind) and op.activation == "NONE" and graph.is_private(tensor)
