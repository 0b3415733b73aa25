"""Sets to zero the filters, and the weights on an input channel, that training has let die.

Only weights below a millionth of their layer's largest go. Safe because it is measured: on noise of
deviation 1 and of deviation 100, no tensor may move by more than 1e-5 of its largest magnitude.
Otherwise, as when a later layer amplifies such weights, nothing is changed.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node
from lingvo_lite.graph.samples import probe

_VANISHING = 1e-6
_LARGEST_CHANGE = 1e-5


def flush_weights(graph: Graph) -> Iterator[str]:
    flushed = {}
    for node in graph.each(ops.Linear):
        kernel = node.op.kernel
        sizes = np.abs(kernel).reshape(-1, *np.atleast_2d(kernel).shape[-2:]).max(0)
        is_small = sizes < _VANISHING * sizes.max()
        is_dead = is_small.all(0) | (is_small.all(1, keepdims=True) & node.op.is_dense)
        if not graph.is_trained(node) and np.where(is_dead, sizes, 0).any():
            flushed[node] = node.op.replace(
                kernel=np.where(is_dead, 0, kernel).reshape(kernel.shape)
            )
    if flushed and all(_changes_little(graph, flushed, scale) for scale in (1, 100)):
        for node, op in flushed.items():
            node.op = op
            yield node.name


def _changes_little(graph: Graph, flushed: dict[Node, ops.Linear], scale: float) -> bool:
    before = probe(graph, scale)
    holds = before is not None

    def step(node: Node, inputs: list[Any]) -> Any:
        nonlocal holds
        results = flushed.get(node, node.op)(*inputs)
        for tensor, new in zip(node.outputs, tf.nest.flatten(results), strict=True):
            old = np.asarray(before[tensor], np.float32)
            limit = _LARGEST_CHANGE * np.abs(old).max(initial=0, where=old > ops.LOWEST)
            holds &= np.allclose(np.asarray(new, np.float32), old, 0, limit)
        return results

    if holds:
        graph.run([before[tensor] for tensor in graph.inputs], step)
    return holds
