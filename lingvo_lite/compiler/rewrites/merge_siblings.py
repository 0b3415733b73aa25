"""Merges kernels that read the same tensor and stand side by side in a Concat of channels.

This is safe when they have the same stride and activation, and feed only that Concat. It is done
only if their windows are equal, so that no work is added.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.rewrites import kernels
from lingvo_lite.ir.graph import Graph, Node, Tensor


def merge_siblings(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Concat):
        if node.op.axis != node.output.rank - 1:
            continue
        parts, merged = [node.input], []
        for part in node.inputs[1:]:
            first, second = _dense_producer(graph, parts[-1]), _dense_producer(graph, part)
            if first and second and _append_channels(graph, first, second):
                first.absorb(second)
                kernels.keep_frozen(first, second)
                merged.append(second.name)
            else:
                parts.append(part)
        if merged and len(parts) == 1 and (only := parts[0].producer):
            node.absorb(only)
            node.source = only.source
            graph.update(node, only.op, only.inputs)
        elif merged:
            graph.update(node, node.op, parts)
        yield from merged


def _dense_producer(graph: Graph, tensor: Tensor) -> Node[ops.Linear] | None:
    """Returns the kernel that computes `tensor`, if it reads all channels and has one reader."""
    node = tensor.made_by(ops.Linear)
    return node if node and node.op.is_dense and graph.is_private(tensor) else None


def _append_channels(graph: Graph, first: Node[ops.Linear], second: Node[ops.Linear]) -> bool:
    """Lets `first` compute the channels of `second` too, and returns whether that was possible."""
    if second.input is not first.input or first.op.activation != second.op.activation:
        return False
    if first.op.weight_bits != second.op.weight_bits:
        return False
    pair = kernels.aligned([first.op, second.op], first.input.shape)
    weights_before = first.op.kernel.size + second.op.kernel.size
    if not pair or sum(op.kernel.size for op in pair) > weights_before:
        return False
    kernel = np.concatenate([op.kernel for op in pair], -1)
    bias = np.concatenate([op.bias for op in pair])
    graph.update(first, pair[0].replace(kernel=kernel, bias=bias))
    return True
