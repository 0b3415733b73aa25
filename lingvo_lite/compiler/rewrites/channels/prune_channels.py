"""Removes channels that nothing reads, and constant channels, whose effect is added to a bias.

A channel can pass through several tensors, as in depthwise convolutions, sums and Concats. It is
removed from all of them or from none. This is safe because only weights of exactly zero count as
not reading a channel; `flush_weights` makes those. A constant other than zero stays if the kernel
after it reads padding, because its effect then differs at the border.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.evaluate.samples import values_on_noise
from lingvo_lite.ir.graph import Graph, Node, Tensor

_PerChannel = dict[Tensor, np.ndarray]
_Sources = dict[Node, list[np.ndarray] | None]
"""The result of `channel_sources` for every node, in an order in which the nodes can run."""
_Links = dict[Node, np.ndarray]
"""For each kernel that mixes all channels, `[in, out]`: whether any weight links the two."""


def prune_channels(graph: Graph) -> Iterator[str]:
    sources = {node: node.channel_sources() for node in graph.nodes()}
    links: _Links = {
        node: _links(node.op)
        for node in graph.each(ops.Linear)
        if node.op.is_dense and node.input.rank > 1
    }
    constants = _constants(graph, sources, links)
    kept = _kept(graph, sources, links, constants)
    for node in sources:
        if all(kept[tensor].all() for tensor in (*node.inputs, *node.outputs)):
            continue
        inputs, outputs, op = kept[node.input], kept[node.output], node.op
        if isinstance(op, ops.Linear) and node in links:
            lost = np.where(inputs, 0, np.nan_to_num(constants.get(node.input, 0)))
            op = op.replace(bias=op.bias + op.response(lost))
        graph.update(node, op.with_channels(np.flatnonzero(inputs), np.flatnonzero(outputs)))
        if node in links and not outputs.all():
            yield node.name


def _links(op: ops.Linear) -> np.ndarray:
    return np.asarray(op.kernel.reshape(-1, *op.kernel.shape[-2:]).any(0))


def _for_each_channel(tensor: Tensor, value: bool) -> np.ndarray:
    return np.full((tensor.shape[-1] or 1) if tensor.rank > 1 else 1, value)


def _varying(graph: Graph, sources: _Sources, links: _Links) -> _PerChannel:
    """Returns whether each channel may depend on the graph's inputs."""
    varies = {tensor: _for_each_channel(tensor, True) for tensor in graph.inputs}
    for node, found in sources.items():
        varies.update((tensor, _for_each_channel(tensor, True)) for tensor in node.outputs)
        if not found and node not in links:
            continue
        # With an open size, one trial run cannot show that the borders hold the same constant.
        rank = node.input.rank
        is_open = any(node.input.shape[axis] is None for axis in node.op.mixed_axes(rank))
        if node in links:
            varies[node.output] = np.asarray(links[node][varies[node.input] | is_open].any(0))
        elif found and all((picks >= 0).any() for picks in found):
            pairs = zip(node.inputs, found, strict=True)
            inherited = np.any([varies[t][picks] & (picks >= 0) for t, picks in pairs], 0) | is_open
            if isinstance(node.op, ops.Linear):
                inherited &= node.op.kernel.reshape(-1, node.op.channels).any(0)
            varies[node.output] = np.asarray(inherited)
    return varies


def _constants(graph: Graph, sources: _Sources, links: _Links) -> _PerChannel:
    """Returns the value of each constant channel that a kernel reads, and NaN for the others.

    Zero weights alone prove that a channel is constant. The run on noise only reads its value.
    """
    varies = _varying(graph, sources, links)
    wanted = {node.input for node in links if not varies[node.input].all()}
    values = values_on_noise(graph) if wanted else {}
    constants = {}
    for tensor in wanted & values.keys():
        positions = np.asarray(values[tensor]).reshape(-1, len(varies[tensor]))
        is_uniform = np.isclose(positions, positions[0], 2.0**-22, 0).all(0)
        constants[tensor] = np.where(is_uniform & ~varies[tensor], positions[0], np.nan)
    return constants


def _kept(graph: Graph, sources: _Sources, links: _Links, constants: _PerChannel) -> _PerChannel:
    """Returns whether each channel stays, as an output needs it or one that is tied to it."""
    kept = {t: _for_each_channel(t, graph.is_pinned(t) or t.rank < 2) for t in graph.tensors()}

    def mark(node: Node) -> None:
        if isinstance(node.op, ops.Linear) and node in links:
            value = constants.get(node.input, np.nan)
            fits_bias = value == 0 if node.op.reads_border(node.input.shape) else np.isfinite(value)
            is_read = (links[node] & kept[node.output]).any(1)
            kept[node.input] |= is_read & np.logical_not(fits_bias)
        elif found := sources[node]:
            for tensor, picks in zip(node.inputs, found, strict=True):
                is_tied = picks >= 0
                kept[tensor][picks[is_tied & kept[node.output]]] = True
                kept[node.output] |= is_tied & kept[tensor][picks]
                kept[tensor] |= not is_tied.any()
        else:
            for tensor in (*node.inputs, *node.outputs):
                kept[tensor][:] = True

    def count() -> int:
        return sum(int(np.count_nonzero(mask)) for mask in kept.values())

    # Marks travel both ways along the graph, so the passes repeat until they add none.
    while not all(mask.all() for mask in kept.values()):
        before = count()
        for node in (*reversed(sources), *sources):
            mark(node)
        if count() == before:
            empty = [mask for mask in kept.values() if not mask.any()]
            if not empty:
                break
            for mask in empty:
                mask[0] = True  # Every tensor must keep at least one channel.
    return kept
