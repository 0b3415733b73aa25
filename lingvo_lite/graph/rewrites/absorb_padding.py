"""Lets a convolution or max pooling do the padding before it, as SAME wherever that is equal.

Safe when the zeros in front and the output's size agree. Max pooling ignores what lies outside,
so its padding must be lower than any value.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor


def absorb_padding(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Conv | ops.Pool):
        source, window = node.input, node.op.window
        own_pads = window.pads_for(source.shape)
        if own_pads is not None and _is_plain_padding(graph, node):
            source = source.producer.input
            pads = np.add(own_pads, node.input.op.pads[1:-1]).tolist()
            window = window.with_pads(tuple(map(tuple, pads)))
        if not window.is_valid and window.equals_same(source.shape):
            window = window.with_pads(None)
        can_pad = isinstance(node.op, ops.Conv) or window.pads is None
        if can_pad and (window != node.op.window or source is not node.input):
            name = (node if source is node.input else node.input.producer).name
            graph.update(node, node.op.replace(window=window), [source])
            yield name


def _is_plain_padding(graph: Graph, node: Node) -> bool:
    pad = node.input.op
    if not isinstance(pad, ops.Pad) or any(pad.pads[0] + pad.pads[-1]):
        return False
    if isinstance(node.op, ops.Conv):
        return pad.value == 0 and graph.is_private(node.input)
    is_lowest = pad.value <= ops.LOWEST or (pad.value == 0 and _follows_relu(node.input))
    return node.op.kind == "MAX" and is_lowest


def _follows_relu(padded: Tensor) -> bool:
    op = padded.producer.input.op
    return getattr(op, "activation", getattr(op, "name", None)) in ops.FUSIBLE
