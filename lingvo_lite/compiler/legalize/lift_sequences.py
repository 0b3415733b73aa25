"""Keeps the tensors of consecutive 1-D ops in the shape `[batch, 1, time, channels]`.

TFLite has only 2-D convolution and pooling, so each 1-D op would otherwise need a reshape before
and after it. No value changes, so this is always safe.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Tensor
from lingvo_lite.ir.op import LIFTED
from lingvo_lite.ir.origin import Origin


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
                    lifted[tensor] = _lift(graph, tensor, node.origin.at("lift"))
            graph.update(node, op, [lifted[tensor] for tensor in node.inputs])
            if keeps_rank:
                lower = ops.Reshape(shape=(0, *(size or -1 for size in node.output.shape[2:])))
                lowered = graph.insert_after(node.output, lower, node.origin.at("lower"))
                lifted[lowered.output] = node.output
            yield node.name


def _lift(graph: Graph, tensor: Tensor, origin: Origin) -> Tensor:
    batch, time, channels = tensor.shape
    if constant := tensor.made_by(ops.Constant):
        # A constant is stored in its new shape, so that the file does not reshape it on each run.
        result = Tensor((batch, 1, time, channels), tensor.dtype, quant=tensor.quant)
        op = constant.op.replace(value=constant.op.value[:, None])
        graph.add_node(op, [], [result], origin).inherit(constant)
        return result
    return graph.add(ops.Reshape(shape=(0, 1, time or -1, channels or -1)), [tensor], origin)
