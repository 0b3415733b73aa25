"""Runs a graph in float as its integer file would."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.common.nests import Batch
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.quant_params import QuantParams
from lingvo_lite.ops.fake_quant import round_to, round_weights


class Simulation:
    """Fake-quantizes each tensor in `params`, and each kernel between two such tensors."""

    def __init__(self, graph: Graph, params: Mapping[Tensor, QuantParams]) -> None:
        self._graph, self._params = graph, params

    def run(self, batch: Batch, step: Any = None) -> list[tf.Tensor]:
        return self._graph.run(self.rounded_inputs(batch), step or self.step)

    def rounded_inputs(self, batch: Batch) -> list[Any]:
        return list(map(self._round, self._graph.inputs, batch))

    def step(self, node: Node, inputs: list[Any]) -> Any:
        results = tf.nest.flatten(self.rounded_op(node)(*inputs))
        return list(map(self._round, node.outputs, results))

    def rounded_op(self, node: Node) -> Any:
        op, params = node.op, self._params
        is_integer = node.exemption != "float" and {*node.inputs, node.output} <= params.keys()
        if not isinstance(op, ops.Linear) or not is_integer:
            return op
        weights = round_weights(op.kernel, op.bias, params[node.input].scale, op.weight_bits)
        kernel, bias = map(np.asarray, weights)
        return op.replace(kernel=kernel, bias=bias)

    def _round(self, tensor: Tensor, value: Any) -> Any:
        averaged = bool(tensor.producer and tensor.producer.interpolates)
        return round_to(self._params[tensor], value, averaged) if tensor in self._params else value
