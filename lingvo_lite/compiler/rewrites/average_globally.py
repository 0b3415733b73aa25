"""Turns average pooling over the whole input into a mean, which always gives the same result.

In int8, MEAN is several times as fast on LiteRT, and its output may have a finer scale than its
input.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph


def average_globally(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Pool):
        window, source = node.op.window, node.input
        if node.op.kind == "AVG" and window.is_valid and window.size == source.shape[1:-1]:
            axes = tuple(range(1, source.rank - 1))
            graph.update(node, ops.Reduce(kind="AVG", axes=axes, keepdims=True))
            yield node.name
