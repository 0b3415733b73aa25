"""Keeps a stack of 1-D ops as `[batch, 1, time, channels]`, without reshapes between them.

TFLite has only 2-D convolution and pooling. Always safe: no value changes.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.ops.base import LIFTED


def lift_sequences(graph: Graph) -> Iterator[str]:
    lifted: dict[Tensor, Tensor] = {}
    for node in graph.each():
        if not node.inputs or any(t.rank != 3 or not t.shape[-1] for t in node.inputs):
            continue
        needs_it = isinstance(node.op, ops.Conv | ops.Deconv | ops.Pool | ops.Upsample)
        if not needs_it and not any(tensor in lifted for tensor in node.inputs):
            continue
        if op := node.op.on_axes(LIFTED, 4):
            keeps_rank = node.output.rank == 3
            for tensor in node.inputs:
                if tensor not in lifted:
                    lift = ops.Reshape(shape=(0, 1, tensor.shape[1] or -1, tensor.shape[2] or -1))
                    lifted[tensor] = graph.add(lift, [tensor], f"{node.name}/lift")
            graph.update(node, op, [lifted[tensor] for tensor in node.inputs])
            if keeps_rank:
                lower = ops.Reshape(shape=(0, *(size or -1 for size in node.output.shape[2:])))
                lifted[graph.insert_after(node.output, lower, f"{node.name}/lower")] = node.output
            yield node.name
