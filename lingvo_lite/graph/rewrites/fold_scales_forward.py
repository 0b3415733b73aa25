"""Folds a scale and bias for each channel into the kernels after it.

Safe when only kernels read the result, directly or through pooling and flattening. A bias cannot
go into a kernel that reads padding, since the zeros there would have to take it too, and a negative
scale cannot pass a maximum.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor


def fold_scales_forward(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.ChannelScale):
        if node.op.activation != "NONE":
            continue
        folded = absorbing(graph, node.output, node.op.kernel, node.op.bias)
        if folded:
            for reader, op in folded.items():
                reader.op = op
            graph.replace(node.output, node.input)
            yield node.name


def absorbing(
    graph: Graph,
    tensor: Tensor,
    factor: np.ndarray,
    offset: np.ndarray,
    passed: dict[Tensor, np.ndarray] | None = None,
) -> dict[Node, ops.Op] | None:
    """Returns new ops for the kernels after `tensor` that scale and shift it first, if all can.

    `passed` receives the factors of each tensor on the way.
    """
    if graph.is_pinned(tensor):
        return None
    if passed is not None:
        passed[tensor] = factor
    folded: dict[Node, ops.Op] = {}
    for reader in tensor.readers:
        op = reader.op
        if isinstance(op, ops.Linear) and not (offset.any() and op.reads_border(tensor.shape)):
            folded[reader] = op.scaling_inputs(factor).replace(bias=op.bias + op.response(offset))
            continue
        sources = reader.channel_sources() if _commutes(op, factor, offset) else None
        further = sources and absorbing(
            graph, reader.output, factor[sources[0]], offset[sources[0]], passed
        )
        if not further:
            return None
        folded |= further
    return folded


def _commutes(op: ops.Op, factor: np.ndarray, offset: np.ndarray) -> bool:
    if isinstance(op, ops.Pool | ops.Reduce):
        return op.kind == "AVG" or bool((factor >= 0).all())
    if isinstance(op, ops.Pad):
        return op.value == 0 and not offset.any()
    if isinstance(op, ops.PRelu) or (isinstance(op, ops.Activation) and op.name in ops.SCALE_FREE):
        return bool((factor >= 0).all()) and not offset.any()
    return isinstance(op, ops.Reshape | ops.Slice | ops.Upsample)
