"""Merges kernels that read one tensor and stand side by side in a Concat of channels.

Safe when they have one stride and activation, and feed only that Concat. It is done where their
windows are equal, so that no work is added.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.graph.rewrites import kernels


def merge_siblings(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Concat):
        if node.op.axis != node.output.rank - 1:
            continue
        parts, merged = node.inputs[:1], []
        for part in node.inputs[1:]:
            if _joined(graph, parts[-1], part):
                merged.append(part.producer.name)
            else:
                parts.append(part)
        if merged and len(parts) == 1:
            graph.update(node, parts[0].op, parts[0].producer.inputs)
        elif merged:
            graph.update(node, node.op, parts)
        yield from merged


def _joined(graph: Graph, first: Tensor, second: Tensor) -> bool:
    """Appends the channels of `second` to `first`, if that can be done."""
    if not all(
        isinstance(t.op, ops.Linear) and t.op.is_dense and graph.is_private(t)
        for t in (first, second)
    ):
        return False
    source = first.producer.input
    if second.producer.input is not source or first.op.activation != second.op.activation:
        return False
    pair = kernels.aligned([first.op, second.op], source.shape)
    if (
        not pair
        or sum(op.kernel.size for op in pair) > first.op.kernel.size + second.op.kernel.size
    ):
        return False
    kernel = np.concatenate([op.kernel for op in pair], -1)
    bias = np.concatenate([op.bias for op in pair])
    graph.update(first.producer, pair[0].replace(kernel=kernel, bias=bias))
    return True
