"""Cancels a Slice and a Concat on the same axis, in either order. No value changes."""

import itertools
from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Node, Tensor


def cancel_slices(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Slice, ops.Concat):
        cut, concat = node.as_a(ops.Slice), node.as_a(ops.Concat)
        if (cut and _simplify_slice(graph, cut)) or (concat and _simplify_concat(graph, concat)):
            yield node.name


def _kept_range(node: Node[ops.Slice], axis: int) -> range | None:
    """Returns the positions that a Slice keeps, if they are adjacent and it cuts only `axis`."""
    if node.op.mixed_axes(node.input.rank) != {axis} or not (size := node.input.shape[axis]):
        return None
    kept = node.op.kept(axis, size)
    return kept if kept.step == 1 else None


def _slice(source: Tensor, axis: int, start: int, stop: int) -> ops.Slice:
    return ops.Slice.along(source.rank, axis, start, stop).resolved(source.shape)


def _simplify_slice(graph: Graph, node: Node[ops.Slice]) -> bool:
    """Removes a Slice that keeps everything, or lets it read the parts of a Concat directly."""
    source = node.input
    # The rewrites that move channels need bounds that count from the front, or none at all.
    node.op = node.op.resolved(source.shape)
    if not node.op.mixed_axes(source.rank):
        graph.replace(node.output, source)
        return True
    concat = source.made_by(ops.Concat)
    if not concat or not (kept := _kept_range(node, concat.op.axis)):
        return False
    axis, parts = concat.op.axis, concat.inputs
    edges = [0, *itertools.accumulate(part.shape[axis] or 0 for part in parts)]
    if kept.start in edges and kept.stop in edges:
        graph.update(node, concat.op, parts[edges.index(kept.start) : edges.index(kept.stop)])
        return True
    for part, (start, stop) in zip(parts, itertools.pairwise(edges), strict=True):
        if start <= kept.start and kept.stop <= stop:
            graph.update(node, _slice(part, axis, kept.start - start, kept.stop - start), [part])
            return True
    return False


def _simplify_concat(graph: Graph, node: Node[ops.Concat]) -> bool:
    """Removes a Concat of one part, or merges two parts that are adjacent slices of one tensor."""
    axis, parts = node.op.axis, node.inputs
    if len(parts) == 1:
        graph.replace(node.output, parts[0])
        return True
    cuts = [part.made_by(ops.Slice) for part in parts]
    for index, (first, second) in enumerate(itertools.pairwise(cuts)):
        if not first or not second or first.input is not second.input:
            continue
        source, a, b = first.input, _kept_range(first, axis), _kept_range(second, axis)
        if a and b and a.stop == b.start:
            both = graph.add(_slice(source, axis, a.start, b.stop), [source], first.origin.inside())
            both.dtype = source.dtype
            graph.update(node, node.op, [*parts[:index], both, *parts[index + 2 :]])
            return True
    return False
