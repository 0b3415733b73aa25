"""Zeroes each filter, and each input channel's weights, that training shrank to almost nothing.

This concerns only weights below a millionth of the largest in their layer. The effect is measured:
on noise with a standard deviation of 1, and of 100, no tensor may change by more than 1e-5 of its
largest magnitude. If one does, as when a later layer amplifies such weights, all weights stay.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node
from lingvo_lite.graph.samples import probe

_VANISHING = 1e-6
_LARGEST_CHANGE = 1e-5


def flush_weights(graph: Graph) -> Iterator[str]:
    flushed: dict[Node, ops.Op] = {}
    for node in graph.each(ops.Linear):
        kernel = node.op.kernel
        # This is the largest weight between each input channel and each output channel.
        sizes = np.abs(kernel).reshape(-1, *np.atleast_2d(kernel).shape[-2:]).max(0)
        is_small = sizes < _VANISHING * sizes.max()
        is_dead = is_small.all(0) | (is_small.all(1, keepdims=True) & node.op.is_dense)
        if not graph.is_trained(node) and np.where(is_dead, sizes, 0).any():
            flushed[node] = node.op.replace(
                kernel=np.where(is_dead, 0, kernel).reshape(kernel.shape)
            )
    if flushed and all(_changes_little(graph, flushed, scale) for scale in (1, 100)):
        for changed, op in flushed.items():
            changed.op = op
            yield changed.name


def _changes_little(graph: Graph, flushed: dict[Node, ops.Op], scale: float) -> bool:
    before = probe(graph, scale)
    if not before:
        return False
    is_close = True

    def compute(node: Node, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        nonlocal is_close
        results = tf.nest.flatten(flushed.get(node, node.op)(*inputs))
        for tensor, result in zip(node.outputs, results, strict=True):
            old, new = np.asarray(before[tensor], np.float32), np.asarray(result, np.float32)
            limit = _LARGEST_CHANGE * np.abs(old).max(initial=0, where=old > ops.LOWEST)
            is_close = is_close and np.allclose(new, old, 0, limit)
        return results

    graph.run([before[tensor] for tensor in graph.inputs], compute)
    return is_close
