"""Runs a graph on many batches at once, so that an op can be changed once its inputs are known."""

import collections
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.common.nests import Batch
from lingvo_lite.ir.graph import Graph, Node, Tensor


class Sweep:
    """Call `run` on each node in order. A tensor is forgotten when its last reader has run."""

    def __init__(self, graph: Graph, batches: Sequence[Batch]) -> None:
        self._count = len(batches)
        self._unread = collections.Counter(x for node in graph.nodes() for x in node.inputs)
        self._values = {
            tensor: [tf.convert_to_tensor(batch[index]) for batch in batches]
            for index, tensor in enumerate(graph.inputs)
        }

    def values(self, tensor: Tensor) -> list[np.ndarray]:
        """Returns those of `tensor`, batch by batch."""
        return list(map(np.asarray, self._values[tensor]))

    def run(self, node: Node, op: ops.Op | None = None) -> None:
        """Runs `node`, with `op` in the place of its own if that is given."""
        results = [
            tf.nest.flatten((op or node.op)(*(self._values[x][batch] for x in node.inputs)))
            for batch in range(self._count)
        ]
        for place, tensor in enumerate(node.outputs):
            self._values[tensor] = [result[place] for result in results]
        self._unread.subtract(node.inputs)
        self._values = {x: values for x, values in self._values.items() if self._unread[x]}
