"""Rounds kernels so that their errors cancel on real inputs, and corrects the biases for the rest.

Neighbouring positions of a feature map hold similar values. If one tap of a kernel is rounded up,
rounding its neighbour down therefore takes most of that error back.
"""

from collections.abc import Mapping

import numpy as np

from lingvo_lite import ops
from lingvo_lite.compiler.evaluate.statistics import Statistics
from lingvo_lite.compiler.integer_rules import rule_of
from lingvo_lite.compiler.legalize.micro import can_share_a_scale
from lingvo_lite.ir.graph import Graph, Node, Tensor
from lingvo_lite.ir.quant_params import RoundedKernel
from lingvo_lite.ops import fake_quant

# A higher estimate would make taps move far for errors that cancel only on the smoothest inputs.
_MOST_CORRELATION = 0.7
_MOST_TAPS = 128


def round_taps(graph: Graph, found: Mapping[Tensor, Statistics], target: str) -> list[str]:
    """Gives kernels their integers, and returns their names."""
    names = []
    for node in graph.each(ops.Conv, ops.Dense):
        op, inputs = node.op, found.get(node.input)
        has_bias = isinstance(op, ops.Conv) or op.bias.any()  # A new one would enlarge the file.
        if not rule_of(node) or not inputs or node.input.rank < 2 or not has_bias:
            continue
        scales = np.asarray(fake_quant.weight_scales(op.kernel, None, None, op.weight_bits))
        if target == "micro" and isinstance(op, ops.Dense) and can_share_a_scale(op, False):
            scales = scales.max(keepdims=True)
        kernel = _steps(node, op.kernel / scales, inputs.correlation) * scales
        shift = op.replace(kernel=kernel - op.kernel).response(inputs.means)
        rounded = RoundedKernel.nearest(kernel, scales, op.weight_bits, op.bias - shift)
        node.op = op.replace(rounded=rounded)
        names.append(node.name)
    return names


def _steps(node: Node[ops.Linear], exact: np.ndarray, correlation: float) -> np.ndarray:
    """Rounds tap by tap, and passes each error on to the taps that are left (arXiv 2210.17323)."""
    op, nearest = node.op, np.rint(exact)
    if not isinstance(op, ops.Conv) or not 1 < np.prod(op.window.size) <= _MOST_TAPS:
        return nearest
    places = np.indices(op.window.size).reshape(len(op.window.size), -1).T * op.window.dilation
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    covariance = np.clip(correlation, 0, _MOST_CORRELATION) ** distances
    shares = np.linalg.cholesky(np.linalg.inv(covariance)).T.astype(np.float32)
    taps, nearest = exact.reshape(len(places), -1).copy(), nearest.reshape(len(places), -1)
    limit = 2 ** (op.weight_bits - 1) - 1
    for tap, share in enumerate(shares):
        # A channel's largest weight keeps its step, since the file's scale is found from it.
        is_largest = np.abs(nearest[tap]) == limit
        steps = np.where(is_largest, nearest[tap], np.rint(taps[tap]).clip(-limit, limit))
        taps[tap + 1 :] -= share[tap + 1 :, None] * ((taps[tap] - steps) / share[tap])
        taps[tap] = steps
    return taps.reshape(exact.shape)
