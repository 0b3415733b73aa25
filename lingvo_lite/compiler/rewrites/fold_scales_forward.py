"""Folds a per-channel scale and bias into the kernels after it.

This is safe when only kernels read the result, directly or through pooling and flattening. A bias
cannot go into a kernel that reads padding, because it would then be added to the padded zeros too.
A negative scale cannot move past a maximum, which it would turn into a minimum. A large offset
stays, because the kernel would round it, and so does the scale that completes it. A scale
that the model marks as float stays too, or it would take an integer kernel into float with it.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.rewrites import offsets
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.precision import Reason


def fold_scales_forward(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.ChannelScale):
        if node.op.activation != "NONE":
            continue
        factor, offset = node.op.kernel, node.op.bias
        centering = node.input.made_by(ops.ChannelScale)
        if centering and offsets.is_large(centering.op.bias * factor):
            continue
        folded = absorbing(graph, node.output, factor, offset, keeps_precision=True)
        is_marked = node.precision is not None and node.precision.reason is Reason.MODEL
        if folded and (not is_marked or all(reader.stays_float for reader in folded)):
            for reader, op in folded.items():
                reader.op = op
                reader.absorb(node)
            graph.replace(node.output, node.input)
            yield node.name


def absorbing(
    graph: Graph,
    tensor: Tensor,
    factor: np.ndarray,
    offset: np.ndarray,
    passed: dict[Tensor, np.ndarray] | None = None,
    keeps_precision: bool = False,
) -> dict[Node, ops.Linear] | None:
    """Returns new ops for the kernels after `tensor`, which act on `tensor * factor + offset`.

    Returns None if some reader cannot take over the factor and the offset. `passed` is filled with
    the per-channel factors of each tensor between `tensor` and those kernels. With
    `keeps_precision`, a kernel does not take over what it would round more coarsely.
    """
    if graph.is_pinned(tensor):
        return None
    if passed is not None:
        passed[tensor] = factor
    folded: dict[Node, ops.Linear] = {}
    for reader in tensor.readers:
        op = reader.op
        if isinstance(op, ops.Linear) and not (offset.any() and op.reads_border(tensor.shape)):
            if keeps_precision and not offsets.folds_forward(factor, offset, op):
                return None
            folded[reader] = op.scaling_inputs(factor).replace(bias=op.bias + op.response(offset))
            continue
        sources = reader.channel_sources() if _commutes(op, factor, offset) else None
        if not sources:
            return None
        moved = factor[sources[0]], offset[sources[0]]
        further = absorbing(graph, reader.output, *moved, passed, keeps_precision)
        if not further:
            return None
        folded |= further
    return folded


def _commutes(op: ops.Op, factor: np.ndarray, offset: np.ndarray) -> bool:
    """Whether scaling and shifting the channels after `op` equals doing so before it."""
    if isinstance(op, ops.Pool | ops.Reduce):
        return op.kind == "AVG" or (op.kind == "MAX" and bool((factor >= 0).all()))
    if isinstance(op, ops.Pad):
        return op.value == 0 and not offset.any()
    if isinstance(op, ops.PRelu) or (isinstance(op, ops.Activation) and op.name in ops.SCALE_FREE):
        return bool((factor >= 0).all()) and not offset.any()
    return isinstance(op, ops.Reshape | ops.Slice | ops.Upsample)
