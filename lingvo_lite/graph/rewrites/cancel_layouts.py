"""Merges and removes transposes and reshapes. Always safe: no value changes.

A transpose first moves past the ops that do not mind, so that those of a channels-first model meet
and cancel. Reshape, transpose and reshape become a channel shuffle where they are one.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node


def cancel_layouts(graph: Graph) -> Iterator[str]:
    for node in graph.each():
        if isinstance(node.op, ops.Transpose):
            changed = _simplify_transpose(graph, node)
        elif isinstance(node.op, ops.Reshape):
            changed = _simplify_reshape(graph, node) or _find_shuffle(graph, node)
        else:
            changed = _pass_transposes(graph, node)
        if changed:
            yield node.name


def _simplify_transpose(graph: Graph, node: Node) -> bool:
    source, order = node.input, node.op.order
    if isinstance(source.op, ops.Transpose):
        merged = ops.Transpose(order=tuple(source.op.order[axis] for axis in order))
        graph.update(node, merged, source.producer.inputs)
        _simplify_transpose(graph, node)
        return True
    if not node.op.mixed_axes(source.rank):
        graph.replace(node.output, source)
        return True
    long_axes = [axis for axis in order if source.shape[axis] != 1]
    if long_axes == sorted(long_axes) and order[0] == 0 and None not in source.shape[1:]:
        graph.update(node, ops.Reshape(shape=(0, *filter(None, node.output.shape[1:]))))
        return True
    return False


def _simplify_reshape(graph: Graph, node: Node) -> bool:
    source, shape = node.input, node.output.shape
    if shape == source.shape and shape.count(None) <= 1:
        graph.replace(node.output, source)
        return True
    if not isinstance(source.op, ops.Reshape) or shape[1:].count(None) > 1:
        return False
    keeps_batch = node.op.shape[:1] == source.op.shape[:1] == (0,)
    if not keeps_batch and shape.count(None) > 1:
        return False
    sizes = [0 if keeps_batch and not axis else size or -1 for axis, size in enumerate(shape)]
    graph.update(node, ops.Reshape(shape=tuple(sizes)), source.producer.inputs)
    return True


def _find_shuffle(graph: Graph, node: Node) -> bool:
    swapped = node.input
    grouped = swapped.producer.input if isinstance(swapped.op, ops.Transpose) else None
    if grouped is None or not isinstance(grouped.op, ops.Reshape) or grouped.rank < 3:
        return False
    source, (*front, groups, rest) = grouped.producer.input, grouped.shape
    is_shuffle = (
        swapped.op.order == (*range(len(front)), len(front) + 1, len(front))
        and groups
        and rest
        and source.shape == node.output.shape
        and source.shape[-1] == groups * rest
        and None not in source.shape[1:]
    )
    if is_shuffle:
        graph.update(node, ops.Shuffle(groups=groups), [source])
    return bool(is_shuffle)


def _pass_transposes(graph: Graph, node: Node) -> bool:
    orders = {t.op.order if isinstance(t.op, ops.Transpose) else None for t in node.inputs}
    order = orders.pop() if len(orders) == 1 else None
    op = order and node.op.on_axes(order, len(order))
    if not order or not op:
        return False
    keeps_rank = node.output.rank == len(order)
    graph.update(node, op, [tensor.producer.input for tensor in node.inputs])
    if keeps_rank:
        graph.insert_after(node.output, ops.Transpose(order=order), f"{node.name}/back")
    return True
