"""Removes the shift that rounding a kernel gives to the mean of its output."""

from collections.abc import Mapping

import numpy as np

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.ops.fake_quant import round_weights
from lingvo_lite.quant.calibration import Statistics


def correct_biases(graph: Graph, found: Mapping[Tensor, Statistics]) -> list[str]:
    """Moves each bias by what the kernel's rounding errors make of its input's channel means."""
    names = []
    for node in graph.each(ops.Conv, ops.Dense):
        op = node.op
        has_bias = isinstance(op, ops.Conv) or op.bias.any()  # A new one would enlarge the file.
        if has_bias and node.rule and node.input in found and node.input.rank > 1:
            rounded = np.asarray(round_weights(op.kernel, None, None, op.weight_bits)[0])
            shift = op.replace(kernel=rounded - op.kernel).response(found[node.input].means)
            node.op = op.replace(bias=op.bias - shift)
            names.append(node.name)
    return names
