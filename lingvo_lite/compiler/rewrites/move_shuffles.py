"""Removes channel shuffles by reordering the weights before or after them.

This is safe when the kernel before a shuffle feeds nothing else, or when every path from the
shuffle ends in a kernel that reads all channels. The Slices and Concats on those paths are replaced
by new ones, which gather runs of adjacent channels from before the shuffle.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.origin import Origin

_Channel = tuple[Tensor, int]
_MOST_RUNS = 16
"""Each run costs a Slice, so a shuffle stays if a reader would need more runs than this."""


def move_shuffles(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Shuffle):
        if _move_back(graph, node):
            yield node.name
        else:
            yield from _move_forward(graph, node)


def _as_dense(node: Node) -> Node[ops.Linear] | None:
    """Returns `node` if it is a kernel in which each output channel reads all input channels."""
    linear = node.as_a(ops.Linear)
    return linear if linear and linear.op.is_dense else None


def _keeps_order(node: Node) -> bool:
    """Whether `node` has one input, and computes each channel from the same channel of that."""
    sources = node.channel_sources() or []
    return len(sources) == 1 and np.array_equal(sources[0], np.arange(node.input.shape[-1] or 0))


def _move_back(graph: Graph, shuffle: Node[ops.Shuffle]) -> bool:
    """Lets the kernel before `shuffle` compute its channels in the shuffled order, if it can."""
    chain, tensor = [], shuffle.input
    while True:
        producer = tensor.producer
        if not producer or not graph.is_private(tensor):
            return False
        if dense := _as_dense(producer):
            break
        if not _keeps_order(producer):
            return False
        chain.append(producer)
        tensor = producer.input
    order = shuffle.op.order(dense.op.channels)
    dense.op = dense.op.with_channels(np.arange(dense.op.kernel.shape[-2]), order)
    for node in chain:
        node.op = node.op.with_channels(order, order)
    graph.replace(shuffle.output, shuffle.input)
    return True


def _only_moves(node: Node) -> bool:
    """Whether `node` only selects, joins or reorders whole channels."""
    if not isinstance(node.op, ops.Concat | ops.Slice | ops.Shuffle):
        return False
    rank = node.output.rank
    has_sources = isinstance(node.op, ops.Shuffle) or node.channel_sources()
    return node.op.mixed_axes(rank) == {rank - 1} and bool(has_sources)


def _move_forward(graph: Graph, shuffle: Node) -> Iterator[str]:
    """Lets the kernels after `shuffle` read their channels unshuffled, if all of them can."""
    movers = [shuffle]
    # Each reader that does more than move channels maps to the nodes that must change with it.
    exits: dict[Node, list[Node]] = {}
    for mover in movers:
        if graph.is_pinned(mover.output):
            return
        for reader in mover.output.readers:
            if not _only_moves(reader):
                exits[reader] = _reordered_with(graph, reader)
            elif reader not in movers:
                movers.append(reader)
    known: dict[Tensor, list[_Channel]] = {}
    plans = {reader: _runs(_origins(reader.input, known)) for reader in exits if exits[reader]}
    if len(plans) < len(exits) or any(len(runs) > _MOST_RUNS for _, runs in plans.values()):
        return
    for reader, (order, runs) in plans.items():
        for node in exits[reader]:
            dense = _as_dense(node)
            outputs = np.arange(dense.op.channels) if dense else order
            node.op = node.op.with_channels(order, outputs)
        graph.update(reader, reader.op, [_gathered(graph, runs, reader.origin.at("input"))])
    yield from (node.name for node in movers if isinstance(node.op, ops.Shuffle))


def _reordered_with(graph: Graph, reader: Node) -> list[Node]:
    """Returns the nodes to change if the input channels of `reader` are reordered.

    The list is empty if the new order would reach an op that cannot adapt to it.
    """
    nodes = [reader]
    for node in nodes:
        if not _as_dense(node):
            if not _keeps_order(node) or graph.is_pinned(node.output):
                return []
            nodes += node.output.readers
    return nodes


def _origins(tensor: Tensor, known: dict[Tensor, list[_Channel]]) -> list[_Channel]:
    """Returns the tensor and position at which each channel of `tensor` was computed."""
    if tensor not in known:
        node, count = tensor.producer, tensor.shape[-1] or 0
        if not node or not _only_moves(node):
            return [(tensor, channel) for channel in range(count)]
        given = [channel for part in node.inputs for channel in _origins(part, known)]
        if isinstance(node.op, ops.Shuffle):
            given = [given[channel] for channel in node.op.order(count)]
        elif isinstance(node.op, ops.Slice):
            given = [given[channel] for channel in node.op.kept(-1, len(given))]
        known[tensor] = given
    return known[tensor]


def _runs(channels: list[_Channel]) -> tuple[np.ndarray, list[tuple[Tensor, range]]]:
    """Returns the order that sorts `channels` into unbroken runs, and those runs."""
    ranks = {tensor: rank for rank, tensor in enumerate(dict(channels))}
    order = np.lexsort(([c for _, c in channels], [ranks[tensor] for tensor, _ in channels]))
    runs: list[tuple[Tensor, range]] = []
    for tensor, channel in (channels[index] for index in order):
        continues = runs and runs[-1][0] is tensor and runs[-1][1].stop == channel
        runs.append((tensor, range(runs.pop()[1].start if continues else channel, channel + 1)))
    return order, runs


def _gathered(graph: Graph, runs: list[tuple[Tensor, range]], origin: Origin) -> Tensor:
    """Adds the ops that cut out `runs` and join them, and returns the result."""
    cuts = [
        (ops.Slice.along(t.rank, -1, run.start, run.stop).resolved(t.shape), t) for t, run in runs
    ]
    parts = [graph.add(cut, [t], origin) if cut.mixed_axes(t.rank) else t for cut, t in cuts]
    return graph.add(ops.Concat(axis=parts[0].rank - 1), parts, origin) if parts[1:] else parts[0]
