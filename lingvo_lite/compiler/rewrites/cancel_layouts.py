"""Merges and removes transposes and reshapes. No value changes, so this is always safe.

A transpose is moved past every op that can work on any order of axes, so that the transposes of a
channels-first model meet and cancel. A reshape, a transpose and a second reshape that together
shuffle the channels become one Shuffle.
"""

from collections.abc import Iterator

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Node


def cancel_layouts(graph: Graph) -> Iterator[str]:
    for node in graph.each():
        if transpose := node.as_a(ops.Transpose):
            changed = _simplify_transpose(graph, transpose)
        elif reshape := node.as_a(ops.Reshape):
            changed = _simplify_reshape(graph, reshape) or _find_shuffle(graph, reshape)
        else:
            changed = _move_transposes_past(graph, node)
        if changed:
            yield node.name


def cancel_new_layouts(graph: Graph) -> None:
    """Does the same for what the compiler itself has added, which the report leaves out."""
    while list(cancel_layouts(graph)):
        graph.sweep()


def _simplify_transpose(graph: Graph, node: Node[ops.Transpose]) -> bool:
    source, order = node.input, node.op.order
    if earlier := source.made_by(ops.Transpose):
        merged = ops.Transpose(order=tuple(earlier.op.order[axis] for axis in order))
        graph.update(node, merged, earlier.inputs)
        _simplify_transpose(graph, node)
        return True
    if not node.op.mixed_axes(source.rank):
        graph.replace(node.output, source)
        return True
    # A transpose that only moves axes of size 1 leaves the values in order, as a reshape does.
    long_axes = [axis for axis in order if source.shape[axis] != 1]
    if long_axes == sorted(long_axes) and order[0] == 0 and all(source.shape[1:]):
        graph.update(node, ops.Reshape(shape=(0, *filter(None, node.output.shape[1:]))))
        return True
    return False


def _simplify_reshape(graph: Graph, node: Node[ops.Reshape]) -> bool:
    source, shape = node.input, node.output.shape
    if shape == source.shape and shape.count(None) <= 1:
        graph.replace(node.output, source)
        return True
    # The merged reshape can copy the batch size and infer one more open size, but no others.
    earlier = source.made_by(ops.Reshape)
    if not earlier or shape[1:].count(None) > 1:
        return False
    keeps_batch = node.op.shape[:1] == earlier.op.shape[:1] == (0,)
    if not keeps_batch and shape.count(None) > 1:
        return False
    sizes = [0 if keeps_batch and not axis else size or -1 for axis, size in enumerate(shape)]
    graph.update(node, ops.Reshape(shape=tuple(sizes)), earlier.inputs)
    return True


def _find_shuffle(graph: Graph, node: Node[ops.Reshape]) -> bool:
    swap = node.input.made_by(ops.Transpose)
    grouping = swap.input.made_by(ops.Reshape) if swap else None
    if not swap or not grouping or grouping.output.rank < 3:
        return False
    source, (*front, groups, rest) = grouping.input, grouping.output.shape
    if not groups or not rest:
        return False
    is_shuffle = (
        swap.op.order == (*range(len(front)), len(front) + 1, len(front))
        and source.shape == node.output.shape
        and source.shape[-1:] == (groups * rest,)
        and None not in source.shape[1:]
    )
    if is_shuffle:
        graph.update(node, ops.Shuffle(groups=groups), [source])
    return is_shuffle


def _move_transposes_past(graph: Graph, node: Node) -> bool:
    """If all inputs of `node` are transposed alike, transposes its output in their place."""
    transposes = [found for tensor in node.inputs if (found := tensor.made_by(ops.Transpose))]
    orders = {transpose.op.order for transpose in transposes}
    if len(transposes) < len(node.inputs) or len(orders) != 1:
        return False
    order = orders.pop()
    op = node.op.on_axes(order, len(order)) if order else None
    if op is None:
        return False
    keeps_rank = node.output.rank == len(order)
    graph.update(node, op, [transpose.input for transpose in transposes])
    if keeps_rank:
        back = graph.insert_after(node.output, ops.Transpose(order=order), node.origin.at("back"))
        back.output.dtype = node.output.dtype
    return True
