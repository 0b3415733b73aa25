"""Removes channels that nothing reads, and constant ones, whose effect goes into a bias.

A channel goes from all the tensors that it passes through, such as those of depthwise convolutions,
sums and Concats, or from none. Safe because only weights of exactly zero count; `flush_weights`
makes those. A constant other than zero stays if a kernel reads padding beside it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.graph.samples import probe

_PerChannel = dict[Tensor, np.ndarray]


def prune_channels(graph: Graph) -> Iterator[str]:
    nodes = graph.nodes()
    sources = {node: node.channel_sources() for node in nodes}
    reads = {node: _reads(node.op) for node in nodes if _is_dense(node)}
    constants = _constants(graph, sources, reads)
    kept = _kept(graph, sources, reads, constants)
    for node in nodes:
        if all(kept[tensor].all() for tensor in (*node.inputs, *node.outputs)):
            continue
        inputs, outputs, op = kept[node.input], kept[node.output], node.op
        if node in reads:
            lost = np.where(inputs, 0, np.nan_to_num(constants.get(node.input, 0)))
            op = op.replace(bias=op.bias + op.response(lost))
        graph.update(node, op.with_channels(np.flatnonzero(inputs), np.flatnonzero(outputs)))
        if node in reads and not outputs.all():
            yield node.name


def _is_dense(node: Node) -> bool:
    return isinstance(node.op, ops.Linear) and node.op.is_dense and node.input.rank > 1


def _reads(op: ops.Linear) -> np.ndarray:
    """Returns `[in, out]`: whether any weight links the two channels."""
    return np.asarray(op.kernel.reshape(-1, *op.kernel.shape[-2:]).any(0))


def _everywhere(tensor: Tensor, value: bool) -> np.ndarray:
    return np.full((tensor.shape[-1] or 1) if tensor.rank > 1 else 1, value)


def _constants(graph: Graph, sources: dict[Node, Any], reads: dict[Node, Any]) -> _PerChannel:
    """Returns each channel's one value, or NaN if it depends on the input or on the position."""
    varies = {tensor: _everywhere(tensor, True) for tensor in graph.inputs}
    for node, found in sources.items():
        varies.update((tensor, _everywhere(tensor, True)) for tensor in node.outputs)
        if not found and node not in reads:
            continue
        # Where borders lie depends on the size, which one run cannot show if it is open.
        rank = node.input.rank
        is_open = any(node.input.shape[axis] is None for axis in node.op.mixed_axes(rank))
        if node in reads:
            varies[node.output] = reads[node][varies[node.input] | is_open].any(0)
        elif all((picks >= 0).any() for picks in found):
            pairs = zip(node.inputs, found, strict=True)
            inherited = np.any([varies[t][picks] & (picks >= 0) for t, picks in pairs], 0) | is_open
            if isinstance(node.op, ops.Linear):
                inherited &= node.op.kernel.reshape(-1, node.op.channels).any(0)
            varies[node.output] = inherited
    wanted = {node.input for node in reads if not varies[node.input].all()}
    values = (wanted and probe(graph)) or {}
    constants = {}
    for tensor in wanted & values.keys():
        rows = np.asarray(values[tensor]).reshape(-1, len(varies[tensor]))
        is_even = np.isclose(rows, rows[0], 1e-6, 0).all(0)
        constants[tensor] = np.where(is_even & ~varies[tensor], rows[0], np.nan)
    return constants


def _kept(
    graph: Graph, sources: dict[Node, Any], reads: dict[Node, Any], constants: _PerChannel
) -> _PerChannel:
    """Marks the channels that the outputs need, and those tied to them."""
    kept = {t: _everywhere(t, graph.is_pinned(t) or t.rank < 2) for t in graph.tensors()}

    def mark(node: Node) -> None:
        if node in reads:
            value = constants.get(node.input, np.nan)
            is_free = value == 0 if node.op.reads_border(node.input.shape) else np.isfinite(value)
            kept[node.input] |= reads[node][:, kept[node.output]].any(1) & np.logical_not(is_free)
        elif sources[node]:
            for tensor, picks in zip(node.inputs, sources[node], strict=True):
                is_tied = picks >= 0
                kept[tensor][picks[is_tied & kept[node.output]]] = True
                kept[node.output] |= is_tied & kept[tensor][picks]
                kept[tensor] |= not is_tied.any()
        else:
            for tensor in (*node.inputs, *node.outputs):
                kept[tensor][:] = True

    count = -1
    while count != (count := sum(int(mask.sum()) for mask in kept.values())):
        for node in (*reversed(sources), *sources):
            mark(node)
        if count == sum(int(mask.sum()) for mask in kept.values()):
            for mask in kept.values():
                mask[0] |= not mask.any()  # No tensor may be empty.
    return kept
