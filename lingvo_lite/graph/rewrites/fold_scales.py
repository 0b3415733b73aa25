"""Folds batch norm, and any other scale and bias for each channel, into the kernel before it.

Safe when nothing else reads the kernel's result and no activation stands between the two.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph


def fold_scales(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.BatchNorm):
        factor, offset = node.op.as_affine()
        graph.update(node, ops.ChannelScale(kernel=factor, bias=offset), [node.input])
    for node in graph.each(ops.ChannelScale):
        scale, source = node.op, node.input
        linear = source.op
        if (
            isinstance(linear, ops.Linear)
            and linear.activation == "NONE"
            and graph.is_private(source)
        ):
            source.producer.op = linear.replace(
                kernel=linear.kernel * scale.kernel,
                bias=linear.bias * scale.kernel + scale.bias,
                activation=scale.activation,
            )
            graph.replace(node.output, source)
            yield node.name
