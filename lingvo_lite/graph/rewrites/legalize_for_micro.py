"""Replaces what TFLite Micro lacks, or gets wrong, by an equivalent. Always safe."""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph

_MOST_PARTS = 10
# Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7 of erfc.
_ERFC_RATE = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class _SpelledOutGelu(ops.Activation):
    def emit(self, *inputs: tf.Tensor) -> tf.Tensor:
        x = inputs[0]
        if self.name != "GELU":
            return x * tf.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))
        t, series = 1 / (1 + _ERFC_RATE / math.sqrt(2) * tf.abs(x)), 0.0
        for term in _ERFC_TERMS:
            series = (series + term) * t
        return tf.nn.relu(x) - 0.5 * tf.abs(x) * series * tf.exp(-0.5 * x * x)


def legalize_for_micro(graph: Graph) -> Iterator[str]:
    for node in graph.each(ops.Activation | ops.Concat):
        x, builtin = node.input, node.op.builtin
        if builtin == "GELU" and not isinstance(node.op, _SpelledOutGelu):
            node.op, node.exemption = _SpelledOutGelu(name=node.op.name), "float"
            yield node.name
        elif builtin == "RELU6" and node.output.quant and x.shape[-1]:
            # Micro's own integer op ignores the output's grid.
            ones = np.ones(x.shape[-1], np.float32)
            node.op = ops.ChannelScale(kernel=ones, bias=0 * ones, activation="RELU6", as_conv=True)
            yield node.name
        elif len(node.inputs) > _MOST_PARTS:
            first = graph.add(node.op, node.inputs[:_MOST_PARTS], f"{node.name}/part")
            first.quant = node.output.quant
            graph.update(node, node.op, [first, *node.inputs[_MOST_PARTS:]])
            yield node.name
