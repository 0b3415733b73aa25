"""Merges a Pad into the convolution or max pooling after it, and uses SAME padding if possible.

Explicit padding equals SAME when both put as many zeros in front and give the same output size.
Max pooling ignores positions outside its input, so it can only absorb a padding value that is no
larger than any real value.
"""

from collections.abc import Iterator

import numpy as np

from lingvo_lite import ops
from lingvo_lite.ir.graph import Graph, Node


def absorb_padding(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Conv, ops.Pool):
        source, window, name = node.input, node.op.window, node.name
        own_pads = window.pads_for(source.shape)
        pad = source.made_by(ops.Pad)
        if own_pads is not None and pad and _can_absorb(graph, node.op, pad):
            source, name = pad.input, pad.name
            pads = np.add(own_pads, pad.op.pads[1:-1]).tolist()
            window = window.with_pads(tuple(map(tuple, pads)))
        if not window.is_valid and window.equals_same(source.shape):
            window = window.with_pads(None)
        can_pad = isinstance(node.op, ops.Conv) or window.pads is None
        if can_pad and (window != node.op.window or source is not node.input):
            graph.update(node, node.op.replace(window=window), [source])
            yield name


def _can_absorb(graph: Graph, op: ops.Conv | ops.Pool, pad: Node[ops.Pad]) -> bool:
    pads_batch_or_channels = any(pad.op.pads[0] + pad.op.pads[-1])
    if pads_batch_or_channels:
        return False
    if isinstance(op, ops.Conv):
        return pad.op.value == 0 and graph.is_private(pad.output)
    is_lowest = pad.op.value <= ops.LOWEST or (pad.op.value == 0 and _ends_in_relu(pad.input.op))
    return op.kind == "MAX" and is_lowest


def _ends_in_relu(op: ops.Op | None) -> bool:
    if isinstance(op, ops.Activation):
        return op.name in ops.FUSIBLE
    return isinstance(op, ops.Linear | ops.Binary) and op.activation in ops.FUSIBLE
