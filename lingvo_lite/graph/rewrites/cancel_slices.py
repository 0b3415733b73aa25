"""Cancels Slice against Concat on one axis, in either order. Always safe: no value changes."""

import itertools
from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor


def cancel_slices(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Slice | ops.Concat):
        simplify = _simplify_slice if isinstance(node.op, ops.Slice) else _simplify_concat
        if simplify(graph, node):
            yield node.name


def _cut(tensor: Tensor, axis: int) -> range | None:
    """Returns the positions that a Slice kept, if it made `tensor` and cut only `axis`."""
    if not isinstance(tensor.op, ops.Slice) or tensor.op.mixed_axes(tensor.rank) != {axis}:
        return None
    size = tensor.producer.input.shape[axis]
    return kept if size and (kept := tensor.op.kept(axis, size)).step == 1 else None


def _slice(source: Tensor, axis: int, start: int, stop: int) -> ops.Slice:
    return ops.Slice.along(source.rank, axis, start, stop).resolved(source.shape)


def _simplify_slice(graph: Graph, node: Node) -> bool:
    source = node.input
    if not node.op.mixed_axes(source.rank):
        graph.replace(node.output, source)
        return True
    if not isinstance(source.op, ops.Concat) or not (kept := _cut(node.output, source.op.axis)):
        return False
    axis, parts = source.op.axis, source.producer.inputs
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    if kept.start in edges and kept.stop in edges:
        graph.update(node, source.op, parts[edges.index(kept.start) : edges.index(kept.stop)])
        return True
    for part, (start, stop) in zip(parts, itertools.pairwise(edges), strict=True):
        if start <= kept.start and kept.stop <= stop:
            graph.update(node, _slice(part, axis, kept.start - start, kept.stop - start), [part])
            return True
    return False


def _simplify_concat(graph: Graph, node: Node) -> bool:
    axis, parts = node.op.axis, node.inputs
    if len(parts) == 1:
        graph.replace(node.output, parts[0])
        return True
    for index, (first, second) in enumerate(itertools.pairwise(parts)):
        a, b = _cut(first, axis), _cut(second, axis)
        if a and b and a.stop == b.start and first.producer.input is second.producer.input:
            source = first.producer.input
            both = graph.add(_slice(source, axis, a.start, b.stop), [source], first.producer.name)
            graph.update(node, node.op, [*parts[:index], both, *parts[index + 2 :]])
            return True
    return False
