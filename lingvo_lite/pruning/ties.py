"""Finds the channels that can be removed, and which of them must go together.

A depthwise convolution, a sum or a Concat passes a channel on, so one channel may run through many
tensors. It ends where kernels mix it with the others, and those kernels can make up for its loss.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse

from lingvo_lite import layers, ops
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ops.opaque import TrainingOnly

Kept = dict[Tensor, np.ndarray]
"""The indices of the channels that stay, for each tensor that loses some."""


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Channels that run through the same tensors, and so share one width."""

    places: dict[Tensor, np.ndarray]
    """For each tensor, `[copies, width]`: where it holds them. A Flatten makes many copies."""

    @property
    def width(self) -> int:
        return int(next(iter(self.places.values())).shape[1])


def channel_count(tensor: Tensor) -> int:
    return (tensor.shape[-1] or 1) if tensor.rank > 1 else 1


def mixes_channels(node: Node) -> bool:
    """Whether `node` is a kernel that can have any number of channels on either side."""
    op = node.op
    return isinstance(op, ops.Linear) and op.is_dense and node.input.rank > 1


def find_groups(graph: Graph) -> list[Group]:
    """Returns the groups that are tied to no input, output, or op that needs all its channels."""
    tensors = graph.tensors()
    ends = np.cumsum([channel_count(tensor) for tensor in tensors])
    fixed = ends[-1]  # One more vertex, which stands for all that must stay.
    vertices = dict(zip(tensors, np.split(np.arange(fixed), ends[:-1]), strict=True))
    edges = np.concatenate([np.broadcast_arrays(*e) for e in _ties(graph, vertices, fixed)], 1)
    matrix = scipy.sparse.coo_array((np.ones(edges.shape[1]), edges), (fixed + 1, fixed + 1))
    _, labels = scipy.sparse.csgraph.connected_components(matrix, directed=False)
    members: dict[int, dict[Tensor, list[int]]] = collections.defaultdict(dict)
    for tensor in tensors:
        for channel, label in enumerate(labels[vertices[tensor]]):
            if label != labels[fixed]:
                members[label].setdefault(tensor, []).append(channel)
    alike = collections.defaultdict(list)
    for member in members.values():
        alike[tuple((tensor, len(held)) for tensor, held in member.items())].append(member)
    return [
        Group({tensor: np.transpose([member[tensor] for member in found]) for tensor in found[0]})
        for found in alike.values()
        if len(found) > 1
    ]


def _ties(
    graph: Graph, vertices: dict[Tensor, np.ndarray], fixed: int
) -> Iterator[tuple[np.ndarray, np.ndarray | int]]:
    """Yields pairs of vertices that stay or go together."""
    whole = [t for t in vertices if graph.is_pinned(t) or t.rank < 2 or not t.is_float]
    shared = shared_nodes(graph)
    for node in graph.nodes():
        if node not in shared and mixes_channels(node):
            continue
        sources = None if node in shared else _sources(node)
        if sources is None:
            whole += [*node.inputs, *node.outputs]
            continue
        for tensor, picks in zip(node.inputs, sources, strict=True):
            if (picks < 0).all():
                whole.append(tensor)
            yield vertices[node.output][picks >= 0], vertices[tensor][picks[picks >= 0]]
    for tensor in whole:
        yield vertices[tensor], fixed


def shared_nodes(graph: Graph) -> set[Node]:
    """Returns the nodes that use one weight with others, so that none may change it alone."""
    users = collections.defaultdict(set)
    for node in graph.nodes():
        for weight in node.source.weights.values() if node.source else ():
            if weight is not None:
                users[id(weight)].add(node)
    return {node for nodes in users.values() if len(nodes) > 1 for node in nodes}


def _sources(node: Node) -> list[np.ndarray] | None:
    if not isinstance(node.op, TrainingOnly):
        return node.channel_sources()
    layer = node.op.operation
    shape = getattr(layer, "noise_shape", None)
    if isinstance(layer, layers.DropoutLayer):
        shape = layer.noise_shape(node.input.rank)
    has_fixed_mask = shape is not None and shape[-1] not in (None, 1)
    return None if has_fixed_mask else [np.arange(channel_count(node.input))]


def kept_channels(groups: Sequence[Group], removed: Sequence[np.ndarray]) -> Kept:
    """Returns what is left when each group loses the channels that `removed` lists for it."""
    kept: Kept = {}
    for group, lost in zip(groups, removed, strict=True):
        for tensor, places in group.places.items() if len(lost) else ():
            kept[tensor] = np.setdiff1d(channels_of(tensor, kept), places[:, lost])
    return kept


def channels_of(tensor: Tensor, kept: Kept) -> np.ndarray:
    return kept.get(tensor, np.arange(channel_count(tensor)))


def narrowed_op(node: Node, kept: Kept) -> ops.Op:
    """Returns the op of `node` for the channels that stay."""
    if not node.inputs or not kept.keys() & {*node.inputs, *node.outputs}:
        return node.op
    return node.op.with_channels(channels_of(node.input, kept), channels_of(node.output, kept))
